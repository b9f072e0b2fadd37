//! Which limits a bucket has, what its reports charge, and where they show.

use serde_json::{Value, json};

use super::{Assigned::*, *};
use crate::{
    grpc::grpcurl,
    support::{
        grpc::{Code, request},
        http,
    },
};

fn admin(service: &Service, path: &str) -> Value {
    http::get(service.address("admin"), path, &[]).json()
}

#[test]
fn entries_are_put_in_the_order_of_the_rules() {
    let service = Service::with_rules(
        "
domain: example
descriptors:
  - key: a
    descriptors: [{key: z, descriptors: [{key: other, rate_limit: {unit: second, requests_per_unit: 1}}]}]
  - key: z
    value: free
    descriptors: [{key: a, rate_limit: {unit: second, requests_per_unit: 7}}]
  - {key: slots, rate_limit: {algorithm: concurrency, max_in_flight: 1}}
  - {key: vip, rate_limit: {unlimited: true}}
",
    );
    let mut gateway = Gateway::connect(&service);
    assert_eq!(gateway.begin("a=1,z=free"), Tokens(7.0, 7));
    assert_eq!(gateway.begin("a=1,other=2,z=free"), Tokens(1.0, 1));
    for unlimited in ["a=1,z=paid", "vip=1", "slots=1"] {
        assert_eq!(gateway.begin(unlimited), Allow, "{unlimited}");
    }
    assert_eq!(gateway.report("nobody=1", 5, 40, 0), Allow);
    let unmatched = &admin(&service, "/api/unmatched")["descriptors"][0];
    assert_eq!((&unmatched["descriptor"], &unmatched["calls"]), (&json!("nobody=1"), &json!(40)));
}

#[test]
fn a_longer_limit_is_charged_on_the_counter_of_calls_and_denies_once_it_is_spent() {
    let redis = Redis::start();
    for service in [Service::with_rules(&a_decade(100)), replica(&redis, &a_decade(100)).start()] {
        let [mut first, mut second] = [(); 2].map(|()| Gateway::connect(&service));
        assert_eq!(first.report(TENANT, 5, 60, 0), Allow);
        assert_eq!(service.grpc().call(&request("example", &[TENANT])).statuses[0].limit_remaining, 39);
        assert_eq!(second.report(TENANT, 5, 38, 0), Allow);
        assert_eq!(second.report(TENANT, 5, 1, 0), Deny);
        assert_eq!(first.report(TENANT, 5, 7, 0), Deny);
        assert_eq!(first.report(TENANT, 600, 0, 30), Deny);
        assert_eq!(first.report(TENANT, 600, 0, 0), Deny, "an abandoned bucket would let a request through");
        assert_eq!(["allowed", "overdrawn", "refused"].map(|it| hits(&service, it)), [100.0, 7.0, 30.0]);
        assert_eq!(service.grpc().call(&request("example", &[TENANT])).overall_code(), Code::OverLimit);
    }
}

#[test]
fn what_a_gateway_reports_is_metered() {
    let redis = Redis::start();
    for unit in ["year, unit_multiplier: 10", "minute"] {
        let rules = per_tenant(&format!("name: quota, unit: {unit}, requests_per_unit: 100, metered: true"));
        for service in [Service::with_rules(&rules), replica(&redis, &rules).start()] {
            let mut gateway = Gateway::connect(&service);
            gateway.report(TENANT, 5, 60, 0);
            gateway.report(TENANT, 5, 47, 30);
            let export = admin(&service, "/api/usage?domain=example&period=all");
            let rows = export["usage"].as_array().unwrap();
            let sum = |field| rows.iter().map(|row| row[field].as_u64().unwrap()).sum::<u64>();
            assert_eq!([sum("used"), sum("refused")], [107, 30], "{export}");
        }
        redis.cli(&["FLUSHALL"]);
    }
}

#[test]
fn reported_usage_shows_in_the_metrics_and_on_the_status_page() {
    let service = Service::with_rules(&a_second(100));
    let mut gateway = Gateway::connect(&service);
    gateway.begin(TENANT);
    gateway.report(TENANT, 5, 500, 750);
    assert_eq!(["allowed", "refused"].map(|it| hits(&service, it)), [501.0, 750.0]);
    let reported = |result| service.metrics().value("ratelimitd_quota_requests_total", &[("result", result)]);
    assert_eq!(["allowed", "denied"].map(reported), [501.0, 750.0]);
    let caller = &admin(&service, "/api/refused")["callers"][0];
    assert_eq!((&caller["descriptor"], &caller["refused"]), (&json!(TENANT), &json!(750)));
}

#[test]
fn beside_a_slower_limit_a_fast_one_keeps_its_burst() {
    let limits = "[{unit: second, requests_per_unit: 10}, {unit: minute, requests_per_unit: 60}]";
    let service = Service::with_rules(&format!(
        "{{domain: example, descriptors: [{{key: tenant, rate_limits: {limits}}}]}}"
    ));
    assert_eq!(Gateway::connect(&service).begin(TENANT), Tokens(1.0, 10));
}

