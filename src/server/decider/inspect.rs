//! What an operator may do to a caller's counters, outside of any metrics.

use super::{Decider, queue};
use crate::{
    engine::{
        checks::Checks,
        clock,
        decision::{ActiveRules, Decision, Expansion, Matches},
        descriptor::Request,
        rules::{Choice, Explanation, RequestView},
    },
    store::{Timing, Unavailable},
};

/// The counters that an operator has named: those of a call, and those that a few entries or a pool choose.
pub struct Inspection<'a> {
    decider: &'a Decider,
    rules: &'a ActiveRules,
    /// With the descriptors that are taken as a gateway would send them.
    call: Request,
    /// What has become of the requests among them.
    expansion: Option<Expansion<'a>>,
    requests: Vec<RequestView>,
    /// Each as a call of its own, since several may share a counter.
    chosen: Vec<(Request, Choice<'a>)>,
}

impl<'a> Inspection<'a> {
    /// With `only_rule`, entries choose counters only in the rule that has this path.
    pub fn new(
        decider: &'a Decider,
        rules: &'a ActiveRules,
        named: &Request,
        only_rule: Option<&str>,
    ) -> Self {
        let call_of = |descriptors| Request { domain: named.domain.clone(), descriptors, hits_addend: 0 };
        let mut call = call_of(Vec::new());
        let mut chosen = Vec::new();
        for descriptor in &named.descriptors {
            let domain = rules.domain(&named.domain).filter(|_| descriptor.limit.is_none());
            let choices = domain.map(|it| it.chosen_by(&descriptor.entries, only_rule)).unwrap_or_default();
            if choices.is_empty() {
                call.descriptors.push(descriptor.clone());
            }
            for choice in choices {
                chosen.push((call_of(vec![choice.descriptor.clone()]), choice));
            }
        }
        let (expansion, requests) = Expansion::explained(rules, &mut call);
        Self { decider, rules, call, expansion, requests, chosen }
    }

    /// The rules and the overrides, for which the store is not asked.
    pub fn explain(&self) -> Explanation {
        let mut whole = self.matches(&self.call, None).explain(&self.call);
        for (call, choice) in &self.chosen {
            whole.append(self.matches(call, Some(choice)).explain_choice(call, choice, None));
        }
        Explanation { requests: self.requests.clone(), ..whole }
    }

    /// Whether one more hit would be admitted, and the explanation with its counters. It charges nothing.
    pub async fn peek(&self) -> Result<(bool, Explanation), Unavailable> {
        let (mut admitted, mut whole) = self.peek_at(&self.call, None).await?;
        for (call, choice) in &self.chosen {
            let (has_room, part) = self.peek_at(call, Some(choice)).await?;
            admitted &= has_room || whole.exempt && !part.blocked;
            whole.append(part);
        }
        Ok((admitted, Explanation { requests: self.requests.clone(), ..whole }))
    }

    /// Empties the counters, and returns how many held hits. If the store fails, it still empties ours.
    pub async fn reset(&self) -> Result<usize, Unavailable> {
        let mut emptied = self.reset_at(&self.call, None).await;
        for (call, choice) in &self.chosen {
            let more = self.reset_at(call, Some(choice)).await;
            emptied = emptied.and_then(|count| Ok(count + more?));
        }
        emptied
    }

    async fn peek_at(
        &self,
        call: &Request,
        choice: Option<&Choice<'a>>,
    ) -> Result<(bool, Explanation), Unavailable> {
        let matches = self.matches(call, choice);
        let mut checks = self.checks(&matches, call, choice);
        checks.charge_nothing();
        if let Some(queue) = self.decider.queue_for(&checks) {
            queue::hold_back_backlogs(queue, &mut checks, None).await;
        }
        if let Some(restored) = self.decider.restore(&matches, &checks, || None) {
            restored.await;
        }
        let timing = Timing { must_ask: true, ..Timing::within(None) };
        let checked = self.decider.store().check_and_charge(&checks, timing).await?;
        let decision = Decision::new(&matches, &checks, &checked);
        let explanation = match choice {
            Some(choice) => matches.explain_choice(call, choice, Some(&decision)),
            None => matches.explain(call).with_counters(&decision),
        };
        Ok((decision.admitted, explanation))
    }

    async fn reset_at(&self, call: &Request, choice: Option<&Choice<'a>>) -> Result<usize, Unavailable> {
        let mut matches = self.matches(call, choice);
        matches.drop_modes();
        let checks = self.checks(&matches, call, choice);
        let store = self.decider.store();
        // A counter that was lost still holds hits, as far as its caller can tell.
        if let Some(restored) = self.decider.restore(&matches, &checks, || None) {
            restored.await;
        }
        // The records come first, or a call in between would put a counter back from them.
        let mut noted = Ok(());
        if let Some(meter) = self.decider.meter_for(&matches) {
            noted = meter.note_reset(&matches, &checks).await;
        }
        let emptied = store.reset(&checks).await?;
        noted.or(Err(Unavailable { store: "the store of usage" }))?;
        Ok(emptied)
    }

    fn matches<'s>(&'s self, call: &'s Request, choice: Option<&Choice<'a>>) -> Matches<'s> {
        let mut matches = self.decider.matches(self.rules, call, None).on_route(self.expansion.as_ref());
        if let Some(choice) = choice {
            matches.redirect(choice.as_match(), self.decider.overrides(), clock::now);
        }
        matches
    }

    fn checks<'s>(
        &self,
        matches: &'s Matches<'_>,
        call: &'s Request,
        choice: Option<&Choice<'_>>,
    ) -> Checks<'s> {
        let secret = self.decider.store().secret();
        let all = matches.plan(call.hits_addend, secret, None);
        let Some(choice) = choice else { return all };
        let requests = all.iter().map(|check| check.request);
        let chosen: Vec<_> = requests.filter(|request| choice.includes(request.count_by)).collect();
        Checks::new(secret, &call.domain, &chosen, None)
    }
}
