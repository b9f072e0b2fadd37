//! Reads a call. A field may have either spelling, `null` is its default, and a number may be in quotes.

use std::{fmt, marker::PhantomData};

use bytes::Bytes;
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};
use serde_json::{Value, value::RawValue};

use crate::{
    engine::descriptor::Request,
    server::messages::{
        RateLimitRequest, TooLarge,
        generated::envoy::extensions::common::ratelimit::v3::{
            RateLimitDescriptor,
            rate_limit_descriptor::{Entry, RateLimitOverride, rate_limit_override::Unit},
        },
    },
};

/// A call, with the fields of our own that may stand beside Envoy's.
pub struct JsonCall {
    pub request: Request,
    /// Exactly as it was written.
    pub payload: Option<Box<RawValue>>,
    /// Only a recording has these two.
    pub time: Option<Value>,
    pub timeout: Option<Value>,
}

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("not a JSON object: {0}")]
    Syntax(serde_json::Error),
    #[error("not a RateLimitRequest: {0}")]
    Fields(serde_json::Error),
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
}

impl JsonCall {
    pub fn read(text: &[u8]) -> Result<Self, JsonError> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let Object::<SentCall>(sent) = serde_json::from_slice(text).map_err(|error| {
            if error.is_data() { JsonError::Fields(error) } else { JsonError::Syntax(error) }
        })?;
        let descriptors = sent.descriptors.unwrap_or_default();
        let entries = descriptors.iter().flat_map(|Object(it)| &it.entries).map(Vec::len).sum();
        TooLarge::check(descriptors.len(), entries)?;
        let request = RateLimitRequest {
            domain: text_or_empty(sent.domain),
            descriptors: descriptors.into_iter().map(|Object(it)| it.into()).collect(),
            hits_addend: sent.hits_addend.map_or(0, |Count(hits)| hits),
        };
        Ok(Self { request: request.into(), payload: sent.payload, time: sent.time, timeout: sent.timeout })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SentCall {
    domain: Option<String>,
    descriptors: Option<Vec<Object<SentDescriptor>>>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Count<u32>>,
    payload: Option<Box<RawValue>>,
    time: Option<Value>,
    timeout: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SentDescriptor {
    entries: Option<Vec<Object<SentEntry>>>,
    limit: Option<Object<SentLimit>>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Count<u64>>,
    #[serde(alias = "isNegativeHits")]
    is_negative_hits: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SentEntry {
    key: Option<String>,
    value: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SentLimit {
    #[serde(alias = "requestsPerUnit")]
    requests_per_unit: Option<Count<u32>>,
    unit: Option<SentUnit>,
    #[serde(alias = "unitMultiplier")]
    unit_multiplier: Option<Count<u32>>,
}

impl From<SentDescriptor> for RateLimitDescriptor {
    fn from(sent: SentDescriptor) -> Self {
        let entry =
            |Object(SentEntry { key, value })| Entry { key: text_or_empty(key), value: text_or_empty(value) };
        Self {
            entries: sent.entries.unwrap_or_default().into_iter().map(entry).collect(),
            limit: sent.limit.map(|Object(limit)| RateLimitOverride {
                requests_per_unit: limit.requests_per_unit.map_or(0, |Count(rate)| rate),
                unit: limit.unit.map_or(0, |SentUnit(unit)| unit),
                unit_multiplier: limit.unit_multiplier.map(|Count(multiplier)| multiplier),
            }),
            hits_addend: sent.hits_addend.map(|Count(hits)| hits),
            is_negative_hits: sent.is_negative_hits.unwrap_or_default(),
        }
    }
}

fn text_or_empty(text: Option<String>) -> Bytes {
    text.map(Bytes::from).unwrap_or_default()
}

/// A unit's name or number.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct SentUnit(i32);

impl TryFrom<Value> for SentUnit {
    type Error = String;

    fn try_from(sent: Value) -> Result<Self, String> {
        let number = match &sent {
            Value::String(name) => Unit::from_str_name(name).map(i32::from),
            _ => sent.as_i64().and_then(|number| number.try_into().ok()),
        };
        number.map(Self).ok_or_else(|| format!("{sent} is not a unit such as \"MINUTE\""))
    }
}

/// A whole number that is not negative, and fits `T`.
struct Count<T>(T);

impl<'de, T: TryFrom<u64>> Deserialize<'de> for Count<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let count = deserializer.deserialize_any(CountVisitor)?;
        T::try_from(count).map(Self).map_err(|_| de::Error::custom(format!("{count} is too large")))
    }
}

struct CountVisitor;

impl Visitor<'_> for CountVisitor {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number")
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<u64, E> {
        Ok(number)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<u64, E> {
        number.try_into().map_err(|_| {
            E::custom("a number cannot be negative; for a refund, set the descriptor's `is_negative_hits`")
        })
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<u64, E> {
        let whole = number as u64;
        (whole as f64 == number)
            .then_some(whole)
            .ok_or_else(|| E::invalid_value(de::Unexpected::Float(number), &self))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<u64, E> {
        text.parse().map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
    }
}

/// Only an object. By itself, serde also takes a list of the fields' values.
struct Object<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ObjectVisitor(PhantomData)).map(Self)
    }
}

struct ObjectVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ObjectVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(fields))
    }
}
