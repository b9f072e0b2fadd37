//! Which rule each descriptor of a call reaches, or where it leaves the tree.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Match, Rule, RuleLimit, RuleSet, tree::Domain};
use crate::engine::{
    algorithm::{Algorithm, Limit},
    descriptor::{CountBy, Descriptor, Entry, Request, Stage, notation},
    duration::in_words,
    requests::key::NOT_SENT,
};

const MAX_EXPECTED: usize = 12;

#[derive(Serialize, Deserialize)]
pub struct Explanation {
    pub domain: String,
    /// Whether an exempt rule or route frees the whole call of its limits.
    pub exempt: bool,
    /// Whether an override or a route refuses the call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub blocked: bool,
    /// The requests that some of the descriptors were made of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<RequestView>,
    pub descriptors: Vec<Walk>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RequestView {
    /// Its method and path, in their one spelling.
    pub request: String,
    /// The domain that a route has handed it on to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// The conditions of the route that applies.
    pub route: Option<String>,
    /// The route and what it does, in words.
    pub summary: String,
    /// Which templates gave no descriptor, and which fields were not sent.
    pub notes: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Walk {
    pub descriptor: String,
    /// Its domain, if a route has handed the request on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    pub outcome: Ending,
    /// All of the rest but the limits, in words.
    pub summary: String,
    /// The rule that it reached, or the last one before it fell off.
    pub rule: Option<String>,
    pub location: Option<String>,
    pub counted_as: Option<String>,
    /// The entry that matched nothing, counted from 1.
    pub fell_off_at: Option<usize>,
    /// The first few domains or entries that would have led on.
    pub expected: Vec<String>,
    pub limits: Vec<LimitView>,
    /// The names of the rule's plans.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plans: Vec<String>,
    /// Those that decide something here, the strongest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<OverrideView>,
    /// Whether the descriptor is only a part of a call's, so that the limits are only those that it chooses.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
}

#[derive(Serialize, Deserialize)]
pub struct OverrideView {
    pub id: String,
    pub summary: String,
    /// Without it, the override is for every caller.
    #[serde(rename = "match")]
    pub entries: Option<String>,
    pub rule: Option<String>,
    pub limit: Option<String>,
    pub until: Option<jiff::Timestamp>,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Rule,
    OwnLimit,
    Release,
    #[default]
    NoRule,
    UnknownDomain,
}

#[derive(Default, Serialize, Deserialize)]
pub struct LimitView {
    /// What an override's `limit` calls it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    pub name: String,
    pub description: String,
    /// Absent, with the next two, from an unlimited one.
    pub algorithm: Option<String>,
    pub requests_per_unit: Option<u64>,
    /// Absent from credit too.
    pub period_seconds: Option<u64>,
    /// How much of its number comes from grants.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub granted: Option<u64>,
    /// For concurrency, in place of those two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_in_flight: Option<u64>,
    /// A bucket's capacity, if it is not its rate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub burst: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soft_percent: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count_by: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub metered: bool,
    /// Known only to a running service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counter: Option<CounterView>,
}

#[derive(Serialize, Deserialize)]
pub struct CounterView {
    pub used: u64,
    pub remaining: u64,
    /// For a limit with `reserve`: the estimates that can still be settled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<u64>,
    pub reset_seconds: u64,
    /// For a fixed window that ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_end: Option<jiff::Timestamp>,
    pub fits: bool,
    /// Whether it refuses the next call. A shadow or dry-run limit never does.
    #[serde(default)]
    pub refuses: bool,
    /// For a limit with `lockout`: those that are not forgotten yet, and whether the last one still locks it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offences: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locked: Option<bool>,
    /// For a limit with `fair_by`, whose `used` is that of all callers, and whose `remaining` is this one's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub over_share: Option<bool>,
}

impl Explanation {
    /// Adds the descriptors of another call of the same domain.
    pub fn append(&mut self, other: Self) {
        self.blocked |= other.blocked;
        self.descriptors.extend(other.descriptors);
    }
}

impl LimitView {
    pub fn new(rule: &Rule, rule_limit: &RuleLimit) -> Self {
        Self::resized(rule, rule_limit, None)
    }

    /// `resized` is what an override has made of it.
    pub fn resized(rule: &Rule, rule_limit: &RuleLimit, resized: Option<&Limit>) -> Self {
        let mut view = Self::of(resized.or(rule_limit.limit.as_ref()));
        view.metered = rule_limit.metering.is_some();
        view.soft_percent = Some(rule_limit.size.soft_percent).filter(|percent| *percent > 0);
        view.description.extend(view.soft_percent.map(|percent| format!(", soft_percent {percent}")));
        match rule_limit.count_by.as_ref().map(|count_by| count_by.key_names()) {
            Some(keys) if keys.is_empty() => view.description += ", one counter for everyone",
            Some(keys) => view.description += &format!(", counted by {}", keys.join(" and ")),
            None => {}
        }
        if let Some((key, _)) = rule_limit.fair_by.as_deref() {
            view.description += &format!(", shared fairly by {key}");
        }
        if let Some(policy) = &rule_limit.lockout {
            let durations: Vec<_> = policy.durations.iter().map(|&micros| in_words(micros)).collect();
            view.description += &format!(", lockout {}", durations.join(" then "));
        }
        let modes = [
            (rule_limit.dry_run, ", dry run"),
            (rule.shadow_mode, ", shadow mode"),
            (rule.quota_mode, ", quota mode"),
            (rule_limit.postpaid, ", postpaid"),
            (view.metered, ", metered"),
        ];
        view.description.extend(modes.iter().filter(|(on, _)| *on).map(|(_, words)| *words));
        if !rule_limit.name.is_empty() {
            view.description.insert_str(0, &format!("{}: ", rule_limit.name));
        }
        let plan = rule.plans.iter().find(|plan| plan.limits.iter().any(|it| it.index == rule_limit.index));
        view.description.extend(plan.map(|plan| format!(", plan {}", plan.name)));
        let keys = |count_by: &CountBy| count_by.key_names().into_iter().map(str::to_owned).collect();
        let label = rule_limit.label(plan.map_or(&rule.limits, |plan| &plan.limits));
        Self {
            name: rule_limit.name.clone(),
            label,
            count_by: rule_limit.count_by.as_deref().map(keys),
            ..view
        }
    }

    /// Whether it has `unit: lifetime`.
    pub fn is_credit(&self) -> bool {
        self.requests_per_unit.is_some() && self.period_seconds.is_none()
    }

    pub fn of(limit: Option<&Limit>) -> Self {
        let Some(Limit { algorithm, period, rate, capacity, lease, .. }) = limit else {
            return Self { description: "unlimited".to_owned(), ..Self::default() };
        };
        if *algorithm == Algorithm::Concurrency {
            return Self {
                description: format!("{rate} in flight, lease {}", in_words(*lease)),
                algorithm: Some(algorithm.name().to_owned()),
                max_in_flight: Some(*rate),
                ..Self::default()
            };
        }
        let per = match (period.multiplier(), period.unit().name()) {
            (1, unit) => unit.to_owned(),
            (times, unit) => format!("{times} {unit}s"),
        };
        let zone = period.timezone_name().map(|zone| format!(" ({zone})")).unwrap_or_default();
        let burst = if capacity == rate { String::new() } else { format!(", burst {capacity}") };
        let reserve =
            if *lease > 0 { format!(", reserve, lease {}", in_words(*lease)) } else { String::new() };
        Self {
            description: format!("{rate} per {per}{zone}, {}{burst}{reserve}", algorithm.name()),
            algorithm: Some(algorithm.name().to_owned()),
            requests_per_unit: Some(*rate),
            period_seconds: (!period.is_lifetime()).then(|| period.seconds()),
            burst: (capacity != rate).then_some(*capacity),
            ..Self::default()
        }
    }
}

impl RuleSet {
    pub fn explain(&self, call: &Request) -> Explanation {
        let reached = call.descriptors.iter().filter(|descriptor| !brings_limit(descriptor));
        let reached: Vec<_> = reached
            .filter_map(|it| Some(self.domain(it.domain(&call.domain))?.find(&it.entries)?.rule))
            .collect();
        let mut replaced = HashSet::new();
        for rule in &reached {
            let names = rule.limits.iter().flat_map(|it| &it.replaces);
            replaced.extend(names.map(|name| (rule.domain.as_bytes(), name.as_str())));
        }
        let mut descriptors: Vec<_> = call.descriptors.iter().map(|it| self.walk(&call.domain, it)).collect();
        for (walk, descriptor) in descriptors.iter_mut().zip(&call.descriptors) {
            for limit in &mut walk.limits {
                if replaced.contains(&(descriptor.domain(&call.domain), &*limit.name)) {
                    limit.description += ", replaced in this call";
                }
            }
        }
        let exempt = reached.iter().any(|rule| rule.exempt);
        Explanation {
            domain: notation::write_text(&call.domain),
            exempt,
            blocked: false,
            requests: Vec::new(),
            descriptors,
        }
    }

    /// `domain` is the call's.
    pub fn walk(&self, domain: &[u8], descriptor: &Descriptor) -> Walk {
        let domain = descriptor.domain(domain);
        let mut walk = match self.domain(domain) {
            _ if descriptor.lease_token().is_some() => {
                let summary = match descriptor.entries.len() {
                    1 => "frees the slots of this lease".to_owned(),
                    _ => "settles what this lease reserved for the other entries, and frees its slots"
                        .to_owned(),
                };
                Walk { outcome: Ending::Release, summary, ..Walk::default() }
            }
            None => {
                let (expected, list) = shortlist(self.domains().map(|domain| domain.name()));
                let summary = format!("unknown domain {}; known: {list}", notation::write_short_text(domain));
                Walk { outcome: Ending::UnknownDomain, summary, expected, ..Walk::default() }
            }
            Some(_) if descriptor.is_request() => {
                let summary = "no rule: it stands for a request, but the domain has no `requests`".to_owned();
                Walk { summary, ..Walk::default() }
            }
            Some(_) if descriptor.entries.first().is_some_and(|entry| entry.key == NOT_SENT) => {
                let fields: Vec<_> =
                    descriptor.entries.iter().map(|entry| notation::write_short_text(&entry.value)).collect();
                let summary =
                    format!("the rules need {}, which the gateway does not send", fields.join(", "));
                Walk { summary, ..Walk::default() }
            }
            Some(_) if brings_limit(descriptor) => {
                let summary = "brings its own limit, in place of the rules".to_owned();
                Walk { outcome: Ending::OwnLimit, summary, ..Walk::default() }
            }
            Some(domain) => self.walk_tree(domain, &descriptor.entries),
        };
        if let Some(cost) = descriptor.hits_addend.filter(|_| descriptor.has_known_cost) {
            let verb = if descriptor.stage == Stage::Estimate { "is estimated at" } else { "costs" };
            walk.summary += &format!("; {verb} {cost}");
        }
        let domain = descriptor.handed_to.as_deref().map(notation::write_text);
        Walk { descriptor: notation::write(descriptor), domain, ..walk }
    }

    fn walk_tree(&self, domain: Domain<'_>, entries: &[Entry]) -> Walk {
        let steps = (1..=entries.len()).map_while(|depth| Some((depth, domain.find(&entries[..depth])?)));
        let (depth, found) = steps.last().unzip();
        let depth = depth.unwrap_or(0);
        let last = found.as_ref().map(|found| found.rule);
        let mut walk = Walk {
            rule: last.map(|rule| rule.path.clone()),
            location: last.map(|rule| rule.location.to_string()),
            ..Walk::default()
        };
        let place = last.map(|rule| format!("{} ({})", rule.path, rule.location));
        let mut list_next = |key: Option<&[u8]>| {
            let list;
            (walk.expected, list) = self.next_steps(domain, last, key);
            (!walk.expected.is_empty()).then_some(list)
        };
        walk.summary = match (entries.get(depth), found) {
            (Some(entry), _) => {
                let advice = list_next(Some(&entry.key))
                    .map_or("no rule goes that deep".to_owned(), |list| format!("expected {list}"));
                let after = place.map(|place| format!(", after {place}")).unwrap_or_default();
                walk.fell_off_at = Some(depth + 1);
                let entry = notation::write_short_entry(&entry.key, &entry.value);
                format!("no rule: fell off at entry {}, {entry}{after}; {advice}", depth + 1)
            }
            (None, Some(Match { rule, subject })) => {
                let note = match rule.limits[..] {
                    _ if rule.exempt => ", which exempts the whole call".to_owned(),
                    [] => list_next(None).map_or(", which has no limit".to_owned(), |list| {
                        format!(", which has no limit; rules go on with {list}")
                    }),
                    _ => String::new(),
                };
                walk.outcome = Ending::Rule;
                walk.limits = rule.limits.iter().map(|rule_limit| LimitView::new(rule, rule_limit)).collect();
                walk.plans = rule.plans.iter().map(|plan| plan.name.clone()).collect();
                walk.counted_as = notation::write_pool(&subject);
                let pool =
                    walk.counted_as.as_ref().map(|pool| format!("; counted as {pool}")).unwrap_or_default();
                format!("rule {}{note}{pool}", place.unwrap_or_default())
            }
            (None, None) => "no rule: it has no entries".to_owned(),
        };
        walk
    }

    /// The rules under `parent` that have this key or, if none has, the keys that they do have.
    fn next_steps(
        &self,
        domain: Domain<'_>,
        parent: Option<&Rule>,
        key: Option<&[u8]>,
    ) -> (Vec<String>, String) {
        let level = domain.rules().iter().filter(|rule| rule.parent() == parent.map(|parent| parent.index));
        let start = parent.map_or(0, |parent| parent.path.len() + 1);
        let mut same_key = level.clone().filter(|rule| Some(rule.key.as_bytes()) == key).peekable();
        if same_key.peek().is_some() {
            return shortlist(same_key.map(|rule| &rule.path[start..]));
        }
        let mut seen = HashSet::new();
        shortlist(level.map(|rule| &*rule.key).filter(|key| seen.insert(*key)))
    }
}

fn brings_limit(descriptor: &Descriptor) -> bool {
    descriptor.limit.is_some_and(|limit| limit.unit.is_some())
}

/// The first few, and those in words.
fn shortlist<'a>(mut names: impl Iterator<Item = &'a str>) -> (Vec<String>, String) {
    let first: Vec<_> = names.by_ref().take(MAX_EXPECTED).map(str::to_owned).collect();
    let words = match names.count() {
        _ if first.is_empty() => "none".to_owned(),
        0 => first.join(" | "),
        more => format!("{} or {more} more", first.join(" | ")),
    };
    (first, words)
}
