//! What can be chosen about any limiter.

use std::fmt;

use crate::{
    engine::{
        checks::Secret,
        clock::{Clock, TimeSource},
    },
    store::MemoryStore,
};

/// How a limiter keeps its counters in memory.
///
/// ```
/// let config = ratelimitd::LimiterConfig::default().max_counters(100_000);
/// ```
#[derive(Clone)]
#[must_use]
#[non_exhaustive]
pub struct LimiterConfig {
    max_counters: usize,
    pub(super) time: TimeSource,
}

impl Default for LimiterConfig {
    fn default() -> Self {
        Self { max_counters: 2_000_000, time: TimeSource::default() }
    }
}

impl LimiterConfig {
    /// How many counters to hold, two million by default. Past that, the least valuable ones make room.
    pub fn max_counters(self, max_counters: usize) -> Self {
        Self { max_counters: max_counters.max(1), ..self }
    }

    /// Follows this clock instead of the system's.
    pub fn clock(self, clock: impl Clock + 'static) -> Self {
        Self { time: TimeSource::of(clock), ..self }
    }

    pub(super) fn memory(&self) -> MemoryStore {
        MemoryStore::new(Secret::random(), self.max_counters, &Default::default(), self.time.clone())
    }
}

impl fmt::Debug for LimiterConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimiterConfig").field("max_counters", &self.max_counters).finish_non_exhaustive()
    }
}
