//! What an operator may do with the calls that still wait.

use serde::Serialize;

use super::{
    Queue, QueuedEvent,
    confined::Pager,
    queue_store::{IDS_AT_ONCE, WaitingCall},
    record::{QueuedCall, WebhookBody},
};
use crate::engine::confinement::Confinement;

#[derive(Serialize)]
pub struct WaitingPage {
    total: u64,
    calls: Vec<WaitingCallView>,
}

#[derive(Serialize)]
struct WaitingCallView {
    id: String,
    counter: String,
    age_seconds: u64,
    charged: bool,
    attempts: u32,
    /// `None` if it is an event, or this release cannot read it.
    call: Option<WebhookBody>,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<QueuedEvent>,
}

impl From<WaitingCall> for WaitingCallView {
    fn from(WaitingCall { counter, id, record, age, paid, attempts, .. }: WaitingCall) -> Self {
        let call = QueuedCall::decode(&record).ok().map(|record| record.into_webhook_body(&id));
        Self {
            id,
            counter,
            age_seconds: age.as_secs(),
            charged: paid,
            attempts,
            call,
            event: QueuedEvent::decode(&record),
        }
    }
}

impl Queue {
    /// The calls behind one counter, or behind each in turn, in the order of their delivery.
    pub async fn waiting_calls(
        &self,
        confinement: &Confinement,
        counter: Option<String>,
        skip: u32,
        limit: u32,
    ) -> anyhow::Result<WaitingPage> {
        if confinement.is_confined() {
            let mut pager = Pager::new(skip, limit);
            self.visit_waiting(confinement, counter.as_deref(), |call| pager.offer(call)).await?;
            return Ok(WaitingPage { total: pager.total, calls: pager.items });
        }
        let mut calls = Vec::new();
        loop {
            let listed = calls.len() as u32;
            let skip = skip.saturating_add(listed);
            let most = (limit - listed).min(IDS_AT_ONCE);
            let (total, more) = self.queue_store.waiting_calls(counter.clone(), skip, most).await?;
            let is_last = more.is_empty();
            calls.extend(more.into_iter().map(WaitingCallView::from));
            if is_last || calls.len() as u32 >= limit {
                return Ok(WaitingPage { total, calls });
            }
        }
    }

    /// Deletes one waiting call. Returns how many that was.
    pub async fn cancel(&self, confinement: &Confinement, id: String) -> anyhow::Result<u64> {
        if !self.allows(confinement, &id).await? {
            return Ok(0);
        }
        let cancelled = self.queue_store.withdraw(vec![id]).await?;
        self.wake.notify_one();
        Ok(cancelled)
    }

    /// Deletes the calls behind one counter, or all. It stops at as many as wait now, so that it ends
    /// even while more arrive.
    pub async fn cancel_all(
        &self,
        confinement: &Confinement,
        counter: Option<String>,
    ) -> anyhow::Result<u64> {
        let mut cancelled = 0;
        if confinement.is_confined() {
            let mut ids = Vec::new();
            self.visit_waiting(confinement, counter.as_deref(), |call| ids.push(call.id)).await?;
            for ids in ids.chunks(IDS_AT_ONCE as usize) {
                cancelled += self.queue_store.withdraw(ids.to_vec()).await?;
            }
            return Ok(cancelled);
        }
        let (mut left, _) = self.queue_store.waiting_calls(counter.clone(), 0, 0).await?;
        while left > 0 {
            let most = left.min(IDS_AT_ONCE.into());
            let ids = self.queue_store.oldest_ids(counter.clone(), most as u32).await?;
            cancelled += self.queue_store.withdraw(ids).await?;
            left -= most;
        }
        Ok(cancelled)
    }
}
