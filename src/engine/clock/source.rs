//! Where the time comes from: the system's clock, or one that a program brings.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use super::{Moment, StepWatch, Stepped, micros};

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

    /// The time, as [`now`] gives it.
    #[inline]
    pub fn now(&self) -> Moment {
        match &self.0 {
            Some(clock) => clock.now().into(),
            None => now(),
        }
    }

    /// The time, as [`wall`] gives it.
    pub fn wall(&self) -> Moment {
        self.0.as_ref().map_or_else(wall, |clock| clock.now().into())
    }

    /// The time, as [`settled`] gives it.
    pub fn settled(&self) -> Moment {
        self.0.as_ref().map_or_else(settled, |clock| clock.now().into())
    }

    /// Whether a counter may hold what a wrong clock wrote. A program's own clock is taken at its word.
    #[inline]
    pub fn has_stepped(&self, now: Moment) -> bool {
        SYSTEM.has_stepped(now) && self.0.is_none()
    }

    /// Reads the system's clock anew, for a counter that [`Self::has_stepped`] has cast doubt on.
    pub fn stepped(&self) -> Stepped {
        SYSTEM.stepped(now())
    }
}

static SYSTEM: StepWatch = StepWatch::new();

/// The system's clock, for a time that is only shown or sent.
#[expect(clippy::disallowed_methods, reason = "this is the one place")]
#[inline]
pub fn wall() -> Moment {
    SystemTime::now().into()
}

/// The system's clock, for a time that decides something. It may step either way, and each step is noted.
#[inline]
pub fn now() -> Moment {
    SYSTEM.read(wall)
}

/// The time by which to delete things. It is [`now`], except that it takes an hour to believe a step forward.
pub fn settled() -> Moment {
    SYSTEM.stepped(now()).settled
}

/// The latest time that the clock has shown, in this process or in those that it carries on from.
pub fn reached() -> Moment {
    SYSTEM.reached(now())
}

/// Notes the time that an earlier process had reached, since the clock may have stepped while none ran.
pub fn resume_from(reached: Moment) {
    SYSTEM.resume(reached, now());
}
