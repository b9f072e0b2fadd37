//! Makes a call over gRPC or `/json`, and takes the answer apart.

use std::{net::SocketAddr, sync::LazyLock};

use anyhow::{Context, Result};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use serde_json::Value;
use tonic::{codec::CompressionEncoding, transport::Channel};

use crate::{
    facts::Facts,
    generated::envoy::service::ratelimit::v3::{
        RateLimitRequest, rate_limit_service_client::RateLimitServiceClient,
    },
    pages,
    replica::Replica,
};

#[derive(Clone, Copy, Debug)]
pub enum Transport {
    Grpc,
    Gzip,
    /// With this method.
    Json(&'static str),
}

pub async fn ask(replica: &mut Replica, transport: Transport, call: &str) -> Result<Facts> {
    if let Transport::Json(method) = transport {
        return over_json(replica.service.server.http, method, call);
    }
    let mut client = RateLimitServiceClient::<Channel>::new(replica.channel.clone());
    if matches!(transport, Transport::Gzip) {
        client =
            client.send_compressed(CompressionEncoding::Gzip).accept_compressed(CompressionEncoding::Gzip);
    }
    let request =
        DynamicMessage::deserialize(message("RateLimitRequest")?, serde_json::from_str::<Value>(call)?)?;
    let mut facts = Facts::default();
    replica.grpc_calls += 1;
    match client.should_rate_limit(request.transcode_to::<RateLimitRequest>()?).await {
        Ok(response) => {
            let mut answer = DynamicMessage::new(message("RateLimitResponse")?);
            answer.transcode_from(response.get_ref())?;
            add_answer(&mut facts, serde_json::to_value(answer)?);
        }
        Err(status) => {
            facts.add("error.code", "", format!("{:?}", status.code()));
            facts.add("error.message", "", status.message());
        }
    }
    Ok(facts)
}

fn over_json(address: SocketAddr, method: &str, call: &str) -> Result<Facts> {
    let (head, body) = pages::send(method, address, "/json", call)?;
    let mut facts = Facts::default();
    facts.add("http.status", "", head.status.as_u16());
    let is_answer = matches!(head.status.as_u16(), 200 | 429);
    let kind = if is_answer { "http.header" } else { "error.header" };
    for (name, value) in
        head.headers.iter().filter(|(name, _)| !["date", "content-length"].contains(&name.as_str()))
    {
        facts.add(kind, name, value.to_str()?);
    }
    if is_answer {
        add_answer(&mut facts, serde_json::from_str(&body)?);
    } else {
        facts.add("error.message", "", body);
    }
    Ok(facts)
}

fn add_answer(facts: &mut Facts, mut answer: Value) {
    // Go's protobuf library puts one space or two between fields, by a hash of the binary.
    let echoed = answer.pointer_mut("/dynamicMetadata/descriptors").and_then(Value::as_array_mut);
    for limit in echoed.into_iter().flatten().filter_map(|descriptor| descriptor.get_mut("limit")) {
        *limit = limit.as_str().unwrap_or_default().replace("  ", " ").into();
    }
    facts.add_json("answer", "", &answer);
}

fn message(name: &str) -> Result<MessageDescriptor> {
    static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
        DescriptorPool::decode(&include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"))[..])
            .expect("valid descriptors")
    });
    POOL.get_message_by_name(&format!("envoy.service.ratelimit.v3.{name}")).context("no such message")
}
