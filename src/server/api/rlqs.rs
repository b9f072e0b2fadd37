//! The route of Envoy's quota service.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::StreamExt;
use http_body::{Body, Frame};
use tokio::sync::{Semaphore, SemaphorePermit};
use tonic::{Request, Response, Status, Streaming};

use crate::server::{
    messages::{
        MAX_CALL_BYTES,
        rlqs::{RateLimitQuotaService, RateLimitQuotaServiceServer, UsageReports},
    },
    rlqs::{Assignments, Rlqs},
    transport::{
        connections::{ActiveStream, ConnectionActivity},
        grpc_routes::GrpcRoute,
        http2::Incoming,
    },
};

/// Reports up to this size need no share of the bytes below, so large ones cannot crowd them out.
const SMALL_REPORT_BYTES: usize = 64 << 10;
const LARGE_REPORTS_BYTES: usize = 256 << 20;

static LARGE_REPORTS: Semaphore = Semaphore::const_new(LARGE_REPORTS_BYTES);

pub fn rlqs_route(rlqs: Rlqs) -> GrpcRoute {
    let server = RateLimitQuotaServiceServer::new(rlqs).max_decoding_message_size(MAX_CALL_BYTES);
    GrpcRoute::with_body(server, &["StreamRateLimitQuotas"], ReportsBody::of)
}

#[tonic::async_trait]
impl RateLimitQuotaService for Rlqs {
    type StreamRateLimitQuotasStream = Assignments;

    async fn stream_rate_limit_quotas(
        &self,
        request: Request<Streaming<UsageReports>>,
    ) -> Result<Response<Assignments>, Status> {
        let undecoded = request.extensions().get::<UndecodedBytes>().cloned().unwrap_or_default();
        self.open(request.into_inner().inspect(move |_| undecoded.0.store(0, Relaxed))).map(Response::new)
    }
}

/// What a stream has received since its last whole report.
#[derive(Clone, Default)]
struct UndecodedBytes(Arc<AtomicUsize>);

struct ReportsBody {
    body: Incoming,
    undecoded: UndecodedBytes,
    /// For the largest report so far, since tonic's buffer does not shrink.
    permit: Option<SemaphorePermit<'static>>,
    _active: Option<ActiveStream>,
}

impl ReportsBody {
    fn of(mut request: http::Request<Incoming>) -> http::Request<Self> {
        let undecoded = UndecodedBytes::default();
        request.extensions_mut().insert(undecoded.clone());
        let activity = request.extensions_mut().remove::<Arc<ConnectionActivity>>();
        let _active = activity.as_ref().map(ConnectionActivity::begin_stream);
        request.map(|body| Self { body, undecoded, permit: None, _active })
    }

    fn count(&mut self, bytes: usize) -> Result<(), Status> {
        let undecoded = self.undecoded.0.fetch_add(bytes, Relaxed) + bytes;
        let held = self.permit.as_ref().map_or(0, SemaphorePermit::num_permits);
        let Some(lacking) = undecoded.checked_sub(SMALL_REPORT_BYTES + held) else { return Ok(()) };
        let mut more = LARGE_REPORTS.try_acquire_many(lacking as u32).map_err(|_| {
            let cause =
                format!("the limit of {LARGE_REPORTS_BYTES} bytes for all large quota reports is reached");
            Status::resource_exhausted(cause)
        })?;
        self.permit.take().into_iter().for_each(|permit| more.merge(permit));
        self.permit = Some(more);
        Ok(())
    }
}

impl Body for ReportsBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Poll::Ready(ready!(Pin::new(&mut self.body).poll_frame(context)).map(|frame| {
            let frame = frame.map_err(|error| Status::unavailable(error.to_string()))?;
            self.count(frame.data_ref().map_or(0, Bytes::len)).map(|()| frame)
        }))
    }
}
