//! What a bucket's report leaves in the metrics, the records of usage, the status page and the log.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracing::warn;

use super::{
    context::RlqsContext,
    demand::{LONGEST_DIVIDED_SECONDS, ReportedUsage},
};
use crate::{
    engine::{
        checks::{Checks, LimitRequest, Outcome},
        decision::Matches,
        descriptor::Request,
        rules::RuleLimit,
        stats::{LimitLabels, LimitStats},
    },
    server::status::activity::Cause,
    storage::usage::Reported,
};

pub struct LimitUsage<'a> {
    pub request: LimitRequest<'a>,
    /// How many of the allowed requests were above the limit.
    pub over: u64,
    /// As in [`Reported`].
    pub charge: Option<(u64, Outcome, bool)>,
}

impl<'a> LimitUsage<'a> {
    pub fn of(request: LimitRequest<'a>) -> Self {
        Self { request, over: 0, charge: None }
    }
}

/// `refuser` is the place in its rule of the limit that caused the denials, if that is known.
pub fn count(
    context: &RlqsContext,
    call: &Request,
    matches: &Matches<'_>,
    checks: &Checks<'_>,
    limits: &[LimitUsage<'_>],
    usage: ReportedUsage,
    refuser: Option<u8>,
) {
    let add = |counter: &AtomicU64, hits| counter.fetch_add(hits, Relaxed);
    // A limit that has just been put in shadow still answers for the denials from before.
    let rank = |request: &LimitRequest<'_>| (Some(request.position) != refuser, !request.enforced());
    let candidates = limits.iter().map(|limit| limit.request).filter(|request| !request.dry_run);
    let refuser = candidates.min_by_key(rank).map(|request| request.position);
    let matched = matches.of_descriptor(0);
    let mut shadowed = 0;
    let mut cause = Cause { rule: matched.rule(), rule_limit: None, limit: None };
    for (check, LimitUsage { request, over, charge }) in limits.iter().enumerate() {
        let Some((rule_limit, stats)) = matches.source_of(request) else { continue };
        add(&stats.allowed, usage.allowed - over);
        if request.enforced() && !context.policy.shadow_mode {
            add(&stats.overdrawn, *over);
        } else {
            add(&stats.shadowed, *over);
            shadowed = shadowed.max(*over);
        }
        let refuses = refuser == Some(request.position);
        if refuses {
            add(&stats.refused, usage.denied);
        }
        if let Some(meter) = context.decider.meter_for(matches) {
            let denied = if refuses { usage.denied } else { 0 };
            let report = Reported { allowed: usage.allowed, denied, charge: *charge };
            meter.note_reported(matches, checks, check, report);
        }
        if (refuses && usage.denied > 0) || (*over > 0 && usage.denied == 0) {
            (cause.rule_limit, cause.limit) = (Some(rule_limit), Some(request.limit));
        }
        warn_of_unused_options(request, rule_limit, stats);
    }
    if usage.requests() > 0 {
        context.counts.allowed.add(usage.allowed);
        context.counts.denied.add(usage.denied);
        context.activity.count_reported(call, matched, &cause, [usage.allowed, usage.denied, shadowed]);
    }
}

fn warn_of_unused_options(request: &LimitRequest<'_>, rule_limit: &RuleLimit, stats: &LimitStats) {
    let is_long = request.limit.period.seconds() > LONGEST_DIVIDED_SECONDS;
    let implies_count_rejected = rule_limit.metering.is_some()
        || rule_limit.enqueue
        || request.fair_by.is_some()
        || rule_limit.reserves();
    let options = [
        (request.limit.max_delay > 0, "delays"),
        (rule_limit.enqueue, "on_reject"),
        (request.lockout.is_some(), "lockout"),
        (request.limit.is_concurrency(), "concurrency"),
        (request.fair_by.is_some(), "fair_by"),
        (rule_limit.reserves(), "reserve"),
        (rule_limit.postpaid, "postpaid costs"),
        (request.limit.ceiling > request.limit.capacity && !is_long, "soft_percent"),
        (rule_limit.count_rejected.is_some() && !implies_count_rejected, "count_rejected"),
    ];
    let unused: Vec<_> = options.into_iter().filter_map(|(is_set, name)| is_set.then_some(name)).collect();
    if !unused.is_empty() && !stats.warned_of_quota.swap(true, Relaxed) {
        let LimitLabels { domain, rule, limit, .. } = &stats.labels;
        let options = unused.join(", ");
        warn!(domain = &**domain, rule, limit, options, "these options have no effect on a gateway's quota");
    }
}
