//! Between the generated messages and the core's own types. Lists keep their memory, and no text is copied.

use message::rate_limit_descriptor::{self as part, rate_limit_override::Unit as OwnUnit};
use prost_types::{ListValue, Struct, value::Kind};

use super::{RateLimitRequest, generated::envoy::extensions::common::ratelimit::v3 as message};
use crate::engine::{
    algorithm::Unit,
    descriptor::{Descriptor, Entry, OwnLimit, Request},
    rules::{Metadata, MetadataValue},
};

const UNITS: [(OwnUnit, Unit); 6] = [
    (OwnUnit::Second, Unit::Second),
    (OwnUnit::Minute, Unit::Minute),
    (OwnUnit::Hour, Unit::Hour),
    (OwnUnit::Day, Unit::Day),
    (OwnUnit::Month, Unit::Month),
    (OwnUnit::Year, Unit::Year),
];

impl From<RateLimitRequest> for Request {
    fn from(RateLimitRequest { domain, descriptors, hits_addend }: RateLimitRequest) -> Self {
        let descriptor = |sent: message::RateLimitDescriptor| Descriptor {
            entries: sent
                .entries
                .into_iter()
                .map(|part::Entry { key, value }| Entry { key, value })
                .collect(),
            limit: sent.limit.map(|limit| OwnLimit {
                requests_per_unit: limit.requests_per_unit,
                unit: UNITS.iter().find(|(sent, _)| *sent == limit.unit()).map(|(_, unit)| *unit),
                unit_multiplier: limit.unit_multiplier,
            }),
            hits_addend: sent.hits_addend,
            is_negative_hits: sent.is_negative_hits,
            ..Descriptor::default()
        };
        Self { domain, descriptors: descriptors.into_iter().map(descriptor).collect(), hits_addend }
    }
}

impl From<Request> for RateLimitRequest {
    fn from(Request { domain, descriptors, hits_addend }: Request) -> Self {
        let descriptor = |own: Descriptor| message::RateLimitDescriptor {
            entries: own.entries.into_iter().map(|Entry { key, value }| part::Entry { key, value }).collect(),
            limit: own.limit.map(|limit| part::RateLimitOverride {
                requests_per_unit: limit.requests_per_unit,
                unit: UNITS
                    .iter()
                    .find(|(_, unit)| Some(*unit) == limit.unit)
                    .map_or(0, |(sent, _)| *sent as i32),
                unit_multiplier: limit.unit_multiplier,
            }),
            hits_addend: own.hits_addend,
            is_negative_hits: own.is_negative_hits,
        };
        Self { domain, descriptors: descriptors.into_iter().map(descriptor).collect(), hits_addend }
    }
}

pub fn metadata_of(map: Struct) -> Metadata {
    fn value_of(value: prost_types::Value) -> MetadataValue {
        match value.kind {
            None | Some(Kind::NullValue(_)) => MetadataValue::Null,
            Some(Kind::BoolValue(boolean)) => MetadataValue::Boolean(boolean),
            Some(Kind::NumberValue(number)) => MetadataValue::Number(number),
            Some(Kind::StringValue(text)) => MetadataValue::Text(text),
            Some(Kind::ListValue(list)) => {
                MetadataValue::List(list.values.into_iter().map(value_of).collect())
            }
            Some(Kind::StructValue(map)) => MetadataValue::Map(metadata_of(map)),
        }
    }
    map.fields.into_iter().map(|(name, value)| (name, value_of(value))).collect()
}

pub fn struct_of(metadata: Metadata) -> Struct {
    fn value_of(value: MetadataValue) -> prost_types::Value {
        let kind = match value {
            MetadataValue::Null => Kind::NullValue(0),
            MetadataValue::Boolean(boolean) => Kind::BoolValue(boolean),
            MetadataValue::Number(number) => Kind::NumberValue(number),
            MetadataValue::Text(text) => Kind::StringValue(text),
            MetadataValue::List(list) => {
                Kind::ListValue(ListValue { values: list.into_iter().map(value_of).collect() })
            }
            MetadataValue::Map(map) => Kind::StructValue(struct_of(map)),
        };
        kind.into()
    }
    Struct { fields: metadata.into_iter().map(|(name, value)| (name, value_of(value))).collect() }
}
