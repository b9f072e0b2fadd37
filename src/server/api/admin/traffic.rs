//! `/api/rules`: how busy each limit is.

use std::{cmp::Reverse, collections::HashMap};

use serde::{Deserialize, Serialize};

use super::replica::{ListQuery, Replica, RuleOrder};
use crate::{
    engine::{
        clock,
        decision::RuleInForce,
        descriptor::notation,
        rules::{LimitView, OverrideView, Rule, RuleLimit},
    },
    server::status::{
        activity::RateSeries,
        fleet::{Coverage, LimitKey, LimitSection, LimitTraffic, MemberState, Plot, Sections},
    },
};

#[derive(Serialize, Deserialize)]
pub struct RuleList {
    /// Those that pass the filter, listed or not.
    pub matching: usize,
    pub rules: Vec<RuleRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<Coverage>,
}

#[derive(Serialize, Deserialize)]
pub struct RuleRow {
    pub domain: String,
    pub rule: String,
    pub location: String,
    pub exempt: bool,
    /// Whether an override refuses all of its callers.
    #[serde(default)]
    pub blocked: bool,
    /// Those that reach all of its callers, the strongest first. `limits` are as they leave them.
    #[serde(default)]
    pub overrides: Vec<OverrideView>,
    pub limits: Vec<LimitRow>,
}

#[derive(Serialize, Deserialize)]
pub struct LimitRow {
    #[serde(flatten)]
    pub limit: LimitView,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    /// Hits since the start.
    pub total: Split<u64>,
    /// Reported hits that did not fit a postpaid limit, since the start.
    #[serde(default)]
    pub overdrawn: u64,
    #[serde(flatten)]
    pub traffic: TrafficRates,
}

#[derive(Serialize, Deserialize)]
pub struct TrafficRates {
    pub per_second: Split<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    history: Option<Split<Vec<f32>>>,
}

#[derive(Serialize, Deserialize)]
pub struct Split<T> {
    pub admitted: T,
    pub refused: T,
    /// What a shadow or dry-run limit would have refused.
    pub shadowed: T,
}

impl<T> From<[T; 3]> for Split<T> {
    fn from([admitted, refused, shadowed]: [T; 3]) -> Self {
        Self { admitted, refused, shadowed }
    }
}

impl TrafficRates {
    pub(super) fn new(plot: &Plot, with_history: bool) -> Self {
        let column = |column: usize| plot.points.iter().map(|point| point[column]).collect();
        Self {
            per_second: plot.per_second.into(),
            history: with_history.then(|| [0, 1, 2].map(column).into()),
        }
    }
}

impl Replica {
    /// One whose whole path is asked for comes first, and then the busiest: in the last minutes, then since the start.
    pub(super) fn rules(&self, listing: &ListQuery, sections: Sections<LimitSection>) -> RuleList {
        let activity = &self.fleet.this.activity;
        let has_this = sections.this.is_some();
        let mut others = HashMap::new();
        let ends_at = activity.history().ends_at;
        let fleet = sections.read_others(|member, section| {
            for (key, mut traffic) in section.limits {
                // Totals are since each replica's start, and end with it.
                if member.state == MemberState::Stopped {
                    (traffic.totals, traffic.overdrawn) = Default::default();
                }
                others.entry(key).or_insert_with(|| LimitTraffic::none(ends_at)).add(&traffic, member.state);
            }
        });

        let rules = self.decider.rules();
        let history = activity.history();
        let traffic = |limit: &RuleLimit, with_plot: bool| {
            let Some(stats) = rules.stats(limit) else { return LimitTraffic::default() };
            let mut sum = LimitTraffic::default();
            if has_this {
                let series = history.of(stats);
                let plot =
                    |series| if with_plot { Plot::of(series, ends_at) } else { Plot::rates_of(series) };
                let volumes = series.map(RateSeries::volumes).unwrap_or_default();
                sum = LimitTraffic::of(stats, volumes, series.map(plot).unwrap_or_default());
            }
            if let Some(theirs) =
                (!others.is_empty()).then(|| others.get(&LimitKey::from(&**stats))).flatten()
            {
                sum.add_aligned(theirs);
            }
            sum
        };

        let passes = |rule: &&Rule| {
            let names = rule.all_limits().map(|limit| &*limit.name);
            listing.finds([&*rule.domain, &rule.path].into_iter().chain(names))
                && listing.allows_domain(&notation::write_text(rule.domain.as_bytes()))
                && listing.rule.as_ref().is_none_or(|path| **path == *rule.path)
        };
        let rank = |LimitTraffic { totals, volumes: [admitted, refused, shadowed], .. }| {
            let unfitting = if listing.sort == RuleOrder::Refused { [refused, shadowed] } else { [0.0; 2] };
            // The bits of floats that are not negative sort as the floats do.
            (unfitting.map(f32::to_bits), (admitted + refused + shadowed).to_bits(), totals.into_iter().max())
        };
        let mut found: Vec<_> = rules.rules().iter().filter(passes).collect();
        found.sort_by_cached_key(|rule| {
            Reverse((
                listing.spells(&rule.path),
                rule.all_limits().map(|limit| rank(traffic(limit, false))).max(),
            ))
        });

        let mut rows = Vec::new();
        for rule in found.iter().skip(listing.offset).take(listing.top.unwrap_or(usize::MAX)) {
            let RuleInForce { limits: views, overrides, blocked } =
                RuleInForce::of(&rules, rule, self.decider.overrides(), clock::now());
            let row = |((plan, limit), view): ((Option<&str>, &RuleLimit), LimitView)| {
                let LimitTraffic { totals, overdrawn, plot, .. } = traffic(limit, listing.history);
                LimitRow {
                    limit: view,
                    plan: plan.map(str::to_owned),
                    total: totals.into(),
                    overdrawn,
                    traffic: TrafficRates::new(&plot, listing.history),
                }
            };
            let limits =
                rule.limit_lists().flat_map(|(plan, list)| list.iter().map(move |limit| (plan, limit)));
            rows.push(RuleRow {
                domain: notation::write_text(rule.domain.as_bytes()),
                rule: rule.path.clone(),
                location: rule.location.to_string(),
                exempt: rule.exempt,
                blocked,
                overrides,
                limits: limits.zip(views).map(row).collect(),
            });
        }
        RuleList { matching: found.len(), rules: rows, fleet }
    }
}
