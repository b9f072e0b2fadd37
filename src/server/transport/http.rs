//! A connection to one of the HTTP ports, over HTTP/1 or HTTP/2.

use std::{error::Error, sync::Arc, time::Duration};

use axum::{Router, extract::Request};
use futures_util::TryFutureExt;
use hyper::{
    body::Incoming,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{conn::auto, graceful::GracefulConnection},
    service::TowerToHyperService,
};

use super::{connections::ConnectionActivity, listener::Io, outgoing::TrackedBody};

const MAX_HEAD_BYTES: u32 = 128 << 10;
/// nginx passes on a thousand of a client's headers, and adds its own.
const MAX_HEADERS: usize = 1_100;
/// It runs from the previous answer, and so also ends a quiet HTTP/1 connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves one connection's requests from `router`.
pub fn connection(
    router: &Router,
    io: Io,
    activity: Arc<ConnectionActivity>,
) -> impl GracefulConnection<Error = Box<dyn Error + Send + Sync>> + Send + use<> {
    let router = TowerToHyperService::new(router.clone());
    let service = service_fn(move |request: Request<Incoming>| {
        let active = activity.begin_call();
        let activity = activity.clone();
        router.call(request).map_ok(|response| {
            drop(active);
            response.map(|body| TrackedBody::new(body, activity))
        })
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_headers(MAX_HEADERS)
        .max_buf_size(MAX_HEAD_BYTES as usize);
    builder.http2().max_header_list_size(MAX_HEAD_BYTES);
    builder.serve_connection(TokioIo::new(io), service).into_owned()
}
