//! One call: plan, check and charge, respond.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use arc_swap::ArcSwap;
use futures_util::future::BoxFuture;

use super::{
    Answer, Call, CallQueue, DecideError, DelayedCalls, Hooks, Meter, QUEUED_HEADER, leases::LeaseKeeper,
    meter, queue, record::Recorder, replace_and_free, response, unstoppable::Unstoppable,
};
use crate::{
    engine::{
        algorithm::DEADLINE_MARGIN,
        checks::Checks,
        clock,
        clock::Moment,
        decision::{ActiveRules, Decision, Matches, Policy},
        descriptor::Request,
        overrides::OverrideTable,
        rules::RuleSet,
        stats::LimitRegistry,
    },
    server::{messages::HeaderValue, settings::DecisionSettings, telemetry, telemetry::Metrics},
    store::{Store, Timing},
};

pub struct Decider {
    rules: ArcSwap<ActiveRules>,
    overrides: Arc<OverrideTable>,
    store: Arc<dyn Store>,
    pub(super) policy: Policy,
    delayed: DelayedCalls,
    leases: Arc<LeaseKeeper>,
    limit_stats: Arc<LimitRegistry>,
    pub(super) recorder: Recorder,
    wants_more_in: bool,
    hooks: Hooks,
    queue: OnceLock<Arc<dyn CallQueue>>,
    meter: OnceLock<Arc<dyn Meter>>,
}

impl Decider {
    /// It starts with no rules.
    pub fn new(store: Arc<dyn Store>, settings: &DecisionSettings, metrics: &Metrics, hooks: Hooks) -> Self {
        Self {
            rules: ArcSwap::default(),
            leases: LeaseKeeper::new(store.clone(), metrics),
            overrides: Arc::default(),
            store,
            policy: settings.policy(),
            delayed: DelayedCalls::new(settings.max_delayed_calls, metrics),
            limit_stats: telemetry::limits::register(metrics),
            recorder: Recorder::new(settings, metrics),
            wants_more_in: hooks.writers.iter().any(|writer| writer.wants_more_in()),
            hooks,
            queue: OnceLock::new(),
            meter: OnceLock::new(),
        }
    }

    /// Decides a call now, or at a `recorded` time. It does not wait out the answer's delay.
    pub async fn decide(&self, call: &Call, recorded: Option<Moment>) -> Result<Answer, DecideError> {
        call.validate()?;
        if call.request.descriptors.iter().any(|descriptor| descriptor.lease_token().is_some()) {
            Box::pin(
                self.leases.release_all(&call.request.descriptors, Timing::new(recorded, call.deadline)),
            )
            .await;
        }
        let rules = self.rules.load();
        let request = &call.request;
        let matches = self.matches(&rules, request, recorded);
        let mut checks =
            matches.plan(request.hits_addend, self.store.secret(), call.deadline.map(clock::micros));
        checks.wants_more_in = self.wants_more_in || call.origin.is_http();
        // The permit is taken before the charge: afterwards it would be too late to refuse.
        let permit = self.delayed.reserve(&mut checks);

        let (checked, queued) = match self.queue_for(&checks).filter(|_| !matches.has_endless_quota(&checks))
        {
            None => (self.store.check_and_charge(&checks, Timing::new(recorded, call.deadline)).await?, None),
            Some(queue) => Box::pin(queue::charge_or_enqueue(&*self.store, queue, call, &mut checks)).await?,
        };

        let decision = Decision::new(&matches, &checks, &checked);
        self.recorder.count_hits(call, &decision, permit.is_err());
        if let Some(stored) = self.meter(call, &decision) {
            let timeout = Timing::new(None, call.deadline).timeout;
            meter::wait_for(stored, timeout.map(|timeout| timeout.saturating_sub(call.received.elapsed())))
                .await;
        }
        let mut answer = Answer { _permit: permit.ok().flatten(), ..self.respond(call, &decision, queued) };
        if let Some(token) = checks.lease_token(&checked) {
            answer.lease = Some(self.leases.hand_out(token, &mut answer.response, recorded.is_some()));
        }
        Ok(answer)
    }

