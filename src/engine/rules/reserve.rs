//! Validates a limit's `reserve` and its `lease`.

use super::{
    problem::Fault,
    spec::{LimitSpec, positive_duration, refuse_beside, span_of},
};
use crate::engine::clock::MICROS_PER_SECOND;

/// A request that outlives it is charged only its estimate, and LLM APIs let one run for ten minutes.
const DEFAULT_LEASE: u64 = 15 * 60 * MICROS_PER_SECOND;

/// For how many microseconds an estimate can be settled. It is 0 for a limit that does not reserve.
pub fn lease(spec: &LimitSpec) -> Result<u64, Fault> {
    if spec.reserve.is_none() {
        let cause = "`lease` needs `reserve: true`, or `algorithm: concurrency`";
        return span_of(&spec.lease)
            .map_or(Ok(0), |span| Err(span.fault(cause, "add one of them, or remove it")));
    }
    let charges_refusals = spec.count_rejected.as_ref().filter(|word| !word.eq_ignore_ascii_case("never"));
    let others = [
        ("postpaid", spec.postpaid),
        ("on_reject", span_of(&spec.on_reject)),
        ("fair_by", span_of(&spec.fair_by)),
        ("count_rejected", charges_refusals.map(|word| word.span)),
    ];
    refuse_beside("reserve", spec.reserve, &others)?;
    spec.lease.as_ref().map_or(Ok(DEFAULT_LEASE), |text| positive_duration("lease", text))
}
