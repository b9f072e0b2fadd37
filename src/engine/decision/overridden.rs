//! What the overrides that reach a descriptor make of its limits.

use std::{cmp::Reverse, iter, sync::Arc};

use smallvec::SmallVec;

use super::anchors;
use crate::engine::{
    algorithm::{Limit, MAX_LIMIT},
    clock::Moment,
    overrides::{ActiveOverride, Found, GrantPool, OverrideFields, OverrideMode},
    rules::{LimitSize, Rule, RuleLimit},
};

/// Of the grants in one place, an explanation lists the latest few.
const MAX_GRANTS_SHOWN: usize = 10;

/// One descriptor's limits under its overrides.
pub struct Overridden<'a> {
    /// The plan's limits, or else the rule's own.
    pub rule_limits: &'a [RuleLimit],
    /// One for each of `rule_limits`, or one for the limit that the descriptor brings.
    pub limits: SmallVec<[OverriddenLimit; 1]>,
    pub blocked: bool,
    ranking: OverrideRanking,
}

pub struct OverriddenLimit {
    /// `None` if its numbers and anchor are the rule's.
    pub resized: Option<Limit>,
    /// How much of its number comes from grants.
    pub granted: u64,
    /// Never a block.
    pub mode: Option<OverrideMode>,
}

struct OverrideRanking {
    /// The strongest first, each with whether it has decided a field.
    in_force: SmallVec<[(Arc<ActiveOverride>, bool); 2]>,
    /// Each with whether it has added to a limit.
    grants: SmallVec<[(Arc<GrantPool>, bool); 1]>,
    /// Those with an anchor that have ended.
    ended_anchors: Vec<Arc<ActiveOverride>>,
    /// Whether a month of the UTC calendar lies under the Go service's key, which names its first day.
    go_keys: bool,
}

impl OverrideRanking {
    /// Puts those in force in order, and sets ended anchors aside.
    fn new(found: Found, go_keys: bool, now: &impl Fn() -> Moment) -> Self {
        let grants = found.grants.into_iter().map(|pool| (pool, false)).collect();
        let mut ranking = Self { in_force: SmallVec::new(), grants, ended_anchors: Vec::new(), go_keys };
        for active in found.overrides {
            match active.definition.until() {
                // One with no id only marks the end of an anchor, whatever our clock says.
                Some(until) if active.id.is_empty() || until <= now() => {
                    if active.definition.fields.anchor.is_some() {
                        ranking.ended_anchors.push(active);
                    }
                }
                _ => ranking.in_force.push((active, false)),
            }
        }
        ranking
            .in_force
            .sort_unstable_by_key(|(it, _)| Reverse((it.definition.conditions.count(), it.written)));
        ranking
    }

    /// The value of the strongest override that has one.
    fn first<T>(&mut self, value: impl Fn(&ActiveOverride) -> Option<T>) -> Option<T> {
        self.in_force.iter_mut().find_map(|(active, has_won)| value(active).inspect(|_| *has_won = true))
    }

    /// The same, among those that name this limit or none.
    fn first_for<T>(
        &mut self,
        target: Target<'_>,
        field: impl Fn(&OverrideFields) -> Option<T>,
    ) -> Option<T> {
        self.first(|active| {
            field(&active.definition.fields).filter(|_| target.is_named_by(&active.definition.fields))
        })
    }

    /// The sum of the grants for a limit. Credit takes none that has an end.
    fn granted_to(&mut self, target: Target<'_>, limit: &Limit, now: &impl Fn() -> Moment) -> u64 {
        let mut sum = 0;
        for (pool, has_added) in self.grants.iter_mut().filter(|(pool, _)| target.is_named_by(pool.place())) {
            sum += if limit.period.is_lifetime() { pool.lasting_sum() } else { pool.sum(now) };
            *has_added = true;
        }
        sum.min(MAX_LIMIT.into()) as u64
    }

    /// What the overrides make of one limit.
    fn limit(
        &mut self,
        target: Target<'_>,
        size: LimitSize,
        limit: Option<&Limit>,
        now: &impl Fn() -> Moment,
    ) -> OverriddenLimit {
        let Some(limit) = limit else { return OverriddenLimit { resized: None, granted: 0, mode: None } };
        let rate = self.first_for(target, |fields| fields.rate_for(limit));
        let takes_burst = limit.algorithm.is_bucket() && rate != Some(0);
        let burst = self.first_for(target, |fields| fields.burst.filter(|_| takes_burst));
        let mut resized = rate.or(burst).and_then(|_| size.with(rate, burst).apply(limit).ok());
        let size = if resized.is_some() { size.with(rate, burst) } else { size };
        let mut granted = self.granted_to(target, limit, now);
        if granted > 0 {
            let raised = size.apply_with_more(granted, limit);
            granted = raised.rate - size.requests_per_unit;
            resized = Some(raised);
        }
        if limit.period.takes_anchor(self.go_keys) {
            self.first_for(target, |fields| fields.anchor);
            let in_force = self.in_force.iter().map(|(active, _)| (&**active, None));
            let ended = self.ended_anchors.iter().map(|active| (&**active, active.definition.until()));
            let applies = |active: &ActiveOverride| {
                active.definition.fields.anchor.is_some() && target.is_named_by(&active.definition.fields)
            };
            let mut spans: SmallVec<[_; 4]> =
                in_force.chain(ended).filter(|(active, _)| applies(active)).collect();
            if !spans.is_empty() {
                anchors::follow(&mut resized.get_or_insert_with(|| limit.clone()).period, &mut spans);
            }
        }
        let mode = self.first_for(target, |fields| fields.mode.filter(|mode| *mode != OverrideMode::Block));
        OverriddenLimit { resized, granted, mode }
    }
}

