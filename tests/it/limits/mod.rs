//! Limits that are more than a rate, in running services. Their decisions are in `decisions`.

mod concurrency;
mod fair_shares;
mod formats;
mod full_redis;
mod in_flight;
mod lockout;
mod lost_slots;
mod reservations;
mod shared_runs;
mod shares_in_outages;

use std::path::Path;

use serde_json::Value;

use crate::support::{
    grpc::{Code, Response, request},
    http,
    process::{Signal, run},
    ratelimitd,
    service::{Builder, Service},
    wait_until,
};

fn call(service: &Service, descriptor: &str) -> Response {
    service.grpc().call(&request("d", &[descriptor]))
}

fn is_admitted(service: &Service, descriptor: &str) -> bool {
    call(service, descriptor).overall_code() == Code::Ok
}

/// The token of what a call took or reserved.
pub fn lease_of(answer: &Response) -> Option<String> {
    match &answer.dynamic_metadata.as_ref()?.fields.get("lease")?.kind {
        Some(prost_types::value::Kind::StringValue(token)) => Some(token.clone()),
        other => panic!("the lease is not text: {other:?}"),
    }
}

fn take(service: &Service, descriptor: &str) -> String {
    lease_of(&call(service, descriptor)).expect("a slot")
}

fn release(service: &Service, token: &str) {
    assert!(is_admitted(service, &format!("ratelimitd.lease={token}")));
}

fn free(service: &Service, descriptor: &str) -> u32 {
    service.grpc().call(&request("d", &[descriptor]).costing(0)).statuses[0].limit_remaining
}

fn leases(service: &Service, event: &str) -> f64 {
    service.metrics().value("ratelimitd_leases_total", &[("event", event)])
}

/// It waits for Redis however busy the machine is.
fn on_redis(rules: &str, url: &str) -> Builder {
    Service::builder().rules(rules).env("RATELIMITD_STORE", url).env("RATELIMITD_REDIS_TIMEOUT", "30s")
}

fn connected(builder: Builder) -> Service {
    let service = builder.start();
    wait_until_connected(&service);
    service
}

fn wait_until_connected(service: &Service) {
    wait_until("Redis to be in use", || service.metrics().value("ratelimitd_store_degraded", &[]) == 0.0);
}

fn with_state_dir(rules: &str, folder: &Path) -> Service {
    Service::builder().rules(rules).env("RATELIMITD_STATE_DIR", folder).start()
}

fn stop(mut service: Service) {
    service.process.signal(Signal::TERM);
    assert_eq!(service.process.wait().code, Some(0));
}

/// Calls with this many values of `key` that have not been seen.
fn flood(service: &Service, key: &str, values: usize, hits: u64) {
    let (client, names) = (service.grpc(), Vec::from_iter((0..values).map(|n| format!("{key}=fresh{n}"))));
    for some in names.chunks(20) {
        client.call(&request("d", &Vec::from_iter(some.iter().map(String::as_str))).costing(hits));
    }
}

/// What `counters` or `reset` prints.
fn command(service: &Service, name: &str, descriptor: &str) -> String {
    let admin = service.address("admin").to_string();
    run(ratelimitd().args([name, "--admin", &admin, "d", descriptor]), "").success()
}

/// The first limit of a descriptor, as the admin API explains it.
fn explained(service: &Service, descriptor: &str) -> Value {
    let path = format!("/api/explain?domain=d&descriptor={descriptor}");
    http::get(service.address("admin"), &path, &[]).json()["descriptors"][0]["limits"][0].take()
}
