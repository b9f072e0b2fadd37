//! Through a real Envoy that runs the example configuration.

use std::{
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::support::{
    envoy::{self, Envoy},
    http::Headers,
    process::run,
    project_file, project_path,
    service::Service,
    tool, wait_until,
};

const THREE_AN_HOUR: &str = "
domain: example
descriptors:
  - key: user
    rate_limit: {unit: hour, requests_per_unit: 3, algorithm: sliding_window_log, count_rejected: never}
";

const ADA: &Headers = &[("x-user", b"ada")];

fn serve(rules: &str) -> (Service, Envoy) {
    let service = Service::with_rules(rules);
    let envoy = Envoy::example(&service);
    (service, envoy)
}

fn serve_example() -> (Service, Envoy) {
    serve(&project_file("config/example.yaml"))
}

#[test]
fn envoy_accepts_the_example_untouched() {
    run(tool("envoy").args(["--mode", "validate", "-c"]).arg(project_path(envoy::EXAMPLE)), "").success();
}

#[test]
fn answers_200_then_429_with_headers() {
    let (_service, envoy) = serve(THREE_AN_HOUR);
    let start = Instant::now();
    for (status, remaining) in [(200, "2"), (200, "1"), (200, "0"), (429, "0")] {
        let reply = envoy.get("/", ADA);
        assert_eq!((reply.status, reply.header("x-ratelimit-remaining")), (status, remaining));
        assert_eq!(reply.header("x-ratelimit-limit"), "3, 3;w=3600");
        let reset: u64 = reply.header("x-ratelimit-reset").parse().unwrap();
        assert!((3600 - start.elapsed().as_secs()..=3600).contains(&reset), "reset is {reset}");
        assert_eq!(reply.body == "hello\n", status == 200);
    }
    assert_eq!(envoy.get("/", &[("x-user", b"bo")]).status, 200);
    assert_eq!(envoy.failed_calls(), 0);
}

#[test]
fn the_example_gives_a_user_a_burst_of_ten() {
    let (_service, envoy) = serve_example();
    let start = Instant::now();
    let mut admitted = 0;
    wait_until("a refusal", || {
        let status = envoy.get("/", ADA).status;
        admitted += u64::from(status == 200);
        status == 429
    });
    // A token comes back every second.
    assert!((10..=10 + start.elapsed().as_secs()).contains(&admitted), "{admitted} admitted");
    assert_eq!(envoy.get("/", &[("x-user", b"bo")]).status, 200);
}

#[test]
fn the_example_configuration_reaches_every_example_limit() {
    let (service, envoy) = serve_example();
    for (path, region, tier) in [("/login", "us", "free"), ("/export", "eu", "pro"), ("/", "us", "free")] {
        let headers = [("x-user", "ada"), ("x-region", region), ("x-tier", tier)];
        assert_eq!(envoy.get(path, &headers.map(|(name, value)| (name, value.as_bytes()))).status, 200);
    }
    let allowed = |rule| service.metrics().sum("ratelimitd_hits_allowed_total", &[("rule", rule)]);
    for (rule, hits) in [
        ("generic_key=everyone", 3.0),
        ("remote_address", 3.0),
        ("user", 3.0),
        ("endpoint=login", 1.0),
        ("endpoint=export", 1.0),
        ("endpoint=reads", 3.0),
        ("region=us", 2.0),
        ("region=eu", 1.0),
        ("tier=free,user", 2.0),
        ("tier=pro,user", 1.0),
    ] {
        assert_eq!(allowed(rule), hits, "{rule}");
    }
}

#[test]
fn a_value_that_is_not_utf8_is_limited_like_any_other() {
    let (_service, envoy) = serve(THREE_AN_HOUR);
    // A lossy decoding would make these two the same caller.
    for user in [b"caf\xe9", b"caf\xff"] {
        assert_eq!(envoy.statuses("/", &[("x-user", user)], 4), [200, 200, 200, 429]);
    }
    assert_eq!(envoy.failed_calls(), 0);
}

#[test]
fn a_60_kb_value_in_20_descriptors_is_limited_like_any_other() {
    let keys = || (0..20).map(|number| format!("key{number}"));
    let limit = json!({"unit": "day", "requests_per_unit": 2, "algorithm": "token_bucket"});
    let rules: Vec<_> = keys().map(|key| json!({"key": key, "rate_limit": limit})).collect();
    let service = Service::with_rules(&json!({"domain": "example", "descriptors": rules}).to_string());
    let mut config = envoy::example_with_long_timeout();
    envoy::virtual_host(&mut config, 0)["rate_limits"] = keys()
        .map(
            |key| json!({"actions": [{"request_headers": {"header_name": "x-user", "descriptor_key": key}}]}),
        )
        .collect();
    let envoy = Envoy::in_front_of(&service, config);

    // They differ only in the last byte.
    for last in *b"ab" {
        let mut user = vec![b'u'; 59_999];
        user.push(last);
        assert_eq!(envoy.statuses("/", &[("x-user", &user)], 3), [200, 200, 429]);
    }
    assert_eq!(service.metrics().sum("ratelimitd_hits_allowed_total", &[]), 80.0);
    assert_eq!(envoy.failed_calls(), 0);
}

#[test]
fn a_burst_leaves_a_leaky_bucket_at_its_steady_rate() {
    let (_service, envoy) = serve_example();
    let start = Instant::now();
    let replies = thread::scope(|scope| {
        let send = || (envoy.get("/export", &[]).status, start.elapsed());
        [(); 8].map(|()| scope.spawn(send)).map(|thread| thread.join().unwrap())
    });
    assert!(replies.iter().all(|(status, _)| [200, 429].contains(status)), "{replies:?}");

    let mut admitted: Vec<_> = replies.iter().filter(|reply| reply.0 == 200).map(|reply| reply.1).collect();
    admitted.sort();
    assert!(admitted.len() >= 5, "the bucket holds five: {replies:?}");
    // Only lower bounds: a busy machine can make an answer late, but never early.
    for (place, after) in (0..).zip(&admitted) {
        assert!(*after >= Duration::from_millis(100) * place, "too fast: {admitted:?}");
    }
    assert_eq!(envoy.failed_calls(), 0);
}
