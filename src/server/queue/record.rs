//! A queued call as it is stored, and as the webhook is told it.

use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use prost::Message;
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use crate::{
    engine::{
        clock::Moment,
        descriptor::{Descriptor, Request},
    },
    server::{decider::Call, messages::RateLimitRequest},
};

/// A record's first byte; the rest is [`StoredCall`].
const VERSION: u8 = 2;

/// For a call that needs nothing of version 2, so that an older replica can still deliver it.
const FIRST_VERSION: u8 = 1;

#[derive(Message)]
struct StoredCall {
    /// In microseconds.
    #[prost(uint64, tag = "1")]
    time: u64,
    #[prost(message, required, tag = "2")]
    request: RateLimitRequest,
    #[prost(string, optional, tag = "3")]
    payload: Option<String>,
    /// Since version 2: for each descriptor, the domain that it was handed on to, or nothing.
    #[prost(bytes = "bytes", repeated, tag = "4")]
    handed_to: Vec<Bytes>,
}

pub struct QueuedCall {
    pub time: Moment,
    pub call: Call,
}

#[derive(Debug, PartialEq)]
pub enum RecordError {
    /// A later release wrote it.
    Newer,
    Damaged,
}

/// The call's own JSON, with our three fields.
#[derive(Serialize)]
pub struct WebhookBody {
    id: String,
    time: String,
    #[serde(flatten)]
    call: Value,
    payload: Option<Box<RawValue>>,
}

pub fn encode(call: &Call, time: Moment) -> Vec<u8> {
    let payload = call.payload.as_ref().map(|payload| payload.get().to_owned());
    let domains = call.request.descriptors.iter().map(|it| it.handed_to.clone().unwrap_or_default());
    let (version, handed_to) = if domains.clone().all(|it| it.is_empty()) {
        (FIRST_VERSION, Vec::new())
    } else {
        (VERSION, domains.collect())
    };
    let stored = StoredCall { time: time.0, request: call.request.clone().into(), payload, handed_to };
    [&[version][..], &stored.encode_to_vec()].concat()
}

impl QueuedCall {
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        let stored = match bytes.split_first() {
            Some((FIRST_VERSION..=VERSION, rest)) => {
                StoredCall::decode(rest).map_err(|_| RecordError::Damaged)?
            }
            Some((&version, _)) if version > VERSION => return Err(RecordError::Newer),
            _ => return Err(RecordError::Damaged),
        };
        let payload =
            stored.payload.map(RawValue::from_string).transpose().map_err(|_| RecordError::Damaged)?;
        let mut request = Request::from(stored.request);
        for (descriptor, domain) in request.descriptors.iter_mut().zip(stored.handed_to) {
            descriptor.handed_to = Some(domain).filter(|domain| !domain.is_empty());
        }
        Ok(Self { time: Moment(stored.time), call: Call { payload, ..Call::recorded(request, None) } })
    }

    pub fn into_webhook_body(self, id: &str) -> WebhookBody {
        let Call { request, payload, .. } = self.call;
        let mut call = json!({});
        put_text(&mut call, "domain", &request.domain);
        call["descriptors"] = request.descriptors.iter().map(descriptor_json).collect();
        if request.hits_addend != 0 {
            call["hitsAddend"] = request.hits_addend.into();
        }
        WebhookBody { id: id.to_owned(), time: self.time.to_timestamp().to_string(), call, payload }
    }
}

/// Proto3 JSON, which the library cannot write for text that is not UTF-8.
fn descriptor_json(descriptor: &Descriptor) -> Value {
    let entries = descriptor.entries.iter().map(|entry| {
        let mut object = json!({});
        put_text(&mut object, "key", &entry.key);
        put_text(&mut object, "value", &entry.value);
        object
    });
    let mut object = json!({"entries": entries.collect::<Value>()});
    if let Some(domain) = &descriptor.handed_to {
        put_text(&mut object, "domain", domain);
    }
    if let Some(limit) = &descriptor.limit {
        object["limit"] = json!({"requestsPerUnit": limit.requests_per_unit, "unit": limit.unit_name()});
        if let Some(multiplier) = limit.unit_multiplier {
            object["limit"]["unitMultiplier"] = multiplier.into();
        }
    }
    if let Some(hits) = descriptor.hits_addend {
        object["hitsAddend"] = hits.to_string().into();
    }
    if descriptor.is_negative_hits {
        object["isNegativeHits"] = true.into();
    }
    object
}

/// JSON has no way to say bytes that are not UTF-8, so those get a second, exact field.
fn put_text(object: &mut Value, name: &str, bytes: &[u8]) {
    object[name] = String::from_utf8_lossy(bytes).into();
    if str::from_utf8(bytes).is_err() {
        object[format!("{name}Bytes")] = percent_encode(bytes, NON_ALPHANUMERIC).to_string().into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::messages::json::JsonCall;

    const FIXTURE: &[u8] = include_bytes!("../../../tests/fixtures/queued-call-v1.bin");

    #[test]
    fn version_1_is_read_and_written_as_it_always_was() {
        let record = QueuedCall::decode(FIXTURE).unwrap();
        assert_eq!(encode(&record.call, record.time), FIXTURE);
        assert_eq!(
            serde_json::to_string(&record.into_webhook_body("7")).unwrap(),
            concat!(
                r#"{"id":"7","time":"2026-01-01T00:00:00.25Z","domain":"jobs","descriptors":[{"entries":"#,
                "[{\"key\":\"user\",\"value\":\"a\u{fffd}\",\"valueBytes\":\"a%FF\"}]}],",
                r#""hitsAddend":2,"payload":{"n": 123456789012345678901234567890.10}}"#
            )
        );
    }

    #[test]
    fn version_2_has_the_domain_of_each_descriptor() {
        let fixture = include_bytes!("../../../tests/fixtures/queued-call-v2.bin");
        let record = QueuedCall::decode(fixture).unwrap();
        assert_eq!(encode(&record.call, record.time), fixture);
        let entries = json!([{"key": "k", "value": "v"}]);
        assert_eq!(
            record.into_webhook_body("7").call,
            json!({"domain": "edge", "descriptors": [{"entries": entries}, {"entries": entries, "domain": "jobs"}]})
        );
    }

    #[test]
    fn a_later_version_is_told_from_damage() {
        let read = |bytes: &[u8]| QueuedCall::decode(bytes).err();
        assert_eq!(read(&[&[3], &FIXTURE[1..]].concat()), Some(RecordError::Newer));
        assert_eq!(read(&FIXTURE[..FIXTURE.len() - 1]), Some(RecordError::Damaged));
        assert_eq!(read(&[]), Some(RecordError::Damaged));
    }

    #[test]
    fn a_webhook_body_reads_as_the_call_that_it_was() {
        let sent = br#"{"domain": "d", "hits_addend": 3, "descriptors": [
            {"entries": [{"key": "k", "value": ""}], "hits_addend": 0, "is_negative_hits": true},
            {"limit": {"requests_per_unit": 5, "unit": "HOUR", "unit_multiplier": 2}}]}"#;
        let request = JsonCall::read(sent).unwrap().request;
        let record = QueuedCall { time: Moment(0), call: Call::recorded(request.clone(), None) };
        let call = record.into_webhook_body("7").call.to_string();
        assert_eq!(JsonCall::read(call.as_bytes()).unwrap().request, request);
    }
}
