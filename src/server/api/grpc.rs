//! The gRPC port. A call is routed by its path before any of its body is read.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures_util::future::{Either, FutureExt};
use http::Request;
use tonic::Status;

use super::{
    LoadShedder,
    grpc_message::{self, ReadError},
    shedder::ShedReason,
};
use crate::server::{
    decider::{Answer, Call, DecideError, Decider, Origin},
    transport::{
        admission::AdmissionError,
        connections::{ActiveCall, ConnectionActivity},
        grpc_routes::{GrpcRoute, GrpcRoutes},
        http2::{GrpcAnswer, GrpcMessage, Http2, Incoming},
        lifetime::Connection,
        listener::Io,
    },
};

const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

/// What answers `ShouldRateLimit`. The benchmark and the tests put others in the decider's place.
pub trait Decide: Copy + Send + Unpin + 'static {
    fn answer(self, call: Call) -> impl Future<Output = Result<Answer, DecideError>> + Send;
}

impl Decide for &'static Decider {
    fn answer(self, call: Call) -> impl Future<Output = Result<Answer, DecideError>> + Send {
        Decider::answer(self, call)
    }
}

#[derive(Clone)]
pub struct Grpc<D> {
    decider: D,
    shedder: &'static LoadShedder,
    others: Arc<GrpcRoutes>,
}

impl<D: Decide> Grpc<D> {
    /// Serves decisions, the `others`, and reflection on them all.
    pub fn new(decider: D, shedder: LoadShedder, others: Vec<GrpcRoute>) -> anyhow::Result<Self> {
        // The shedder lasts as long as the process, and so calls need not count references to it.
        Ok(Self { decider, shedder: Box::leak(shedder.into()), others: GrpcRoutes::new(others)?.into() })
    }

    /// Serves the calls of one connection.
    pub fn connection(&self, io: Io, activity: Arc<ConnectionActivity>) -> impl Connection + Send + use<D> {
        let decider = self.decider;
        let others = self.others.clone();
        let shedder = self.shedder;
        let open_streams = Arc::new(());
        Http2::new(
            io,
            activity.clone(),
            shedder.admission.batch_size(),
            move |mut request: Request<Incoming>| {
                let active = activity.begin_call();
                if request.uri().path() == SHOULD_RATE_LIMIT {
                    Either::Left(should_rate_limit(shedder, request, decider, active))
                } else {
                    // These can stay open for good, so they count as activity only as they begin, unless they say otherwise.
                    request.extensions_mut().insert(activity.clone());
                    Either::Right(
                        others.call(request, open_streams.clone()).map(|Ok(response)| response.into()),
                    )
                }
            },
        )
    }
}

/// Takes a call from its bytes to those of its answer: admit, decode, decide, encode.
///
/// It is no `async fn`, so that its future holds only those parts of the request that are needed.
fn should_rate_limit(
    shedder: &'static LoadShedder,
    request: Request<Incoming>,
    decider: impl Decide,
    active: ActiveCall,
) -> impl Future<Output = GrpcAnswer> {
    let (http::request::Parts { headers, .. }, body) = request.into_parts();
    let decided = async move {
        let _active = active;
        let (body, mut permit) = shedder.admission.receive(&headers, body, grpc_message::LIMIT).await?;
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
        Err(Undecided::Shed(reason, cause)) => shedder.shed(reason, &cause),
        Err(Undecided::Failed(status)) => status.into_http().into(),
    })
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
