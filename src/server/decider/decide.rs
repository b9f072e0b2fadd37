//! One call: expand, match, plan, charge, record, respond.

use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::{TryFutureExt, future::Either};

use super::{
    Answer, AnswerWriter, Call, CallQueue, DecideError, DelayedCalls, Observer, QUEUED_HEADER,
    delayed::RoomToWait, drift::Drift, leases::LeaseKeeper, queue, record::Recorder, response,
};
use crate::{
    engine::{
        Capabilities,
        checks::{CheckResult, Checks, LeaseToken},
        clock::{self, Moment},
        decision::{ActiveRules, Decision, Matches, Policy},
        descriptor::Request,
        overrides::OverrideTable,
        stats::LimitRegistry,
    },
    server::{
        messages::HeaderValue,
        settings::DecisionSettings,
        telemetry::{self, Metrics},
    },
    storage::usage::Meter,
    store::{Store, Timing, Unavailable},
};

/// All that a [`Decider`] works with. It has no default, so that no feature is off because it was forgotten.
pub struct Parts {
    pub store: Arc<dyn Store>,
    pub capabilities: Capabilities,
    pub overrides: Arc<OverrideTable>,
    /// Without one, no call is queued.
    pub queue: Option<Arc<dyn CallQueue>>,
    /// Without one, no usage is recorded.
    pub meter: Option<Arc<Meter>>,
    pub writers: Vec<Box<dyn AnswerWriter>>,
    pub observers: Vec<Arc<dyn Observer>>,
}

pub struct Decider {
    pub(super) rules: ArcSwap<ActiveRules>,
    overrides: Arc<OverrideTable>,
    store: Arc<dyn Store>,
    capabilities: Capabilities,
    pub(super) policy: Policy,
    pub(super) delayed: DelayedCalls,
    pub(super) leases: Arc<LeaseKeeper>,
    pub(super) limit_stats: Arc<LimitRegistry>,
    pub(super) recorder: Recorder,
    pub(super) drift: Arc<Drift>,
    queue: Option<Arc<dyn CallQueue>>,
    pub(super) meter: Option<Arc<Meter>>,
    writers: Vec<Box<dyn AnswerWriter>>,
    /// Whether any of the writers reads `Outcome::more_in_seconds` for gRPC calls.
    wants_more_in: bool,
    pub(super) observers: Vec<Arc<dyn Observer>>,
}

impl Decider {
    /// It limits nothing until rules are [installed](Self::install).
    pub fn new(parts: Parts, settings: &DecisionSettings, metrics: &Metrics) -> Self {
        let Parts { store, capabilities, overrides, queue, meter, writers, observers } = parts;
        Self {
            rules: ArcSwap::default(),
            overrides,
            leases: LeaseKeeper::new(store.clone(), metrics),
            store,
            capabilities,
            policy: settings.policy().for_store(capabilities),
            delayed: DelayedCalls::new(settings.max_delayed_calls, metrics),
            limit_stats: telemetry::limits::register(metrics),
            recorder: Recorder::new(settings, metrics),
            drift: Drift::new(metrics),
            queue,
            meter,
            wants_more_in: writers.iter().any(|writer| writer.wants_more_in()),
            writers,
            observers,
        }
    }

    /// Decides a call now, or at a `recorded` time. It does not wait out the answer's delay.
    pub async fn decide(&self, call: &mut Call, recorded: Option<Moment>) -> Result<Answer, DecideError> {
        call.validate()?;
        let rules = self.rules.load();
        let expansion = self.expand(&rules, call)?;
        if let Some(ended) = self.end_leases(call, recorded) {
            ended.await;
        }
        let matches = self.matches(&rules, &call.request, recorded).on_route(expansion.as_ref());
        let (mut checks, room) = self.plan(&matches, call);
        let mut timing = Timing::new(recorded, call.deadline);
        if let Some(restored) = self.restore(&matches, &checks, || timing.timeout) {
            timing.timeout = Some(restored.await);
        }
        let (charged, queued) = self.charge(&matches, &mut checks, call, timing).await?;
        let decision = Decision::new(&matches, &checks, &charged);
        self.record(call, &matches, &decision, &room);
        if let Some(stored) = self.meter(call, &matches, &checks, &charged) {
            stored.await;
        }
        let mut answer = self.respond(call, &decision, queued, room, checks.lease_token(&charged));
        if let Some(expansion) = &expansion {
            response::fold_statuses(&mut answer.response, &decision, expansion);
        }
        Ok(answer)
    }

