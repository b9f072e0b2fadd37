//! Traffic over time, in room that does not grow with the log.

use std::collections::BTreeMap;

const MAX_STEPS: u64 = 240;

/// In seconds. Each divides the next, so that steps merge exactly. After these they double.
const WIDTHS: [u64; 13] = [1, 5, 10, 30, 60, 300, 600, 1_800, 3_600, 10_800, 21_600, 43_200, 86_400];

#[derive(Clone, Copy, Default)]
pub struct Step {
    pub admitted: u64,
    pub refused: u64,
}

#[derive(Default)]
pub struct Timeline {
    /// In seconds since the epoch, and a multiple of `width`.
    pub start: u64,
    /// In seconds; 0 while it is empty.
    pub width: u64,
    pub steps: Vec<Step>,
}

impl Timeline {
    /// Times must not go back.
    pub fn add(&mut self, second: u64, refused: bool) {
        if self.steps.is_empty() {
            (self.start, self.width) = (second, 1);
        }
        while (second - self.start) / self.width >= MAX_STEPS {
            let width = WIDTHS.into_iter().find(|&width| width > self.width).unwrap_or(2 * self.width);
            *self = self.regrouped(self.start - self.start % width, width);
        }
        let step = self.step_at(second);
        *if refused { &mut step.refused } else { &mut step.admitted } += 1;
    }

    /// On the axis of a timeline that covers this one.
    pub fn aligned_with(&self, whole: &Self) -> Self {
        let mut aligned = self.regrouped(whole.start, whole.width);
        aligned.steps.resize(whole.steps.len(), Step::default());
        aligned
    }

    fn regrouped(&self, start: u64, width: u64) -> Self {
        let mut wider = Self { start, width, steps: Vec::new() };
        for (step, place) in self.steps.iter().zip(0..) {
            let merged = wider.step_at(self.start + place * self.width);
            merged.admitted += step.admitted;
            merged.refused += step.refused;
        }
        wider
    }

    fn step_at(&mut self, second: u64) -> &mut Step {
        let place = ((second - self.start) / self.width) as usize;
        if place >= self.steps.len() {
            self.steps.resize(place + 1, Step::default());
        }
        &mut self.steps[place]
    }
}

/// The most requests that were let through in one second of the clock.
#[derive(Default)]
pub struct Peak {
    /// This second, and those in which delayed requests are yet to leave.
    open: BTreeMap<u64, u64>,
    pub most: u64,
}

impl Peak {
    pub fn add(&mut self, now: u64, leaves_at: u64) {
        let count = self.open.entry(leaves_at).or_default();
        *count += 1;
        self.most = self.most.max(*count);
        while let Some(past) = self.open.first_entry().filter(|first| *first.key() < now) {
            past.remove();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn years_of_traffic_fit_in_a_few_steps_that_lose_nothing() {
        let mut whole = Timeline::default();
        let mut part = Timeline::default();
        let times: Vec<u64> = (0..20_000).map(|index| 1_767_268_807 + index * index).collect();
        times.iter().for_each(|&second| whole.add(second, false));
        times[300..900].iter().for_each(|&second| part.add(second, true));

        assert!((48..=MAX_STEPS).contains(&(whole.steps.len() as u64)));
        for (step, place) in whole.steps.iter().zip(0..) {
            let within = times.iter().filter(|&&second| (second - whole.start) / whole.width == place);
            assert_eq!(step.admitted, within.count() as u64);
        }
        assert_eq!(part.aligned_with(&whole).steps.iter().map(|step| step.refused).sum::<u64>(), 600);
    }
}
