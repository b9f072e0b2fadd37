//! The gRPC port. A call is routed by its path before any of its body is read.

use std::sync::Arc;

use futures_util::future::{Either, FutureExt};

use super::LoadShedder;
use crate::server::{
    decider::{Answer, Call, DecideError, Decider},
    transport::{
        connections::ConnectionActivity,
        grpc_routes::{GrpcRoute, GrpcRoutes},
        http2::{Http2, Incoming},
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

    pub fn connection(&self, io: Io, activity: Arc<ConnectionActivity>) -> impl Connection + Send + use<D> {
        let decider = self.decider;
        let others = self.others.clone();
        let shedder = self.shedder;
        let open_streams = Arc::new(());
        Http2::new(io, activity.clone(), shedder.batch_size(), move |mut request: http::Request<Incoming>| {
            let active = activity.begin_call();
            if request.uri().path() == SHOULD_RATE_LIMIT {
                Either::Left(shedder.pass(request, decider, active))
            } else {
                // These can stay open for good, so they count as activity only as they begin, unless they say otherwise.
                request.extensions_mut().insert(activity.clone());
                Either::Right(others.call(request, open_streams.clone()).map(|Ok(response)| response.into()))
            }
        })
    }
}
