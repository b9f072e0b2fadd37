//! Spans, sent to a collector of the tests' own.

use std::{convert::Infallible, io::Read, net::TcpListener, sync::Arc, thread};

use bytes::Bytes;
use flate2::read::GzDecoder;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response, body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value::Value},
    trace::v1::{ResourceSpans, Span},
};
use parking_lot::Mutex;
use prost::Message;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::json;
use tokio::{runtime, sync::oneshot};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::{per_user, rules};
use crate::support::{
    envoy::{self, Envoy},
    http,
    process::Signal,
    service::{Builder, Service},
    tls::SelfSigned,
    wait_for,
};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALL: &[u8] =
    br#"{"domain": "example", "descriptors": [{"entries": [{"key": "user", "value": "ada"}]}]}"#;

type Exports = Arc<Mutex<Vec<(hyper::http::request::Parts, ResourceSpans)>>>;

/// Takes OTLP over both HTTP and gRPC, until it is dropped.
struct Collector {
    url: String,
    exports: Exports,
    _running: oneshot::Sender<()>,
}

impl Collector {
    fn start() -> Self {
        Self::start_with(None)
    }

    fn start_with(certificate: Option<&SelfSigned>) -> Self {
        let tls = certificate.map(|own| {
            let chain = vec![CertificateDer::from_pem_file(&own.cert).unwrap()];
            #[expect(deprecated, reason = "the provider is ring, as in the service")]
            let config = ServerConfig::builder().with_no_client_auth();
            let mut config =
                config.with_single_cert(chain, PrivateKeyDer::from_pem_file(&own.key).unwrap()).unwrap();
            config.alpn_protocols = vec![b"h2".to_vec()];
            TlsAcceptor::from(Arc::new(config))
        });
        let scheme = if tls.is_some() { "https" } else { "http" };
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (url, exports) = (format!("{scheme}://{}", listener.local_addr().unwrap()), Exports::default());
        let (shared, (_running, dropped)) = (exports.clone(), oneshot::channel());
        let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                let (exports, tls) = (shared.clone(), tls.clone());
                let service = service_fn(move |request| collect(request, exports.clone()));
                tokio::spawn(async move {
                    let stream = match tls {
                        Some(tls) => Either::Left(tls.accept(stream).await.unwrap()),
                        None => Either::Right(stream),
                    };
                    let _ = auto::Builder::new(TokioExecutor::new())
                        .serve_connection(TokioIo::new(stream), service)
                        .await;
                });
            }
        });
        thread::spawn(move || runtime.block_on(dropped));
        Self { url, exports, _running }
    }

    fn service(&self) -> Builder {
        let builder = Service::builder().rules(&rules(&per_user(1))).args(["--tracing"]);
        builder.env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url).env("OTEL_BSP_SCHEDULE_DELAY", "20")
    }

    fn spans(&self, count: usize) -> Vec<Span> {
        wait_for("spans", || {
            let exports = self.exports.lock();
            let scopes = exports.iter().flat_map(|(_, resource)| &resource.scope_spans);
            Some(scopes.flat_map(|scope| scope.spans.clone()).collect::<Vec<_>>())
                .filter(|it| it.len() >= count)
        })
    }
}

async fn collect(
    request: Request<Incoming>,
    exports: Exports,
) -> Result<Response<axum::body::Body>, Infallible> {
    let (head, body) = request.into_parts();
    let grpc = head.headers["content-type"] == "application/grpc";
    let mut message = body.collect().await.unwrap().to_bytes().split_off(if grpc { 5 } else { 0 }).to_vec();
    if ["grpc-encoding", "content-encoding"].iter().any(|name| head.headers.contains_key(*name)) {
        let packed = std::mem::take(&mut message);
        GzDecoder::new(&packed[..]).read_to_end(&mut message).unwrap();
    }
    let resource = ExportTraceServiceRequest::decode(&message[..]).unwrap().resource_spans.remove(0);
    let response = Response::builder().header("content-type", &head.headers["content-type"]);
    exports.lock().push((head, resource));

    let trailers = grpc.then(|| Ok(FromIterator::from_iter([("grpc-status".parse().unwrap(), 0.into())])));
    let body = Full::new(Bytes::from(vec![0; if grpc { 5 } else { 0 }])).with_trailers(async { trailers });
    Ok(response.body(axum::body::Body::new(body)).unwrap())
}

fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn text<'a>(attributes: &'a [KeyValue], key: &str) -> &'a str {
    match attributes.iter().find(|it| it.key == key).and_then(|it| it.value.as_ref()?.value.as_ref()) {
        Some(Value::StringValue(text)) => text,
        _ => panic!("no {key} in {attributes:?}"),
    }
}

#[test]
fn both_protocols_honour_the_variables_and_flush_at_shutdown() {
    let grpc_path = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
    for (protocol, path) in [("http/protobuf", "/v1/traces"), ("grpc", grpc_path)] {
        let collector = Collector::start();
        let mut service = (collector.service().args(["--tracing-namespace", "edge"]))
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .env("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=shop")
            .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
            .env("OTEL_BSP_SCHEDULE_DELAY", "3600000")
            .start();
        assert_eq!(
            [0, 1].map(|_| http::post(service.address("http"), "/json", &[], CALL).status),
            [200, 429]
        );
        service.process.signal(Signal::TERM);
        service.process.wait().success();

        let spans = collector.spans(2);
        assert_eq!(
            [0, 1].map(|index| text(&spans[index].attributes, "ratelimit.code")),
            ["OK", "OVER_LIMIT"]
        );
        assert!(!format!("{spans:?}").contains("ada"));
        let (head, export) = collector.exports.lock().remove(0);
        assert_eq!((head.uri.path(), head.headers["x-tenant"].to_str().unwrap()), (path, "shop"));
        let resource = export.resource.unwrap().attributes;
        assert_eq!(
            ["service.name", "service.namespace"].map(|key| text(&resource, key)),
            ["ratelimitd", "edge"]
        );
    }
}

#[test]
fn a_callers_trace_and_its_sampling_are_followed() {
    let collector = Collector::start();
    let service = collector.service().args(["--tracing-sample", "0"]).start();
    let parent = |number: u8| format!("{number:016x}");
    let calls = [
        vec![],
        vec![("traceparent", "nonsense".to_owned()), ("b3", "-".to_owned())],
        vec![("traceparent", format!("00-{TRACE}-{}-00", parent(9)))],
        vec![("b3", format!("{TRACE}-{}-0", parent(9)))],
        vec![("traceparent", format!("00-{TRACE}-{}-01", parent(1)))],
        vec![("b3", format!("{TRACE}-{}-1", parent(2)))],
        vec![("x-b3-traceid", TRACE.into()), ("x-b3-spanid", parent(3)), ("x-b3-sampled", "1".into())],
    ];
    for headers in calls {
        let headers: Vec<_> = headers.iter().map(|(name, value)| (*name, value.as_bytes())).collect();
        http::post(service.address("http"), "/json", &headers, CALL);
    }
    let found: Vec<_> =
        collector.spans(3).iter().map(|it| (hex(&it.trace_id), hex(&it.parent_span_id))).collect();
    assert_eq!(found, [1, 2, 3].map(|number| (TRACE.to_owned(), parent(number))));
}

/// Makes a call in a sampled trace, one in a trace that is not sampled, and one in none. Returns which of them
/// have a span once the service has ended, and its log.
fn traced_calls(flags: &[&str], variables: &[(&str, &str)]) -> (Vec<u8>, String) {
    let collector = Collector::start();
    let builder =
        variables.iter().fold(collector.service(), |builder, (name, value)| builder.env(name, value));
    let mut service = builder.args(flags).start();
    for parent in [format!("00-{TRACE}-{:016x}-01", 1), format!("00-{TRACE}-{:016x}-00", 2), String::new()] {
        http::post(service.address("http"), "/json", &[("traceparent", parent.as_bytes())], CALL);
    }
    service.process.signal(Signal::TERM);
    let log = service.process.wait().stderr;
    (collector.spans(0).iter().map(|span| span.parent_span_id.last().copied().unwrap_or(3)).collect(), log)
}

