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
    /// Gives each limit its figures, which carry on from rules that had the same labels.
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
                        if limit.metering.is_some() || limit.is_credit() {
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

    /// A limit's figures. `None` for an unlimited one.
    pub fn stats(&self, limit: &RuleLimit) -> Option<&Arc<LimitStats>> {
        self.active(limit).map(|active| &active.stats)
    }

    /// What a limit needs at run time. `None` for an unlimited one.
    pub(super) fn active(&self, limit: &RuleLimit) -> Option<&ActiveLimit> {
        self.limits.get(limit.index)?.as_ref()
    }

    /// The same for the limits that a domain's descriptors bring themselves.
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

/// The labels of a limit's metrics. `None` for an unlimited one.
fn labels(
    rule: &Rule,
    plan: Option<&str>,
    list: &[RuleLimit],
    rule_limit: &RuleLimit,
) -> Option<LimitLabels> {
    let name = rule_limit.label(list)?;
    Some(LimitLabels {
        domain: rule.domain.clone(),
        rule: rule.path.clone(),
        limit: plan.into_iter().chain([&*name]).collect::<Vec<_>>().join("/"),
        dry_run: rule_limit.dry_run,
    })
}
