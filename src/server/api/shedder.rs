//! Load shedding for gRPC decisions. A call past a limit is answered OVER_LIMIT, since Envoy lets the
//! request through on an error, and a client can make its request large or send many.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use tracing::warn;

use super::grpc_message;
use crate::server::{
    messages::{self, Code},
    telemetry::{Metrics, logs::Throttle},
    transport::{
        AdmissionControl,
        http2::{GrpcAnswer, GrpcMessage},
    },
};

#[derive(Clone, Copy)]
pub(super) enum ShedReason {
    TooLarge,
    TooSlow,
    Overloaded,
    Panic,
}

pub struct LoadShedder {
    pub(super) admission: AdmissionControl,
    /// Shadow mode lets every call through, these too.
    verdict: Code,
    counts: Arc<[AtomicU64; 4]>,
    log_lines: [Throttle; 4],
}

impl LoadShedder {
    pub fn new(admission: AdmissionControl, shadow_mode: bool, metrics: &Metrics) -> Self {
        let counts = Arc::<[AtomicU64; 4]>::default();
        let shared = counts.clone();
        let help = "gRPC calls that were answered without being decided.";
        metrics.counters("ratelimitd_shed_calls", help, "reason", move || {
            [
                ("too_large", ShedReason::TooLarge),
                ("too_slow", ShedReason::TooSlow),
                ("overloaded", ShedReason::Overloaded),
                ("panic", ShedReason::Panic),
            ]
            .map(|(label, reason)| (label, shared[reason as usize].load(Relaxed)))
        });
        let verdict = if shadow_mode { Code::Ok } else { Code::OverLimit };
        Self { admission, verdict, counts, log_lines: [const { Throttle::new() }; 4] }
    }

    /// Counts and logs a call that is shed, and makes its answer.
    pub(super) fn shed(&self, reason: ShedReason, cause: &str) -> GrpcAnswer {
        self.counts[reason as usize].fetch_add(1, Relaxed);
        if self.log_lines[reason as usize].allows() {
            let what = ["is too large", "is too slow", "found no room", "met a bug"][reason as usize];
            warn!(cause, "a call that {what} was answered {}", self.verdict.as_str_name());
        }
        let response = messages::Response { overall_code: self.verdict.into(), ..Default::default() };
        GrpcAnswer::Message(GrpcMessage { bytes: grpc_message::framed(&response), permit: None, lease: None })
    }
}
