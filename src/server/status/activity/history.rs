//! The rates of the last minutes, of calls and of the busiest limits.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use crate::engine::{clock::Moment, stats::LimitStats};

pub const STEP: Duration = Duration::from_secs(2);
pub const POINTS: usize = 150;

/// The points that a current rate is the mean of.
const RECENT: usize = 5;
const MAX_PLOTS: usize = 1_000;

/// Admitted, refused and shadowed.
pub type Totals = [u64; 3];
/// The same, per second.
pub type RatePoint = [f32; 3];

#[derive(Default)]
pub struct RateSeries {
    totals: Totals,
    /// The oldest first.
    pub points: VecDeque<RatePoint>,
}

impl RateSeries {
    pub fn advance(&mut self, totals: Totals, elapsed: Duration) {
        let rate =
            |column: usize| totals[column].wrapping_sub(self.totals[column]) as f32 / elapsed.as_secs_f32();
        let point = [0, 1, 2].map(rate);
        if self.points.len() == POINTS {
            self.points.pop_front();
        }
        self.points.push_back(point);
        self.totals = totals;
    }

    pub fn rates(&self) -> RatePoint {
        let recent = self.points.iter().rev().take(RECENT);
        [0, 1, 2].map(|column| recent.clone().fold(0.0, |sum, point| sum + point[column]) / RECENT as f32)
    }

    /// How busy it has been over the whole plot.
    pub fn volume(&self) -> f32 {
        self.points.iter().flatten().fold(0.0, |sum, rate| sum + rate)
    }

    /// The same for each column.
    pub fn volumes(&self) -> RatePoint {
        [0, 1, 2].map(|column| self.points.iter().fold(0.0, |sum, point| sum + point[column]))
    }
}

pub fn totals(stats: &LimitStats) -> Totals {
    [&stats.allowed, &stats.refused, &stats.shadowed].map(|count| count.load(Relaxed))
}

#[derive(Default)]
pub struct History {
    pub calls: RateSeries,
    /// The time of the newest point of each series.
    pub ends_at: Moment,
    /// By the address of the figures, which a reload keeps and the `Weak` keeps from being reused.
    limits: HashMap<usize, (Weak<LimitStats>, RateSeries)>,
}

impl History {
    pub(super) fn since(start: Moment) -> Self {
        Self { ends_at: start, ..Self::default() }
    }

    pub fn of(&self, stats: &Arc<LimitStats>) -> Option<&RateSeries> {
        self.limits.get(&Arc::as_ptr(stats).addr()).map(|(_, series)| series)
    }

    /// Those that have ever had a hit, in no order.
    pub fn limits(&self) -> impl Iterator<Item = (Arc<LimitStats>, &RateSeries)> {
        self.limits.values().filter_map(|(stats, series)| Some((stats.upgrade()?, series)))
    }

    pub(super) fn advance<'a>(
        &mut self,
        limits: impl Iterator<Item = &'a Arc<LimitStats>>,
        elapsed: Duration,
    ) {
        for stats in limits.filter(|stats| totals(stats) != [0; 3]) {
            let fresh = || (Arc::downgrade(stats), RateSeries::default());
            self.limits.entry(Arc::as_ptr(stats).addr()).or_insert_with(fresh);
        }
        let mut active = Vec::new();
        self.limits.retain(|_, (stats, _)| stats.strong_count() > 0);
        for (stats, series) in self.limits.values_mut() {
            let Some(now) = stats.upgrade().map(|stats| totals(&stats)) else { continue };
            if now != series.totals || !series.points.is_empty() {
                series.advance(now, elapsed);
                active.push((series.volume(), series));
            }
        }
        active.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        for (rank, (volume, series)) in active.into_iter().enumerate() {
            if volume == 0.0 {
                series.points = VecDeque::new();
            } else if rank >= MAX_PLOTS {
                series.points.drain(..series.points.len().saturating_sub(RECENT));
                series.points.shrink_to(RECENT + 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::stats::{LimitLabels, LimitRegistry};

    #[test]
    fn only_the_busiest_limits_have_a_plot_and_idle_or_removed_ones_none() {
        let metrics = LimitRegistry::default();
        let mut history = History::default();
        let labels = |n: usize| LimitLabels {
            domain: "d".into(),
            rule: n.to_string(),
            limit: "".into(),
            dry_run: false,
        };
        let mut limits: Vec<_> = (0..MAX_PLOTS + 2).map(|n| metrics.stats(labels(n))).collect();
        let shape = |history: &History, stats| history.of(stats).map(|it| (it.points.len(), it.rates()[0]));
        for _ in 0..10 {
            limits.iter().zip(0..).for_each(|(stats, rate)| _ = stats.allowed.fetch_add(2 * rate, Relaxed));
            history.advance(limits.iter(), STEP);
        }
        assert_eq!(
            [0, 1, 2].map(|n| shape(&history, &limits[n])),
            [None, Some((RECENT, 1.0)), Some((10, 2.0))]
        );

        let kept = limits.remove(2);
        drop((limits, metrics));
        (0..POINTS).for_each(|_| history.advance([&kept].into_iter(), STEP));
        assert_eq!(history.limits.len(), 1);
        assert_eq!(history.of(&kept).unwrap().points.capacity(), 0);
    }
}
