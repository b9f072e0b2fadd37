//! Validates a limit with `unit: lifetime`, which is prepaid credit.

use super::{
    LimitSettings, Options,
    limits::beyond_the_store,
    problem::Fault,
    spec::{LimitSpec, refuse_beside, span_of},
};
use crate::engine::algorithm::{Algorithm, CountRejected};

const WHAT: &str = "unit: lifetime";

impl LimitSettings {
    /// Whether it has `unit: lifetime`.
    pub fn is_credit(&self) -> bool {
        self.limit.as_ref().is_some_and(|limit| limit.period.is_lifetime())
    }
}

/// Refuses what does not go with credit, and keeps refusals from being charged to it.
pub fn apply(spec: &LimitSpec, options: Options, settings: LimitSettings) -> Result<LimitSettings, Fault> {
    let Some(span) = span_of(&spec.unit).filter(|_| settings.is_credit()) else { return Ok(settings) };
    if let Some(cause) = options.capabilities.refuses_shared("the grants of `unit: lifetime`") {
        return Err(beyond_the_store(cause, span));
    }
    if let Some((cause, remedy)) = options.capabilities.refuses_to_keep("what is spent of `unit: lifetime`") {
        return Err(span.fault(cause, remedy));
    }
    if settings.limit.as_ref().is_some_and(|limit| limit.algorithm != Algorithm::FixedWindow) {
        return Err(span.fault(format!("`{WHAT}` needs a fixed_window"), "remove `algorithm`"));
    }
    if settings.name.is_empty() {
        let remedy = "add one for its grants to name, as in `name: credit`";
        return Err(span.fault(format!("a limit with `{WHAT}` needs a `name`"), remedy));
    }
    let charges_refusals = settings.count_rejected.is_some_and(|policy| policy != CountRejected::Never);
    let others = [
        ("count_rejected", span_of(&spec.count_rejected).filter(|_| charges_refusals)),
        ("on_reject", span_of(&spec.on_reject)),
        ("fair_by", span_of(&spec.fair_by)),
        ("lockout", spec.lockout.first().map(|step| step.span)),
    ];
    refuse_beside(WHAT, Some(span), &others)?;
    Ok(LimitSettings { count_rejected: Some(CountRejected::Never), ..settings })
}
