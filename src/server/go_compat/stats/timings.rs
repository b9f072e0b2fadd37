//! Response times for StatsD, which wants samples rather than buckets.

use std::{
    iter,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use crate::engine::stats::StripedCounter;

const MAX_MILLIS: usize = 1_000;
const MAX_SAMPLES: u64 = 200;

/// Calls by the whole milliseconds that they took, which is the Go service's precision.
pub struct Timings {
    /// Nearly all calls are here, so threads must not share it.
    instant: StripedCounter,
    instant_taken: AtomicU64,
    /// From 1 ms up.
    slower: Box<[AtomicU64]>,
}

impl Default for Timings {
    fn default() -> Self {
        let slower = iter::repeat_with(AtomicU64::default).take(MAX_MILLIS).collect();
        Self { instant: StripedCounter::default(), instant_taken: 0.into(), slower }
    }
}

impl Timings {
    pub fn add(&self, took: Duration) {
        match took.as_millis().min(MAX_MILLIS as u128) as usize {
            0 => self.instant.increment(),
            millis => drop(self.slower[millis - 1].fetch_add(1, Relaxed)),
        }
    }

    /// Evenly spaced quantiles of the calls since the last time, and the share of calls that they are.
    pub fn take_samples(&self) -> (Vec<usize>, f64) {
        let instant = self.instant.get();
        let instant = instant - self.instant_taken.swap(instant, Relaxed);
        let mut calls = 0;
        let mut up_to = Vec::new();
        for count in iter::once(instant).chain(self.slower.iter().map(|count| count.swap(0, Relaxed))) {
            calls += count;
            up_to.push(calls);
        }
        let samples = calls.min(MAX_SAMPLES);
        let quantile = |sample| {
            let rank = (2 * sample + 1) * calls / (2 * samples);
            up_to.partition_point(|&passed| passed <= rank)
        };
        ((0..samples).map(quantile).collect(), samples as f64 / calls.max(1) as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_calls_become_few_samples_in_the_same_proportions() {
        let timings = Timings::default();
        for (millis, calls) in [(0, 900), (7, 90), (60_000, 10)] {
            (0..calls).for_each(|_| timings.add(Duration::from_millis(millis)));
        }
        let expected = [vec![0; 180], vec![7; 18], vec![MAX_MILLIS; 2]].concat();
        assert_eq!(timings.take_samples(), (expected, 0.2));

        timings.add(Duration::from_micros(2_900));
        assert_eq!(timings.take_samples(), (vec![2], 1.0));
    }
}
