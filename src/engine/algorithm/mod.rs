//! The algorithms, as pure functions of a counter's state, its limit and the time.

mod amounts;
mod bucket;
mod calendar;
mod fair_shares;
mod fixed_window;
mod leases;
mod limit;
mod lockout;
pub mod max_min;
mod period;
mod sliding_counter;
mod sliding_log;

use std::ops::{Deref, DerefMut};

pub use amounts::Amounts;
pub use bucket::Bucket;
pub use calendar::Calendar;
pub use fair_shares::{Allotment, CallerUsage, FairShares, ShareCheck, ShareRequest};
pub use fixed_window::FixedWindow;
pub use leases::{Lease, LeaseId, Leases};
pub use limit::{Algorithm, CountRejected, DEADLINE_MARGIN, Level, Limit, MAX_HITS, MAX_LIMIT};
pub use lockout::{Lockout, LockoutPolicy};
pub use period::{Period, Unit};
pub use sliding_counter::SlidingCounter;
pub use sliding_log::SlidingLog;

use crate::engine::clock::{MICROS_PER_SECOND, Moment};

/// What each algorithm does with its state. A state that is newer than `now` has seen the clock
/// step back; it then stands still, so that nothing is handed out twice.
pub trait Counting {
    /// Lets go of what has expired. The other methods expect this to have been done.
    fn advance(&mut self, limit: &Limit, now: Moment);

    fn used(&self, limit: &Limit, now: Moment) -> Level;

    /// Negative hits are a refund.
    fn charge(&mut self, limit: &Limit, hits: i64, now: Moment);

    /// When `used`, which is above `target` now, will first be at or below it.
    fn falls_to(&self, limit: &Limit, target: Level) -> Moment;
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    FixedWindow(FixedWindow),
    SlidingCounter(SlidingCounter),
    SlidingLog(Box<SlidingLog>),
    Bucket(Bucket),
}

impl State {
    pub fn empty(algorithm: Algorithm) -> Self {
        match algorithm {
            // Leases are kept apart, and this window stays empty.
            Algorithm::FixedWindow | Algorithm::Concurrency => Self::FixedWindow(FixedWindow::default()),
            Algorithm::SlidingWindowCounter => Self::SlidingCounter(SlidingCounter::default()),
            Algorithm::SlidingWindowLog => Self::SlidingLog(Box::default()),
            Algorithm::TokenBucket | Algorithm::LeakyBucket => Self::Bucket(Bucket::default()),
        }
    }

    /// When forgetting this state will change nothing. `None` if that is already so.
    pub fn expiry(&self, limit: &Limit) -> Option<Moment> {
        let holds_hits = match self {
            Self::FixedWindow(window) => window.hits > 0,
            Self::SlidingCounter(windows) => windows.current > 0 || windows.previous > 0,
            Self::SlidingLog(log) => log.len() > 0,
            Self::Bucket(bucket) => {
                let level = bucket.whole_level();
                return (level > 0).then(|| bucket.at.plus(limit.time_to_drain(level)));
            }
        };
        holds_hits.then(|| self.falls_to(limit, 0).plus(limit.period.kept_for()))
    }

    /// Seconds until one more hit remains than now. `None` if all remain.
    pub fn seconds_until_more(&self, limit: &Limit, now: Moment) -> Option<u64> {
        let fewer = limit.hits(self.used(limit, now)).min(limit.capacity).checked_sub(1)?;
        Some(self.falls_to(limit, limit.level(fewer)).since(now).div_ceil(MICROS_PER_SECOND))
    }

    /// `duration_until_reset` in seconds, for a call that needs `used` at or below `room`.
    pub fn reset(&self, limit: &Limit, fitted: bool, room: Option<Level>, now: Moment) -> u64 {
        let seconds_until = |target| {
            if self.used(limit, now) <= target {
                return 0;
            }
            self.falls_to(limit, target).since(now).div_ceil(MICROS_PER_SECOND)
        };
        match (self, room) {
            (Self::FixedWindow(window), _) => window.end.since(now).div_ceil(MICROS_PER_SECOND),
            _ if fitted => seconds_until(0),
            (_, Some(room)) if limit.rate > 0 => seconds_until(room).max(1),
            _ => limit.period.seconds(),
        }
    }
}

impl Deref for State {
    type Target = dyn Counting;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::FixedWindow(window) => window,
            Self::SlidingCounter(windows) => windows,
            Self::SlidingLog(log) => log.as_ref(),
            Self::Bucket(bucket) => bucket,
        }
    }
}

impl DerefMut for State {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::FixedWindow(window) => window,
            Self::SlidingCounter(windows) => windows,
            Self::SlidingLog(log) => log.as_mut(),
            Self::Bucket(bucket) => bucket,
        }
    }
}

fn add_hits(count: u64, hits: i64) -> u64 {
    count.saturating_add_signed(hits).min(MAX_HITS)
}
