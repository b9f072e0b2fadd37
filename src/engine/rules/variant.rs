//! The same rules with one thing changed, for a replay to try.

use std::sync::Arc;

use super::{LimitSettings, Rule, RuleLimit, RuleSet, limits};
use crate::engine::algorithm::{Algorithm, Limit, MAX_LIMIT, Period};

impl RuleSet {
    /// Every limit keeps its rate and period, and those of its other fields that suit `algorithm`.
    pub fn under(mut self, algorithm: Algorithm) -> Self {
        for limits in self.rules_mut().flat_map(Rule::limit_lists_mut) {
            limits
                .iter_mut()
                .for_each(|rule_limit| Arc::make_mut(&mut rule_limit.settings).switch_to(algorithm));
            drop_rivals(limits);
        }
        self
    }

    /// `rate_of` gives a new `requests_per_unit` for a limit's index.
    pub fn with_rates(mut self, rate_of: impl Fn(usize) -> Option<u64>) -> Self {
        for rule_limit in self.rules_mut().flat_map(Rule::limit_lists_mut).flatten() {
            if let Some(rate) = rate_of(rule_limit.index) {
                let settings = Arc::make_mut(&mut rule_limit.settings);
                settings.size.requests_per_unit = rate;
                settings.resize();
            }
        }
        self
    }

    /// No limit refuses, so each counts as if it were the only one.
    pub fn in_shadow_mode(mut self) -> Self {
        self.rules_mut().for_each(|rule| Arc::make_mut(&mut rule.settings).shadow_mode = true);
        self
    }
}

impl LimitSettings {
    fn switch_to(&mut self, algorithm: Algorithm) {
        let switches = |limit: &&mut Limit| {
            limit.algorithm != algorithm && !limit.is_concurrency() && !limit.period.is_lifetime()
        };
        let Some(limit) = self.limit.as_mut().filter(switches) else { return };
        // Only a fixed window can follow a calendar.
        let plain = Period::new(limit.period.unit(), limit.period.multiplier());
        let lease = if algorithm.can_reserve() { limit.lease } else { 0 };
        *limit = Limit {
            lease,
            ..Limit::new(algorithm, limit.rate, plain.unwrap_or_else(|| limit.period.clone()))
        };
        self.size.burst = self.size.burst.filter(|_| algorithm.is_bucket());
        self.postpaid &= algorithm != Algorithm::LeakyBucket;
        self.fair_by = None;
        self.lockout.take_if(|_| algorithm == Algorithm::LeakyBucket);
        self.resize();
    }

    fn resize(&mut self) {
        if let Some(limit) = &mut self.limit {
            *limit = self.size.apply_unchecked(limit);
            limit.ceiling = limit.ceiling.min(MAX_LIMIT);
        }
    }
}

/// Two limits on one counter would charge each call twice, so only the lower stays.
fn drop_rivals(all: &mut [RuleLimit]) {
    let rate = |rule_limit: &RuleLimit| rule_limit.limit.as_ref().map(|limit| limit.rate);
    for later in 1..all.len() {
        if let Some(earlier) = (0..later).find(|&other| limits::share_a_counter(&all[other], &all[later])) {
            let higher = if rate(&all[earlier]) > rate(&all[later]) { earlier } else { later };
            Arc::make_mut(&mut all[higher].settings).limit = None;
        }
    }
}
