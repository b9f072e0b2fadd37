//! What the overrides that reach a descriptor make of its limits.

use std::{cmp::Reverse, iter, sync::Arc};

use smallvec::SmallVec;

use super::anchors;
use crate::engine::{
    algorithm::Limit,
    clock::Moment,
    overrides::{ActiveOverride, OverrideFields, OverrideMode},
    rules::{LimitSize, Rule, RuleLimit},
};

type Overrides = SmallVec<[Arc<ActiveOverride>; 2]>;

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
    /// Never a block.
    pub mode: Option<OverrideMode>,
}

struct OverrideRanking {
    /// The strongest first, each with whether it has decided a field.
    in_force: SmallVec<[(Arc<ActiveOverride>, bool); 2]>,
    /// Those with an anchor that have ended.
    ended_anchors: Vec<Arc<ActiveOverride>>,
    /// Whether a month of the UTC calendar lies under the Go service's key, which names its first day.
    go_keys: bool,
}

impl OverrideRanking {
    /// Puts those in force in order, and sets ended anchors aside.
    fn new(candidates: Overrides, go_keys: bool, now: &impl Fn() -> Moment) -> Self {
        let mut ranking = Self { in_force: SmallVec::new(), ended_anchors: Vec::new(), go_keys };
        for active in candidates {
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
        self.first(|active| field(&active.definition.fields).filter(|_| target.is_named_by(active)))
    }

    /// What the overrides make of one limit.
    fn limit(&mut self, target: Target<'_>, size: LimitSize, limit: Option<&Limit>) -> OverriddenLimit {
        let Some(limit) = limit else { return OverriddenLimit { resized: None, mode: None } };
        let rate = self.first_for(target, |fields| fields.rate_for(limit));
        let takes_burst = limit.algorithm.is_bucket() && rate != Some(0);
        let burst = self.first_for(target, |fields| fields.burst.filter(|_| takes_burst));
        let mut resized = rate.or(burst).and_then(|_| size.with(rate, burst).apply(limit).ok());
        if limit.period.takes_anchor(self.go_keys) {
            self.first_for(target, |fields| fields.anchor);
            let in_force = self.in_force.iter().map(|(active, _)| (&**active, None));
            let ended = self.ended_anchors.iter().map(|active| (&**active, active.definition.until()));
            let applies = |active: &ActiveOverride| {
                active.definition.fields.anchor.is_some() && target.is_named_by(active)
            };
            let mut spans: SmallVec<[_; 4]> =
                in_force.chain(ended).filter(|(active, _)| applies(active)).collect();
            if !spans.is_empty() {
                anchors::follow(&mut resized.get_or_insert_with(|| limit.clone()).period, &mut spans);
            }
        }
        let mode = self.first_for(target, |fields| fields.mode.filter(|mode| *mode != OverrideMode::Block));
        OverriddenLimit { resized, mode }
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
    fn is_named_by(self, active: &ActiveOverride) -> bool {
        let wanted = active.definition.fields.limit.as_deref();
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
    /// Works out the plan, the numbers and the modes. `candidates` are those whose `match` and `rule` hold.
    pub fn new(
        candidates: Overrides,
        rule: Option<&'a Rule>,
        own_limit: Option<&Limit>,
        go_keys: bool,
        now: &impl Fn() -> Moment,
    ) -> Self {
        let mut ranking = OverrideRanking::new(candidates, go_keys, now);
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
            limits.push(ranking.limit(target, rule_limit.size, rule_limit.limit.as_ref()));
        }
        if let Some(limit) = own_limit {
            debug_assert!(rule.is_none(), "a descriptor's own limit applies in place of the rules");
            let size = LimitSize { requests_per_unit: limit.rate, ..LimitSize::default() };
            limits.push(ranking.limit(Target { plan: None, rule_limit: None }, size, Some(limit)));
        }
        Self { rule_limits, limits, blocked: block.is_some(), ranking }
    }

    /// What these overrides make of a limit of any of the rule's plans.
    pub(super) fn change_of(&mut self, rule: &Rule, rule_limit: &RuleLimit) -> OverriddenLimit {
        let plan = rule.plans.iter().find(|plan| plan.limits.iter().any(|it| it.index == rule_limit.index));
        let target = Target { plan: plan.map(|plan| &*plan.name), rule_limit: Some(rule_limit) };
        self.ranking.limit(target, rule_limit.size, rule_limit.limit.as_ref())
    }

    /// Those that decide at least one field, the strongest first.
    pub fn applied(&self) -> impl Iterator<Item = &ActiveOverride> {
        self.ranking.in_force.iter().filter(|(_, has_won)| *has_won).map(|(active, _)| &**active)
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
