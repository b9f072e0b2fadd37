//! Validates a limit on requests in flight.

use super::{
    problem::Fault,
    spec::{LimitSpec, positive_duration, refuse_beside, span_of},
};
use crate::engine::{
    algorithm::{Algorithm, Limit, MAX_LIMIT, Period, Unit},
    clock::MICROS_PER_SECOND,
};

const DEFAULT_LEASE: u64 = 300 * MICROS_PER_SECOND;

pub fn limit(spec: &LimitSpec) -> Result<Limit, Fault> {
    if let Some(span) = span_of(&spec.requests_per_unit) {
        return Err(span.fault("`requests_per_unit` does not go with `concurrency`", "write `max_in_flight`"));
    }
    let others = [
        ("unit", span_of(&spec.unit)),
        ("unit_multiplier", span_of(&spec.unit_multiplier)),
        ("soft_percent", span_of(&spec.soft_percent)),
        ("count_rejected", span_of(&spec.count_rejected)),
        ("postpaid", spec.postpaid),
        ("on_reject", span_of(&spec.on_reject)),
    ];
    refuse_beside("concurrency", span_of(&spec.algorithm), &others)?;
    let Some(slots) = spec.max_in_flight else {
        return Err(spec.span.fault("this limit has no `max_in_flight`", "add it, as in `max_in_flight: 5`"));
    };
    if slots.value > MAX_LIMIT {
        let remedy = format!("use a number from 0 to {MAX_LIMIT} (2^50)");
        return Err(slots.span.fault("`max_in_flight` is out of range", remedy));
    }
    let lease = spec.lease.as_ref().map_or(Ok(DEFAULT_LEASE), |text| positive_duration("lease", text))?;
    let period = Period::new(Unit::Second, 1).expect("a second is in range");
    Ok(Limit { lease, ..Limit::new(Algorithm::Concurrency, slots.value, period) })
}
