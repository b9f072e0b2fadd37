//! `metered: true`: what a call asks of the records of usage. A call whose rules meter nothing pays for none of it.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{Call, Decider};
use crate::{
    engine::{
        checks::{CheckResult, Checks},
        decision::Matches,
    },
    storage::usage::Meter,
};

impl Decider {
    /// The meter, if any of the rules that a call has met is metered.
    #[inline]
    pub fn meter_for(&self, matches: &Matches<'_>) -> Option<&Meter> {
        self.meter.as_deref().filter(|_| matches.has_metered_rules())
    }

    /// Raises a call's metered counters to their records, if they may be below them. The charge must wait for the
    /// future, which gives the time that is left for it.
    #[inline]
    pub fn restore<'a>(
        &'a self,
        matches: &'a Matches<'_>,
        checks: &'a Checks<'_>,
        time_left: impl FnOnce() -> Option<Duration>,
    ) -> Option<BoxFuture<'a, Duration>> {
        self.meter_for(matches)?.restore(matches, checks, time_left())
    }

    /// Notes a call's hits, if its limits are metered. The future ends when they are stored, or when the call has
    /// waited for the stores as long as it may.
    #[inline]
    pub(super) fn meter(
        &self,
        call: &Call,
        matches: &Matches<'_>,
        checks: &Checks<'_>,
        checked: &CheckResult,
    ) -> Option<BoxFuture<'static, ()>> {
        let meter = self.meter_for(matches)?;
        let time_left = meter.timeout().saturating_sub(call.received.elapsed());
        let by_deadline = call.time_left_for_stores().unwrap_or(time_left);
        meter.note(matches, checks, checked, Some(time_left.min(by_deadline)))
    }
}