    /// Finds the rule of each descriptor, and applies the overrides to it.
    #[inline]
    pub fn matches<'a>(
        &self,
        rules: &'a ActiveRules,
        request: &'a Request,
        recorded: Option<Moment>,
    ) -> Matches<'a> {
        let mut matches = Matches::find(rules, self.policy, &request.domain, &request.descriptors);
        matches.apply(&self.overrides, || recorded.unwrap_or_else(clock::now));
        matches
    }

    /// Lists what the store must check, and never waits. A call that may be delayed takes its room to wait now,
    /// since after the charge it would be too late to refuse it.
    #[inline]
    fn plan<'a>(&self, matches: &'a Matches<'_>, call: &Call) -> (Checks<'a>, RoomToWait) {
        let deadline = call.deadline.map(clock::micros);
        let mut checks = matches.plan(call.request.hits_addend, self.store.secret(), deadline);
        checks.wants_more_in = self.wants_more_in || call.origin.is_http();
        if self.policy.shadow_mode {
            checks.always_reserve();
        }
        let room = self.delayed.reserve(&mut checks);
        (checks, room)
    }

    /// Checks and charges the call in the store. Also gives the call's id, if it was queued instead.
    #[inline]
    fn charge<'a>(
        &'a self,
        matches: &Matches<'_>,
        checks: &'a mut Checks<'_>,
        call: &'a Call,
        timing: Timing,
    ) -> impl Future<Output = Result<(CheckResult, Option<String>), Unavailable>> {
        match self.queue_for(checks) {
            // Boxed, so that the calls that cannot be queued carry no room for it.
            Some(queue) if !matches.has_endless_quota(checks) => {
                Either::Left(Box::pin(queue::charge_or_enqueue(&*self.store, queue, call, checks)))
            }
            _ => {
                let charging = self.store.check_and_charge(checks, timing);
                Either::Right(charging.map_ok(|charged| (charged, None)))
            }
        }
    }

    /// Counts the decision in the metrics.
    #[inline]
    fn record(&self, call: &Call, matches: &Matches<'_>, decision: &Decision<'_>, room: &RoomToWait) {
        self.drift.count_misses(call, matches, decision);
        self.recorder.count_hits(call, decision, matches!(room, RoomToWait::Full));
        for observer in &self.observers {
            observer.observe(call, decision);
        }
    }

    /// Writes the answer: the statuses, what the writers add, and the token for the slots that were taken.
    #[inline]
    fn respond(
        &self,
        call: &Call,
        decision: &Decision<'_>,
        queued: Option<String>,
        room: RoomToWait,
        lease: Option<LeaseToken>,
    ) -> Answer {
        debug_assert!(queued.is_none() || !decision.admitted, "only a refused call is queued");
        let mut response = response::of(decision);
        if let Some(id) = &queued {
            response.response_headers_to_add.push(HeaderValue::new(QUEUED_HEADER, id));
        }
        let delay = decision.delay();
        let is_overdrawn = decision.is_overdrawn();
        let mut answer = Answer { queued, delay, is_overdrawn, _room: room, ..response.into() };
        for writer in &self.writers {
            writer.write(call, decision, &mut answer);
        }
        if let Some(token) = lease {
            answer.lease = Some(self.leases.hand_out(token, &mut answer.response, call.origin));
        }
        answer
    }

    /// The queue, if one of these checks would send a refused call there.
    pub(super) fn queue_for(&self, checks: &Checks<'_>) -> Option<&dyn CallQueue> {
        let queue = self.queue.as_deref()?;
        (!self.policy.shadow_mode && checks.iter().any(|check| check.queues())).then_some(queue)
    }

    /// The rules in force.
    pub fn rules(&self) -> Arc<ActiveRules> {
        self.rules.load_full()
    }

    pub fn overrides(&self) -> &Arc<OverrideTable> {
        &self.overrides
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    pub fn delayed_calls(&self) -> &DelayedCalls {
        &self.delayed
    }
}
