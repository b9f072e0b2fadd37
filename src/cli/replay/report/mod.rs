//! What a replay found. Serialised, this is the output of `--json`.

mod changes;
mod html;
mod numbers;
mod plot;
mod tables;
mod text;
mod warnings;

use changes::ChangeReport;
pub(super) use changes::OldResults;
pub use html::HtmlReport;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::{
    Percentage,
    callers::{CallerCounts, CallerName, RequestCounts},
    log::{LogSummary, Skipped, Template},
    stats::{RunStats, TrafficStats},
    suggest::Suggestions,
    timeline::Timeline,
};
use crate::engine::{
    algorithm::{Algorithm, Limit},
    rules::{LimitView, Rule, RuleLimit, RuleSet},
};

const WORST_HIT: usize = 5;

pub(super) struct ReplayResults<'a> {
    pub rules: &'a RuleSet,
    pub domain: &'a str,
    pub descriptors: &'a [Template],
    /// Whether those are only the fields of a request, which the rules made descriptors of.
    pub is_request: bool,
    /// How many overrides were applied.
    pub overrides: usize,
    pub log: LogSummary,
    pub stats: RunStats,
    pub comparison: Vec<(Algorithm, RunStats)>,
    pub old: Option<OldResults<'a>>,
    pub suggestions: Option<Suggestions>,
}

#[derive(Serialize)]
pub struct ReplayReport {
    #[serde(flatten)]
    total: TrafficReport,
    skipped: u64,
    domain: String,
    from: Timestamp,
    to: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    overrides: Option<usize>,
    rules: Vec<RuleReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    comparison: Vec<AlgorithmReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    against: Option<ChangeReport>,
    #[serde(
        rename = "suggest_percent",
        skip_serializing_if = "Option::is_none",
        serialize_with = "as_percent"
    )]
    share: Option<Percentage>,
    warnings: Vec<String>,
    /// How many of the first warnings are about rules that never matched.
    #[serde(skip)]
    idle_warnings: usize,
    skipped_lines: Skipped,
    #[serde(skip)]
    timeline: Timeline,
}

#[derive(Serialize)]
struct TrafficReport {
    requests: u64,
    refused: u64,
    refused_share: f64,
    delayed: u64,
    peak_admitted_per_second: u64,
}

#[derive(Serialize)]
struct RuleReport {
    rule: String,
    defined_at: String,
    shadow_mode: bool,
    exempt: bool,
    #[serde(flatten)]
    figures: TrafficReport,
    callers: usize,
    callers_refused: usize,
    worst_hit: Vec<CallerReport>,
    limits: Vec<LimitReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    comparison: Vec<AlgorithmReport>,
    #[serde(skip)]
    timeline: Timeline,
}

#[derive(Serialize)]
struct CallerReport {
    #[serde(flatten)]
    name: CallerName,
    requests: u64,
    refused: u64,
}

#[derive(Serialize)]
struct LimitReport {
    name: String,
    algorithm: &'static str,
    #[serde(flatten)]
    size: LimitSize,
    /// Its numbers, in the words of `explain`.
    #[serde(skip)]
    description: String,
    burst: Option<u64>,
    #[serde(skip)]
    is_bucket: bool,
    dry_run: bool,
    requests: u64,
    refused: u64,
    /// With the other rules as they are written. Absent if none was looked for, and null if no rate is enough.
    #[serde(skip_serializing_if = "Option::is_none")]
    suggested_alone: Option<Option<u64>>,
    /// Likewise, with every rule's suggestions in place.
    #[serde(skip_serializing_if = "Option::is_none")]
    suggested: Option<Option<u64>>,
    #[serde(flatten)]
    would_refuse: Option<DryRunReport>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
enum LimitSize {
    Rate { requests_per_unit: u64, unit: &'static str, unit_multiplier: u32 },
    Concurrency { max_in_flight: u64 },
}

#[derive(Serialize)]
struct DryRunReport {
    callers_refused: usize,
    worst_hit: Vec<CallerReport>,
    #[serde(skip)]
    timeline: Timeline,
}

/// The same traffic under one algorithm.
#[derive(Serialize)]
struct AlgorithmReport {
    algorithm: &'static str,
    #[serde(flatten)]
    figures: TrafficReport,
    callers_refused: usize,
    #[serde(skip)]
    timeline: Timeline,
}

impl ReplayReport {
    pub(super) fn new(results: ReplayResults<'_>) -> Self {
        let total = &results.stats.total;
        let (from, to) = results.stats.span.unwrap_or_default();
        let idle = warnings::idle_rules(&results);
        let is_shown = |rule: &&Rule| results.stats.rules[rule.index].traffic.counts.requests > 0;
        Self {
            total: TrafficReport::of(total),
            skipped: results.log.skipped.total(),
            domain: results.domain.to_owned(),
            from: from.to_timestamp(),
            to: to.to_timestamp(),
            overrides: Some(results.overrides).filter(|count| *count > 0),
            rules: results.rules.rules().iter().filter(is_shown).map(|rule| results.rule(rule)).collect(),
            comparison: results.by_algorithm(|stats| {
                (&stats.total, stats.rules.iter().map(|rule| rule.callers.refused()).sum())
            }),
            against: results.old.as_ref().map(|old| ChangeReport::new(old, results.rules)),
            share: results.suggestions.as_ref().map(|suggestions| suggestions.share),
            idle_warnings: idle.len(),
            warnings: [idle, warnings::of(&results)].concat(),
            skipped_lines: results.log.skipped,
            timeline: results.stats.total.timeline,
        }
    }
}

impl ReplayResults<'_> {
    fn rule(&self, rule: &Rule) -> RuleReport {
        let stats = &self.stats.rules[rule.index];
        RuleReport {
            rule: rule.path.clone(),
            defined_at: rule.location.to_string(),
            shadow_mode: rule.shadow_mode,
            exempt: rule.exempt,
            figures: TrafficReport::of(&stats.traffic),
            callers: stats.callers.all(),
            callers_refused: stats.callers.refused(),
            worst_hit: worst_hit(&stats.callers),
            limits: rule
                .limit_lists()
                .flat_map(|(plan, list)| {
                    list.iter().filter_map(move |rule_limit| self.limit(plan, rule_limit))
                })
                .collect(),
            comparison: self.by_algorithm(|stats| {
                let stats = &stats.rules[rule.index];
                (&stats.traffic, stats.callers.refused())
            }),
            timeline: stats.traffic.timeline.aligned_with(&self.stats.total.timeline),
        }
    }

