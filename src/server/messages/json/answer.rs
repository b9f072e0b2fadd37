//! Writes an answer. A field at its default is left out.

use base64::{Engine, engine::general_purpose::STANDARD};
use prost_types::{Struct, value::Kind};
use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::server::messages::{Code, DescriptorStatus, HeaderValue, RateLimit, Response};

/// A response, or a part of one, to serialize.
pub struct JsonAnswer<'a, T = Response>(pub &'a T);

impl Serialize for JsonAnswer<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Response {
            overall_code,
            statuses,
            response_headers_to_add,
            request_headers_to_add,
            raw_body,
            dynamic_metadata,
        } = self.0;
        let mut object = Object::begin(serializer)?;
        object.put("overallCode", code_name(*overall_code))?;
        object.put("statuses", list(statuses))?;
        object.put("responseHeadersToAdd", list(response_headers_to_add))?;
        object.put("requestHeadersToAdd", list(request_headers_to_add))?;
        object.put("rawBody", (!raw_body.is_empty()).then(|| STANDARD.encode(raw_body)))?;
        object.put("dynamicMetadata", dynamic_metadata.as_ref().map(JsonAnswer))?;
        object.end()
    }
}

impl Serialize for JsonAnswer<'_, DescriptorStatus> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let DescriptorStatus { code, current_limit, limit_remaining, duration_until_reset } = self.0;
        let mut object = Object::begin(serializer)?;
        object.put("code", code_name(*code))?;
        object.put("currentLimit", current_limit.as_ref().map(JsonAnswer))?;
        object.put("limitRemaining", unless_default(*limit_remaining))?;
        object.put("durationUntilReset", duration_until_reset.as_ref().map(JsonAnswer))?;
        object.end()
    }
}

impl Serialize for JsonAnswer<'_, RateLimit> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let RateLimit { requests_per_unit, unit: _, name, unit_multiplier } = self.0;
        let mut object = Object::begin(serializer)?;
        object.put("requestsPerUnit", unless_default(*requests_per_unit))?;
        object.put("unit", unless_default(self.0.unit()).map(|unit| unit.as_str_name()))?;
        object.put("name", unless_default(name.as_str()))?;
        object.put("unitMultiplier", *unit_multiplier)?;
        object.end()
    }
}

impl Serialize for JsonAnswer<'_, HeaderValue> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let HeaderValue { key, value } = self.0;
        let mut object = Object::begin(serializer)?;
        object.put("key", unless_default(key.as_str()))?;
        object.put("value", unless_default(value.as_str()))?;
        object.end()
    }
}

impl Serialize for JsonAnswer<'_, prost_types::Duration> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self.0)
    }
}

impl Serialize for JsonAnswer<'_, Struct> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.fields.iter().map(|(name, value)| (name, JsonAnswer(value))))
    }
}

impl Serialize for JsonAnswer<'_, prost_types::Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0.kind {
            None | Some(Kind::NullValue(_)) => serializer.serialize_none(),
            Some(Kind::BoolValue(boolean)) => boolean.serialize(serializer),
            Some(Kind::NumberValue(number)) => number.serialize(serializer),
            Some(Kind::StringValue(text)) => text.serialize(serializer),
            Some(Kind::ListValue(list)) => serializer.collect_seq(list.values.iter().map(JsonAnswer)),
            Some(Kind::StructValue(map)) => JsonAnswer(map).serialize(serializer),
        }
    }
}

struct List<'a, T>(&'a [T]);

impl<'a, T> Serialize for List<'a, T>
where
    JsonAnswer<'a, T>: Serialize,
{
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(JsonAnswer))
    }
}

/// An object that has only the fields with a value.
struct Object<S: Serializer>(S::SerializeMap);

impl<S: Serializer> Object<S> {
    fn begin(serializer: S) -> Result<Self, S::Error> {
        serializer.serialize_map(None).map(Self)
    }

    fn put(&mut self, name: &'static str, value: Option<impl Serialize>) -> Result<(), S::Error> {
        value.map_or(Ok(()), |value| self.0.serialize_entry(name, &value))
    }

    fn end(self) -> Result<S::Ok, S::Error> {
        self.0.end()
    }
}

fn list<T>(items: &[T]) -> Option<List<'_, T>> {
    (!items.is_empty()).then_some(List(items))
}

fn code_name(code: i32) -> Option<&'static str> {
    Code::try_from(code).ok().and_then(unless_default).map(|code| code.as_str_name())
}

fn unless_default<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}
