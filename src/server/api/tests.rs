//! Panics, which no call to the real service is known to cause.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use h2::client::SendRequest;
use http::{Request, Response};
use prost::Message;
use tonic::{codegen::BoxFuture, server::NamedService};

use super::{
    LoadShedder,
    grpc::{Decide, Grpc},
};
use crate::server::{
    decider::{Answer, Call, DecideError},
    messages,
    messages::Code,
    telemetry::Metrics,
    transport::{AdmissionControl, body::refuse_on_panic, grpc_routes::GrpcRoute, http2::Incoming},
};

const DECIDE: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

#[derive(Clone, Copy)]
struct Buggy;

impl Decide for Buggy {
    async fn answer(self, call: Call) -> Result<Answer, DecideError> {
        let domain = call.request.domain;
        assert_ne!(domain, "panics at once");
        tokio::task::yield_now().await;
        assert_ne!(domain, "panics later");
        Ok(messages::Response { overall_code: Code::Ok.into(), ..Default::default() }.into())
    }
}

impl NamedService for Buggy {
    const NAME: &str = "test.Buggy";
}

impl tower::Service<Request<Incoming>> for Buggy {
    type Response = Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), Infallible>> {
        Ok(()).into()
    }

    fn call(&mut self, _: Request<Incoming>) -> Self::Future {
        Box::pin(async { panic!("a bug") })
    }
}

/// There is one permit, so a call that kept it would leave none for the next.
async fn connect(shadow_mode: bool, metrics: &Metrics) -> SendRequest<Bytes> {
    let shedder = LoadShedder::new(AdmissionControl::new(1, Duration::from_secs(60)), shadow_mode, metrics);
    let grpc = Grpc::new(Buggy, shedder, vec![GrpcRoute::new(Buggy, &["Call"])]).unwrap();
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    let connection = grpc.connection(Box::new(theirs), Default::default());
    tokio::spawn(async { drop(connection.await) });
    let (client, connection) = h2::client::handshake(ours).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn call(client: &mut SendRequest<Bytes>, path: &str, domain: &'static str) -> Result<Code, h2::Error> {
    let request = Request::post(format!("http://localhost{path}")).header("content-type", "application/grpc");
    let (response, mut body) = client.send_request(request.body(()).unwrap(), false)?;
    let message = messages::RateLimitRequest { domain: domain.into(), ..Default::default() }.encode_to_vec();
    body.send_data([&[0, 0, 0, 0, message.len() as u8], &message[..]].concat().into(), true)?;
    let data = response.await?.into_body().data().await.unwrap()?;
    Ok(messages::Response::decode(&data[5..]).unwrap().overall_code())
}

#[tokio::test]
async fn a_grpc_call_that_panics_is_refused_and_its_connection_goes_on() {
    for (shadow_mode, verdict) in [(false, Code::OverLimit), (true, Code::Ok)] {
        let metrics = Metrics::default();
        let mut client = connect(shadow_mode, &metrics).await;
        for (domain, code) in [("panics at once", verdict), ("panics later", verdict), ("fine", Code::Ok)] {
            assert_eq!(call(&mut client, DECIDE, domain).await.unwrap(), code, "{domain}");
        }
        let page = metrics.render().unwrap();
        assert!(
            page.contains("{reason=\"panic\"} 2\n") && page.contains("{reason=\"overloaded\"} 0\n"),
            "{page}"
        );
    }
}

#[tokio::test]
async fn a_panic_in_another_service_resets_only_its_stream() {
    let mut client = connect(false, &Metrics::default()).await;
    assert!(call(&mut client, "/test.Buggy/Call", "").await.unwrap_err().is_reset());
    assert_eq!(call(&mut client, DECIDE, "fine").await.unwrap(), Code::Ok);
}

#[tokio::test]
async fn a_json_call_that_panics_is_refused() {
    for (shadow_mode, status) in [(false, 429), (true, 200)] {
        assert_eq!(refuse_on_panic(shadow_mode, async { panic!("a bug") }).await.status(), status);
    }
}
