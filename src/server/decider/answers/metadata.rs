//! Dynamic metadata in the Go service's shape: the call, and the `metadata` of the rules that it passed.

use std::collections::HashSet;

use prost::Message;
use prost_types::{Struct, Value};

use crate::{
    engine::{
        decision::Decision,
        descriptor::{Descriptor, Entry},
        rules::{Metadata, MetadataValue},
    },
    server::{
        decider::{Answer, AnswerWriter, Call},
        messages,
        messages::{Code, Response},
    },
};

/// An answer that is too large for the gateway fails, and the request is then let through.
const MAX_ECHO_BYTES: usize = 64 << 10;
const MAX_TEXT_BYTES: usize = 4 << 10;

pub struct DynamicMetadata;

impl AnswerWriter for DynamicMetadata {
    fn write(&self, call: &Call, decision: &Decision<'_>, answer: &mut Answer) {
        let request = &call.request;
        let mut echo = Echo { room: MAX_ECHO_BYTES, truncated: false };
        let domain = echo.text(&request.domain);
        let descriptors: Vec<_> = request.descriptors.iter().map_while(|it| echo.descriptor(it)).collect();
        let passed = messages::struct_of(passed_metadata(decision, &answer.response));
        answer.response.dynamic_metadata = Some(object([
            ("domain", Some(domain.into())),
            ("descriptors", Some(descriptors.into())),
            ("hitsAddend", (request.hits_addend != 0).then(|| request.hits_addend.into())),
            ("metadata", (!passed.fields.is_empty()).then(|| passed.fields.into())),
            ("truncated", echo.truncated.then(|| true.into())),
        ]));
    }
}

struct Echo {
    room: usize,
    truncated: bool,
}

impl Echo {
    /// More than a descriptor takes apart from its entries.
    const DESCRIPTOR_BYTES: usize = 100;

    fn descriptor(&mut self, descriptor: &Descriptor) -> Option<Value> {
        self.spend(Self::DESCRIPTOR_BYTES)?;
        let entries: Vec<_> = descriptor.entries.iter().map_while(|entry| self.entry(entry)).collect();
        let limit = descriptor.limit.as_ref().map(|limit| match limit.requests_per_unit {
            0 => format!("unit:{}", limit.unit_name()),
            rate => format!("requests_per_unit:{rate} unit:{}", limit.unit_name()),
        });
        let echoed = object([
            ("entries", Some(entries.into())),
            ("limit", limit.map(Value::from)),
            ("hitsAddend", descriptor.hits_addend.map(|hits| (hits as f64).into())),
        ]);
        Some(echoed.fields.into())
    }

    fn entry(&mut self, entry: &Entry) -> Option<Value> {
        let text = Value::from(format!("{}={}", self.text(&entry.key), self.text(&entry.value)));
        self.spend(text.encoded_len() + 3).map(|()| text)
    }

    fn text(&mut self, bytes: &[u8]) -> String {
        self.truncated |= bytes.len() > MAX_TEXT_BYTES;
        String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]).into_owned()
    }

    fn spend(&mut self, bytes: usize) -> Option<()> {
        let left = self.room.checked_sub(bytes);
        self.truncated |= left.is_none();
        self.room = left.unwrap_or(0);
        left.map(drop)
    }
}

fn object<const N: usize>(fields: [(&str, Option<Value>); N]) -> Struct {
    let present = fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    Struct { fields: present.collect() }
}

fn passed_metadata(decision: &Decision<'_>, response: &Response) -> Metadata {
    let mut merged = Metadata::new();
    let mut seen = HashSet::new();
    for (matched, status) in decision.matched.iter().zip(&response.statuses) {
        if status.code() == Code::Ok
            && status.current_limit.is_some()
            && let Some(rule) = matched.rule()
            && let Some(metadata) = &rule.metadata
            && seen.insert(rule.index)
        {
            merge(&mut merged, metadata);
        }
    }
    merged
}

/// Maps are merged; of anything else the first value stays.
fn merge(into: &mut Metadata, from: &Metadata) {
    for (name, value) in from {
        match (into.get_mut(name), value) {
            (None, _) => drop(into.insert(name.clone(), value.clone())),
            (Some(MetadataValue::Map(first)), MetadataValue::Map(second)) => merge(first, second),
            _ => {}
        }
    }
}
