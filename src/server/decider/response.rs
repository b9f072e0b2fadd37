//! A decision as the gateway is told it.

use crate::{
    engine::{
        algorithm::Unit,
        decision::{Decision, LimitResult},
    },
    server::{
        messages,
        messages::{Code, DescriptorStatus, RateLimit, Response},
    },
};

/// The most that a protobuf `Duration` may hold.
const MAX_WIRE_SECONDS: u64 = 315_576_000_000;

/// The overall code, and a status for each descriptor.
pub(super) fn of(decision: &Decision<'_>) -> Response {
    let status = |descriptor| match decision.shown_for(descriptor) {
        Some(result) => limited(result),
        None if decision.blocks(descriptor) => {
            DescriptorStatus { code: code(true), ..DescriptorStatus::default() }
        }
        None => DescriptorStatus {
            code: Code::Ok.into(),
            limit_remaining: if decision.is_unlimited(descriptor) { u32::MAX } else { 0 },
            ..DescriptorStatus::default()
        },
    };
    Response {
        overall_code: code(!decision.admitted),
        statuses: (0..decision.matched.len()).map(status).collect(),
        ..Response::default()
    }
}

/// The status of a descriptor that reached a limit.
fn limited(result: LimitResult<'_>) -> DescriptorStatus {
    let limit = result.request.limit;
    let outcome = result.outcome;
    let seconds = outcome.reset_seconds.min(MAX_WIRE_SECONDS) as i64;
    DescriptorStatus {
        code: code(result.is_over()),
        current_limit: Some(RateLimit {
            requests_per_unit: saturate(limit.rate),
            unit: if limit.is_concurrency() {
                messages::Unit::Unknown
            } else {
                wire_unit(limit.period.unit())
            }
            .into(),
            name: result.name().to_owned(),
            unit_multiplier: Some(limit.period.multiplier()).filter(|&multiplier| multiplier != 1),
        }),
        limit_remaining: saturate(outcome.remaining),
        duration_until_reset: Some(prost_types::Duration { seconds, nanos: 0 }),
    }
}

fn code(over: bool) -> i32 {
    if over { Code::OverLimit } else { Code::Ok }.into()
}

fn saturate(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

fn wire_unit(unit: Unit) -> messages::Unit {
    match unit {
        Unit::Second => messages::Unit::Second,
        Unit::Minute => messages::Unit::Minute,
        Unit::Hour => messages::Unit::Hour,
        Unit::Day => messages::Unit::Day,
        Unit::Week => messages::Unit::Week,
        Unit::Month => messages::Unit::Month,
        Unit::Year => messages::Unit::Year,
    }
}
