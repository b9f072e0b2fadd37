//! What the rules made of a log, counted as it plays.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;

use super::{
    callers::{CallerCounts, CallerKey, RequestCounts},
    timeline::{Peak, Timeline},
};
use crate::engine::{
    clock,
    clock::Moment,
    decision::{Decision, Matched},
    descriptor::{Descriptor, Request},
    rules::RuleSet,
};

/// Which callers a run keeps.
#[derive(Clone, Copy, PartialEq)]
pub enum KeptCallers {
    All,
    Refused,
    /// Nor any rule's traffic over time.
    None,
}

#[derive(Default)]
pub struct TrafficStats {
    pub counts: RequestCounts,
    pub delayed: u64,
    pub peak: Peak,
    pub timeline: Timeline,
}

#[derive(Default)]
pub struct RuleRunStats {
    pub traffic: TrafficStats,
    pub callers: CallerCounts,
}

#[derive(Clone, Copy, Default)]
pub struct LimitRunStats {
    pub counts: RequestCounts,
    /// Whether a request has met both it and another limit.
    pub shares_requests: bool,
}

pub struct Unmatched {
    pub count: u64,
    pub example: Descriptor,
}

pub struct RunStats {
    pub total: TrafficStats,
    /// By `Rule::index`.
    pub rules: Vec<RuleRunStats>,
    /// By `RuleLimit::index`.
    pub limits: Vec<LimitRunStats>,
    /// What each dry run would have refused, by `RuleLimit::index`.
    pub dry_runs: BTreeMap<usize, RuleRunStats>,
    /// The rules that refused the last call, and its caller under each.
    pub refusals: Vec<(usize, CallerKey)>,
    /// By the descriptor's keys.
    pub unmatched: BTreeMap<Vec<Bytes>, Unmatched>,
    pub span: Option<(Moment, Moment)>,
    /// Live counters that were dropped to make room.
    pub evictions: u64,
    /// Requests that took slots, and whose line has no duration.
    pub without_duration: u64,
    /// Set during a call that is not a request of its own.
    pub is_paused: bool,
    kept: KeptCallers,
    /// The rules and limits of the request in hand, each once, and whether they had no room for it.
    current_rules: Vec<(usize, bool)>,
    current_limits: Vec<(usize, bool)>,
    caller: CallerKey,
}

impl RunStats {
    pub fn new(rules: &RuleSet, kept: KeptCallers) -> Self {
        Self {
            total: TrafficStats::default(),
            rules: rules.rules().iter().map(|_| RuleRunStats::default()).collect(),
            limits: vec![
                LimitRunStats::default();
                rules.rules().iter().map(|rule| rule.all_limits().count()).sum()
            ],
            unmatched: BTreeMap::new(),
            span: None,
            evictions: 0,
            without_duration: 0,
            is_paused: false,
            kept,
            current_rules: Vec::new(),
            current_limits: Vec::new(),
            caller: CallerKey::default(),
            dry_runs: BTreeMap::new(),
            refusals: Vec::new(),
        }
    }

    pub fn observe(&mut self, request: &Request, decision: &Decision<'_>) {
        if self.is_paused {
            return;
        }
        self.refusals.clear();
        let mut all_fit = true;
        for result in decision.results() {
            all_fit &= result.outcome.fits;
            let Some(rule_limit) = result.rule_limit else { continue };
            note(&mut self.current_limits, rule_limit.index, !result.outcome.fits);
            if rule_limit.dry_run
                && self.kept == KeptCallers::All
                && let Matched::Rule(found) = &decision.matched[result.request.descriptor]
            {
                self.caller.set(&found.subject);
                self.dry_runs
                    .entry(rule_limit.index)
                    .or_default()
                    .callers
                    .add(&self.caller, !result.outcome.fits);
            }
        }
        for (place, descriptor) in request.descriptors.iter().enumerate() {
            let Matched::Rule(found) = &decision.matched[place] else {
                self.count_unmatched(descriptor);
                continue;
            };
            let shown = if all_fit { None } else { decision.shown_for(place) };
            let is_over = decision.blocks(place) || shown.is_some_and(|result| !result.outcome.fits);
            note(&mut self.current_rules, found.rule.index, is_over);
            if self.kept == KeptCallers::All || self.kept == KeptCallers::Refused && is_over {
                self.caller.set(&found.subject);
                self.rules[found.rule.index].callers.add(&self.caller, is_over);
                if decision.blocks(place) || shown.is_some_and(|result| result.is_over()) {
                    self.refusals.push((found.rule.index, self.caller.clone()));
                }
            }
        }
    }

    /// Follows [`Self::observe`], or stands alone for a request that made no call.
    pub fn count_request(&mut self, time: Moment, refused: bool, delay: Duration) {
        self.span = Some((self.span.map_or(time, |(first, _)| first), time));
        let delay = (!refused).then(|| clock::micros(delay));
        self.total.add(time, refused, delay);
        for (rule, is_over) in self.current_rules.drain(..) {
            let traffic = &mut self.rules[rule].traffic;
            match self.kept {
                KeptCallers::None => traffic.counts.add(is_over),
                _ => traffic.add(time, is_over, delay.filter(|_| !is_over)),
            }
        }
        let shares_requests = self.current_limits.len() > 1;
        for (limit, is_over) in self.current_limits.drain(..) {
            if let Some(dry_run) = self.dry_runs.get_mut(&limit) {
                dry_run.traffic.add(time, is_over, None);
            }
            self.limits[limit].counts.add(is_over);
            self.limits[limit].shares_requests |= shares_requests;
        }
    }

    fn count_unmatched(&mut self, descriptor: &Descriptor) {
        if self.kept == KeptCallers::All {
            let keys = descriptor.entries.iter().map(|entry| entry.key.clone()).collect();
            self.unmatched
                .entry(keys)
                .or_insert_with(|| Unmatched { count: 0, example: descriptor.clone() })
                .count += 1;
        }
    }
}

impl TrafficStats {
    /// `delay` is `None` for a request that was not let through, if only for another rule's sake.
    fn add(&mut self, time: Moment, refused: bool, delay: Option<u64>) {
        self.counts.add(refused);
        self.timeline.add(time.seconds(), refused);
        if let Some(delay) = delay {
            self.delayed += u64::from(delay > 0);
            self.peak.add(time.seconds(), time.plus(delay).seconds());
        }
    }
}

fn note(met: &mut Vec<(usize, bool)>, index: usize, is_over: bool) {
    match met.iter_mut().find(|(known, _)| *known == index) {
        Some((_, was_over)) => *was_over |= is_over,
        None => met.push((index, is_over)),
    }
}
