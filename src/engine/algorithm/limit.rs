//! A limit's numbers, and what follows from them alone.

use super::Period;

/// The largest `requests_per_unit`, and the largest reach.
pub const MAX_LIMIT: u64 = 1 << 50;

/// Hits and counts saturate here, where the doubles of Redis's Lua still add exactly.
pub const MAX_HITS: u64 = 1 << 52;

/// What a delay must leave of the caller's deadline, in microseconds.
pub const DEADLINE_MARGIN: u64 = 5_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Algorithm {
    #[default]
    FixedWindow,
    SlidingWindowLog,
    SlidingWindowCounter,
    TokenBucket,
    LeakyBucket,
    /// Requests in flight.
    Concurrency,
}

impl Algorithm {
    /// Those that limit a rate, and so can stand in for each other.
    pub const ALL: [Self; 5] = [
        Self::FixedWindow,
        Self::SlidingWindowLog,
        Self::SlidingWindowCounter,
        Self::TokenBucket,
        Self::LeakyBucket,
    ];

    /// All that a rule can name.
    pub const NAMED: [Self; 6] = {
        let [a, b, c, d, e] = Self::ALL;
        [a, b, c, d, e, Self::Concurrency]
    };

    pub const fn name(self) -> &'static str {
        match self {
            Self::FixedWindow => "fixed_window",
            Self::SlidingWindowLog => "sliding_window_log",
            Self::SlidingWindowCounter => "sliding_window_counter",
            Self::TokenBucket => "token_bucket",
            Self::LeakyBucket => "leaky_bucket",
            Self::Concurrency => "concurrency",
        }
    }

    pub const fn is_bucket(self) -> bool {
        matches!(self, Self::TokenBucket | Self::LeakyBucket)
    }

    pub const fn can_reserve(self) -> bool {
        matches!(self, Self::FixedWindow | Self::TokenBucket)
    }

    /// In microseconds.
    pub const fn default_max_delay(self) -> u64 {
        match self {
            Self::LeakyBucket => 60_000_000,
            _ => 0,
        }
    }
}

/// Which refused calls a limit is charged for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountRejected {
    Never,
    /// Those that did not fit this limit.
    Own,
    Always,
}

/// An exact amount of hits, in steps of 1 / [`Limit::scale`] of a hit.
pub type Level = u128;

/// Whoever builds one keeps `rate` and the reach within [`MAX_LIMIT`].
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub algorithm: Algorithm,
    /// Concurrency has none, and keeps one second here.
    pub period: Period,
    /// Hits per period, or slots.
    pub rate: u64,
    /// `rate`, or a bucket's burst.
    pub capacity: u64,
    /// `capacity`, plus what a soft limit lets through.
    pub ceiling: u64,
    /// In microseconds; 0 for a window.
    pub max_delay: u64,
    /// The microseconds after which a slot is free again, or an estimate can no longer be settled. Other limits
    /// have 0.
    pub lease: u64,
}

impl Limit {
    /// A limit with no burst and no soft margin.
    pub fn new(algorithm: Algorithm, rate: u64, period: Period) -> Self {
        let max_delay = algorithm.default_max_delay();
        Self { algorithm, period, rate, capacity: rate, ceiling: rate, max_delay, lease: 0 }
    }

    pub fn is_concurrency(&self) -> bool {
        self.algorithm == Algorithm::Concurrency
    }

    /// Whether a call's hits are an estimate, which is settled later.
    #[inline]
    pub fn reserves(&self) -> bool {
        self.lease > 0 && !self.is_concurrency()
    }

    /// Steps to a hit. With P of them a bucket drains exactly `rate` steps a microsecond.
    #[inline]
    pub fn scale(&self) -> u64 {
        if self.algorithm.is_bucket() { self.period.micros() } else { 1 }
    }

    /// These hits, in this limit's own steps.
    #[inline]
    pub fn level(&self, hits: u64) -> Level {
        Level::from(hits) * Level::from(self.scale())
    }

    /// The most that can be in use, calls that wait for tokens included.
    #[inline]
    pub fn reach(&self) -> Level {
        self.reach_within(self.max_delay)
    }

    /// The reach for a caller who waits this many microseconds at most.
    #[inline]
    fn reach_within(&self, delay: u64) -> Level {
        match self.algorithm {
            Algorithm::TokenBucket => self.level(self.ceiling) + self.drained_in(delay),
            _ => self.level(self.ceiling),
        }
    }

    /// How far a bucket falls in this time.
    pub(super) fn drained_in(&self, micros: u64) -> Level {
        Level::from(micros) * Level::from(self.rate)
    }

    /// The highest level at which `hits` still fit, for a caller who waits `deadline` microseconds
    /// at most. `None` if they never do. Every store judges a call by this one comparison.
    #[inline]
    pub fn room_for(&self, hits: i64, deadline: Option<u64>) -> Option<Level> {
        debug_assert!(self.rate <= MAX_LIMIT && self.capacity <= self.ceiling, "{self:?}");
        let Ok(hits) = u64::try_from(hits) else {
            return Some(Level::MAX);
        };
        if hits == 0 {
            return Some(self.reach());
        }
        let time_left = deadline.map_or(u64::MAX, |micros| micros.saturating_sub(DEADLINE_MARGIN));
        let delay = self.max_delay.min(time_left);
        let room = self.reach_within(delay).checked_sub(self.level(hits))?;
        Some(match self.algorithm {
            Algorithm::LeakyBucket => room.min(self.drained_in(delay)),
            _ => room,
        })
    }

    /// How many microseconds to hold `hits` that fit on top of `used`.
    #[inline]
    pub fn delay(&self, used: Level, hits: i64) -> u64 {
        let ahead = match self.algorithm {
            _ if hits <= 0 => 0,
            Algorithm::LeakyBucket => used,
            Algorithm::TokenBucket => {
                (used + self.level(hits.unsigned_abs())).saturating_sub(self.level(self.ceiling))
            }
            _ => 0,
        };
        self.time_to_drain(ahead)
    }

    /// The microseconds that a bucket takes to fall this far.
    #[inline]
    pub(super) fn time_to_drain(&self, level: Level) -> u64 {
        match (level, self.rate) {
            (0, _) => 0,
            (_, 0) => u64::MAX,
            (_, rate) => div_ceil(level, rate).try_into().unwrap_or(u64::MAX),
        }
    }

    /// How many of the newest hits a sliding log keeps: enough that refunding a refused call
    /// leaves the admitted ones standing.
    pub fn hits_logged(&self) -> u64 {
        2 * self.ceiling + 1
    }

    /// Whole hits, rounded up.
    #[inline]
    pub fn hits(&self, level: Level) -> u64 {
        let hits = if self.algorithm.is_bucket() { div_ceil(level, self.scale()) } else { level };
        hits.try_into().unwrap_or(u64::MAX)
    }
}

/// Most levels fit in 64 bits, where a division is one instruction.
#[inline]
fn div_ceil(level: Level, divisor: u64) -> Level {
    u64::try_from(level)
        .map_or_else(|_| level.div_ceil(divisor.into()), |level| level.div_ceil(divisor).into())
}
