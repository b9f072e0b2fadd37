//! Figures that every call changes, kept once for each thread so that cores share no cache line.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

const STRIPES: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Striped<T>(Box<[CachePadded<T>; STRIPES]>);

impl<T> Striped<T> {
    pub fn mine(&self) -> &T {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);
        &self.0[STRIPE.with(|stripe| *stripe)]
    }

    pub fn sum(&self, field: impl Fn(&T) -> &AtomicU64) -> u64 {
        self.0.iter().map(|stripe| field(stripe).load(Relaxed)).fold(0, u64::wrapping_add)
    }
}

#[derive(Debug, Default)]
pub struct StripedCounter(Striped<AtomicU64>);

impl StripedCounter {
    pub fn increment(&self) {
        self.add(1);
    }

    pub fn add(&self, amount: u64) {
        self.0.mine().fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.sum(|count| count)
    }
}
