//! What all quota streams share.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};

use super::inbox::ShareUpdates;
use crate::{
    engine::{budget::Account, decision::Policy, stats::StripedCounter},
    server::{decider::Decider, status::activity::Activity, telemetry::Metrics},
};

pub struct RlqsContext {
    pub decider: &'static Decider,
    pub activity: Arc<Activity>,
    pub policy: Policy,
    pub streams: StreamPermits,
    pub buckets: Arc<Account>,
    pub counts: RlqsCounts,
    /// A stream waits for the answer to each message, so this holds at most two for each.
    pub coordinator: mpsc::UnboundedSender<ShareUpdates>,
    pub limits_changed: watch::Sender<()>,
}

/// Each stream holds one until it ends.
pub struct StreamPermits {
    free: Arc<Semaphore>,
    pub size: u32,
}

#[derive(Default)]
pub struct RlqsCounts {
    pub allowed: StripedCounter,
    pub denied: StripedCounter,
    pub refused_streams: StripedCounter,
    pub untracked_buckets: StripedCounter,
    pub allotment_errors: StripedCounter,
}

impl StreamPermits {
    pub fn new(size: u32) -> Self {
        Self { free: Semaphore::new(size as usize).into(), size }
    }

    pub fn take(&self) -> Option<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_owned().ok()
    }

    pub fn in_use(&self) -> u64 {
        u64::from(self.size) - self.free.available_permits() as u64
    }
}

impl RlqsContext {
    pub fn register(self: &Arc<Self>, metrics: &Metrics) {
        let this = self.clone();
        metrics.gauge("ratelimitd_quota_streams", "Open quota streams.", move || this.streams.in_use());
        let this = self.clone();
        let help = "Buckets that quota streams hold.";
        metrics.gauge("ratelimitd_quota_buckets", help, move || this.buckets.held().items as u64);
        let this = self.clone();
        let help = "Requests that gateways decided from a quota, and reported.";
        metrics.counters("ratelimitd_quota_requests", help, "result", move || {
            [("allowed", this.counts.allowed.get()), ("denied", this.counts.denied.get())]
        });
        let this = self.clone();
        let help = "Quota streams, and reports of a bucket, that were past a bound.";
        metrics.counters("ratelimitd_quota_overflows", help, "kind", move || {
            [("stream", this.counts.refused_streams.get()), ("bucket", this.counts.untracked_buckets.get())]
        });
        let this = self.clone();
        let help = "Times that a limit's allotment could not be renewed in Redis.";
        metrics.counter("ratelimitd_quota_lease_errors", help, move || this.counts.allotment_errors.get());
    }
}
