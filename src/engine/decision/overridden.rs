//! What the overrides that reach a descriptor make of its limits.

use std::{cmp::Reverse, sync::Arc};

use smallvec::SmallVec;

use super::anchors;
use crate::engine::{
    algorithm::{Limit, Unit},
    clock::Moment,
    overrides::{ActiveOverride, OverrideFields, OverrideMode},
    rules::{LimitSize, Rule, RuleLimit},
};

type Overrides = SmallVec<[Arc<ActiveOverride>; 2]>;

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

    fn first_for<T>(&mut self, limit: &str, field: impl Fn(&OverrideFields) -> Option<T>) -> Option<T> {
        self.first(|active| Some(&active.definition.fields).filter(|it| names(it, limit)).and_then(&field))
    }

    fn limit(&mut self, name: &str, size: LimitSize, limit: Option<&Limit>) -> OverriddenLimit {
        let Some(limit) = limit else { return OverriddenLimit { resized: None, mode: None } };
        let rate = self.first_for(name, |fields| fields.rate_for(limit));
        let takes_burst = limit.algorithm.is_bucket() && rate != Some(0);
        let burst = self.first_for(name, |fields| fields.burst.filter(|_| takes_burst));
        let mut resized = rate.or(burst).and_then(|_| size.with(rate, burst).apply(limit).ok());
        let is_fixed = |zone| self.go_keys && zone == "UTC" && limit.period.unit() == Unit::Month;
        if limit.period.timezone_name().is_some_and(|zone| !is_fixed(zone)) {
            self.first_for(name, |fields| fields.anchor);
            let in_force = self.in_force.iter().map(|(active, _)| (&**active, None));
            let ended = self.ended_anchors.iter().map(|active| (&**active, active.definition.until()));
            let applies = |fields: &OverrideFields| fields.anchor.is_some() && names(fields, name);
            let spans: SmallVec<[_; 2]> =
                in_force.chain(ended).filter(|(it, _)| applies(&it.definition.fields)).collect();
            if !spans.is_empty() {
                anchors::follow(&mut resized.get_or_insert_with(|| limit.clone()).period, &spans);
            }
        }
        let mode = self.first_for(name, |fields| fields.mode.filter(|mode| *mode != OverrideMode::Block));
        OverriddenLimit { resized, mode }
    }
}

fn names(fields: &OverrideFields, limit: &str) -> bool {
    fields.limit.as_deref().is_none_or(|wanted| wanted == limit)
}

fn reaches<'a>(fields: &OverrideFields, mut limits: impl Iterator<Item = &'a RuleLimit>) -> bool {
    fields.limit.is_none() || limits.any(|rule_limit| names(fields, &rule_limit.name))
}

impl<'a> Overridden<'a> {
    /// `candidates` are those whose `match` and `rule` hold.
    pub fn new(
        candidates: Overrides,
        rule: Option<&'a Rule>,
        own_limit: Option<&Limit>,
        go_keys: bool,
        now: &impl Fn() -> Moment,
    ) -> Self {
        let mut ranking = OverrideRanking::new(candidates, go_keys, now);
        let rule_limits = rule.map_or(&[][..], |rule| {
            let plan = ranking.first(|active| {
                let fields = &active.definition.fields;
                let name = fields.plan.as_ref().filter(|_| reaches(fields, rule.all_limits()))?;
                Some(rule.plans.iter().find(|plan| plan.name == *name))
            });
            plan.flatten().map_or(&*rule.limits, |plan| &plan.limits)
        });
        let block = ranking.first(|active| {
            let fields = &active.definition.fields;
            fields.mode.filter(|mode| *mode == OverrideMode::Block && reaches(fields, rule_limits.iter()))
        });
        let mut limits: SmallVec<_> = rule_limits
            .iter()
            .map(|rule_limit| ranking.limit(&rule_limit.name, rule_limit.size, rule_limit.limit.as_ref()))
            .collect();
        limits.extend(own_limit.map(|limit| {
            ranking.limit(
                "",
                LimitSize { requests_per_unit: limit.rate, ..LimitSize::default() },
                Some(limit),
            )
        }));
        Self { rule_limits, limits, blocked: block.is_some(), ranking }
    }

    /// What these overrides make of a limit of any of the rule's plans.
    pub(super) fn change_of(&mut self, rule_limit: &RuleLimit) -> OverriddenLimit {
        self.ranking.limit(&rule_limit.name, rule_limit.size, rule_limit.limit.as_ref())
    }

    /// Those that decide at least one field, the strongest first.
    pub fn applied(&self) -> impl Iterator<Item = &ActiveOverride> {
        self.ranking.in_force.iter().filter(|(_, has_won)| *has_won).map(|(active, _)| &**active)
    }

    pub fn has_limit_off(&self) -> bool {
        self.limits.iter().any(|limit| limit.mode == Some(OverrideMode::Off))
    }

    pub(super) fn drop_modes(&mut self) {
        self.blocked = false;
        self.limits.iter_mut().for_each(|limit| limit.mode = None);
    }
}
