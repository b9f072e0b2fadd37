//! The rules in force, with what each of their limits needs at run time.

use std::{collections::HashMap, ops::Deref, sync::Arc};

use crate::engine::{
    checks::Owner,
    rules::{Rule, RuleLimit, RuleSet},
    stats::{LimitLabels, LimitRegistry, LimitStats},
};

#[derive(Default)]
pub struct ActiveRules {
    rules: Arc<RuleSet>,
    /// By `RuleLimit::index`; `None` for an unlimited one.
    limits: Vec<Option<ActiveLimit>>,
    /// For the limits that descriptors bring themselves, by domain.
    own_limits: HashMap<Box<[u8]>, ActiveLimit>,
    pub has_metered: bool,
}

pub(super) struct ActiveLimit {
    pub owner: Owner,
    pub stats: Arc<LimitStats>,
}

impl ActiveRules {
    pub fn new(rules: impl Into<Arc<RuleSet>>, registry: &LimitRegistry) -> Self {
        let rules = rules.into();
        let active = |labels: LimitLabels| ActiveLimit {
            owner: Owner::named([&labels.domain, &labels.rule, &labels.limit]),
            stats: registry.stats(labels),
        };
        let mut limits = Vec::with_capacity(rules.rules().iter().flat_map(Rule::all_limits).count());
        for rule in rules.rules() {
            for (plan, list) in rule.limit_lists() {
                limits.extend(list.iter().map(|limit| {
                    labels(rule, plan, list, limit).map(active).map(|active| {
                        if limit.metering.is_some() {
                            ActiveLimit { owner: active.owner.pinned(), ..active }
                        } else {
                            active
                        }
                    })
                }));
            }
        }
        let for_own_limits = |domain: &str| {
            let rule = "(override)".to_owned();
            let limit = String::new();
            (
                domain.as_bytes().into(),
                active(LimitLabels { domain: domain.into(), rule, limit, dry_run: false }),
            )
        };
        let own_limits = rules.domains().map(|domain| for_own_limits(domain.name())).collect();
        let has_metered =
            rules.rules().iter().flat_map(Rule::all_limits).any(|limit| limit.metering.is_some());
        Self { rules, has_metered, limits, own_limits }
    }

    /// `None` for an unlimited one.
    pub fn stats(&self, limit: &RuleLimit) -> Option<&Arc<LimitStats>> {
        self.active(limit).map(|active| &active.stats)
    }

    pub(super) fn active(&self, limit: &RuleLimit) -> Option<&ActiveLimit> {
        self.limits.get(limit.index)?.as_ref()
    }

    pub(super) fn own_limits_of(&self, domain: &[u8]) -> Option<&ActiveLimit> {
        self.own_limits.get(domain)
    }
}

impl Deref for ActiveRules {
    type Target = RuleSet;

    fn deref(&self) -> &RuleSet {
        &self.rules
    }
}

/// A limit with no name is called after its counter, so that changing its size keeps its series.
fn labels(
    rule: &Rule,
    plan: Option<&str>,
    list: &[RuleLimit],
    rule_limit: &RuleLimit,
) -> Option<LimitLabels> {
    let limit = rule_limit.limit.as_ref()?;
    let counter = match limit.period.timezone_name() {
        _ if limit.is_concurrency() => limit.algorithm.name().to_owned(),
        None => format!("{}/{}s", limit.algorithm.name(), limit.period.seconds()),
        Some(zone) => format!("{}/{}/{zone}", limit.algorithm.name(), limit.period.unit().name()),
    };
    let namesakes = list.iter().filter(|it| (&it.name, it.dry_run) == (&rule_limit.name, rule_limit.dry_run));
    let counter = match &rule_limit.count_by {
        Some(count_by) => format!("{counter}/[{}]", count_by.key_names().join(",")),
        None => counter,
    };
    let name = match rule_limit.name.as_str() {
        "" => counter,
        name if namesakes.count() > 1 => format!("{name}/{counter}"),
        name => name.to_owned(),
    };
    Some(LimitLabels {
        domain: rule.domain.clone(),
        rule: rule.path.clone(),
        limit: plan.into_iter().chain([&*name]).collect::<Vec<_>>().join("/"),
        dry_run: rule_limit.dry_run,
    })
}