    #[inline]
    pub fn matches<'a>(
        &self,
        rules: &'a ActiveRules,
        call: &'a Request,
        recorded: Option<Moment>,
    ) -> Matches<'a> {
        let mut matches = Matches::find(rules, self.policy, &call.domain, &call.descriptors);
        matches.apply(&self.overrides, || recorded.unwrap_or_else(clock::now));
        matches
    }

    #[inline]
    fn respond(&self, call: &Call, decision: &Decision<'_>, queued: Option<String>) -> Answer {
        let mut response = response::of(decision);
        response.response_headers_to_add.extend(queued.iter().map(|id| HeaderValue::new(QUEUED_HEADER, id)));
        let delay = decision.delay();
        let is_overdrawn = decision.is_overdrawn();
        let mut answer = Answer { queued, delay, is_overdrawn, ..response.into() };
        self.hooks.writers.iter().for_each(|writer| writer.write(call, decision, &mut answer));
        self.hooks.observers.iter().for_each(|observer| observer.observe(call, decision));
        answer
    }

    /// Decides a live call, and waits out its delay. It is no `async fn`, so that the caller's own future
    /// needs no room for the call.
    pub fn answer(&'static self, call: Call) -> impl Future<Output = Result<Answer, DecideError>> {
        let Call { received, deadline, origin, .. } = call;
        // A caller who gives up must leave no charge or write half made.
        let deciding = Unstoppable::new(async move { self.decide(&call, None).await });
        async move {
            let answer = deciding.await;
            let response = answer.as_ref().map(|answer| &answer.response);
            let elapsed = received.elapsed();
            self.recorder.count_call(answer.as_ref(), elapsed);
            self.hooks.observers.iter().for_each(|observer| observer.answered(origin, response, elapsed));

            let mut answer = answer?;
            // By now the gateway has given up.
            answer.lease.take_if(|_| deadline.is_some_and(|deadline| elapsed >= deadline));
            if !answer.delay.is_zero() {
                // The store has used up some of the deadline that the delay was fitted into.
                let spent = elapsed + Duration::from_micros(DEADLINE_MARGIN);
                let time_left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_sub(spent));
                Box::pin(self.delayed.wait(answer.delay.min(time_left))).await;
            }
            Ok(answer)
        }
    }

    /// Calls that are under way finish on the rules that they began with.
    pub fn install(&self, rules: impl Into<Arc<RuleSet>>) {
        let rules = Arc::new(ActiveRules::new(rules, &self.limit_stats));
        self.hooks.observers.iter().for_each(|observer| observer.reloaded(Some(&rules)));
        replace_and_free(&self.rules, rules);
        // Lets go of the figures of limits that are gone, even if nobody ever scrapes.
        self.limit_stats.live();
    }

    /// Notes that newer rules were refused.
    pub fn keep_rules(&self) {
        self.hooks.observers.iter().for_each(|observer| observer.reloaded(None));
    }

    /// Without one, no usage is recorded.
    pub fn use_meter(&self, meter: Arc<dyn Meter>) {
        self.meter.get_or_init(|| meter);
    }

    #[inline]
    pub(super) fn meter(&self, call: &Call, decision: &Decision<'_>) -> Option<BoxFuture<'_, ()>> {
        decision.rules.has_metered.then(|| self.meter.get()?.note(&call.request.domain, decision))?
    }

    /// Without one, no call is queued.
    pub fn use_queue(&self, queue: Arc<dyn CallQueue>) {
        self.queue.get_or_init(|| queue);
    }

    pub(super) fn queue_for(&self, checks: &Checks<'_>) -> Option<&dyn CallQueue> {
        let queue = self.queue.get()?;
        (!self.policy.shadow_mode && checks.iter().any(|check| check.queues())).then_some(&**queue)
    }

    pub fn rules(&self) -> Arc<ActiveRules> {
        self.rules.load_full()
    }

    pub fn with_go_keys(self, go_keys: bool) -> Self {
        Self { policy: Policy { go_keys, ..self.policy }, ..self }
    }

    /// For a replay, whose runs share one table.
    pub fn with_overrides(self, overrides: Arc<OverrideTable>) -> Self {
        Self { overrides, ..self }
    }

    pub fn overrides(&self) -> &Arc<OverrideTable> {
        &self.overrides
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    pub fn delayed_calls(&self) -> &DelayedCalls {
        &self.delayed
    }
}