/// A limit, as an override's `limit` may name it.
#[derive(Clone, Copy)]
struct Target<'a> {
    plan: Option<&'a str>,
    /// `None` for the one that a descriptor brings, which has no name.
    rule_limit: Option<&'a RuleLimit>,
}

impl Target<'_> {
    /// An override with no `limit` names them all.
    fn is_named_by(self, fields: &OverrideFields) -> bool {
        let wanted = fields.limit.as_deref();
        wanted.is_none_or(|wanted| self.rule_limit.is_some_and(|it| it.is_called(self.plan, wanted)))
    }
}

/// Whether an override names no limit, or one in these lists.
fn reaches<'a>(
    fields: &OverrideFields,
    mut lists: impl Iterator<Item = (Option<&'a str>, &'a [RuleLimit])>,
) -> bool {
    let Some(wanted) = &fields.limit else { return true };
    lists.any(|(plan, list)| list.iter().any(|rule_limit| rule_limit.is_called(plan, wanted)))
}

impl<'a> Overridden<'a> {
    /// Works out the plan, the numbers and the modes. `found` has those whose `match` and `rule` hold.
    pub fn new(
        found: Found,
        rule: Option<&'a Rule>,
        own_limit: Option<&Limit>,
        go_keys: bool,
        now: &impl Fn() -> Moment,
    ) -> Self {
        let mut ranking = OverrideRanking::new(found, go_keys, now);
        let plan = rule.and_then(|rule| {
            ranking.first(|active| {
                let fields = &active.definition.fields;
                let name = fields.plan.as_ref().filter(|_| reaches(fields, rule.limit_lists()))?;
                Some(rule.plans.iter().find(|plan| plan.name == *name))
            })?
        });
        let (plan, rule_limits) = match plan {
            Some(plan) => (Some(&*plan.name), &*plan.limits),
            None => (None, rule.map_or(&[][..], |rule| &rule.limits)),
        };
        let block = ranking.first(|active| {
            let fields = &active.definition.fields;
            fields.mode.filter(|mode| {
                *mode == OverrideMode::Block && reaches(fields, iter::once((plan, rule_limits)))
            })
        });
        let mut limits = SmallVec::new();
        for rule_limit in rule_limits {
            let target = Target { plan, rule_limit: Some(rule_limit) };
            limits.push(ranking.limit(target, rule_limit.size, rule_limit.limit.as_ref(), now));
        }
        if let Some(limit) = own_limit {
            debug_assert!(rule.is_none(), "a descriptor's own limit applies in place of the rules");
            let size = LimitSize { requests_per_unit: limit.rate, ..LimitSize::default() };
            limits.push(ranking.limit(Target { plan: None, rule_limit: None }, size, Some(limit), now));
        }
        Self { rule_limits, limits, blocked: block.is_some(), ranking }
    }

    /// What these overrides make of a limit of any of the rule's plans.
    pub(super) fn change_of(&mut self, rule: &Rule, rule_limit: &RuleLimit, now: Moment) -> OverriddenLimit {
        let plan = rule.plans.iter().find(|plan| plan.limits.iter().any(|it| it.index == rule_limit.index));
        let target = Target { plan: plan.map(|plan| &*plan.name), rule_limit: Some(rule_limit) };
        self.ranking.limit(target, rule_limit.size, rule_limit.limit.as_ref(), &|| now)
    }

    /// Those that decide at least one field, the strongest first.
    pub fn applied(&self) -> impl Iterator<Item = &ActiveOverride> {
        self.ranking.in_force.iter().filter(|(_, has_won)| *has_won).map(|(active, _)| &**active)
    }

    /// The latest grants that add to its limits, but for those that are among the [`applied`](Self::applied).
    pub fn latest_grants(&self) -> impl Iterator<Item = Arc<ActiveOverride>> {
        let pools = self.ranking.grants.iter().filter(|(_, has_added)| *has_added);
        let grants = pools.flat_map(|(pool, _)| pool.latest(MAX_GRANTS_SHOWN));
        grants.filter(|grant| self.applied().all(|active| active.id != grant.id))
    }

    /// Whether one of the limits is turned off.
    pub fn has_limit_off(&self) -> bool {
        self.limits.iter().any(|limit| limit.mode == Some(OverrideMode::Off))
    }

    pub(super) fn drop_modes(&mut self) {
        self.blocked = false;
        self.limits.iter_mut().for_each(|limit| limit.mode = None);
    }
}