    fn limit(&self, plan: Option<&str>, rule_limit: &RuleLimit) -> Option<LimitReport> {
        let limit = rule_limit.limit.as_ref()?;
        let RequestCounts { requests, refused } = self.stats.limits[rule_limit.index].counts;
        Some(LimitReport {
            name: plan.map(|plan| format!("{plan}/")).unwrap_or_default() + &rule_limit.name,
            algorithm: limit.algorithm.name(),
            size: LimitSize::of(limit),
            description: LimitView::of(Some(limit)).description,
            burst: rule_limit.size.burst,
            is_bucket: limit.algorithm.is_bucket(),
            dry_run: rule_limit.dry_run,
            requests,
            refused,
            suggested: self
                .suggestions
                .as_ref()
                .and_then(|found| found.together.get(&rule_limit.index).copied()),
            suggested_alone: self
                .suggestions
                .as_ref()
                .and_then(|found| found.alone.get(&rule_limit.index).copied()),
            would_refuse: self.stats.dry_runs.get(&rule_limit.index).map(|stats| DryRunReport {
                callers_refused: stats.callers.refused(),
                worst_hit: worst_hit(&stats.callers),
                timeline: stats.traffic.timeline.aligned_with(&self.stats.total.timeline),
            }),
        })
    }

    /// `part` picks some traffic, and counts the callers that were refused in it.
    fn by_algorithm(&self, part: impl Fn(&RunStats) -> (&TrafficStats, usize)) -> Vec<AlgorithmReport> {
        let report = |(algorithm, stats): &(Algorithm, RunStats)| {
            let (traffic, callers_refused) = part(stats);
            let timeline = traffic.timeline.aligned_with(&self.stats.total.timeline);
            AlgorithmReport {
                algorithm: algorithm.name(),
                figures: TrafficReport::of(traffic),
                callers_refused,
                timeline,
            }
        };
        self.comparison.iter().map(report).collect()
    }
}

impl LimitSize {
    fn of(limit: &Limit) -> Self {
        if limit.is_concurrency() {
            return Self::Concurrency { max_in_flight: limit.rate };
        }
        let unit = limit.period.unit().name();
        let unit_multiplier = limit.period.multiplier();
        Self::Rate { requests_per_unit: limit.rate, unit, unit_multiplier }
    }

    fn requests(self) -> u64 {
        let (Self::Rate { requests_per_unit: requests, .. } | Self::Concurrency { max_in_flight: requests }) =
            self;
        requests
    }
}

impl TrafficReport {
    fn of(traffic: &TrafficStats) -> Self {
        let RequestCounts { requests, refused } = traffic.counts;
        Self {
            requests,
            refused,
            refused_share: refused as f64 / requests.max(1) as f64,
            delayed: traffic.delayed,
            peak_admitted_per_second: traffic.peak.most,
        }
    }
}

fn worst_hit(callers: &CallerCounts) -> Vec<CallerReport> {
    let worst = callers.most_refused(WORST_HIT);
    worst
        .map(|(name, RequestCounts { requests, refused })| CallerReport { name, requests, refused })
        .collect()
}

fn as_percent<S: Serializer>(share: &Option<Percentage>, output: S) -> Result<S::Ok, S::Error> {
    share.map(Percentage::percent).serialize(output)
}
