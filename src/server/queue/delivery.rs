//! One attempt at a claimed call: charge it if it fits, post it, and note what came of that.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::{
    Queue, QueuedEvent,
    metrics::DropReason,
    queue_store::{AfterSave, Claim, LEASE},
    record::{QueuedCall, RecordError},
    webhook::{Declined, Webhook},
};
use crate::{
    engine::descriptor::Escaped,
    net::Backoff,
    server::{
        decider::{Call, Decider, QueuedCharge},
        telemetry::logs::Throttle,
    },
    store::Receipt,
};

const MAX_BACKOFF: Duration = Duration::from_secs(300);
/// A webhook that asks for more is tried again after this long, in case it has changed its mind.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3_600);
const AFTER_STORE_ERROR: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(1));

/// A waiting call is checked again this often, for a reload or a refund may have made room. With
/// many queues it is less often, so that they take 200 checks a second together.
const RECHECK: Duration = Duration::from_secs(1);
const RECHECK_PER_QUEUE: Duration = Duration::from_millis(5);

pub struct Delivery {
    queue: Queue,
    decider: &'static Decider,
    claim: Claim,
    started: Instant,
}

enum DeliveryResult {
    Delivered,
    Dead(DropReason, String),
    Later(Duration),
    /// Another replica has the queue now.
    Lapsed,
}

impl Delivery {
    pub fn new(queue: Queue, decider: &'static Decider, claim: Claim) -> Self {
        Self { queue, decider, claim, started: Instant::now() }
    }

    pub async fn run(mut self) {
        static DEAD_LETTERS: Throttle = Throttle::new();
        let result = self.advance().await.unwrap_or_else(|result| result);
        let Queue { queue_store, metrics, .. } = &self.queue;
        let claim = &self.claim;
        match result {
            DeliveryResult::Delivered => {
                metrics.delivered.fetch_add(1, Relaxed);
                debug!(id = claim.id, "delivered");
                retry_until_done(|| queue_store.finish(claim, None)).await;
            }
            DeliveryResult::Dead(reason, cause) => {
                let pushed_out = retry_until_done(|| queue_store.finish(claim, Some(&cause))).await;
                metrics.count_dropped(reason, 1);
                metrics.count_dropped(DropReason::DeadLettersFull, pushed_out);
                if DEAD_LETTERS.allows() {
                    warn!(id = claim.id, cause, "a queued call has become a dead letter");
                }
            }
            DeliveryResult::Later(wait) => drop(self.save(AfterSave::DueIn(wait)).await),
            DeliveryResult::Lapsed => {}
        }
    }

    /// An error is a result from before the call was posted.
    async fn advance(&mut self) -> Result<DeliveryResult, DeliveryResult> {
        let event = QueuedEvent::decode(&self.claim.record);
        let record = event.is_none().then(|| self.read()).transpose()?;
        let dead = || DeliveryResult::Dead(DropReason::Expired, "it reached --overflow-max-age".to_owned());
        let ttl = self.queue.settings.overflow_max_age.checked_sub(self.claim.age).ok_or_else(dead)?;
        let before_expiry = |result| match result {
            DeliveryResult::Later(wait) => DeliveryResult::Later(wait.min(ttl).max(Duration::from_millis(1))),
            result => result,
        };
        // Another replica may have the webhook that this one lacks.
        let webhook = if event.is_some() { &self.queue.events_webhook } else { &self.queue.webhook };
        let webhook = webhook.clone().ok_or_else(|| before_expiry(DeliveryResult::Later(self.recheck())))?;
        let Some(record) = record else {
            let id = event.as_ref().map(|event| event.id.clone()).unwrap_or_default();
            return Ok(before_expiry(self.post(&webhook, &id, serde_json::to_vec(&event)).await));
        };
        self.check_domain(&record.call).map_err(before_expiry)?;
        if !self.claim.paid {
            self.charge(&record.call).await.map_err(before_expiry)?;
        }
        let id = self.claim.id.clone();
        Ok(before_expiry(self.post(&webhook, &id, serde_json::to_vec(&record.into_webhook_body(&id))).await))
    }

    fn read(&self) -> Result<QueuedCall, DeliveryResult> {
        static NEWER: Throttle = Throttle::new();
        QueuedCall::decode(&self.claim.record).map_err(|error| match error {
            RecordError::Damaged => {
                DeliveryResult::Dead(DropReason::Damaged, "its record cannot be read".to_owned())
            }
            RecordError::Newer => {
                if NEWER.allows() {
                    warn!(
                        id = self.claim.id,
                        "a later release queued this call; it is left for one to deliver"
                    );
                }
                DeliveryResult::Later(self.recheck())
            }
        })
    }

