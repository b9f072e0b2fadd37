//! The gRPC services beside the rate-limit one. They read their own request bodies, so they can stream.
//!
//! To add one, make a [`GrpcRoute`] of its tonic server, as `health.rs` does, and list it in `app/ports.rs`.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use futures_util::future::{self, TryFutureExt};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use tonic::{Status, body::Body, codegen::BoxFuture, server::NamedService};
use tower_service::Service;
use tracing::{debug, warn};

use super::{http2::Incoming, outgoing::Outgoing};
use crate::{
    engine::descriptor::Escaped,
    server::{messages, telemetry::logs::Throttle},
};

const MAX_STREAMS_PER_CONNECTION: usize = 32;
/// About what h2 keeps for a stream in any case.
const UNCOUNTED_BYTES: usize = 1 << 10;

/// For health and reflection, whose requests hold one name.
pub const SMALL_MESSAGE_BYTES: usize = 4 << 10;

/// What Envoy calls with `transport_api_version: V2`, and what it called before that.
const OLD_SERVICES: [&str; 2] =
    ["/envoy.service.ratelimit.v2.RateLimitService/", "/pb.lyft.ratelimit.RateLimitService/"];

type ResponseFuture = BoxFuture<Response<Body>, Infallible>;

pub struct GrpcRoute {
    service: &'static str,
    methods: &'static [&'static str],
    call: Box<dyn Fn(Request<Incoming>) -> ResponseFuture + Send + Sync>,
}

impl GrpcRoute {
    pub fn new<S>(server: S, methods: &'static [&'static str]) -> Self
    where
        S: Service<Request<Incoming>, Future = ResponseFuture> + NamedService + Clone + Send + Sync + 'static,
    {
        Self::with_body(server, methods, |request| request)
    }

    /// For a server that reads its requests through a body of its own.
    pub fn with_body<S, B: 'static>(
        server: S,
        methods: &'static [&'static str],
        wrap: fn(Request<Incoming>) -> Request<B>,
    ) -> Self
    where
        S: Service<Request<B>, Future = ResponseFuture> + NamedService + Clone + Send + Sync + 'static,
    {
        Self { service: S::NAME, methods, call: Box::new(move |request| server.clone().call(wrap(request))) }
    }

    fn serves(&self, path: &str) -> bool {
        let method =
            path.strip_prefix('/').and_then(|path| path.strip_prefix(self.service)?.strip_prefix('/'));
        method.is_some_and(|method| self.methods.contains(&method))
    }
}

pub struct GrpcRoutes(Vec<GrpcRoute>);

impl GrpcRoutes {
    /// Adds reflection.
    pub fn new(mut routes: Vec<GrpcRoute>) -> anyhow::Result<Self> {
        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(messages::FILE_DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name("envoy.service.ratelimit.v3.RateLimitService");
            routes.iter().fold(builder, |builder, route| builder.with_service_name(route.service))
        };
        let v1 = reflection().build_v1()?.max_decoding_message_size(SMALL_MESSAGE_BYTES);
        let v1alpha = reflection().build_v1alpha()?.max_decoding_message_size(SMALL_MESSAGE_BYTES);
        let methods = &["ServerReflectionInfo"];
        routes.extend([GrpcRoute::new(v1, methods), GrpcRoute::new(v1alpha, methods)]);
        Ok(Self(routes))
    }

    /// Each open stream of a connection holds a clone of `open_streams`. That bounds them in place of
    /// admission control, so that health is answered under any load.
    pub fn call(&self, request: Request<Incoming>, open_streams: Arc<()>) -> ResponseFuture {
        let refuse = |status: Status| Box::pin(future::ok(status.into_http()));
        let Some(route) = self.0.iter().find(|route| route.serves(request.uri().path())) else {
            return refuse(unimplemented(request.uri().path()));
        };
        if Arc::strong_count(&open_streams) > MAX_STREAMS_PER_CONNECTION + 1 {
            return refuse(Status::resource_exhausted(format!(
                "the limit of {MAX_STREAMS_PER_CONNECTION} health, reflection and quota streams on a connection is reached"
            )));
        }
        // A large message keeps its stream counted until it is written.
        let stream = Arc::new(open_streams);
        let counted = move |frame: Frame<Bytes>| {
            frame.map_data(|data| match data.len() {
                ..=UNCOUNTED_BYTES => data,
                _ => Outgoing::new(data, stream.clone()).into_bytes(),
            })
        };
        Box::pin(
            (route.call)(request).map_ok(|response| response.map(|body| Body::new(body.map_frame(counted)))),
        )
    }
}

fn unimplemented(path: &str) -> Status {
    const REMEDY: &str = "the gateway needs `transport_api_version: V3`";
    static OLD_CALLS: Throttle = Throttle::new();
    let method = Escaped(path.as_bytes());
    if !OLD_SERVICES.iter().any(|service| path.starts_with(service)) {
        debug!(%method, "a call to an unknown gRPC method");
        return Status::unimplemented(format!("there is no method {method}"));
    }
    if OLD_CALLS.allows() {
        warn!(%method, "a call to the v2 API was not decided; {REMEDY}");
    }
    Status::unimplemented(format!("{method} belongs to the v2 API, which is not served; {REMEDY}"))
}
