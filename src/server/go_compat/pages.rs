//! The pages that tools written for the Go service read.

use std::{fmt::Write, sync::Arc};

use axum::{Router, extract::State, http::StatusCode, routing::get};

use super::stats::{CompatStats, names};
use crate::server::decider::Decider;

pub fn router(decider: &'static Decider, stats: Option<Arc<CompatStats>>) -> Router {
    Router::new()
        .route("/rlconfig", get(rules_in_force).with_state(decider))
        .route("/stats", get(counters).with_state(stats))
}

async fn rules_in_force(State(decider): State<&'static Decider>) -> String {
    let rules = decider.rules();
    let mut page = String::new();
    for rule in rules.rules() {
        for rule_limit in &rule.limits {
            let (unit, multiplier, rate) = rule_limit.limit.as_ref().map_or(("unknown", 1, 0), |limit| {
                (limit.period.unit().name(), limit.period.multiplier(), limit.rate)
            });
            let _ = writeln!(
                page,
                "{}: unit={} requests_per_unit={rate}, shadow_mode: {}, quota_mode: {}{}",
                names::full_key(&rules, rule),
                unit.to_uppercase(),
                rule.shadow_mode || rule_limit.dry_run,
                rule.quota_mode,
                if multiplier == 1 { String::new() } else { format!(", unit_multiplier: {multiplier}") },
            );
        }
    }
    page
}

async fn counters(
    State(stats): State<Option<Arc<CompatStats>>>,
) -> Result<String, (StatusCode, &'static str)> {
    let stats =
        stats.ok_or((StatusCode::NOT_FOUND, "these are counted only with --compat-metrics or --statsd\n"))?;
    Ok(stats.counts().iter().map(|count| format!("{}: {}\n", count.name, count.value)).collect())
}