#[test]
fn a_callers_own_burst_is_not_divided_with_a_slower_limit_that_callers_share() {
    let limits = "[{name: all, count_by: [], unit: minute, requests_per_unit: 600, algorithm: token_bucket},
                   {name: own, unit: second, requests_per_unit: 20}]";
    let service = Service::with_rules(&format!(
        "{{domain: example, descriptors: [{{key: tenant, rate_limits: {limits}}}]}}"
    ));
    let mut gateway = Gateway::connect(&service);
    (0..4).for_each(|other| _ = gateway.begin(&format!("tenant={other}")));
    // It holds 10 a second of its own 20, since it could use no more, and so half of that burst.
    assert_eq!(gateway.begin(TENANT), Tokens(2.0, 10));
}

#[test]
fn denials_that_are_reported_for_a_limit_in_shadow_are_not_taken_for_a_block() {
    let service =
        Service::with_rules(&a_second(100).replace("key: tenant", "key: tenant, shadow_mode: true"));
    Gateway::connect(&service).report(TENANT, 5, 1, 750);
    let caller = &admin(&service, "/api/refused")["callers"][0];
    assert_eq!((&caller["refused"], &caller["blocked"]), (&json!(750), &json!(false)));
}

#[test]
fn shadow_mode_allows_and_counts() {
    let shadowed = |rules: String| rules.replace("key: tenant", "key: tenant, shadow_mode: true");
    let services = [
        (Service::with_rules(&shadowed(a_decade(600))), 651.0),
        (Service::with_rules(&shadowed(a_second(100))), 550.0),
        (Service::builder().rules(&a_second(100)).args(["--shadow-mode"]).start(), 550.0),
    ];
    for (service, at_least) in services {
        let mut gateway = Gateway::connect(&service);
        assert_eq!([gateway.begin(TENANT), gateway.report(TENANT, 5, 1_250, 0)], [Allow; 2]);
        let shadowed = hits(&service, "shadowed");
        // The report stands for five to six seconds, by how long the test took.
        assert!((at_least..=651.0).contains(&shadowed), "{shadowed}");
        assert_eq!(hits(&service, "allowed") + shadowed, 1_251.0);
    }
}

#[test]
fn options_that_mean_nothing_here_draw_one_warning() {
    const WARNING: &str = "these options have no effect on a gateway's quota";
    let limit = "algorithm: token_bucket, unit: second, requests_per_unit: 10, max_delay: 1s";
    let mut service = Service::with_rules(&per_tenant(limit));
    let mut gateway = Gateway::connect(&service);
    assert_eq!([gateway.begin(TENANT), gateway.begin("tenant=b")], [Tokens(10.0, 10); 2]);
    service.process.signal(rustix::process::Signal::TERM);
    service.process.wait().success();
    let warnings = service.logged(WARNING);
    assert_eq!((warnings.len(), &warnings[0]["options"]), (1, &json!("delays")));
}

#[test]
fn grpcurl_finds_the_service_and_is_answered_before_its_stream_ends() {
    let redis = Redis::start();
    let service = replica(&redis, &a_second(100)).start();
    let id = json!({"bucket": {"tenant": "지수"}});
    let report = json!({"domain": "example", "bucket_quota_usages": [{"bucket_id": id}]});
    let method = "envoy.service.rate_limit_quota.v3.RateLimitQuotaService/StreamRateLimitQuotas";
    let answer: Value = serde_json::from_str(&grpcurl(&service, &report, &[method]).success()).unwrap();
    let tokens = json!({"maxTokens": 100, "tokensPerFill": 60_000, "fillInterval": "600s"});
    let assignment = json!({"assignmentTimeToLive": "600s", "rateLimitStrategy": {"tokenBucket": tokens}});
    assert_eq!(answer, json!({"bucketAction": [{"bucketId": id, "quotaAssignmentAction": assignment}]}));
}

#[test]
fn overrides_and_blocks_of_any_replica_are_pushed_without_a_report() {
    let rules = "
domain: example
descriptors:
  - key: tenant
    rate_limit: {name: speed, unit: second, requests_per_unit: 100}
    plans: {pro: [{name: speed, unit: second, requests_per_unit: 300}]}
";
    let redis = Redis::start();
    let [serving, other] = [(); 2].map(|()| replica(&redis, rules).start());
    let mut gateway = Gateway::connect(&serving);
    assert_eq!(gateway.begin(TENANT), Tokens(100.0, 100));
    for (field, value, expected) in [
        ("requests_per_unit", json!(7), Tokens(7.0, 7)),
        ("mode", json!("block"), Deny),
        ("mode", json!("shadow"), Allow),
        ("plan", json!("pro"), Tokens(300.0, 300)),
    ] {
        let body = json!({"domain": "example", "match": TENANT, field: value}).to_string();
        let headers: &http::Headers = &[("content-type", b"application/json")];
        let reply =
            http::send("PUT", other.address("admin"), "/api/overrides/a", headers, Some(body.as_bytes()));
        assert_eq!(reply.status, 200, "{reply:?}");
        gateway.expect(TENANT, expected);
    }
    gateway.report(TENANT, 5, 40, 0);
    let of_plan = || serving.metrics().value("ratelimitd_hits_allowed_total", &[("limit", "pro/speed")]);
    wait_until("the plan's hits", || of_plan() == 40.0);
}
