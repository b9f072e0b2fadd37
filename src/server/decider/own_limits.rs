//! What a caller may be told of its own limits. It names no rule, descriptor or override, which may be secret.

use jiff::Timestamp;
use serde::Serialize;

use super::{Call, DecideError, Decider, answers::policy_name};
use crate::{
    engine::{
        algorithm::Algorithm,
        clock::{self, Moment},
        decision::{Decision, LimitResult},
    },
    store::Timing,
};

#[derive(Serialize)]
pub struct OwnLimits {
    limits: Vec<OwnLimit>,
    /// Whether an override or a route refuses the request, so that it reaches no limit.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    blocked: bool,
}

#[derive(PartialEq, Serialize)]
struct OwnLimit {
    name: String,
    requests_per_unit: u64,
    /// `None` with `fair_by`, where the count is that of all callers.
    used: Option<u64>,
    remaining: u64,
    /// `None` for credit and for requests in flight.
    resets_at: Option<Timestamp>,
}

impl Decider {
    /// The limits that could refuse this call, but for those with one counter for everyone. It charges nothing.
    pub async fn own_limits(&self, mut call: Call) -> Result<OwnLimits, DecideError> {
        call.validate()?;
        let rules = self.rules();
        let expansion = call.expand(&rules)?;
        let matches = self.matches(&rules, &call.request, None).on_route(expansion.as_ref());
        let mut checks = matches.plan(0, self.store().secret(), None);
        checks.charge_nothing();
        let timing = Timing { must_ask: true, ..Timing::within(None) };
        let checked = self.store().check_and_charge(&checks, timing).await?;
        let decision = Decision::new(&matches, &checks, &checked);
        let is_own = |LimitResult { request, .. }: &LimitResult<'_>| {
            request.enforced() && request.count_by.is_none_or(|count_by| !count_by.keys.is_empty())
        };
        let mut limits: Vec<_> = decision.results().filter(is_own).map(OwnLimit::from).collect();
        limits.dedup();
        Ok(OwnLimits { limits, blocked: decision.blocked })
    }
}

impl From<LimitResult<'_>> for OwnLimit {
    fn from(result: LimitResult<'_>) -> Self {
        let LimitResult { request, outcome, .. } = result;
        let resets_at = match request.limit.algorithm {
            Algorithm::FixedWindow | Algorithm::Concurrency => result.window_end(),
            _ => Some(Moment::from_seconds(clock::now().seconds().saturating_add(outcome.reset_seconds))),
        };
        Self {
            name: policy_name(&result),
            requests_per_unit: request.limit.rate,
            used: request.fair_by.is_none().then_some(outcome.used),
            remaining: outcome.remaining,
            resets_at: resets_at.map(Moment::to_timestamp),
        }
    }
}
