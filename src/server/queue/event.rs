//! An event in the queue. It is delivered like a call, but to a webhook of its own, and is charged nothing.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::bail;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Queue,
    enqueue::new_id,
    queue_store::{NewCall, Pushed},
};

/// A record's first byte, for version 1; the rest is the JSON. Releases that know no events take it for a
/// later version of a call, and leave it alone.
const VERSION: u8 = 0x81;

const PUSH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct QueuedEvent {
    pub id: String,
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

impl QueuedEvent {
    /// `None` if the record is no event.
    pub(super) fn decode(record: &[u8]) -> Option<Self> {
        serde_json::from_slice(record.strip_prefix(&[VERSION])?).ok()
    }
}

impl Queue {
    pub fn takes_events(&self) -> bool {
        self.events_webhook.is_some()
    }

    /// Events with the same `subject`, which is one word, are delivered in order. After an error, the event
    /// may be queued.
    pub async fn keep_event(&self, subject: &str, event: &QueuedEvent) -> anyhow::Result<()> {
        let record = [&[VERSION][..], &serde_json::to_vec(event)?].concat();
        // The same event may be queued twice, and the queue's ids must differ.
        let call = NewCall { counter: format!("rl1:{{events}}:{subject}"), id: new_id()?, record };
        match self.queue_store.push(call, PUSH_TIMEOUT).await? {
            Pushed::First | Pushed::Behind => {}
            Pushed::Late => bail!("the queue's store did not take it in time"),
            _ => bail!("the queue is full"),
        }
        self.metrics.queued.fetch_add(1, Relaxed);
        self.wake.notify_one();
        Ok(())
    }
}
