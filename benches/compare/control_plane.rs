//! An xDS server that hands out rule files.

use std::{
    net::{SocketAddr, TcpListener},
    thread,
};

use anyhow::Result;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use hyper::server::conn::http2;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use prost::Message;
use prost_types::{Any, ListValue, Struct, value::Kind};
use serde_yaml::Value;
use tokio::sync::watch;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    generated::{
        envoy::service::discovery::v3::{
            DiscoveryRequest, DiscoveryResponse,
            aggregated_discovery_service_server::{
                AggregatedDiscoveryService, AggregatedDiscoveryServiceServer,
            },
        },
        ratelimit::config::ratelimit::v3::{
            RateLimitConfig, RateLimitDescriptor, RateLimitPolicy, RateLimitReplace, RateLimitUnit,
        },
    },
    harness::process::unused_address,
    rules::{Rules, children, text},
};

const TYPE: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

pub struct ControlPlane {
    pub address: SocketAddr,
    latest: watch::Sender<DiscoveryResponse>,
}

impl ControlPlane {
    /// Its thread lasts as long as the process.
    pub fn start(rules: &Rules) -> Result<Self> {
        let address = unused_address()?;
        let (latest, watched) = watch::channel(response(rules));
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        thread::spawn(move || runtime.block_on(serve(listener, Ads(watched))));
        Ok(Self { address, latest })
    }

    pub fn push(&self, rules: &Rules) {
        self.latest.send_replace(response(rules));
    }
}

async fn serve(listener: TcpListener, ads: Ads) -> Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let service = TowerToHyperService::new(AggregatedDiscoveryServiceServer::new(ads));
    loop {
        let io = TokioIo::new(listener.accept().await?.0);
        tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(io, service.clone()));
    }
}

struct Ads(watch::Receiver<DiscoveryResponse>);

#[tonic::async_trait]
impl AggregatedDiscoveryService for Ads {
    type StreamAggregatedResourcesStream = BoxStream<'static, Result<DiscoveryResponse, Status>>;

    async fn stream_aggregated_resources(
        &self,
        call: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Self::StreamAggregatedResourcesStream>, Status> {
        tokio::spawn(call.into_inner().count());
        let mut watched = self.0.clone();
        watched.mark_changed();
        let versions = stream::unfold(watched, async |mut watched| {
            watched.changed().await.ok()?;
            let latest = watched.borrow().clone();
            Some((Ok(latest), watched))
        });
        Ok(Response::new(versions.boxed()))
    }
}

fn response(rules: &Rules) -> DiscoveryResponse {
    let resource = |file: &Value| {
        let domain = text(&file["domain"]);
        let config = RateLimitConfig { name: domain.clone(), domain, descriptors: descriptors(file) };
        Any { type_url: TYPE.into(), value: config.encode_to_vec() }
    };
    let version = rules.files.len().to_string();
    let resources = rules.domains.iter().map(resource).collect();
    DiscoveryResponse { version_info: version.clone(), nonce: version, type_url: TYPE.into(), resources }
}

fn descriptors(parent: &Value) -> Vec<RateLimitDescriptor> {
    let descriptor = |rule: &Value| RateLimitDescriptor {
        key: text(&rule["key"]),
        value: text(&rule["value"]),
        rate_limit: rule.get("rate_limit").map(policy),
        descriptors: descriptors(rule),
        shadow_mode: rule["shadow_mode"] == true,
        detailed_metric: rule["detailed_metric"] == true,
        quota_mode: rule["quota_mode"] == true,
        metadata: rule.get("metadata").map(object),
    };
    children(parent).iter().map(descriptor).collect()
}

fn policy(limit: &Value) -> RateLimitPolicy {
    let replaced = limit["replaces"].as_sequence().into_iter().flatten();
    RateLimitPolicy {
        unit: RateLimitUnit::from_str_name(&text(&limit["unit"]).to_uppercase()).unwrap_or_default().into(),
        requests_per_unit: limit["requests_per_unit"].as_u64().unwrap_or(0) as u32,
        unlimited: limit["unlimited"] == true,
        name: text(&limit["name"]),
        replaces: replaced.map(|other| RateLimitReplace { name: text(&other["name"]) }).collect(),
    }
}

fn object(map: &Value) -> Struct {
    Struct {
        fields: map.as_mapping().into_iter().flatten().map(|(name, it)| (text(name), value(it))).collect(),
    }
}

fn value(yaml: &Value) -> prost_types::Value {
    let kind = match yaml {
        Value::Bool(truth) => Kind::BoolValue(*truth),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or(0.0)),
        Value::String(text) => Kind::StringValue(text.clone()),
        Value::Sequence(values) => Kind::ListValue(ListValue { values: values.iter().map(value).collect() }),
        Value::Mapping(_) => Kind::StructValue(object(yaml)),
        Value::Null | Value::Tagged(_) => Kind::NullValue(0),
    };
    kind.into()
}
