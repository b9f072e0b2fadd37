//! The time of day, in whole microseconds. Counters follow only this; timeouts and durations use `Instant`.

mod source;
mod steps;

use std::time::{Duration, SystemTime};

pub use self::{source::*, steps::*};

pub const MICROS_PER_SECOND: u64 = 1_000_000;

/// Microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    /// The year 2200: a double holds microseconds exactly until 2255.
    pub const END: Self = Self::from_seconds(7_258_118_400);

    pub const fn from_seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(MICROS_PER_SECOND))
    }

    pub const fn seconds(self) -> u64 {
        self.0 / MICROS_PER_SECOND
    }

    pub const fn plus(self, micros: u64) -> Self {
        Self(self.0.saturating_add(micros))
    }

    pub const fn minus(self, micros: u64) -> Self {
        Self(self.0.saturating_sub(micros))
    }

    /// The microseconds from `earlier` to this. Zero if `earlier` is in fact later.
    pub const fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// `None` before 1970, and from 2200 on.
    pub fn from_timestamp(timestamp: jiff::Timestamp) -> Option<Self> {
        let moment = Self(timestamp.as_microsecond().try_into().ok()?);
        (moment < Self::END).then_some(moment)
    }

    pub fn to_timestamp(self) -> jiff::Timestamp {
        let micros = self.0.try_into().unwrap_or(i64::MAX);
        jiff::Timestamp::from_microsecond(micros).unwrap_or(jiff::Timestamp::MAX)
    }
}

/// A time outside the years 1970 to 2200 is brought into them.
impl From<SystemTime> for Moment {
    #[inline]
    fn from(time: SystemTime) -> Self {
        Self(micros(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())).min(Self::END)
    }
}

/// A duration in whole microseconds.
#[inline]
pub fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}
