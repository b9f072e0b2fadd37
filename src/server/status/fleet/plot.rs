//! A series of rates as replicas publish it, and adding several up.

use serde::{Deserialize, Serialize};

use super::MemberState;
use crate::{
    engine::{clock, clock::Moment},
    server::status::activity::{POINTS, RatePoint, RateSeries, STEP},
};

/// A running replica's newest point is never older. If its time says so, its clock is wrong.
const MAX_LAG: usize = 6;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Plot {
    pub per_second: RatePoint,
    /// The time of the newest point in microseconds, or 0 if there is no point.
    ends_at: u64,
    /// The oldest first.
    pub points: Vec<RatePoint>,
}

pub fn round(point: RatePoint) -> RatePoint {
    point.map(|rate| (rate * 100.0).round() / 100.0)
}

pub fn add_rates(sum: &mut RatePoint, rates: RatePoint) {
    *sum = round([0, 1, 2].map(|column| sum[column] + rates[column]));
}

impl Plot {
    pub fn rates_of(series: &RateSeries) -> Self {
        Self { per_second: round(series.rates()), ..Self::default() }
    }

    pub fn of(series: &RateSeries, ends_at: Moment) -> Self {
        let points = series.points.iter().copied().map(round).collect();
        Self { ends_at: ends_at.0, points, ..Self::rates_of(series) }
    }

    /// An idle one is empty, so that it need not be published again and again.
    pub(super) fn unless_idle(series: &RateSeries, ends_at: Moment) -> Self {
        if series.volume() > 0.0 { Self::of(series, ends_at) } else { Self::default() }
    }

    pub fn zeros(points: usize, ends_at: Moment) -> Self {
        Self { ends_at: ends_at.0, points: vec![[0.0; 3]; points], ..Self::default() }
    }

    /// Adds a replica's plot at its own times. Until a running one's next summary, its present rate stands in.
    pub fn add(&mut self, other: &Self, state: MemberState) {
        let step = clock::micros(STEP);
        let lag = (self.ends_at.saturating_sub(other.ends_at).saturating_add(step / 2) / step) as usize;
        let (lag, rates) = if state == MemberState::Running {
            (lag.min(MAX_LAG), other.per_second)
        } else {
            (lag, [0.0; 3])
        };
        add_rates(&mut self.per_second, rates);
        if !other.points.is_empty() {
            self.add_points(std::iter::repeat_n(rates, lag).chain(other.points.iter().rev().copied()));
        }
    }

    /// Adds a plot that ends when this one does.
    pub fn add_aligned(&mut self, other: &Self) {
        add_rates(&mut self.per_second, other.per_second);
        self.add_points(other.points.iter().rev().copied());
    }

    fn add_points(&mut self, newest_first: impl Iterator<Item = RatePoint>) {
        self.points.reverse();
        for (age, point) in newest_first.take(POINTS).enumerate() {
            match self.points.get_mut(age) {
                Some(sum) => add_rates(sum, point),
                None => self.points.push(point),
            }
        }
        self.points.reverse();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plot(ends_at: u64, rate: f32, admitted: &[f32]) -> Plot {
        let points = admitted.iter().map(|rate| [*rate, 0.0, 0.0]).collect();
        Plot { per_second: [rate, 0.0, 0.0], ends_at: Moment::from_seconds(ends_at).0, points }
    }

    fn sum(other: &Plot, state: MemberState) -> (f32, Vec<f32>) {
        let mut sum = plot(1_000, 1.0, &[1.0, 1.0, 1.0]);
        sum.add(other, state);
        (sum.per_second[0], sum.points.iter().map(|point| point[0]).collect())
    }

    #[test]
    fn plots_add_up_at_their_own_times_and_only_a_running_replica_is_taken_to_go_on() {
        let other = plot(996, 5.0, &[10.0, 20.0]);
        assert_eq!(sum(&other, MemberState::Running), (6.0, vec![10.0, 21.0, 6.0, 6.0]));
        assert_eq!(sum(&other, MemberState::Quiet), (1.0, vec![10.0, 21.0, 1.0, 1.0]));
        assert_eq!(sum(&Plot::default(), MemberState::Running), (1.0, vec![1.0; 3]));
    }

    #[test]
    fn a_wrong_clock_moves_a_plot_only_a_little_and_makes_it_no_longer_than_others() {
        assert_eq!(sum(&plot(9_000, 5.0, &[10.0]), MemberState::Running).1, [1.0, 1.0, 11.0]);
        assert_eq!(sum(&plot(1, 5.0, &[10.0]), MemberState::Running).1.len(), MAX_LAG + 1);
        assert_eq!(sum(&plot(1, 5.0, &[10.0]), MemberState::Quiet).1.len(), POINTS);
    }
}
