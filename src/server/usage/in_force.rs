//! The limit that applies now to a record's counter. A record is as its last call left it, and a plan or an
//! anchor may have changed since.

use std::{collections::HashMap, sync::Arc};

use super::{record, record::UsageRecord};
use crate::{
    engine::{
        algorithm::Limit,
        clock,
        clock::Moment,
        decision::{ActiveRules, Overridden},
        descriptor::{Request, notation},
        overrides::OverrideFields,
        rules::{Rule, RuleLimit},
    },
    server::decider::Decider,
};

/// Of the rules that share a counter by `count_by`. It bounds the work for one record.
const MAX_RULES_TRIED: usize = 16;

pub struct LimitsInForce {
    decider: &'static Decider,
    pub rules: Arc<ActiveRules>,
    /// The indexes of the rules that have a metered limit with `count_by`, by domain and by that limit's name.
    sharing_rules: HashMap<(Vec<u8>, String), Vec<usize>>,
}

impl LimitsInForce {
    pub fn new(decider: &'static Decider) -> Self {
        let (rules, mut sharing_rules) = (decider.rules(), HashMap::<_, Vec<_>>::new());
        for rule in rules.rules() {
            for rule_limit in rule.all_limits().filter(|rule_limit| is_shared_and_metered(rule_limit)) {
                let indexes = sharing_rules
                    .entry((rule.domain.as_bytes().into(), rule_limit.name.clone()))
                    .or_default();
                if indexes.len() < MAX_RULES_TRIED && indexes.last() != Some(&rule.index) {
                    indexes.push(rule.index);
                }
            }
        }
        Self { decider, rules, sharing_rules }
    }

    pub fn has_overrides(&self) -> bool {
        !self.decider.overrides().is_empty()
    }

    /// `None` if it cannot be told.
    pub fn of(&self, record: &UsageRecord) -> Option<Limit> {
        let [domain, descriptor, _] = record.names();
        let call = notation::read_call(domain, &[descriptor.to_owned()]).ok()?;
        self.reached_by(&call, record).or_else(|| self.shared_by(&call, record))
    }

    fn reached_by(&self, call: &Request, record: &UsageRecord) -> Option<Limit> {
        let name = record.names()[2];
        let mut matches = self.decider.matches(&self.rules, call, None);
        matches.drop_modes();
        let checks = matches.plan(0, self.decider.store().secret(), None);
        let request = checks.iter().map(|check| &check.request).find(|request| {
            matches
                .rule_limits(0)
                .get(usize::from(request.position))
                .is_some_and(|rule_limit| rule_limit.name == name)
                && record::key_of(&call.domain, request, name) == record.key
        });
        request.map(|request| request.limit.clone())
    }

    /// With `count_by` a record has only some of its calls' entries, which lead to no rule. So only what all
    /// of its rules agree on is known.
    fn shared_by(&self, call: &Request, record: &UsageRecord) -> Option<Limit> {
        let indexes = self.sharing_rules.get(&(call.domain.to_vec(), record.names()[2].to_owned()))?;
        let mut limits = indexes.iter().filter_map(|&at| self.in_rule(&self.rules.rules()[at], call, record));
        let first = limits.next()?;
        limits.try_fold(first, |known, limit| {
            let rate = if limit.rate == known.rate { known.rate } else { record.rate };
            (moved_end(record, &limit) == moved_end(record, &known)).then_some(Limit { rate, ..known })
        })
    }

    fn in_rule(&self, rule: &Rule, call: &Request, record: &UsageRecord) -> Option<Limit> {
        let found =
            self.decider.overrides().find(&call.domain, &call.descriptors[0].entries, Some(&rule.path));
        let overridden = Overridden::new(found, Some(rule), None, false, &clock::now);
        let limit =
            overridden.rule_limits.iter().zip(&overridden.limits).find_map(|(rule_limit, change)| {
                let limit = change.resized.as_ref().or(rule_limit.limit.as_ref())?;
                let is_it = rule_limit.name == record.names()[2] && is_shared_and_metered(rule_limit);
                (is_it && record.is_of_count_by(&limit.period)).then(|| limit.clone())
            })?;
        // Without such an override, the last call may have met one on an entry that the record lacks.
        let sets_rate = |fields: &OverrideFields| fields.plan.is_some() || fields.requests_per_unit.is_some();
        let is_set = overridden.applied().any(|active| sets_rate(&active.definition.fields));
        Some(Limit { rate: if is_set { limit.rate } else { record.rate }, ..limit })
    }
}

fn is_shared_and_metered(rule_limit: &RuleLimit) -> bool {
    rule_limit.count_by.is_some() && rule_limit.metering.is_some()
}

/// Where a new anchor has put the end of a record's window.
pub fn moved_end(record: &UsageRecord, limit: &Limit) -> Option<Moment> {
    let stored = Moment::from_seconds(record.end);
    Some(limit.period.end_of(stored)).filter(|end| *end != stored)
}
