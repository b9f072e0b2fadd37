//! A queued call as it is stored, and as the webhook is told it.

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use prost::Message;
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use crate::{
    engine::{clock::Moment, descriptor::Descriptor},
    server::{decider::Call, messages::RateLimitRequest},
};

/// A record's first byte; the rest is [`StoredCall`].
const VERSION: u8 = 1;

#[derive(Message)]
struct StoredCall {
    /// In microseconds.
    #[prost(uint64, tag = "1")]
    time: u64,
    #[prost(message, required, tag = "2")]
    request: RateLimitRequest,
    #[prost(string, optional, tag = "3")]
    payload: Option<String>,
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
    let stored = StoredCall { time: time.0, request: call.request.clone().into(), payload };
    [&[VERSION][..], &stored.encode_to_vec()].concat()
}

impl QueuedCall {
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        let stored = match bytes.split_first() {
            Some((&VERSION, rest)) => StoredCall::decode(rest).map_err(|_| RecordError::Damaged)?,
            Some((&version, _)) if version > VERSION => return Err(RecordError::Newer),
            _ => return Err(RecordError::Damaged),
        };
        let payload =
            stored.payload.map(RawValue::from_string).transpose().map_err(|_| RecordError::Damaged)?;
        Ok(Self {
            time: Moment(stored.time),
            call: Call { payload, ..Call::recorded(stored.request.into(), None) },
        })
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
    use crate::server::messages::json;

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
    fn a_later_version_is_told_from_damage() {
        let read = |bytes: &[u8]| QueuedCall::decode(bytes).err();
        assert_eq!(read(&[&[2], &FIXTURE[1..]].concat()), Some(RecordError::Newer));
        assert_eq!(read(&FIXTURE[..FIXTURE.len() - 1]), Some(RecordError::Damaged));
        assert_eq!(read(&[]), Some(RecordError::Damaged));
    }

    #[test]
    fn a_webhook_body_reads_as_the_call_that_it_was() {
        let sent = br#"{"domain": "d", "hits_addend": 3, "descriptors": [
            {"entries": [{"key": "k", "value": ""}], "hits_addend": 0, "is_negative_hits": true},
            {"limit": {"requests_per_unit": 5, "unit": "HOUR", "unit_multiplier": 2}}]}"#;
        let request = json::request(json::object(sent).unwrap()).unwrap();
        let record = QueuedCall { time: Moment(0), call: Call::recorded(request.clone(), None) };
        let Value::Object(call) = record.into_webhook_body("7").call else { panic!("not an object") };
        assert_eq!(json::request(call).unwrap(), request);
    }
}
