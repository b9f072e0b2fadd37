//! Calls and answers as proto3 JSON.

use std::{collections::BTreeMap, sync::LazyLock};

use anyhow::{Context, ensure};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use serde_json::{Map, Value, value::RawValue};

use super::{FILE_DESCRIPTORS, RateLimitRequest, Response, TooLarge};
use crate::engine::descriptor::Request;

pub type Object = Map<String, Value>;

const HITS_FIELDS: [&str; 2] = ["hits_addend", "hitsAddend"];

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(FILE_DESCRIPTORS).expect("the build script wrote valid descriptors")
});

fn message(name: &str) -> MessageDescriptor {
    POOL.get_message_by_name(name).expect("the message is in proto/")
}

/// Reads a JSON object, so that fields of our own can be taken out before [`request`] sees it.
pub fn object(text: &[u8]) -> serde_json::Result<Object> {
    serde_json::from_slice(without_bom(text))
}

/// Like [`object`], but keeps the field `payload` apart, exactly as it was written.
pub fn object_and_payload(text: &[u8]) -> serde_json::Result<(Object, Option<Box<RawValue>>)> {
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(without_bom(text))?;
    let payload = fields.remove("payload").map(RawValue::to_owned);
    let parsed = fields.into_iter().map(|(name, value)| Ok((name, serde_json::from_str(value.get())?)));
    Ok((parsed.collect::<serde_json::Result<_>>()?, payload))
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

pub fn request(object: Object) -> anyhow::Result<Request> {
    let descriptors = object.get("descriptors").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    let entries =
        descriptors.iter().filter_map(|descriptor| descriptor["entries"].as_array()).map(Vec::len).sum();
    TooLarge::check(descriptors.len(), entries)?;

    let descriptor = message("envoy.service.ratelimit.v3.RateLimitRequest");
    let is_negative = |hits: Option<&Value>| hits.and_then(Value::as_i64).is_some_and(i64::is_negative);
    let has_negative_hits = HITS_FIELDS.iter().any(|field| {
        is_negative(object.get(*field)) || descriptors.iter().any(|it| is_negative(it.get(field)))
    });
    ensure!(
        !has_negative_hits,
        "`hits_addend` cannot be negative; for a refund, set the descriptor's `is_negative_hits`"
    );
    let call =
        DynamicMessage::deserialize(descriptor, Value::Object(object)).context("not a RateLimitRequest")?;
    Ok(call.transcode_to::<RateLimitRequest>()?.into())
}

pub fn response(response: &Response) -> anyhow::Result<Value> {
    let mut answer = DynamicMessage::new(message("envoy.service.ratelimit.v3.RateLimitResponse"));
    answer.transcode_from(response)?;
    Ok(serde_json::to_value(answer)?)
}
