//! Redis's clock as seen from here, so that what it reported can be carried on from without it.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use crate::engine::clock::{Moment, TimeSource};

/// A smaller change is the network's jitter, and not worth a write that all cores would notice.
const TOLERANCE_MICROS: u64 = 5_000;

pub struct ServerClock {
    pub own: TimeSource,
    lead: AtomicI64,
}

impl ServerClock {
    pub fn new(own: TimeSource) -> Self {
        Self { own, lead: 0.into() }
    }

    pub fn note(&self, server_time: Moment) {
        let lead = server_time.0.wrapping_sub(self.own.now().0) as i64;
        if lead.abs_diff(self.lead.load(Relaxed)) > TOLERANCE_MICROS {
            self.lead.store(lead, Relaxed);
        }
    }

    pub fn now(&self) -> Moment {
        Moment(self.own.now().0.saturating_add_signed(self.lead.load(Relaxed)))
    }
}
