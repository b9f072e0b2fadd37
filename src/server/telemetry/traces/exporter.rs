//! The way to the collector. The library reads most OTEL_EXPORTER_OTLP_* variables, but not those for TLS.

use std::{env, fs, path::PathBuf, thread, time::Duration};

use anyhow::{Context, anyhow};
use clap::ValueEnum;
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{SpanData, SpanExporter},
};
use tonic::transport::{ClientTlsConfig, Endpoint, Identity};
use tracing::warn;

use crate::{
    net::tls::ClientTls,
    server::{settings::TraceProtocol, telemetry::logs::Throttle},
};

/// Logs the failures that the library keeps to itself.
#[derive(Debug)]
pub struct Exporter(opentelemetry_otlp::SpanExporter);

impl Exporter {
    pub fn new(protocol: Option<TraceProtocol>) -> anyhow::Result<Self> {
        let protocol = match (protocol, variable("PROTOCOL")) {
            (None, Some(name)) => TraceProtocol::from_str(&name, true).map_err(|_| {
                anyhow!("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc, not {name:?}")
            })?,
            (chosen, _) => chosen.unwrap_or(TraceProtocol::Http),
        };
        let [ca, cert, key] =
            ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"].map(|name| variable(name).map(PathBuf::from));
        let tls = ClientTls { ca, cert, key, ..ClientTls::default() };
        let exporter = match protocol {
            TraceProtocol::Http => over_http(&tls),
            TraceProtocol::Grpc => over_grpc(&tls),
        };
        exporter.map(Self).context("cannot set up traces from the OTEL_EXPORTER_OTLP_* variables")
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        static FAILURES: Throttle = Throttle::new();
        let outcome = self.0.export(batch).await;
        if let Err(error) = &outcome
            && FAILURES.allows()
        {
            warn!(%error, "cannot send spans");
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

fn variable(name: &str) -> Option<String> {
    let read =
        |signal| env::var(format!("OTEL_EXPORTER_OTLP_{signal}{name}")).ok().filter(|it| !it.is_empty());
    read("TRACES_").or_else(|| read(""))
}

fn timeout() -> Duration {
    Duration::from_millis(variable("TIMEOUT").and_then(|millis| millis.parse().ok()).unwrap_or(10_000))
}

fn over_http(tls: &ClientTls) -> anyhow::Result<opentelemetry_otlp::SpanExporter> {
    let client = reqwest::blocking::Client::builder().timeout(timeout());
    let client = client.tls_backend_preconfigured(tls.config()?);
    // A blocking client cannot be built on a thread that runs tasks.
    let client = thread::spawn(|| client.build()).join().map_err(|_| anyhow!("no HTTP client"))??;
    let builder = opentelemetry_otlp::SpanExporter::builder().with_http();
    Ok(builder.with_protocol(Protocol::HttpBinary).with_http_client(client).build()?)
}

fn over_grpc(tls: &ClientTls) -> anyhow::Result<opentelemetry_otlp::SpanExporter> {
    let builder = opentelemetry_otlp::SpanExporter::builder().with_tonic();
    let insecure = variable("INSECURE").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let url = match variable("ENDPOINT") {
        Some(url) if url.starts_with("https://") => url,
        Some(address) if !insecure && !address.contains("://") => format!("https://{address}"),
        _ => return Ok(builder.build()?),
    };
    // For its messages, which name the file at fault.
    tls.config()?;
    let mut config = ClientTlsConfig::new();
    if let (Some(cert), Some(key)) = (&tls.cert, &tls.key) {
        config = config.identity(Identity::from_pem(fs::read(cert)?, fs::read(key)?));
    }
    let endpoint = Endpoint::from_shared(url)?.tls_config_with_verifier(config, tls.verifier(&[])?)?;
    Ok(builder.with_channel(endpoint.timeout(timeout()).connect_lazy()).build()?)
}
