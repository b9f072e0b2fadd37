//! A connection to one of the HTTP ports, over HTTP/1 or HTTP/2.

use std::{convert::Infallible, error::Error, sync::Arc, time::Duration};

use axum::{body::Body, extract::Request, response::Response};
use futures_util::FutureExt;
use hyper::{Method, Version, body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{conn::auto, graceful::GracefulConnection},
};

use super::{connections::ConnectionActivity, listener::Io, outgoing::TrackedBody};

const MAX_HEAD_BYTES: u32 = 128 << 10;
/// nginx passes on a thousand of a client's headers, and adds its own.
const MAX_HEADERS: usize = 1_100;
/// It runs from the previous answer, and so also ends a quiet HTTP/1 connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves one connection's requests with `answer`.
pub fn connection<F: Future<Output = Response> + Send + 'static>(
    answer: impl Fn(Request<Incoming>) -> F + Send + 'static,
    io: Io,
    activity: Arc<ConnectionActivity>,
) -> impl GracefulConnection<Error = Box<dyn Error + Send + Sync>> + Send {
    let service = service_fn(move |request: Request<Incoming>| {
        // hyper leaves the body out by itself only on HTTP/1.
        let needs_no_body = request.method() == Method::HEAD && request.version() == Version::HTTP_2;
        let active = activity.begin_call();
        let activity = activity.clone();
        answer(request).map(move |response| {
            drop(active);
            Ok::<_, Infallible>(
                response
                    .map(|body| TrackedBody::new(if needs_no_body { Body::empty() } else { body }, activity)),
            )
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
