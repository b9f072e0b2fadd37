//! Moves threshold events from the records of usage into the queue, which delivers them.

use std::sync::Arc;

use anyhow::Context;
use serde_json::json;
use tracing::warn;

use super::UsageRow;
use crate::{
    server::{
        queue::{Queue, QueuedEvent},
        telemetry::logs::Throttle,
    },
    storage::usage::{Meter, UsageEvent, hex_digest},
};

pub async fn keep_handing_over(meter: Arc<Meter>, queue: Queue) {
    loop {
        // The ledger's failures are logged where hits are stored, and the alerts stay until they are handed over.
        let _ = meter.hand_over_events(|event| enqueue(&queue, event)).await;
        meter.wait_for_alerts().await;
    }
}

async fn enqueue(queue: &Queue, event: UsageEvent) -> anyhow::Result<()> {
    static FAILURES: Throttle = Throttle::new();
    let UsageEvent { id, percent, used, record } = event;
    let body = json!({"type": "usage.threshold", "percent": percent, "domain": record.names()[0]});
    let row = json!(UsageRow { used, ..UsageRow::of(&record) });
    let fields = body.as_object().into_iter().chain(row.as_object()).flatten();
    let details = fields.map(|(name, value)| (name.clone(), value.clone())).collect();
    // One caller's events share a queue, and so arrive in order.
    let kept = queue.keep_event(&hex_digest(record.key.as_bytes()), &QueuedEvent { id, details }).await;
    if let Err(error) = &kept
        && FAILURES.allows()
    {
        warn!(error = format!("{error:#}"), "a usage event cannot be queued yet");
    }
    kept.context("an event was not queued")
}
