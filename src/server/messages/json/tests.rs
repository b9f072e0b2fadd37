use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use serde_json::{Value, json};

use super::{JsonAnswer, JsonCall, JsonError};
use crate::{
    engine::descriptor::Request,
    server::messages::{
        DescriptorStatus, FILE_DESCRIPTORS, HeaderValue, RateLimit, RateLimitRequest, Response,
    },
};

fn message(name: &str) -> MessageDescriptor {
    let pool = DescriptorPool::decode(FILE_DESCRIPTORS).unwrap();
    pool.get_message_by_name(&format!("envoy.service.ratelimit.v3.{name}")).unwrap()
}

fn read_by_reflection(call: &Value) -> Option<Request> {
    let call = DynamicMessage::deserialize(message("RateLimitRequest"), call).ok()?;
    Some(call.transcode_to::<RateLimitRequest>().unwrap().into())
}

#[test]
fn every_value_in_every_place_is_read_as_reflection_reads_it() {
    let values = json!([
        null, true, 0, 3, 3.0, 3.5, -1, -1.0, 99, 4_294_967_296_u64, u64::MAX, 1e30, "", "3", " 3", "-1", "é\n",
        "HOUR", "hour", "WEEK", [], [null], [{}], [[]], [["k", "v"]], {}, {"value": 3}, {"other": 1},
    ]);
    let in_descriptor = |descriptor| json!({"descriptors": [descriptor]});
    for value in values.as_array().unwrap() {
        let of = |name: &str| json!({name: value});
        let calls = (["domain", "descriptors", "hits_addend", "hitsAddend", "other"].map(of).into_iter())
            .chain(
                [
                    "entries",
                    "limit",
                    "hits_addend",
                    "hitsAddend",
                    "is_negative_hits",
                    "isNegativeHits",
                    "other",
                ]
                .map(|name| in_descriptor(of(name))),
            )
            .chain(["key", "value", "other"].map(|name| in_descriptor(json!({"entries": [of(name)]}))))
            .chain(
                [
                    "requests_per_unit",
                    "requestsPerUnit",
                    "unit",
                    "unit_multiplier",
                    "unitMultiplier",
                    "other",
                ]
                .map(|name| in_descriptor(json!({"limit": of(name)}))),
            )
            .chain([value.clone()]);
        for call in calls {
            let read = JsonCall::read(call.to_string().as_bytes()).ok().map(|call| call.request);
            assert_eq!(read, read_by_reflection(&call), "{call}");
        }
    }
}

#[test]
fn a_field_that_is_given_twice_is_refused() {
    for call in [r#"{"domain": "a", "domain": "b"}"#, r#"{"hits_addend": 9, "hitsAddend": 1}"#] {
        assert!(matches!(JsonCall::read(call.as_bytes()), Err(JsonError::Fields(_))), "{call}");
    }
}

fn responses() -> impl Strategy<Value = Response> {
    let number = || select(&[0, 1, 60, u32::MAX][..]);
    let text = || select(&["", "a", "\"é\n"][..]).prop_map(str::to_owned);
    let limit = (number(), 0..8, text(), option::of(number())).prop_map(
        |(requests_per_unit, unit, name, unit_multiplier)| RateLimit {
            requests_per_unit,
            unit,
            name,
            unit_multiplier,
        },
    );
    let status = (0..3, option::of(limit), number(), option::of(number())).prop_map(
        |(code, current_limit, limit_remaining, seconds)| DescriptorStatus {
            code,
            current_limit,
            limit_remaining,
            duration_until_reset: seconds.map(|it| prost_types::Duration { seconds: it.into(), nanos: 0 }),
        },
    );
    let headers = || vec((text(), text()).prop_map(|(key, value)| HeaderValue { key, value }), 0..3);
    let metadata = select(vec![json!({}), json!({"a": [1.5, 2, null, true, "x", {"b": {}}], "c": []})])
        .prop_map(|it| {
            let descriptor = DescriptorPool::global().get_message_by_name("google.protobuf.Struct").unwrap();
            DynamicMessage::deserialize(descriptor, it).unwrap().transcode_to().unwrap()
        });
    (0..3, vec(status, 0..3), headers(), headers(), text(), option::of(metadata)).prop_map(
        |(
            overall_code,
            statuses,
            response_headers_to_add,
            request_headers_to_add,
            body,
            dynamic_metadata,
        )| Response {
            overall_code,
            statuses,
            response_headers_to_add,
            request_headers_to_add,
            raw_body: body.into(),
            dynamic_metadata,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_answer_is_written_as_reflection_writes_it(response in responses()) {
        let mut reflected = DynamicMessage::new(message("RateLimitResponse"));
        reflected.transcode_from(&response).unwrap();
        prop_assert_eq!(json!(JsonAnswer(&response)), json!(reflected));
    }
}
