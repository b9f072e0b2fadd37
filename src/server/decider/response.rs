//! A decision as the gateway is told it.

use std::mem;

use crate::{
    engine::{
        algorithm::Unit,
        decision::{Decision, ExpandedPart, Expansion, LimitResult},
        requests::Action,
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

/// Leaves one status for each descriptor that was sent. That of a request is its tightest limit's.
pub(super) fn fold_statuses(response: &mut Response, decision: &Decision<'_>, expansion: &Expansion<'_>) {
    let statuses = &mut response.statuses;
    if expansion.parts.iter().all(|part| part.descriptors.len() == 1) {
        return;
    }
    let folded = expansion.parts.iter().map(|part| match (telling_descriptor(decision, part), part.action) {
        (Some(descriptor), _) => mem::take(&mut statuses[descriptor]),
        (None, action) => DescriptorStatus {
            code: code(action == Some(Action::Refuse)),
            limit_remaining: if action == Some(Action::Exempt) { u32::MAX } else { 0 },
            ..DescriptorStatus::default()
        },
    });
    *statuses = folded.collect();
}

/// Of a request's descriptors, the one that holds it back most. `None` if it has none.
fn telling_descriptor(decision: &Decision<'_>, part: &ExpandedPart<'_>) -> Option<usize> {
    let mut all = part.descriptors.clone();
    let shown = || part.descriptors.clone().filter_map(|descriptor| decision.shown_for(descriptor));
    // A limit in shadow mode may be further over than the one that refuses.
    let over = (!decision.fits_all()).then(|| LimitResult::tightest(shown().filter(LimitResult::is_over)));
    match over.flatten().or_else(|| LimitResult::tightest(shown())) {
        Some(tightest) => Some(tightest.request.descriptor),
        None => all.clone().find(|&descriptor| decision.blocks(descriptor)).or(all.next()),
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
        duration_until_reset: (!limit.period.is_lifetime())
            .then_some(prost_types::Duration { seconds, nanos: 0 }),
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
        Unit::Lifetime => messages::Unit::Unknown,
    }
}
