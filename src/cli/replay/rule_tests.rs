//! Runs the tests of the rules through the serving code.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::SignedDuration;

use super::Player;
use crate::{
    engine::{
        clock::Moment,
        descriptor::Request,
        rules::{Ending, ExpectedCall, Rule, RuleSet, TestCase, TestVerdict},
    },
    server::{
        decider::{Answer, Call},
        messages::Code,
        settings::DecisionSettings,
    },
    store::{StoreConfig, StoreUrl},
};

/// More than a test can fill, so that no counter is dropped.
const MAX_COUNTERS: usize = 10_000_000;

/// The first call of a test that did not get what was expected.
pub struct TestFailure<'a> {
    pub call: &'a ExpectedCall,
    /// From 1.
    pub repeat: u64,
    pub time: Moment,
    pub difference: String,
}

pub async fn run<'a>(
    test: &'a TestCase,
    rules: &Arc<RuleSet>,
    settings: &DecisionSettings,
) -> anyhow::Result<Option<TestFailure<'a>>> {
    let store = StoreConfig {
        url: StoreUrl::Memory,
        max_counters: MAX_COUNTERS,
        budget: Default::default(),
        state_dir: None,
        would_lose_data: false,
        fallback: Default::default(),
        redis: Default::default(),
        for_replay: true,
    };
    let mut player = Player::new(rules.clone(), Default::default(), settings, &store, Vec::new()).await?;
    for call in &test.calls {
        let has_rule = has_rule(rules, &call.request);
        for repeat in 1..=call.repeat {
            let time = call.time.plus(call.every * (repeat - 1));
            let difference = match player.decide(Call::recorded(call.request.clone(), None), time).await {
                Ok(answer) => verdict_difference(call, &answer, has_rule)
                    .or_else(|| (repeat == call.repeat).then(|| other_difference(call, &answer, rules))?),
                Err(error) => Some(format!("expected {}, got an error: {error}", call.verdict.name())),
            };
            if let Some(difference) = difference {
                return Ok(Some(TestFailure { call, repeat, time, difference }));
            }
        }
    }
    Ok(None)
}

/// Those that limit or exempt, and that no call reaches.
pub fn untested_rules<'a>(rules: &'a RuleSet, tests: &[TestCase]) -> Vec<&'a Rule> {
    let calls = tests.iter().flat_map(|test| &test.calls);
    let tested: HashSet<_> =
        calls.flat_map(|call| reached(rules, &call.request)).map(|rule| rule.index).collect();
    rules.rules().iter().filter(|rule| has_effect(rule) && !tested.contains(&rule.index)).collect()
}

fn has_effect(rule: &Rule) -> bool {
    rule.exempt || !rule.limits.is_empty()
}

fn reached<'a>(rules: &'a RuleSet, request: &'a Request) -> impl Iterator<Item = &'a Rule> {
    let by_rules = request.descriptors.iter().filter(|descriptor| descriptor.limit.is_none());
    by_rules.filter_map(|descriptor| Some(rules.domain(&request.domain)?.find(&descriptor.entries)?.rule))
}

/// A rule with no limit counts only if it is a leaf, which is how a caller is let off.
fn has_rule(rules: &RuleSet, request: &Request) -> bool {
    let is_leaf =
        |rule: &Rule| rules.rules().get(rule.index + 1).is_none_or(|next| next.parent() != Some(rule.index));
    let mut with_own_limit = request.descriptors.iter().filter(|descriptor| descriptor.limit.is_some());
    reached(rules, request).any(|rule| has_effect(rule) || is_leaf(rule))
        || with_own_limit
            .any(|descriptor| rules.walk(&request.domain, descriptor).outcome == Ending::OwnLimit)
}

fn verdict_difference(call: &ExpectedCall, answer: &Answer, has_rule: bool) -> Option<String> {
    let verdict = match answer.response.overall_code() {
        Code::OverLimit => TestVerdict::OverLimit,
        _ if has_rule => TestVerdict::Ok,
        _ => TestVerdict::NoRule,
    };
    (verdict != call.verdict).then(|| format!("expected {}, got {}", call.verdict.name(), verdict.name()))
}

fn other_difference(call: &ExpectedCall, answer: &Answer, rules: &RuleSet) -> Option<String> {
    if let Some(path) = &call.rule
        && reached(rules, &call.request).all(|rule| rule.path != *path)
    {
        return Some(format!("expected it to reach the rule {path}"));
    }
    let limited = answer.response.statuses.iter().filter(|status| status.current_limit.is_some());
    let remaining = limited.map(|status| u64::from(status.limit_remaining)).min();
    if let Some(expected) = call.remaining.filter(|expected| remaining != Some(*expected)) {
        let got = remaining.map_or("no limit".to_owned(), |remaining| remaining.to_string());
        return Some(format!("expected {expected} remaining, got {got}"));
    }
    // A third of a second cannot be written exactly.
    let expected =
        call.delay.filter(|expected| expected.abs_diff(answer.delay) >= Duration::from_millis(1))?;
    let [expected, got] = [expected, answer.delay].map(|it| SignedDuration::try_from(it).unwrap_or_default());
    Some(format!("expected a delay of {expected:#}, got {got:#}"))
}
