//! The limit that applies now to a record's counter. A record is as its last call left it, and a plan or an
//! anchor may have changed since.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::sleep;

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
    storage::usage::{Meter, PAUSE_BETWEEN_PAGES, Record, Windows, key_of, plan_of},
};

const PAUSE_BETWEEN_PASSES: Duration = Duration::from_secs(60);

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

    /// Whether any caller of this domain has, or has lately had, an anchor.
    pub fn has_anchors_in(&self, domain: &str) -> bool {
        let is_anchor = |fields: &OverrideFields| fields.anchor.is_some() && fields.domain == domain;
        !self.decider.overrides().list("", 1, |active| is_anchor(&active.definition.fields)).is_empty()
    }

    /// The limit and its plan. `None` if they cannot be told.
    pub fn of(&self, record: &Record) -> Option<(Limit, String)> {
        let [domain, descriptor, ..] = record.names();
        let call = notation::read_call(domain, &[descriptor.to_owned()]).ok()?;
        self.reached_by(&call, record).or_else(|| self.shared_by(&call, record))
    }

    fn reached_by(&self, call: &Request, record: &Record) -> Option<(Limit, String)> {
        let name = record.names()[2];
        let mut matches = self.decider.matches(&self.rules, call, None);
        matches.drop_modes();
        let checks = matches.plan(0, self.decider.store().secret(), None);
        checks.iter().map(|check| &check.request).find_map(|request| {
            let rule_limit = matches.rule_limits(0).get(usize::from(request.position))?;
            let is_it = rule_limit.name == name && key_of(&call.domain, request, name) == record.key;
            let plan = plan_of(matches.of_descriptor(0).rule(), rule_limit);
            is_it.then(|| (request.limit.clone(), plan.to_owned()))
        })
    }

    /// With `count_by` a record has only some of its calls' entries, which lead to no rule. So only what all
    /// of its rules agree on is known.
    fn shared_by(&self, call: &Request, record: &Record) -> Option<(Limit, String)> {
        let indexes = self.sharing_rules.get(&(call.domain.to_vec(), record.names()[2].to_owned()))?;
        let mut limits = indexes.iter().filter_map(|&at| self.in_rule(&self.rules.rules()[at], call, record));
        let first = limits.next()?;
        limits.try_fold(first, |(known, known_plan), (limit, plan)| {
            let rate = if limit.rate == known.rate { known.rate } else { record.rate };
            let plan = if plan == known_plan { plan } else { record.plan.clone() };
            (moved_end(record, &limit) == moved_end(record, &known))
                .then_some((Limit { rate, ..known }, plan))
        })
    }

    fn in_rule(&self, rule: &Rule, call: &Request, record: &Record) -> Option<(Limit, String)> {
        let found =
            self.decider.overrides().find(&call.domain, &call.descriptors[0].entries, Some(&rule.path));
        let overridden = Overridden::new(found, Some(rule), None, false, &clock::now);
        let (limit, plan) =
            overridden.rule_limits.iter().zip(&overridden.limits).find_map(|(rule_limit, change)| {
                let limit = change.resized.as_ref().or(rule_limit.limit.as_ref())?;
                let is_it = rule_limit.name == record.names()[2] && is_shared_and_metered(rule_limit);
                (is_it && record.is_of_count_by(&limit.period))
                    .then(|| (limit.clone(), plan_of(Some(rule), rule_limit)))
            })?;
        // Without such an override, the last call may have met one on an entry that the record lacks.
        let sets_rate = |fields: &OverrideFields| fields.plan.is_some() || fields.requests_per_unit.is_some();
        let has_grants = overridden.latest_grants().next().is_some();
        if has_grants || overridden.applied().any(|active| sets_rate(&active.definition.fields)) {
            return Some((limit, plan.to_owned()));
        }
        Some((Limit { rate: record.rate, ..limit }, record.plan.clone()))
    }
}

fn is_shared_and_metered(rule_limit: &RuleLimit) -> bool {
    rule_limit.count_by.is_some() && rule_limit.metering.is_some()
}

/// Where a new anchor has put the end of a record's window.
pub fn moved_end(record: &Record, limit: &Limit) -> Option<Moment> {
    let stored = Moment::from_seconds(record.end);
    Some(limit.period.end_of(stored)).filter(|end| *end != stored)
}

/// Stores the ends that anchors have moved, or a later anchor would move a closed window back.
pub async fn keep_storing_moved_ends(meter: Arc<Meter>, decider: &'static Decider) {
    loop {
        if decider.rules().has_metered && !decider.overrides().is_empty() {
            // The next pass makes up for one that fails.
            let _ = store_moved_ends(&meter, &LimitsInForce::new(decider)).await;
        }
        sleep(PAUSE_BETWEEN_PASSES).await;
    }
}

async fn store_moved_ends(meter: &Arc<Meter>, limits: &LimitsInForce) -> anyhow::Result<()> {
    let mut reader = meter.reader("", &char::MAX.to_string());
    let mut windows = Windows::default();
    loop {
        let mut done = Vec::new();
        let records = reader.next().await?;
        let is_last = records.is_none();
        for record in records.into_iter().flatten() {
            windows.add(record.end, record, &mut done);
        }
        if is_last {
            windows.finish(&mut done);
        }
        // An older one was closed under anchors that this process may never have known.
        let now = meter.now().seconds();
        for record in done.iter().map(|it| &it.record).filter(|record| now < record.window.next_end) {
            if let Some((limit, _)) = limits.of(record)
                && let Some(end) = moved_end(record, &limit)
            {
                meter.move_end(record, &limit.period, end);
            }
        }
        if is_last {
            return Ok(());
        }
        if reader.has_more_to_read() {
            sleep(PAUSE_BETWEEN_PAGES).await;
        }
    }
}
