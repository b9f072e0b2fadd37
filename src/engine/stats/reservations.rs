//! How reservations have ended.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::engine::checks::Settlement;

#[derive(Default)]
pub struct ReservationStats {
    settled: AtomicU64,
    /// Those whose estimate stands, because no cost came in time.
    unsettled: AtomicU64,
    /// Settlements that found no reservation.
    unknown: AtomicU64,
}

impl ReservationStats {
    pub fn count(&self, settlement: Settlement, was_open: bool) {
        let count = match (was_open, settlement.cost) {
            (true, Some(_)) => &self.settled,
            (true, None) => &self.unsettled,
            (false, _) => &self.unknown,
        };
        count.fetch_add(1, Relaxed);
    }

    pub fn count_unsettled(&self, reservations: u64) {
        if reservations > 0 {
            self.unsettled.fetch_add(reservations, Relaxed);
        }
    }

    /// How many were settled and how many were not, and the settlements that found none.
    pub fn counts(&self) -> [u64; 3] {
        [&self.settled, &self.unsettled, &self.unknown].map(|count| count.load(Relaxed))
    }
}
