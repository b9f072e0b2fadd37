//! The rules in force, with what each of their limits needs at run time.

use std::{collections::HashMap, ops::Deref, sync::Arc};

use crate::engine::{
    checks::Owner,
    rules::{ByIndex, Domain, Rule, RuleLimit, RuleSet},
    stats::{LimitLabels, LimitRegistry, LimitStats},
};

#[derive(Default)]
pub struct ActiveRules {
    rules: Arc<RuleSet>,
    by_name: HashMap<Box<[u8]>, Arc<ActiveDomain>>,
    /// The same by `RuleLimit::index`.
    by_index: ByIndex<Arc<ActiveDomain>>,
    pub has_metered: bool,
    pub has_credit: bool,
}

/// What one domain's limits need. It lasts until the domain's rules change.
pub struct ActiveDomain {
    /// The index of its first limit, if it has any.
    first_index: Option<usize>,
    /// In the order of their indexes; `None` for an unlimited one.
    limits: Vec<Option<ActiveLimit>>,
    /// For the limits that descriptors bring themselves.
    own_limits: ActiveLimit,
    has_metered: bool,
    has_credit: bool,
}

pub(super) struct ActiveLimit {
    pub owner: Owner,
    pub stats: Arc<LimitStats>,
}

impl ActiveRules {
    /// Gives each limit its figures, which carry on from rules that had the same labels.
    pub fn new(rules: impl Into<Arc<RuleSet>>, registry: &LimitRegistry) -> Self {
        Self::default().followed_by(rules, registry)
    }

    /// The same, with no work for the domains that `rules` share with these.
    pub fn followed_by(&self, rules: impl Into<Arc<RuleSet>>, registry: &LimitRegistry) -> Self {
        let rules = rules.into();
        let activate = |domain: Domain<'_>| {
            let name = domain.name().as_bytes();
            let kept = self.by_name.get(name).filter(|_| self.shares(domain)).cloned();
            (name.into(), kept.unwrap_or_else(|| Arc::new(ActiveDomain::new(domain, registry))))
        };
        let by_name: HashMap<_, _> = rules.domains().map(activate).collect();
        let by_index = by_name.values().filter_map(|it| Some((it.first_index?, it.clone()))).collect();
        let has_metered = by_name.values().any(|domain| domain.has_metered);
        let has_credit = by_name.values().any(|domain| domain.has_credit);
        Self { rules, by_name, by_index, has_metered, has_credit }
    }

    /// In no order.
    pub fn active_domains(&self) -> impl Iterator<Item = &Arc<ActiveDomain>> {
        self.by_name.values()
    }

    /// A limit's figures. `None` for an unlimited one.
    pub fn stats(&self, limit: &RuleLimit) -> Option<&Arc<LimitStats>> {
        self.active(limit).map(|active| &active.stats)
    }

    /// What a limit needs at run time. `None` for an unlimited one.
    #[inline]
    pub(super) fn active(&self, limit: &RuleLimit) -> Option<&ActiveLimit> {
        let (domain, offset) = self.by_index.find(limit.index)?;
        domain.limits.get(offset)?.as_ref()
    }

    /// The same for the limits that a domain's descriptors bring themselves.
    pub(super) fn own_limits_of(&self, domain: &[u8]) -> Option<&ActiveLimit> {
        self.by_name.get(domain).map(|domain| &domain.own_limits)
    }
}

impl ActiveDomain {
    fn new(domain: Domain<'_>, registry: &LimitRegistry) -> Self {
        let activate = |labels: LimitLabels, is_pinned: bool| {
            let owner = Owner::named([&labels.domain, &labels.rule, &labels.limit]);
            ActiveLimit {
                owner: if is_pinned { owner.pinned() } else { owner },
                stats: registry.stats(labels),
            }
        };
        let is_pinned = |limit: &RuleLimit| limit.metering.is_some() || limit.is_credit();
        let all_limits = || domain.rules().iter().flat_map(Rule::all_limits);
        let mut limits = Vec::with_capacity(all_limits().count());
        for rule in domain.rules() {
            for (plan, list) in rule.limit_lists() {
                let active = |limit| Some(activate(labels(rule, plan, list, limit)?, is_pinned(limit)));
                limits.extend(list.iter().map(active));
            }
        }
        let own_labels = LimitLabels {
            domain: domain.name().into(),
            rule: "(override)".to_owned(),
            ..LimitLabels::default()
        };
        Self {
            first_index: all_limits().next().map(|limit| limit.index),
            limits,
            own_limits: activate(own_labels, false),
            has_metered: all_limits().any(|limit| limit.metering.is_some()),
            has_credit: all_limits().any(|limit| limit.is_credit()),
        }
    }

    /// The figures of its rules' limits.
    pub fn stats(&self) -> impl Iterator<Item = &Arc<LimitStats>> {
        self.limits.iter().flatten().map(|limit| &limit.stats)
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
