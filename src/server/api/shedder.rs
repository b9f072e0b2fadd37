//! Load shedding for gRPC decisions. A call past a limit is answered OVER_LIMIT, since Envoy lets the
//! request through on an error, and a client can make its request large or send many.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use futures_util::FutureExt;
use http::Request;
use tonic::Status;
use tracing::warn;

use super::{grpc::Decide, grpc_message, grpc_message::ReadError};
use crate::server::{
    decider::{Answer, Call, DecideError, Origin},
    messages,
    messages::Code,
    telemetry::{Metrics, logs::Throttle},
    transport::{
        AdmissionControl,
        admission::AdmissionError,
        connections::ActiveCall,
        http2::{GrpcAnswer, GrpcMessage, Incoming},
    },
};

#[derive(Clone, Copy)]
enum ShedReason {
    TooLarge,
    TooSlow,
    Overloaded,
    Panic,
}

/// Why a call has no decision.
enum Undecided {
    Shed(ShedReason, String),
    Failed(Status),
}

impl From<AdmissionError> for Undecided {
    fn from(error: AdmissionError) -> Self {
        let reason = match error {
            AdmissionError::Broken => return Self::Failed(Status::cancelled(error.to_string())),
            AdmissionError::NotGzip => return Self::Failed(Status::invalid_argument(error.to_string())),
            AdmissionError::TooLarge(_) => ShedReason::TooLarge,
            AdmissionError::TooSlow(_) => ShedReason::TooSlow,
            AdmissionError::NoPermit(_) | AdmissionError::NoMemory => ShedReason::Overloaded,
        };
        Self::Shed(reason, error.to_string())
    }
}

impl From<ReadError> for Undecided {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Admission(error) => error.into(),
            ReadError::TooLarge(error) => Self::Shed(ShedReason::TooLarge, error.to_string()),
            ReadError::Malformed(status) => Self::Failed(status),
        }
    }
}

impl From<DecideError> for Undecided {
    fn from(error: DecideError) -> Self {
        Self::Failed(match error {
            DecideError::Invalid(_) => Status::invalid_argument(error.to_string()),
            DecideError::Store(_) => Status::unavailable(error.to_string()),
        })
    }
}

pub struct LoadShedder {
    admission: AdmissionControl,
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

    pub(super) fn batch_size(&self) -> usize {
        self.admission.batch_size()
    }

    /// It is no `async fn`, so that its future holds only those parts of the request that are needed.
    pub(super) fn pass(
        &'static self,
        request: Request<Incoming>,
        decider: impl Decide,
        active: ActiveCall,
    ) -> impl Future<Output = GrpcAnswer> {
        let (http::request::Parts { headers, .. }, body) = request.into_parts();
        let decided = async move {
            let _active = active;
            let (body, mut permit) = self.admission.receive(&headers, body, grpc_message::LIMIT).await?;
            let request = grpc_message::read_request(&headers, body, &mut permit)?;
            let deciding = decider.answer(Call::live(request, Origin::Grpc, headers));
            let Ok(answer) = AssertUnwindSafe(deciding).catch_unwind().await else {
                return Err(Undecided::Shed(ShedReason::Panic, "deciding it panicked".into()));
            };
            let Answer { response, lease, .. } = answer?;
            let bytes = grpc_message::framed(&response);
            permit.count_answer(bytes.len())?;
            Ok(GrpcAnswer::Message(GrpcMessage { bytes, permit: Some(permit), lease }))
        };
        decided.map(|decided| match decided {
            Ok(answer) => answer,
            Err(Undecided::Shed(reason, cause)) => self.shed(reason, &cause),
            Err(Undecided::Failed(status)) => status.into_http().into(),
        })
    }

    fn shed(&self, reason: ShedReason, cause: &str) -> GrpcAnswer {
        self.counts[reason as usize].fetch_add(1, Relaxed);
        if self.log_lines[reason as usize].allows() {
            let what = ["is too large", "is too slow", "found no room", "met a bug"][reason as usize];
            warn!(cause, "a call that {what} was answered {}", self.verdict.as_str_name());
        }
        let response = messages::Response { overall_code: self.verdict.into(), ..Default::default() };
        GrpcAnswer::Message(GrpcMessage { bytes: grpc_message::framed(&response), permit: None, lease: None })
    }
}
