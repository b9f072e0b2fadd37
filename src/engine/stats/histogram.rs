//! A histogram of durations that takes no lock, unlike the metrics library's own.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use super::striped::Striped;

/// 20 ms is among them because that is how long Envoy waits by default.
const BOUNDS_IN_MICROS: [u64; 15] =
    [5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 20_000, 50_000, 250_000, 1_000_000];

#[derive(Debug, Default)]
struct Cells {
    nanos: AtomicU64,
    buckets: [AtomicU64; BOUNDS_IN_MICROS.len() + 1],
}

#[derive(Debug)]
pub struct Histogram {
    bounds: &'static [u64],
    cells: Striped<Cells>,
}

impl Default for Histogram {
    fn default() -> Self {
        Self::with_bounds(&BOUNDS_IN_MICROS)
    }
}

impl Histogram {
    /// In microseconds, and no more of them than the default has.
    pub fn with_bounds(bounds: &'static [u64]) -> Self {
        assert!(bounds.len() <= BOUNDS_IN_MICROS.len());
        Self { bounds, cells: Striped::default() }
    }

    pub fn observe(&self, duration: Duration) {
        let cells = self.cells.mine();
        let nanos = duration.as_nanos() as u64;
        let bucket = self.bounds.iter().take_while(|&&bound| bound * 1_000 < nanos).count();
        cells.buckets[bucket].fetch_add(1, Relaxed);
        cells.nanos.fetch_add(nanos, Relaxed);
    }

    /// The upper bound of each bucket in seconds, and how many durations fell into it.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        let bounds = self.bounds.iter().map(|&micros| micros as f64 / 1e6).chain([f64::INFINITY]);
        bounds
            .enumerate()
            .map(|(index, bound)| (bound, self.cells.sum(|cells| &cells.buckets[index])))
            .collect()
    }

    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.cells.sum(|cells| &cells.nanos))
    }
}
