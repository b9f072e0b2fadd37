//! The time of day, in whole microseconds. Counters follow only this; timeouts and durations use `Instant`.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

pub const MICROS_PER_SECOND: u64 = 1_000_000;

/// Microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    /// The year 2200: a double holds microseconds exactly until 2255.
    const END: Self = Self::from_seconds(7_258_118_400);

    pub const fn from_seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(MICROS_PER_SECOND))
    }

    pub const fn seconds(self) -> u64 {
        self.0 / MICROS_PER_SECOND
    }

    pub const fn plus(self, micros: u64) -> Self {
        Self(self.0.saturating_add(micros))
    }

    /// Zero if `earlier` is in fact later.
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
    fn from(time: SystemTime) -> Self {
        Self(micros(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())).min(Self::END)
    }
}

/// A duration in whole microseconds.
pub fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

/// Tells a limiter the time, in place of the system's clock.
pub trait Clock: Send + Sync {
    /// The time now. While it steps back, counters stand still.
    fn now(&self) -> SystemTime;
}

/// A clock for tests, which moves only when it is told to. Clones share their time.
///
/// ```
/// use std::time::{Duration, SystemTime};
/// use ratelimitd::{Descriptor, Limiter, LimiterConfig, ManualClock, Rules};
///
/// let rules = Rules::from_yaml(
///     "{domain: shop, descriptors: [{key: user, rate_limit: {unit: minute, requests_per_unit: 1}}]}",
/// )?;
/// let clock = ManualClock::new(SystemTime::UNIX_EPOCH);
/// let limiter = Limiter::with_config(rules, LimiterConfig::default().clock(clock.clone()));
/// let ada = [Descriptor::new([("user", "ada")])];
///
/// assert!(limiter.check("shop", &ada).admitted);
/// assert!(!limiter.check("shop", &ada).admitted);
/// clock.advance(Duration::from_secs(60));
/// assert!(limiter.check("shop", &ada).admitted);
/// # Ok::<(), ratelimitd::RulesError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<AtomicU64>);

impl ManualClock {
    /// A clock that stands at `start`.
    pub fn new(start: SystemTime) -> Self {
        Self(Arc::new(Moment::from(start).0.into()))
    }

    /// Moves it forward.
    pub fn advance(&self, by: Duration) {
        let _ = self
            .0
            .fetch_update(Relaxed, Relaxed, |now| Some(Moment(now).plus(micros(by)).min(Moment::END).0));
    }
}

impl Clock for ManualClock {
    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.0.load(Relaxed))
    }
}

/// The clock that a store follows: the system's, unless it was given another.
#[derive(Clone, Default)]
pub struct TimeSource(Option<Arc<dyn Clock>>);

impl TimeSource {
    pub fn of(clock: impl Clock + 'static) -> Self {
        Self(Some(Arc::new(clock)))
    }

    pub fn now(&self) -> Moment {
        self.0.as_ref().map_or_else(now, |clock| clock.now().into())
    }

    pub fn wall(&self) -> Moment {
        self.0.as_ref().map_or_else(wall, |clock| clock.now().into())
    }
}

/// The system's clock as it is, steps and all.
#[expect(clippy::disallowed_methods, reason = "this is the one place")]
pub fn wall() -> Moment {
    SystemTime::now().into()
}

/// The system's clock, except that it keeps its pace when that one steps back. Counters then
/// neither start afresh nor freeze until the system's clock has caught up.
pub fn now() -> Moment {
    CLOCK.read(wall(), micros(START.elapsed()))
}

/// Carries on from a time that an earlier process had reached, if that is later than [`now`].
pub fn resume_from(reached: Moment) {
    CLOCK.read(reached, micros(START.elapsed()));
}

static START: LazyLock<Instant> = LazyLock::new(Instant::now);
static CLOCK: SteadyClock = SteadyClock(AtomicU64::new(0));

/// Holds the largest lead that the wall clock has had over the monotonic one.
struct SteadyClock(AtomicU64);

impl SteadyClock {
    fn read(&self, wall: Moment, monotonic: u64) -> Moment {
        let lead = wall.0.saturating_sub(monotonic);
        let largest = self.0.load(Relaxed);
        if lead > largest {
            self.0.fetch_max(lead, Relaxed);
        }
        Moment(monotonic + lead.max(largest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_a_step_forward_and_keeps_its_pace_after_a_step_back() {
        let clock = SteadyClock(AtomicU64::new(0));
        assert_eq!(clock.read(Moment(1_000), 0), Moment(1_000));
        assert_eq!(clock.read(Moment(5_010), 10), Moment(5_010));
        assert_eq!(clock.read(Moment(1_020), 20), Moment(5_020));
        assert_eq!(clock.read(Moment(1_050), 50), Moment(5_050));
    }
}
