//! The most that docs/redis.md lets a caller be admitted, by what the replicas met in a round.

use std::time::Duration;

use crate::{
    replica::StoreCounts,
    traffic::{Fault, Round},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Situation {
    /// The store decided every call.
    Healthy,
    /// Redis answered too late for the calls, but within `--redis-timeout`.
    Late,
    /// Redis was out of reach or slower than that, and kept its data.
    Down,
    Emptied,
}

impl Situation {
    /// A busy machine can make a round worse than its fault alone would.
    pub fn of(fault: Fault, met: StoreCounts) -> Self {
        match fault {
            Fault::Restart | Fault::Eviction => Self::Emptied,
            Fault::None if met.fallbacks == 0 => Self::Healthy,
            Fault::Slow if met.errors == 0 => Self::Late,
            _ => Self::Down,
        }
    }

    /// For a caller who asks so many `replicas`. What one of them admits is known to the others after `lag`.
    pub fn most_admitted(self, round: &Round, replicas: u64, lag: Duration) -> u64 {
        let limit = round.limit();
        match self {
            Self::Healthy => limit,
            Self::Late => limit + (replicas - 1) * round.calls_within(lag).min(limit),
            // A replica that has had all of a caller's calls so far gives it all that is left.
            Self::Down => replicas * limit,
            // The calls that were on their way when Redis died are never sent again.
            Self::Emptied => replicas * (limit + round.calls_within(lag).min(limit)),
        }
    }
}
