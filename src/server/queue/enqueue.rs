//! Queueing a refused call while its caller waits.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use prost::Message;
use tracing::warn;

use super::{
    Queue,
    metrics::DropReason,
    queue_store::{NewCall, Pushed},
    record,
};
use crate::{
    engine::clock,
    server::{
        decider::{Backlog, Call, CallQueue},
        messages::RateLimitRequest,
        telemetry::logs::Throttle,
    },
};

impl CallQueue for Queue {
    fn backlogs<'a>(&'a self, counters: &'a [String]) -> BoxFuture<'a, Option<Vec<Option<Backlog>>>> {
        self.queue_store.backlogs(counters).map(Result::ok).boxed()
    }

    fn keep<'a>(
        &'a self,
        counter: String,
        call: &'a Call,
        timeout: Duration,
    ) -> BoxFuture<'a, Option<String>> {
        static DROPS: Throttle = Throttle::new();
        let noted = move |stored: Result<String, DropReason>| {
            match stored {
                Ok(_) => drop(self.metrics.queued.fetch_add(1, Relaxed)),
                Err(reason) => {
                    self.metrics.count_dropped(reason, 1);
                    if DROPS.allows() {
                        warn!(reason = reason.name(), "a call was refused without being queued");
                    }
                }
            }
            stored.ok()
        };
        self.store(counter, call, timeout).map(noted).boxed()
    }
}

impl Queue {
    async fn store(&self, counter: String, call: &Call, timeout: Duration) -> Result<String, DropReason> {
        static SHORTAGES: Throttle = Throttle::new();
        let payload_bytes = call.payload.as_ref().map_or(0, |payload| payload.get().len());
        if payload_bytes.max(RateLimitRequest::from(call.request.clone()).encoded_len())
            > self.settings.overflow_max_payload
        {
            return Err(DropReason::TooLarge);
        }
        if timeout.is_zero() {
            return Err(DropReason::StoreError);
        }
        let id = new_id().map_err(|_| DropReason::StoreError)?;
        let new_call = NewCall { counter, id: id.clone(), record: record::encode(call, clock::wall()) };
        let queue_store = self.queue_store.clone();
        let mut push = tokio::spawn(async move { queue_store.push(new_call, timeout).await.ok() });
        let pushed = tokio::time::timeout(timeout, &mut push).await.map(|joined| joined.ok().flatten());
        let is_under_way = pushed.is_err();
        match pushed {
            Ok(Some(Pushed::First)) => self.wake.notify_one(),
            Ok(Some(Pushed::Behind)) => {}
            Ok(Some(Pushed::CounterFull)) => return Err(DropReason::CounterFull),
            Ok(Some(Pushed::Full)) => return Err(DropReason::Full),
            Ok(Some(Pushed::NoMemory)) => {
                if SHORTAGES.allows() {
                    warn!(
                        "the queue takes no more calls, so that Redis keeps room for counters; raise its \
                         maxmemory, cancel waiting calls or clear dead letters"
                    );
                }
                return Err(DropReason::Full);
            }
            Ok(Some(Pushed::Late)) => return Err(DropReason::StoreError),
            // The caller is told to try again, so a write that went through must not be delivered.
            Ok(None) | Err(_) => {
                let queue_store = self.queue_store.clone();
                tokio::spawn(async move {
                    if is_under_way {
                        let _ = push.await;
                    }
                    let _ = queue_store.withdraw(vec![id]).await;
                });
                return Err(DropReason::StoreError);
            }
        }
        Ok(id)
    }
}

pub(super) fn new_id() -> Result<String, getrandom::Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
