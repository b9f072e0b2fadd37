//! The queue's metrics. They are there, at 0, when there is no queue.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Queue, queue_store::QueueStats};
use crate::{engine::confinement::Confinement, server::telemetry::Metrics};

/// Why a call was not stored, or will not be delivered.
#[derive(Clone, Copy)]
pub(super) enum DropReason {
    CounterFull,
    Full,
    TooLarge,
    StoreError,
    Expired,
    OutOfAttempts,
    NeverFits,
    Damaged,
    DeadLettersFull,
}

/// In the order of [`DropReason`].
const REASONS: [&str; 9] = [
    "counter_full",
    "queue_full",
    "too_large",
    "store_error",
    "expired",
    "out_of_attempts",
    "never_fits",
    "damaged",
    "dead_letters_full",
];

impl DropReason {
    pub fn name(self) -> &'static str {
        REASONS[self as usize]
    }
}

#[derive(Default)]
pub struct QueueMetrics {
    pub(super) queued: AtomicU64,
    pub(super) delivered: AtomicU64,
    pub(super) failed: AtomicU64,
    dropped: [AtomicU64; REASONS.len()],
    stats: Mutex<QueueStats>,
    unavailable: AtomicBool,
}

impl QueueMetrics {
    pub fn register(registry: &Metrics) -> Arc<Self> {
        let metrics = Arc::new(Self::default());
        let reader = |read: fn(&Self) -> u64| {
            let metrics = metrics.clone();
            move || read(&metrics)
        };
        registry.gauge(
            "ratelimitd_overflow_depth",
            "Calls that wait in the queue.",
            reader(|it| it.stats().depth),
        );
        let help = "How long the oldest has waited.";
        let age = reader(|it| it.stats().oldest_age.as_secs());
        registry.gauge("ratelimitd_overflow_oldest_age_seconds", help, age);
        let help = "Queued calls that were given up on, and are kept.";
        registry.gauge("ratelimitd_overflow_dead_letters", help, reader(|it| it.stats().dead_letters));
        let help = "1 while the queue's file or Redis cannot be used.";
        registry.gauge(
            "ratelimitd_overflow_unavailable",
            help,
            reader(|it| it.unavailable.load(Relaxed).into()),
        );
        let help = "Calls that were answered as queued.";
        registry.counter("ratelimitd_overflow_queued", help, reader(|it| it.queued.load(Relaxed)));
        let help = "Calls that the webhook accepted.";
        registry.counter("ratelimitd_overflow_delivered", help, reader(|it| it.delivered.load(Relaxed)));
        let help = "Attempts to deliver that failed.";
        registry.counter("ratelimitd_overflow_failed", help, reader(|it| it.failed.load(Relaxed)));
        let help = "Calls that could not be queued, or were given up on.";
        let shared = metrics.clone();
        registry.counters("ratelimitd_overflow_dropped", help, "reason", move || shared.dropped());
        metrics
    }

    pub(super) fn count_dropped(&self, reason: DropReason, calls: u64) {
        self.dropped[reason as usize].fetch_add(calls, Relaxed);
    }

    fn dropped(&self) -> [(&'static str, u64); REASONS.len()] {
        std::array::from_fn(|index| (REASONS[index], self.dropped[index].load(Relaxed)))
    }

    /// The last that was taken.
    pub(super) fn stats(&self) -> QueueStats {
        *self.stats.lock()
    }
}

impl Queue {
    pub(super) async fn refresh_stats(&self) -> anyhow::Result<QueueStats> {
        let stats = self.queue_store.check().await;
        self.metrics.unavailable.store(stats.is_err(), Relaxed);
        let stats = stats?;
        *self.metrics.stats.lock() = stats;
        Ok(stats)
    }

    /// The state of the whole queue now, and what this replica has done since it started. That is not
    /// counted by domain, so with a confinement there is only the state.
    pub async fn summary(&self, confinement: &Confinement) -> anyhow::Result<Value> {
        if confinement.is_confined() {
            let mut stats = QueueStats::default();
            self.visit_waiting(confinement, None, |call| {
                stats.depth += 1;
                stats.oldest_age = stats.oldest_age.max(call.age);
            })
            .await?;
            self.visit_dead(confinement, |_| stats.dead_letters += 1).await?;
            return Ok(state_of(stats));
        }
        let mut summary = state_of(self.refresh_stats().await?);
        let metrics = &self.metrics;
        summary["queued"] = metrics.queued.load(Relaxed).into();
        summary["delivered"] = metrics.delivered.load(Relaxed).into();
        summary["failed"] = metrics.failed.load(Relaxed).into();
        summary["dropped"] = metrics.dropped().iter().map(|(_, calls)| calls).sum::<u64>().into();
        Ok(summary)
    }
}

fn state_of(QueueStats { depth, oldest_age, dead_letters, .. }: QueueStats) -> Value {
    json!({"depth": depth, "oldest_age_seconds": oldest_age.as_secs(), "dead_letters": dead_letters})
}
