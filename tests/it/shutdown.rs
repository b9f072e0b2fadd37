//! SIGTERM and Ctrl-C.

use std::{
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    grpc::health,
    support::{
        envoy::Envoy,
        grpc::{Code, request},
        http,
        process::Signal,
        redis::Redis,
        service::{Builder, Service},
        wait_until,
    },
};

const RULES: &str = "
domain: example
descriptors:
  - key: user
    rate_limit: {unit: second, requests_per_unit: 1, burst: 1000, algorithm: leaky_bucket}
";

/// Sends `signal` while `call` is being held. The call must cost `user=ada` 500, and say if it was admitted.
fn a_held_call_is_answered(signal: Signal, call: impl Fn(&Service) -> bool + Sync) {
    let mut service = Service::with_rules(RULES);
    let (client, ada) = (service.grpc(), request("example", &["user=ada"]));
    let start = Instant::now();
    client.call(&ada.clone().costing(4));
    let peek = ada.costing(0);
    thread::scope(|scope| {
        let held = scope.spawn(|| call(&service));
        wait_until("the held call's charge", || client.call(&peek).statuses[0].limit_remaining < 900);
        service.process.signal(signal);
        assert!(held.join().unwrap());
    });
    assert!(start.elapsed() >= Duration::from_secs(4), "it skipped the queue: {:?}", start.elapsed());
    service.process.wait().success();
}

fn over_grpc(service: &Service) -> bool {
    service.grpc().codes(&request("example", &["user=ada"]).costing(500), 1) == [Code::Ok]
}

#[test]
fn sigterm_answers_a_call_in_flight() {
    a_held_call_is_answered(Signal::TERM, over_grpc);
}

#[test]
fn ctrl_c_answers_a_call_in_flight() {
    a_held_call_is_answered(Signal::INT, over_grpc);
}

#[test]
fn sigterm_answers_a_json_call_in_flight() {
    let descriptor = json!({"entries": [{"key": "user", "value": "ada"}], "hitsAddend": 500});
    let call = json!({"domain": "example", "descriptors": [descriptor]});
    a_held_call_is_answered(Signal::TERM, |service| service.post_json(&call).status == 200);
}

#[test]
fn idle_connections_do_not_keep_it_running() {
    let mut service = Service::with_rules(RULES);
    let _silent = ["grpc", "http"].map(|listener| TcpStream::connect(service.address(listener)).unwrap());
    let envoy = Envoy::example(&service);
    assert_eq!(envoy.get("/", &[("x-user", b"ada")]).header("x-ratelimit-remaining"), "999");
    service.process.signal(Signal::TERM);
    service.process.wait().success();
}

#[test]
fn during_the_shutdown_delay_it_serves_but_is_not_ready() {
    let service = Service::builder().rules(RULES).args(["--shutdown-delay", "5m"]).start();
    service.process.signal(Signal::TERM);
    wait_until("the health check to fail", || service.get("/healthcheck").status == 500);
    for name in ["", "ratelimit"] {
        wait_until("gRPC health to fail", || health(&service, name) == "NOT_SERVING");
    }
    assert_eq!(service.grpc().codes(&request("example", &["user=ada"]), 1), [Code::Ok]);
}

#[test]
fn it_exits_after_the_shutdown_delay() {
    let mut service = Service::builder().rules(RULES).env("RATELIMITD_SHUTDOWN_DELAY", "300ms").start();
    let start = Instant::now();
    service.process.signal(Signal::TERM);
    service.process.wait().success();
    assert!(start.elapsed() >= Duration::from_millis(300));
}

/// A service that has served 500 metered calls since its Redis died, and has then been told to stop.
fn stopping_in_an_outage(redis: &mut Redis, shutdown_timeout: &str) -> Service {
    let service = metering(redis)
        .env("RATELIMITD_STATE_DIR", "none")
        .args(["--shutdown-timeout", shutdown_timeout])
        .start();
    redis.kill();
    wait_until("the outage", || service.metrics().value("ratelimitd_store_degraded", &[]) == 1.0);
    assert_eq!(service.grpc().codes(&request("saas", &["org=acme"]), 500), [Code::Ok; 500]);
    service.process.signal(Signal::TERM);
    wait_until("the stop to begin", || service.process.stderr().contains("shutting down"));
    service
}

fn metering(redis: &Redis) -> Builder {
    let limit = "{name: quota, unit: year, unit_multiplier: 10, requests_per_unit: 1000, metered: true}";
    Service::builder()
        .rules(&format!("{{domain: saas, descriptors: [{{key: org, rate_limit: {limit}}}]}}"))
        .env("RATELIMITD_STORE", redis.url())
        .env("RATELIMITD_REDIS_TIMEOUT", "30s")
}

#[test]
fn a_redis_that_returns_during_the_stop_gets_the_counts_and_the_usage() {
    let mut redis = Redis::start();
    let mut service = stopping_in_an_outage(&mut redis, "50s");
    redis.restart();
    service.process.wait().success();

    let next = metering(&redis).start();
    let peek = request("saas", &["org=acme"]).costing(0);
    wait_until("the count", || next.grpc().call(&peek).statuses[0].limit_remaining == 500);
    let export = http::get(next.address("admin"), "/api/usage?domain=saas", &[]).json();
    assert_eq!(export["usage"][0]["used"], 500);
}

#[test]
fn what_redis_has_not_taken_by_the_deadline_makes_the_exit_code_1() {
    let ended = stopping_in_an_outage(&mut Redis::start(), "1s").process.wait();
    assert_eq!(ended.code, Some(1));
    assert!(ended.stderr.contains("not written back to Redis"), "{}", ended.stderr);
}
