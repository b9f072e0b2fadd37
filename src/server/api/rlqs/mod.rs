//! The route of Envoy's quota service.

mod splitter;

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame};
use tonic::{Request, Response, Status, Streaming};

use self::splitter::ReportSplitter;
use crate::server::{
    messages::rlqs::{RateLimitQuotaService, RateLimitQuotaServiceServer, UsageReports},
    rlqs::{Assignments, Rlqs},
    transport::{
        connections::{ActiveStream, ConnectionActivity},
        grpc_routes::GrpcRoute,
        http2::Incoming,
    },
};

pub fn rlqs_route(rlqs: Rlqs) -> GrpcRoute {
    let server = RateLimitQuotaServiceServer::new(rlqs);
    GrpcRoute::with_body(server, &["StreamRateLimitQuotas"], ReportsBody::of)
}

#[tonic::async_trait]
impl RateLimitQuotaService for Rlqs {
    type StreamRateLimitQuotasStream = Assignments;

    async fn stream_rate_limit_quotas(
        &self,
        request: Request<Streaming<UsageReports>>,
    ) -> Result<Response<Assignments>, Status> {
        self.open(request.into_inner()).map(Response::new)
    }
}

/// A stream's reports, each in as many parts as its size needs.
struct ReportsBody {
    body: Incoming,
    splitter: ReportSplitter,
    _active: Option<ActiveStream>,
}

impl ReportsBody {
    fn of(mut request: http::Request<Incoming>) -> http::Request<Self> {
        let activity = request.extensions_mut().remove::<Arc<ConnectionActivity>>();
        let _active = activity.as_ref().map(ConnectionActivity::begin_stream);
        request.map(|body| Self { body, splitter: ReportSplitter::default(), _active })
    }
}

impl Body for ReportsBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        loop {
            if let Some(part) = self.splitter.next_part().transpose() {
                return Poll::Ready(Some(part.map(Frame::data)));
            }
            match ready!(Pin::new(&mut self.body).poll_frame(context)) {
                Some(Ok(frame)) => self.splitter.push(frame.data_ref().map_or(&[][..], |data| &data[..])),
                Some(Err(error)) => return Poll::Ready(Some(Err(Status::unavailable(error.to_string())))),
                None if self.splitter.is_between_reports() => return Poll::Ready(None),
                None => {
                    return Poll::Ready(Some(Err(Status::invalid_argument("a quota report is cut short"))));
                }
            }
        }
    }
}
