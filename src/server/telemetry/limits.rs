//! The metrics of each limit.

use std::{
    collections::HashSet,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use prometheus_client::{
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
};

use super::Metrics;
use crate::engine::stats::{LimitLabels, LimitRegistry, LimitStats};

/// Past this many limits, a series of the largest domains appears only once it has counted something.
const MAX_LIMITS_SHOWN_IDLE: usize = 1_000;

type StatField = fn(&LimitStats) -> &AtomicU64;

const SERIES: [(&str, &str, StatField); 8] = [
    ("ratelimitd_hits_allowed", "Hits of admitted calls that fitted the limit.", |stats| &stats.allowed),
    ("ratelimitd_hits_near_limit", "Allowed hits that were close to the limit.", |stats| &stats.near_limit),
    ("ratelimitd_hits_refused", "Hits that did not fit the limit.", |stats| &stats.refused),
    ("ratelimitd_hits_shadowed", "Hits that did not fit a shadow or dry-run limit.", |stats| &stats.shadowed),
    ("ratelimitd_hits_overdrawn", "Reported hits that did not fit a postpaid limit.", |stats| {
        &stats.overdrawn
    }),
    ("ratelimitd_deadline_refusals", "Calls that did not fit only because they could not wait.", |stats| {
        &stats.deadline_refusals
    }),
    (
        "ratelimitd_hits_over_share",
        "Hits that fitted the counter, but not their caller's fair share.",
        |stats| &stats.over_share,
    ),
    ("ratelimitd_lockouts", "Lockouts that were started.", |stats| &stats.lockouts),
];

pub fn register(metrics: &Metrics) -> Arc<LimitRegistry> {
    let registry = Arc::new(LimitRegistry::default());
    let shared = registry.clone();
    metrics.collect(move |page| encode(&shared.live(), page));
    registry
}

fn encode(live: &[Arc<LimitStats>], page: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let shown_idle = domains_shown_idle(live);
    for (name, help, field) in SERIES {
        let mut metric = page.encode_descriptor(name, help, None, MetricType::Counter)?;
        for stats in live {
            let count = field(stats).load(Relaxed);
            let LimitLabels { domain, rule, limit, dry_run } = &stats.labels;
            if count > 0 || shown_idle.contains(&**domain) {
                let dry_run = if *dry_run { "true" } else { "false" };
                let labels = [("domain", &**domain), ("rule", rule), ("limit", limit), ("dry_run", dry_run)];
                metric.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&count, None)?;
            }
        }
    }
    Ok(())
}

/// The smallest come first, so that one domain's many limits do not hide another's. `live` is in order.
fn domains_shown_idle(live: &[Arc<LimitStats>]) -> HashSet<&str> {
    let mut domains: Vec<_> = live.chunk_by(|a, b| a.labels.domain == b.labels.domain).collect();
    domains.sort_by_key(|limits| limits.len());
    let mut shown = 0;
    let fitting = domains.into_iter().take_while(|limits| {
        shown += limits.len();
        shown <= MAX_LIMITS_SHOWN_IDLE
    });
    fitting.map(|limits| &*limits[0].labels.domain).collect()
}
