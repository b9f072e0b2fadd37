//! The HTTP port's `/json` and `/healthcheck`.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{
    grpc::{Code, request},
    service::Service,
};

const RULES: &str = "
domain: shop
descriptors:
  - key: user
    rate_limit: {unit: day, requests_per_unit: 4, algorithm: token_bucket}
  - key: queue
    rate_limit: {unit: second, requests_per_unit: 4, algorithm: leaky_bucket}
";

fn call(key: &str) -> Value {
    json!({"domain": "shop", "descriptors": [{"entries": [{"key": key, "value": "ada"}]}]})
}

#[test]
fn answers_200_then_429_from_the_counters_of_grpc() {
    let service = Service::with_rules(RULES);
    let reply = service.post_json(call("user"));
    assert_eq!((reply.status, reply.header("content-type")), (200, "application/json"));
    let status = json!({
        "code": "OK",
        "currentLimit": {"requestsPerUnit": 4, "unit": "DAY"},
        "limitRemaining": 3,
        "durationUntilReset": "21600s",
    });
    assert_eq!(reply.json(), json!({"overallCode": "OK", "statuses": [status]}));

    assert_eq!(service.grpc().codes(&request("shop", &["user=ada"]), 3), [Code::Ok; 3]);
    let reply = service.post_json(call("user"));
    assert_eq!((reply.status, &reply.json()["overallCode"]), (429, &json!("OVER_LIMIT")));
}

#[test]
fn takes_costs_and_refunds_in_either_spelling() {
    let service = Service::with_rules(RULES);
    let entries = json!([{"key": "user", "value": "ada"}]);
    for (descriptor, remaining) in [
        (json!({"entries": entries, "hitsAddend": "2"}), 2),
        (json!({"entries": entries, "hits_addend": 1}), 1),
        (json!({"entries": entries, "hitsAddend": 0}), 1),
        (json!({"entries": entries, "hits_addend": 2, "is_negative_hits": true}), 3),
        (json!({"entries": entries, "isNegativeHits": true}), 4),
    ] {
        let reply = service.post_json(json!({"domain": "shop", "descriptors": [descriptor]}));
        assert_eq!(reply.json()["statuses"][0]["limitRemaining"], remaining, "{descriptor}");
    }
}

#[test]
fn a_delay_is_waited_for() {
    let service = Service::with_rules(RULES);
    let start = Instant::now();
    for _ in 0..3 {
        assert_eq!(service.post_json(call("queue")).status, 200);
    }
    assert!(start.elapsed() >= Duration::from_millis(500), "{:?}", start.elapsed());
}

#[test]
fn a_bad_call_gets_400_and_the_cause() {
    let service = Service::with_rules(RULES);
    for (body, cause) in [
        (r#"{"domain": "shop", "#, "line 1"),
        (r#"{"domain": "shop"}"#, "descriptor"),
        (r#"{"descriptors": [{"entries": [{"key": "user", "value": "ada"}]}]}"#, "domain"),
        (r#"{"domain": "shop", "descripters": []}"#, "descripters"),
        (r#"{"domain": "shop", "time": "2026-01-01T00:00:00Z"}"#, "replay"),
        (r#"{"domain": "shop", "descriptors": [{"hits_addend": -1}]}"#, "is_negative_hits"),
    ] {
        let reply = service.post_json(body);
        assert_eq!(reply.status, 400, "{body}");
        assert!(reply.body.contains(cause), "{body}: {}", reply.body);
    }
    assert_eq!(service.post_json("").status, 400);
}

#[test]
fn other_routes() {
    let service = Service::with_rules(RULES);
    let health = service.get("/healthcheck");
    assert_eq!((health.status, health.body.as_str()), (200, "OK"));
    assert_eq!(service.get("/json").status, 400);
    assert_eq!(service.get("/nothing").status, 404);
}
