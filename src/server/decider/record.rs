//! What a decision leaves in the metrics and the log.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tracing::{debug, warn};

use super::{Answer, Call, DecideError};
use crate::{
    engine::{
        algorithm::CountRejected,
        decision::{Decision, LimitResult},
        stats::{Histogram, LimitLabels, StripedCounter},
    },
    server::{
        messages::Code,
        settings::DecisionSettings,
        telemetry::{
            Metrics,
            logs::{EVERY_CALL, Throttle},
        },
    },
};

#[derive(Default)]
struct Codes {
    ok: StripedCounter,
    over_limit: StripedCounter,
    overdrawn: StripedCounter,
    invalid: StripedCounter,
    error: StripedCounter,
}

pub(super) struct Recorder {
    near_limit_ratio: f64,
    codes: Arc<Codes>,
    blocked: Arc<StripedCounter>,
    latency: Arc<Histogram>,
}

impl Recorder {
    pub fn new(settings: &DecisionSettings, metrics: &Metrics) -> Self {
        let codes = Arc::new(Codes::default());
        let shared = codes.clone();
        metrics.counters("ratelimitd_decisions", "Calls, by their answer.", "code", move || {
            let Codes { ok, over_limit, overdrawn, invalid, error } = &*shared;
            [
                ("ok", ok.get()),
                ("over_limit", over_limit.get()),
                ("overdrawn", overdrawn.get()),
                ("invalid", invalid.get()),
                ("error", error.get()),
            ]
        });
        let blocked = Arc::<StripedCounter>::default();
        let shared = blocked.clone();
        metrics.counter(
            "ratelimitd_blocked_calls",
            "Calls that an override blocked, or that a route refused.",
            move || shared.get(),
        );
        let latency = metrics
            .histogram("ratelimitd_decision_duration_seconds", "Time to decide a call, without its delay.");
        Self { near_limit_ratio: settings.near_limit_ratio, codes, blocked, latency }
    }

    /// Counts a live call by how it ended, and times it.
    pub fn count_call(&self, answer: Result<&Answer, &DecideError>, took: Duration) {
        let code = match answer {
            Ok(answer) if answer.response.overall_code() == Code::Ok => &self.codes.ok,
            Ok(answer) if answer.is_overdrawn => &self.codes.overdrawn,
            Ok(_) => &self.codes.over_limit,
            Err(DecideError::Invalid(_)) => &self.codes.invalid,
            Err(DecideError::Store(_)) => &self.codes.error,
        };
        code.increment();
        self.latency.observe(took);
    }

    /// Adds a decision's hits to the figures of each of its limits, and logs it.
    pub fn count_hits(&self, call: &Call, decision: &Decision<'_>, no_room_to_wait: bool) {
        let enforced = decision.results().filter(|result| result.request.enforced()).count();
        let is_overdrawn = decision.is_overdrawn();
        for result in decision.results() {
            let LimitResult { request, stats, outcome, .. } = result;
            let hits = request.hits.max(0).unsigned_abs();
            if result.is_overdrawn() {
                add(&stats.overdrawn, hits);
            } else if !outcome.fits {
                // A refused peek is a refused request, and would otherwise not show.
                let shadowed = decision.shadow_mode || !request.enforced();
                add(if shadowed { &stats.shadowed } else { &stats.refused }, hits.max(1));
            } else if decision.admitted || is_overdrawn && request.postpaid {
                let near_from = (request.limit.capacity as f64 * self.near_limit_ratio) as u64;
                add(&stats.allowed, hits);
                add(&stats.near_limit, hits.min(outcome.used.saturating_sub(near_from)));
            }
            add(&stats.over_share, if outcome.is_over_share { hits } else { 0 });
            add(&stats.lockouts, outcome.starts_lockout.into());
            if outcome.too_late {
                note_lateness(result, no_room_to_wait);
            }
            if request.hits == 0 {
                note_peek(result, enforced > usize::from(request.enforced()));
            }
        }
        if decision.blocked {
            self.blocked.increment();
        }
        if decision.admitted {
            debug!(target: EVERY_CALL, call = %call.request, "admitted");
        } else if is_overdrawn {
            debug!(call = %call.request, "overdrawn");
        } else {
            debug!(call = %call.request, "refused");
        }
    }
}

/// Skips the write for 0, since threads share these counters.
fn add(counter: &AtomicU64, hits: u64) {
    if hits > 0 {
        counter.fetch_add(hits, Relaxed);
    }
}

/// Counts a call that was refused because it could not wait, and says why the first time.
fn note_lateness(result: LimitResult<'_>, no_room_to_wait: bool) {
    static FULL: Throttle = Throttle::new();
    let first = result.stats.deadline_refusals.fetch_add(1, Relaxed) == 0;
    if no_room_to_wait {
        if FULL.allows() {
            warn!("calls that would have to wait are being refused: --max-delayed-calls are already held");
        }
    } else if first {
        let LimitLabels { domain, rule, limit, .. } = &result.stats.labels;
        let max_delay = Duration::from_micros(result.request.limit.max_delay);
        warn!(
            domain = &**domain,
            rule,
            limit,
            "a call did not fit only because its deadline is too short to wait in; raise the rate-limit \
             filter's `timeout` in Envoy (20 ms by default) above this limit's max_delay of {max_delay:?}"
        );
    }
}

/// Warns once of a peek at a limit that is not postpaid.
/// Whoever peeks first reports usage afterwards, and that report must count even when it is refused.
fn note_peek(result: LimitResult<'_>, others_may_refuse: bool) {
    let may_drop_usage = match result.request.count_rejected {
        _ if result.request.postpaid || result.rule_limit.is_none() => false,
        // These cannot be postpaid.
        _ if result.request.limit.is_concurrency() || result.request.fair_by.is_some() => false,
        _ if result.request.limit.reserves() => false,
        CountRejected::Never => true,
        CountRejected::Own => others_may_refuse,
        CountRejected::Always => false,
    };
    if may_drop_usage && !result.stats.warned_of_peek.swap(true, Relaxed) {
        let LimitLabels { domain, rule, limit, .. } = &result.stats.labels;
        warn!(
            domain = &**domain,
            rule,
            limit,
            "a call looked at this limit without charging it; if usage is reported after the response, \
             set `postpaid: true`, or a report that is refused will not be counted"
        );
    }
}
