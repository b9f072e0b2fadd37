//! Runs the tests of the rules through the serving code.

use std::{cell::OnceCell, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use jiff::SignedDuration;

use super::{Player, coverage::Coverage};
use crate::{
    cli::{explain, overrides::file},
    engine::{
        clock::Moment,
        decision::{ActiveRules, Block, Expansion},
        descriptor::Request,
        overrides::{OverrideTable, RuleNames},
        requests::Action,
        rules::{ExpectedCall, Explanation, Rule, RuleSet, TestCase, TestOverride, TestVerdict},
    },
    server::{
        decider::{Answer, Call, DecideError},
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
    pub explanation: Explanation,
}

/// Runs tests one after another. What takes a pass over the rules is made once, for all of them.
pub struct TestRunner<'a> {
    rules: &'a Arc<ActiveRules>,
    settings: &'a DecisionSettings,
    /// Made when a test first has an override.
    names: OnceCell<RuleNames<'a>>,
    coverage: Coverage,
}

impl<'a> TestRunner<'a> {
    pub fn new(rules: &'a Arc<ActiveRules>, settings: &'a DecisionSettings) -> Self {
        Self { rules, settings, names: OnceCell::new(), coverage: Coverage::default() }
    }

    /// What the tests so far have reached.
    pub fn coverage(&self) -> &Coverage {
        &self.coverage
    }

    /// Runs one test, on counters and overrides of its own.
    pub async fn run<'t>(&mut self, test: &'t TestCase) -> anyhow::Result<Option<TestFailure<'t>>> {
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
        let overrides = Arc::new(self.overrides_of(test)?);
        let mut player =
            Player::sharing(self.rules.clone(), overrides.clone(), self.settings, &store).await?;
        let prepared: Vec<_> =
            test.calls.iter().map(|call| prepare(&player, call, &mut self.coverage)).collect();
        for (call, prepared) in test.calls.iter().zip(&prepared) {
            let PreparedCall { sent, request, has_rule, .. } = prepared;
            for repeat in 1..=call.repeat {
                let time = call.time.plus(call.every * (repeat - 1));
                let difference = match play(&mut player, prepared, time).await {
                    Ok(answer) => verdict_difference(call, &answer, *has_rule).or_else(|| {
                        (repeat == call.repeat)
                            .then(|| other_difference(call, request, &answer, self.rules))?
                    }),
                    Err(error) => Some(format!("expected {}, got an error: {error}", call.verdict.name())),
                };
                if let Some(difference) = difference {
                    let explanation = explain::of_call(self.rules, &overrides, sent.clone(), time);
                    return Ok(Some(TestFailure { call, repeat, time, difference, explanation }));
                }
            }
        }
        Ok(None)
    }

    /// An override that names what the rules lack is an error, as it is for a running service.
    fn overrides_of(&self, test: &TestCase) -> anyhow::Result<OverrideTable> {
        let table = OverrideTable::default();
        for TestOverride { location, json } in &test.overrides {
            let add = || {
                let (id, definition) = file::read_object(json)?;
                self.names.get_or_init(|| RuleNames::of(self.rules)).check(&definition)?;
                let replaces_another = table.change(&(id, Some(definition)), Moment(0))?;
                ensure!(!replaces_another, "it takes the place of one before it; give each an `id`");
                Ok(())
            };
            add().with_context(|| format!("{location}: this override is not valid"))?;
        }
        Ok(table)
    }
}

/// Makes a call, and the one that ends it. The answer then shows what is left after both.
async fn play(player: &mut Player, call: &PreparedCall, time: Moment) -> Result<Answer, DecideError> {
    let mut answer = player.decide(Call::recorded(call.request.clone(), None), time).await?;
    let token = answer.lease.as_ref().map(|lease| lease.token());
    let is_admitted = answer.response.overall_code() == Code::Ok;
    if let Some(end) =
        call.end.as_ref().filter(|end| is_admitted && (token.is_some() || end.descriptors[0].is_request()))
    {
        player.end(end.clone(), token, time).await?;
        let mut peek = call.request.clone();
        for descriptor in &mut peek.descriptors {
            descriptor.hits_addend = Some(0);
        }
        answer.response.statuses = player.decide(Call::recorded(peek, None), time).await?.response.statuses;
    }
    Ok(answer)
}

struct PreparedCall {
    sent: Request,
    /// The call that settles it, as yet without its token.
    end: Option<Request>,
    /// With the descriptors that are made of a request in its place, if there are any.
    request: Request,
    /// Whether it is exempt, or a descriptor ends where one is meant to.
    has_rule: bool,
}

/// Finds what a call reaches, and adds that to the coverage.
fn prepare(player: &Player, call: &ExpectedCall, coverage: &mut Coverage) -> PreparedCall {
    let rules = player.decider().rules();
    let mut sent = call.request.clone();
    let end = Player::take_end(&mut sent).or_else(|| {
        let cost = call.settle?;
        let descriptors = sent.descriptors.iter().map(|it| it.clone().with_hits(cost)).collect();
        Some(Request { descriptors, ..sent.clone() })
    });
    let mut made = sent.clone();
    let expansion = Expansion::in_place(&rules, Block::Either, &mut made);
    if let Some(expansion) = &expansion {
        coverage.add_routes(expansion);
    }
    let has_rule = {
        let matches = player.decider().matches(&rules, &made, Some(call.time));
        coverage.add_rules(&matches, made.descriptors.len());
        matches.misses().count() < made.descriptors.len()
            || expansion.is_some_and(|it| it.stops().any(|stop| stop.routing.action() == Action::Exempt))
    };
    PreparedCall {
        request: if made.descriptors.is_empty() { sent.clone() } else { made },
        sent,
        end,
        has_rule,
    }
}

fn reached<'a>(rules: &'a RuleSet, request: &'a Request) -> impl Iterator<Item = &'a Rule> {
    let by_rules = request.descriptors.iter().filter(|descriptor| descriptor.limit.is_none());
    by_rules.filter_map(|descriptor| {
        Some(rules.domain(descriptor.domain(&request.domain))?.find(&descriptor.entries)?.rule)
    })
}

fn verdict_difference(call: &ExpectedCall, answer: &Answer, has_rule: bool) -> Option<String> {
    let verdict = match answer.response.overall_code() {
        Code::OverLimit => TestVerdict::OverLimit,
        _ if has_rule => TestVerdict::Ok,
        _ => TestVerdict::NoRule,
    };
    (verdict != call.verdict).then(|| format!("expected {}, got {}", call.verdict.name(), verdict.name()))
}

fn other_difference(
    call: &ExpectedCall,
    request: &Request,
    answer: &Answer,
    rules: &RuleSet,
) -> Option<String> {
    if let Some(path) = &call.rule
        && reached(rules, request).all(|rule| rule.path != *path)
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
