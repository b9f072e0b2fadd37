//! Validates a limit's `lockout`.

use super::{
    problem::Fault,
    spec::{LimitSpec, positive_duration, refuse_beside, span_of},
};
use crate::engine::{
    algorithm::{Algorithm, LockoutPolicy, Unit},
    clock::MICROS_PER_SECOND,
};

const MAX_DURATIONS: usize = 32;
const DEFAULT_FORGIVE_AFTER: u64 = Unit::Day.seconds() * MICROS_PER_SECOND;

pub fn policy(spec: &LimitSpec, algorithm: Option<Algorithm>) -> Result<Option<LockoutPolicy>, Fault> {
    let Some(first) = spec.lockout.first() else {
        let fault = span_of(&spec.forgive_after)
            .map(|span| span.fault("`forgive_after` needs a `lockout`", "add one, or remove it"));
        return fault.map_or(Ok(None), Err);
    };
    let named = |wanted| span_of(&spec.algorithm).filter(|_| algorithm == Some(wanted));
    let others = [
        ("unlimited", spec.unlimited),
        ("on_reject", span_of(&spec.on_reject)),
        ("max_delay", span_of(&spec.max_delay)),
        ("leaky_bucket", named(Algorithm::LeakyBucket)),
        ("concurrency", named(Algorithm::Concurrency)),
    ];
    refuse_beside("lockout", Some(first.span), &others)?;
    if let Some(extra) = spec.lockout.get(MAX_DURATIONS) {
        let cause = format!("`lockout` is limited to {MAX_DURATIONS} durations");
        return Err(extra.span.fault(cause, "remove some; the last one repeats"));
    }
    let durations = spec.lockout.iter().map(|text| positive_duration("lockout", text));
    let forgive_after = spec.forgive_after.as_ref().map(|text| positive_duration("forgive_after", text));
    Ok(Some(LockoutPolicy {
        durations: durations.collect::<Result<_, _>>()?,
        forgive_after: forgive_after.transpose()?.unwrap_or(DEFAULT_FORGIVE_AFTER),
    }))
}
