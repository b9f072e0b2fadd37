//! Moves threshold events from the usage store into the queue, which delivers them.

use std::{future, time::Duration};

use serde_json::json;
use tokio::{sync::Notify, time::timeout};
use tracing::warn;

use super::{
    record::{UsageRecord, hex_digest},
    usage_store::UsageStore,
};
use crate::server::{
    queue::{Queue, QueuedEvent},
    telemetry::logs::Throttle,
};

/// How soon events that another replica has left are noticed.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub async fn keep_handing_over(store: &dyn UsageStore, queue: Option<Queue>, new_events: &Notify) {
    static FAILURES: Throttle = Throttle::new();
    let Some(queue) = queue.filter(Queue::takes_events) else { return future::pending().await };
    loop {
        while let Ok(events) = store.claim_events().await
            && !events.is_empty()
        {
            if let Err(error) = hand_over(store, &queue, events).await {
                if FAILURES.allows() {
                    warn!(error = format!("{error:#}"), "a usage event cannot be queued yet");
                }
                break;
            }
        }
        let _ = timeout(POLL_INTERVAL, new_events.notified()).await;
    }
}

async fn hand_over(store: &dyn UsageStore, queue: &Queue, mut events: Vec<String>) -> anyhow::Result<()> {
    events
        .sort_by_cached_key(|text| decode(text).map(|(percent, record)| (record.end, record.used, percent)));
    for text in events {
        if let Some((percent, record)) = decode(&text) {
            // One caller's events share a queue, and so arrive in order.
            queue.keep_event(&hex_digest(record.key.as_bytes()), &event(percent, &record)).await?;
        }
        store.finish_event(text).await?;
    }
    Ok(())
}

fn decode(text: &str) -> Option<(u64, UsageRecord)> {
    let (percent, record) = text.split_once(' ')?;
    Some((percent.parse().ok()?, UsageRecord::decode(record)?))
}

fn event(percent: u64, record: &UsageRecord) -> QueuedEvent {
    // A new anchor moves a window's end, but not its start.
    let id = hex_digest(format!("{}{} {} {percent}", record.key, record.start, record.rate).as_bytes());
    let mut details = json!({"type": "usage.threshold", "percent": percent, "domain": record.names()[0]});
    let mut details = details.as_object_mut().map(std::mem::take).unwrap_or_default();
    details.extend(json!(record.row()).as_object().cloned().unwrap_or_default());
    QueuedEvent { id, details }
}
