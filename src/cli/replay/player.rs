//! A decider whose clock is the recording's.

use std::sync::Arc;

use anyhow::Context;

use crate::{
    engine::{
        checks::LeaseToken,
        clock::Moment,
        decision::{ActiveRules, Block, Expansion, Matches, Policy},
        descriptor::{Descriptor, Entry, LEASE_KEY, Request},
        overrides::OverrideTable,
        requests::{Action, split_off_end},
        rules::RuleSet,
    },
    server::{
        decider::{Answer, Call, DecideError, Decider, Observer, Parts},
        settings::DecisionSettings,
        telemetry::Metrics,
    },
    store,
    store::{StoreConfig, Timing},
};

const MIN_CALLS_BETWEEN_SWEEPS: usize = 50_000;

pub struct Player {
    decider: Decider,
    calls_until_sweep: usize,
}

impl Player {
    pub async fn new(
        rules: impl Into<Arc<RuleSet>>,
        overrides: Arc<OverrideTable>,
        decision: &DecisionSettings,
        store: &StoreConfig,
        observers: Vec<Arc<dyn Observer>>,
    ) -> anyhow::Result<Self> {
        let decider = Self::open_decider(overrides, decision, store, observers).await?;
        decider.install(rules);
        Ok(Self { decider, calls_until_sweep: MIN_CALLS_BETWEEN_SWEEPS })
    }

    /// One of many players on the same rules. It starts as quickly however many rules there are.
    pub async fn sharing(
        rules: Arc<ActiveRules>,
        overrides: Arc<OverrideTable>,
        decision: &DecisionSettings,
        store: &StoreConfig,
    ) -> anyhow::Result<Self> {
        let decider = Self::open_decider(overrides, decision, store, Vec::new()).await?;
        Ok(Self { decider: decider.with_shared_rules(rules), calls_until_sweep: MIN_CALLS_BETWEEN_SWEEPS })
    }

    async fn open_decider(
        overrides: Arc<OverrideTable>,
        decision: &DecisionSettings,
        store: &StoreConfig,
        observers: Vec<Arc<dyn Observer>>,
    ) -> anyhow::Result<Decider> {
        let capabilities = store.capabilities();
        let (store, _) = store::open(store).await?;
        let parts = Parts {
            store,
            capabilities,
            overrides,
            queue: None,
            meter: None,
            writers: Vec::new(),
            observers,
        };
        Ok(Decider::new(parts, decision, &Metrics::default()))
    }

    pub fn decider(&self) -> &Decider {
        &self.decider
    }

    /// Puts descriptors in the place of a logged request, and returns what its route does with it.
    pub fn expand(&self, call: &mut Request) -> Action {
        if !call.descriptors.iter().any(Descriptor::is_request) {
            return Action::Limit;
        }
        let rules = self.decider.rules();
        Expansion::in_place(&rules, Block::Either, call).map_or(Action::Limit, |expansion| expansion.action)
    }

    /// Takes what a request says about its end off a call, and returns the gateway's second call.
    pub fn take_end(call: &mut Request) -> Option<Request> {
        let end = split_off_end(call.descriptors.first_mut()?)?;
        Some(Request { domain: call.domain.clone(), descriptors: vec![end], hits_addend: call.hits_addend })
    }

    /// Makes that second call, with the token that the first one got.
    pub async fn end(
        &mut self,
        mut end: Request,
        token: Option<&LeaseToken>,
        time: Moment,
    ) -> Result<(), DecideError> {
        for descriptor in &mut end.descriptors {
            descriptor
                .entries
                .extend(token.map(|it| Entry { key: LEASE_KEY.into(), value: it.to_string().into() }));
        }
        self.decide(Call::recorded(end, None), time).await.map(drop)
    }

    /// Whether a descriptor reaches a rule whose hits are reported after the response.
    pub fn is_postpaid(&self, domain: &[u8], descriptor: &Descriptor, time: Moment) -> bool {
        let rules = self.decider.rules();
        let mut matches = Matches::find(&rules, Policy::default(), domain, std::slice::from_ref(descriptor));
        matches.apply(self.decider.overrides(), || time);
        matches.rule_limits(0).iter().any(|rule_limit| rule_limit.postpaid)
    }

    /// Of counters that decide, which those beside a remote store do not.
    pub fn evictions(&self) -> u64 {
        let store = self.decider.store().status();
        if store.remote.is_some() { 0 } else { store.evictions }
    }

    /// Removes the replay's keys from Redis.
    pub async fn finish(self) -> anyhow::Result<()> {
        self.decider.store().close().await.context("the replay's keys are left to expire in a day")
    }

    pub async fn release(&self, token: &LeaseToken, time: Moment) {
        self.decider.store().release(token, Timing::new(Some(time), None)).await;
    }

    pub async fn decide(&mut self, mut call: Call, time: Moment) -> Result<Answer, DecideError> {
        self.calls_until_sweep -= 1;
        if self.calls_until_sweep == 0 {
            // As many calls as there are counters pay for each sweep.
            let store = self.decider.store();
            store.sweep(Some(time));
            self.calls_until_sweep = store.status().counters.max(MIN_CALLS_BETWEEN_SWEEPS);
        }
        self.decider.decide(&mut call, Some(time)).await
    }
}