    /// Another installation may share the store, and its calls are not for this webhook.
    fn check_domain(&self, call: &Call) -> Result<(), DeliveryResult> {
        static UNKNOWN_DOMAINS: Throttle = Throttle::new();
        let domain = &call.request.domain;
        if self.decider.rules().domain(domain).is_some() {
            return Ok(());
        }
        if UNKNOWN_DOMAINS.allows() {
            warn!(
                id = self.claim.id,
                domain = %Escaped(domain),
                "a queued call is left waiting, since its domain has no rules here; installations that \
                 share a Redis each need their own --redis-prefix"
            );
        }
        Err(DeliveryResult::Later(self.recheck()))
    }

    async fn charge(&mut self, call: &Call) -> Result<(), DeliveryResult> {
        let receipt = Receipt { counter: &self.claim.counter, id: &self.claim.id };
        let charge = self.decider.charge_queued(call, receipt).await;
        let charge = charge.map_err(|_| DeliveryResult::Later(AFTER_STORE_ERROR.pause_after(1)))?;
        self.claim.flow.waits_for_room = !matches!(charge, QueuedCharge::Made(_));
        let delay = match charge {
            QueuedCharge::Made(delay) => delay,
            QueuedCharge::NotBefore(wait) => return Err(DeliveryResult::Later(wait.min(self.recheck()))),
            QueuedCharge::Paused => return Err(DeliveryResult::Later(self.recheck())),
            QueuedCharge::NeverFits => {
                return Err(DeliveryResult::Dead(
                    DropReason::NeverFits,
                    "it is larger than one of its limits".to_owned(),
                ));
            }
        };
        self.claim.paid = true;
        if !delay.is_zero() {
            return Err(DeliveryResult::Later(delay));
        }
        if self.save(AfterSave::Keep).await { Ok(()) } else { Err(DeliveryResult::Lapsed) }
    }

    async fn post(
        &mut self,
        webhook: &Webhook,
        id: &str,
        body: serde_json::Result<Vec<u8>>,
    ) -> DeliveryResult {
        static FAILURES: Throttle = Throttle::new();
        let Queue { metrics, settings, .. } = self.queue.clone();
        self.claim.flow.waits_for_room = false;
        let post = async { webhook.post(id, body?).await };
        let posted = tokio::select! {
            posted = post => posted,
            () = self.keep_claim() => return DeliveryResult::Lapsed,
        };
        self.claim.flow.pace = self.time_taken();
        let Err(error) = posted else { return DeliveryResult::Delivered };
        let asked_for = error.downcast_ref::<Declined>().and_then(|declined| declined.retry_after);
        let error = error.to_string();
        metrics.failed.fetch_add(1, Relaxed);
        let attempts = self.claim.attempts.saturating_add(1);
        self.claim.attempts = attempts;
        if FAILURES.allows() {
            warn!(id = self.claim.id, attempts, error, "a delivery failed");
        }
        if attempts >= settings.overflow_max_attempts {
            return DeliveryResult::Dead(DropReason::OutOfAttempts, error);
        }
        let first = settings.overflow_backoff;
        let pause = Backoff::new(first, MAX_BACKOFF.max(first)).pause_after(attempts);
        let wait = pause.max(asked_for.unwrap_or_default().min(MAX_RETRY_AFTER));
        self.claim.flow.pace += wait;
        DeliveryResult::Later(wait)
    }

    fn time_taken(&self) -> Duration {
        self.claim.overdue + self.started.elapsed()
    }

    /// Ends if the claim lapses.
    async fn keep_claim(&mut self) {
        loop {
            sleep(LEASE / 4).await;
            self.claim.flow.pace = self.claim.flow.pace.max(self.time_taken());
            if !self.save(AfterSave::Keep).await {
                return;
            }
        }
    }

    async fn save(&self, after: AfterSave) -> bool {
        retry_until_done(|| self.queue.queue_store.save(&self.claim, after)).await
    }

    fn recheck(&self) -> Duration {
        let queues = self.queue.metrics.stats().queues.try_into().unwrap_or(u32::MAX);
        RECHECK.max(RECHECK_PER_QUEUE * queues)
    }
}

/// A call would be charged or posted again if we gave up saving that it had been.
async fn retry_until_done<T, F: Future<Output = anyhow::Result<T>>>(attempt: impl Fn() -> F) -> T {
    let mut backoff = AFTER_STORE_ERROR;
    loop {
        if let Ok(done) = attempt().await {
            return done;
        }
        backoff.wait().await;
    }
}