#[test]
fn the_standard_variables_turn_traces_off_and_choose_the_sampler() {
    let sampler = |name, argument| vec![("OTEL_TRACES_SAMPLER", name), ("OTEL_TRACES_SAMPLER_ARG", argument)];
    for (variables, calls, logged) in [
        (vec![("OTEL_SDK_DISABLED", "True")], &[][..], "since OTEL_SDK_DISABLED=true"),
        (vec![("OTEL_TRACES_EXPORTER", "none")], &[], "since OTEL_TRACES_EXPORTER=none"),
        (vec![("OTEL_SDK_DISABLED", "false"), ("OTEL_TRACES_EXPORTER", "zipkin")], &[1, 3], "only by OTLP"),
        (sampler("always_on", ""), &[1, 2, 3], "stopped"),
        (sampler("always_off", ""), &[], "stopped"),
        (sampler("traceidratio", "0"), &[], "stopped"),
        (sampler("parentbased_always_off", ""), &[1], "stopped"),
        (sampler("ParentBased_TraceIdRatio", "0.0"), &[1], "stopped"),
        (sampler("parentbased_traceidratio", "50%"), &[1, 3], "OTEL_TRACES_SAMPLER_ARG is ignored"),
        (sampler("xray", ""), &[1, 3], "OTEL_TRACES_SAMPLER is ignored"),
    ] {
        let (traced, log) = traced_calls(&[], &variables);
        assert!(traced == calls && log.contains(logged), "{variables:?}: {traced:?}\n{log}");
    }
    assert_eq!(traced_calls(&["--tracing-sample", "1"], &sampler("always_off", "")).0, [1, 3]);
}

#[test]
fn our_span_is_a_child_of_envoys() {
    let collector = Collector::start();
    let service = collector.service().args(["--tracing-protocol", "grpc"]).start();

    let mut config = envoy::config(envoy::EXAMPLE);
    let resources = &mut config["static_resources"];
    let mut cluster = resources["clusters"][0].clone();
    cluster["name"] = json!("collector");
    let endpoint = &mut cluster["load_assignment"]["endpoints"][0]["lb_endpoints"][0]["endpoint"];
    endpoint["address"]["socket_address"]["port_value"] = json!(4317);
    resources["clusters"].as_array_mut().unwrap().push(cluster);
    resources["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"]["tracing"] = json!({"provider": {
        "name": "envoy.tracers.opentelemetry",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.config.trace.v3.OpenTelemetryConfig",
            "grpc_service": {"envoy_grpc": {"cluster_name": "collector"}},
            "service_name": "gateway",
        },
    }});
    let flush_at_once = json!({"tracing.opentelemetry.min_flush_spans": 1});
    config["layered_runtime"] = json!({"layers": [{"name": "test", "static_layer": flush_at_once}]});
    let collector_address = collector.url.strip_prefix("http://").unwrap().parse().unwrap();
    let envoy = Envoy::start(config, &[(8081, service.address("grpc")), (4317, collector_address)]);

    assert_eq!(envoy.get("/", &[("x-user", b"ada")]).status, 200);
    let spans = collector.spans(3);
    let ours = spans.iter().find(|span| span.name.ends_with("/ShouldRateLimit")).unwrap();
    assert_eq!(text(&ours.attributes, "ratelimit.rule"), "user");
    assert!(spans.iter().all(|span| span.trace_id == ours.trace_id), "{spans:?}");
    assert!(spans.iter().any(|span| span.span_id == ours.parent_span_id), "{spans:?}");
}

#[test]
fn a_collector_may_have_a_self_signed_certificate() {
    let own = SelfSigned::new("IP:127.0.0.1");
    for protocol in ["http/protobuf", "grpc"] {
        let collector = Collector::start_with(Some(&own));
        let service = collector.service().env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        let service = service.env("OTEL_EXPORTER_OTLP_CERTIFICATE", &own.cert).start();
        http::post(service.address("http"), "/json", &[], CALL);
        assert_eq!(text(&collector.spans(1)[0].attributes, "ratelimit.code"), "OK");
    }
}
