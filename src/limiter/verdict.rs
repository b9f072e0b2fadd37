//! What a limiter answers.

use std::time::Duration;

use crate::engine::{
    checks::{CheckResult, Checks},
    decision::Decision,
};

/// The answer to a call. Its figures are those of the limit that holds the caller back most.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "the hits are charged, but nothing is refused unless you act on the verdict"]
#[non_exhaustive]
pub struct Verdict {
    /// Whether the request may go ahead, after `delay`.
    pub admitted: bool,
    /// Whether an override blocks the caller, or a route refuses the request. The figures then say nothing.
    pub blocked: bool,
    /// The limit's `requests_per_unit` or `max_in_flight`. `None` if no limit applies.
    pub limit: Option<u64>,
    /// How many more hits fit now. `None` if no limit applies.
    pub remaining: Option<u64>,
    /// After a refusal, how long until the same call can fit. Otherwise, how long until the whole limit is
    /// free again. It is rounded up to whole seconds. A `concurrency` limit cannot know either, and gives one
    /// second or none. With `unit: lifetime` it is more than a century.
    pub reset: Duration,
    /// How long to wait before going ahead. Only a leaky bucket, or a token bucket with `max_delay`, asks for
    /// a wait. The limiter never sleeps itself.
    pub delay: Duration,
    /// Whether Redis gave no answer in time, so that the call was decided from this process's memory.
    pub degraded: bool,
    /// The token of the slots that the call took on `concurrency` limits, and of the estimates that it reserved.
    /// Give it to `release` or to `settle` when the request has ended.
    pub lease: Option<String>,
}

impl Verdict {
    #[inline(always)]
    pub(super) fn new(decision: &Decision<'_>, checks: &Checks<'_>, checked: &CheckResult) -> Self {
        let binding =
            decision.binding_check().map(|place| (&checks[place].request, &checked.outcomes[place]));
        Self {
            admitted: decision.admitted,
            blocked: decision.blocked,
            limit: binding.map(|(request, _)| request.limit.rate),
            remaining: binding.map(|(_, outcome)| outcome.remaining),
            reset: Duration::from_secs(binding.map_or(0, |(_, outcome)| outcome.reset_seconds)),
            delay: decision.delay(),
            degraded: checked.degraded,
            lease: checks.lease_token(checked).map(|token| token.to_string()),
        }
    }
}
