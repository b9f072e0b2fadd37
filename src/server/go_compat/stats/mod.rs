//! The Go service's figures under its names, for Prometheus, StatsD and `/stats`.

mod hits;
mod lines;
mod mapping;
mod mapping_file;
pub mod names;
mod prometheus;
mod response_times;
mod series;
mod statsd;
mod timings;

use std::{
    ptr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;

pub use self::statsd::Statsd;
use self::{
    mapping::Mapping,
    names::{NameBuilder, OVERFLOW},
    response_times::ResponseTimes,
    series::{SeriesTable, StatSeries},
    timings::Timings,
};
use crate::{
    engine::{
        decision::{ActiveRules, Decision, Matched},
        rules::{ByIndex, Match, Rule},
        stats::StripedCounter,
    },
    server::{
        decider::{Call, DecideError, Observer, Origin, replace_and_free},
        messages::Response,
        settings::TelemetrySettings,
        telemetry::Metrics,
    },
    store::{RemoteStats, Store},
};

pub struct CompatStats {
    name_builder: NameBuilder,
    near_limit_ratio: f32,
    table: SeriesTable,
    prepared: ArcSwap<Prepared>,
    service: ServiceCounts,
    response_times: Option<ResponseTimes>,
    timings: Option<Timings>,
}

#[derive(Default)]
struct ServiceCounts {
    requests: StripedCounter,
    loads: AtomicU64,
    load_errors: AtomicU64,
    store_errors: AtomicU64,
    /// With Redis, the calls that it gave no answer for.
    fallbacks: OnceLock<Arc<RemoteStats>>,
    invalid_calls: AtomicU64,
    shadowed_calls: AtomicU64,
}

impl ServiceCounts {
    /// Not a sum: a call that `--on-store-error error` fails is in both.
    fn redis_errors(&self) -> u64 {
        self.fallbacks.get().map_or_else(|| self.store_errors.load(Relaxed), |remote| remote.fallbacks.get())
    }
}

/// Spares calls the making of names.
#[derive(Default)]
struct Prepared {
    /// The address of the rules that this was made for. During a reload, calls may have others.
    rules: usize,
    domains: ByIndex<Arc<DomainSeries>>,
}

struct DomainSeries {
    /// The address of the domain's rules, which stays the same until they change.
    rules: usize,
    /// By `Rule::place`; `None` for a rule with no limit.
    series: Vec<Option<RuleSeries>>,
}

struct RuleSeries {
    /// Where the rule's hits go, or with `by_caller` those past the cap.
    fixed: Arc<StatSeries>,
    by_caller: bool,
}

/// A counter under its StatsD name.
pub struct Count {
    pub name: String,
    pub value: u64,
    from_callers: bool,
}

impl CompatStats {
    pub fn new(settings: &TelemetrySettings, near_limit_ratio: f64, metrics: &Metrics) -> Arc<Self> {
        let mapping = settings.compat_metrics.then(|| Mapping::new(settings));
        let stats = Arc::new(Self {
            name_builder: NameBuilder { replace_dots: settings.metric_replace_dots },
            near_limit_ratio: near_limit_ratio as f32,
            table: SeriesTable::new(settings.max_metric_values),
            prepared: ArcSwap::default(),
            service: ServiceCounts::default(),
            response_times: mapping.as_ref().and_then(ResponseTimes::new),
            timings: settings.statsd.is_some().then(Timings::default),
        });
        if let Some(mapping) = mapping {
            let shared = stats.clone();
            metrics.append(move |page| prometheus::write(page, &shared, &mapping));
        }
        stats
    }

    /// The Go service fails the calls that we decide without Redis, and alerts rely on their count.
    pub fn count_fallbacks_of(&self, store: &dyn Store) {
        if let Some(fallbacks) = store.status().remote {
            self.service.fallbacks.get_or_init(|| fallbacks);
        }
    }

    /// The service's counters, and those of every limit that has been hit.
    pub fn counts(&self) -> Vec<Count> {
        let service = &self.service;
        let own = [
            ("ratelimit.service.call.should_rate_limit.redis_error", service.redis_errors()),
            ("ratelimit.service.call.should_rate_limit.service_error", service.invalid_calls.load(Relaxed)),
            ("ratelimit.service.config_load_error", service.load_errors.load(Relaxed)),
            ("ratelimit.service.config_load_success", service.loads.load(Relaxed)),
            ("ratelimit.service.global_shadow_mode", service.shadowed_calls.load(Relaxed)),
            ("ratelimit_server.ShouldRateLimit.total_requests", service.requests.get()),
        ];
        let mut counts =
            Vec::from(own.map(|(name, value)| Count { name: name.into(), value, from_callers: false }));
        for series in self.table.counted() {
            counts.extend(series.stats().map(|(stat, value)| Count {
                name: format!("ratelimit.service.rate_limit.{}.{stat}", series.name),
                value,
                from_callers: series.from_callers,
            }));
        }
        counts
    }

    fn prepare(&self, rules: &ActiveRules, rule: &Rule) -> RuleSeries {
        let (name, by_caller) = self.name_builder.of_rule(rules, rule);
        RuleSeries { fixed: self.table.fixed(&name), by_caller }
    }

    fn with_series(&self, rules: &ActiveRules, found: &Match<'_>, count: impl FnOnce(&StatSeries)) {
        let prepared = self.prepared.load();
        let domain = prepared.domains.find(found.rule.index).filter(|_| prepared.rules == address(rules));
        let ready = domain.and_then(|(domain, place)| domain.series.get(place));
        let series = match ready {
            Some(Some(series)) => series,
            _ => &self.prepare(rules, found.rule),
        };
        let name = series.by_caller.then(|| self.name_builder.of_caller(rules, found)).flatten();
        count(name.and_then(|name| self.table.capped(&name)).as_ref().unwrap_or(&series.fixed));
    }

    /// For names that come from a call and not from a rule.
    fn capped_or(&self, name: Option<String>, overflow: impl FnOnce() -> String) -> Arc<StatSeries> {
        name.and_then(|name| self.table.capped(&name)).unwrap_or_else(|| self.table.fixed(&overflow()))
    }
}

impl Observer for CompatStats {
    fn observe(&self, call: &Call, decision: &Decision<'_>) {
        if call.origin == Origin::Recording {
            return;
        }
        let request = &call.request;
        let Some(domain) = decision.rules.domain(&request.domain) else {
            let series =
                self.capped_or(self.name_builder.of_keys(&request.domain, &[]), || OVERFLOW.to_owned());
            series.not_found.fetch_add(decision.matched.len() as u64, Relaxed);
            return;
        };
        for (descriptor, matched) in decision.matched.iter().enumerate() {
            let Some(result) = decision.shown_for(descriptor) else { continue };
            let count = |series: &StatSeries| series.add(hits::split(&result, self.near_limit_ratio));
            match matched {
                Matched::Rule(found) => self.with_series(decision.rules, found, count),
                _ => {
                    let name = self.name_builder.of_keys(&request.domain, result.request.subject);
                    count(&self.capped_or(name, || names::clean(format!("{}.{OVERFLOW}", domain.name()))));
                }
            }
        }
        if decision.shadow_mode && !decision.passed {
            self.service.shadowed_calls.fetch_add(1, Relaxed);
        }
    }

    fn answered(&self, origin: Origin, answer: Result<&Response, &DecideError>, took: Duration) {
        if let Err(error) = answer {
            let invalid = matches!(error, DecideError::Invalid(_));
            if invalid { &self.service.invalid_calls } else { &self.service.store_errors }
                .fetch_add(1, Relaxed);
        }
        if origin == Origin::Grpc {
            self.service.requests.increment();
            if let Some(response_times) = &self.response_times {
                response_times.add(took);
            }
            if let Some(timings) = &self.timings {
                timings.add(took);
            }
        }
    }

    fn reloaded(&self, rules: Option<&ActiveRules>) {
        let Some(rules) = rules else {
            self.service.load_errors.fetch_add(1, Relaxed);
            return;
        };
        let prepare = |rule: &Rule| rule.all_limits().next().map(|_| self.prepare(rules, rule));
        let old = self.prepared.load_full();
        let domains = rules.domains().filter_map(|domain| {
            let first = domain.rules().first()?;
            let kept =
                old.domains.find(first.index).map(|(kept, _)| kept).filter(|it| it.rules == address(first));
            let fresh = || DomainSeries {
                rules: address(first),
                series: domain.rules().iter().map(prepare).collect(),
            };
            Some((first.index, kept.cloned().unwrap_or_else(|| Arc::new(fresh()))))
        });
        let prepared = Prepared { rules: address(rules), domains: domains.collect() };
        drop(old);
        replace_and_free(&self.prepared, Arc::new(prepared));
        self.table.forget_unused();
        self.service.loads.fetch_add(1, Relaxed);
    }
}

fn address<T>(rules: &T) -> usize {
    ptr::from_ref(rules).addr()
}
