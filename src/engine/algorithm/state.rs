//! A counter's state, whichever algorithm it follows.

use super::{Algorithm, Bucket, FixedWindow, Level, Limit, MAX_HITS, SlidingCounter, SlidingLog};
use crate::engine::clock::{MICROS_PER_SECOND, Moment};

/// What each algorithm does with its state. A state that is newer than `now` has seen the clock
/// step back; it then stands still, so that nothing is handed out twice.
pub trait Counting {
    /// Lets go of what has expired. The other methods expect this to have been done.
    fn advance(&mut self, limit: &Limit, now: Moment);

    /// How much of the limit is in use.
    fn used(&self, limit: &Limit, now: Moment) -> Level;

    /// Adds hits. Negative hits are a refund.
    fn charge(&mut self, limit: &Limit, hits: i64, now: Moment);

    /// When `used`, which is above `target` now, will first be at or below it.
    fn falls_to(&self, limit: &Limit, target: Level) -> Moment;
}

/// What a store keeps of one counter.
#[derive(Clone, Debug, PartialEq)]
pub enum State {
    FixedWindow(FixedWindow),
    SlidingCounter(SlidingCounter),
    SlidingLog(Box<SlidingLog>),
    Bucket(Bucket),
}

impl State {
    /// The state of a counter that has never been charged.
    #[inline]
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
    #[inline(always)]
    pub fn expiry(&self, limit: &Limit) -> Option<Moment> {
        let holds_hits = match self {
            Self::FixedWindow(window) => window.hits > 0,
            Self::SlidingCounter(windows) => windows.current > 0 || windows.previous > 0,
            Self::SlidingLog(log) => log.entry_count() > 0,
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
    #[inline(always)]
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

/// What a state holds. Only a sliding counter has a second number, for its previous window.
pub type Amounts = [Level; 2];

/// Comparing and adding states of one counter, which a replica needs when the store has not seen all of its hits.
impl State {
    /// What it holds, without the times.
    #[inline]
    pub fn amounts(&self) -> Amounts {
        match self {
            Self::FixedWindow(window) => [window.hits.into(), 0],
            Self::SlidingCounter(windows) => [windows.current.into(), windows.previous.into()],
            Self::SlidingLog(log) => [log.total().into(), 0],
            Self::Bucket(bucket) => [bucket.level, 0],
        }
    }

    pub fn is_empty(&self) -> bool {
        self.amounts() == [0, 0]
    }

    /// Makes it hold these amounts. A log gains hits at `at` and loses its oldest, so that it never forgets a hit too soon.
    pub fn set_amounts(&mut self, limit: &Limit, [first, second]: Amounts, at: Moment) {
        let hits = |level: Level| level.min(MAX_HITS.into()) as u64;
        match self {
            Self::FixedWindow(window) => window.hits = hits(first),
            Self::SlidingCounter(windows) => {
                (windows.current, windows.previous) = (hits(first), hits(second))
            }
            Self::SlidingLog(log) => log.resize(hits(first).min(limit.hits_logged()), at),
            Self::Bucket(bucket) => *bucket = Bucket::new(bucket.at, first.min(2 * limit.reach())),
        }
    }

    /// Adds the hits of a state that has been advanced to the same time.
    pub fn add(&mut self, limit: &Limit, other: &Self) {
        if let (Self::SlidingLog(log), Self::SlidingLog(other)) = (&mut *self, other) {
            return log.merge(other, limit.hits_logged());
        }
        let own = self.amounts();
        let more = other.amounts();
        self.set_amounts(limit, [own[0] + more[0], own[1] + more[1]], Moment::default());
    }

    /// The time that brings another state of this counter level with this one, which has been advanced to `now`.
    pub fn time_reached(&self, now: Moment) -> Moment {
        match self {
            Self::FixedWindow(FixedWindow { end, .. }) | Self::SlidingCounter(SlidingCounter { end, .. }) => {
                Moment(end.0.saturating_sub(1))
            }
            Self::SlidingLog(_) => now,
            Self::Bucket(bucket) => bucket.at,
        }
    }

    /// The start and the end of its window, if it has windows.
    pub fn window(&self, limit: &Limit) -> Option<(Moment, Moment)> {
        let (Self::FixedWindow(FixedWindow { end, .. }) | Self::SlidingCounter(SlidingCounter { end, .. })) =
            self
        else {
            return None;
        };
        Some((limit.period.window_start(self.time_reached(*end)), *end))
    }
}

/// Repairing a state that was written while the clock was wrong.
impl State {
    /// The earliest time at which it can last have been charged.
    pub fn charged_since(&self, limit: &Limit) -> Moment {
        match self {
            Self::FixedWindow(FixedWindow { end, .. }) | Self::SlidingCounter(SlidingCounter { end, .. }) => {
                limit.period.window_start(limit.period.end_of(*end).minus(1))
            }
            Self::SlidingLog(log) => log.newest().unwrap_or_default(),
            Self::Bucket(bucket) => bucket.at,
        }
    }

    /// Moves the hits that lie ahead to `now`, so that it neither stands still nor hands them out again.
    pub fn bring_back(&mut self, limit: &Limit, now: Moment) {
        match self {
            Self::FixedWindow(FixedWindow { end, .. }) | Self::SlidingCounter(SlidingCounter { end, .. }) => {
                *end = limit.period.window_end(now);
            }
            Self::SlidingLog(log) => {
                for (at, hits) in std::mem::take(&mut **log).entries() {
                    log.append(at.min(now), hits);
                }
            }
            Self::Bucket(bucket) => bucket.at = now,
        }
    }
}

/// Hands a method of [`Counting`] to the state's own algorithm.
macro_rules! by_algorithm {
    ($state:ident.$method:ident($($argument:ident),*)) => {
        match $state {
            State::FixedWindow(window) => window.$method($($argument),*),
            State::SlidingCounter(windows) => windows.$method($($argument),*),
            State::SlidingLog(log) => log.$method($($argument),*),
            State::Bucket(bucket) => bucket.$method($($argument),*),
        }
    };
}

/// The methods of [`Counting`].
impl State {
    #[inline(always)]
    pub fn advance(&mut self, limit: &Limit, now: Moment) {
        by_algorithm!(self.advance(limit, now))
    }

    #[inline(always)]
    pub fn used(&self, limit: &Limit, now: Moment) -> Level {
        by_algorithm!(self.used(limit, now))
    }

    #[inline(always)]
    pub fn charge(&mut self, limit: &Limit, hits: i64, now: Moment) {
        by_algorithm!(self.charge(limit, hits, now))
    }

    #[inline(always)]
    pub fn falls_to(&self, limit: &Limit, target: Level) -> Moment {
        by_algorithm!(self.falls_to(limit, target))
    }
}

/// Adds a charge or a refund to a count, which stays between 0 and [`MAX_HITS`].
pub(super) fn add_hits(count: u64, hits: i64) -> u64 {
    count.saturating_add_signed(hits).min(MAX_HITS)
}
