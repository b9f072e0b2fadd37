//! Plans and overrides.

mod access;
mod anchors;
mod api;
mod clock_steps;
mod commands;
mod effects;
mod grants;
mod guides;
mod mistakes;
mod properties;
mod restarts;
mod storage;
mod usage;
mod versions;

use std::{fs::File, io};

use flate2::read::GzDecoder;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    grpc::{Code, request},
    http::{self, Reply},
    process::{Finished, run},
    project_file, project_path, ratelimitd,
    redis::Redis,
    service::{Builder, Service},
    temp_dir, wait_until,
};

/// No window's edge falls into a test.
const RULES: &str = "\
domain: saas
descriptors:
  - key: customer
    rate_limit: {name: daily, unit: day, requests_per_unit: 10, algorithm: sliding_window_log}
    plans:
      pro:
        - {name: daily, unit: day, requests_per_unit: 100, algorithm: sliding_window_log}
        - {name: spikes, unit: day, requests_per_unit: 1, burst: 500, algorithm: token_bucket}
      internal: [{unlimited: true}]
  - key: tier
    descriptors:
      - key: customer
        rate_limit: {name: tiered, unit: day, requests_per_unit: 5, algorithm: sliding_window_log}
  - key: ip
    rate_limit: {unit: day, requests_per_unit: 1, burst: 3, algorithm: token_bucket}
  - {key: staff, exempt: true}
";

fn on_redis(redis: &Redis, rules: &str) -> Builder {
    Service::builder()
        .rules(rules)
        .env("RATELIMITD_STORE", redis.url())
        .env("RATELIMITD_REDIS_TIMEOUT", "30s")
}

/// Starts it, and waits until it has read the overrides in Redis.
fn current(builder: Builder) -> Service {
    let service = builder.start();
    wait_until("the overrides", || service.metrics().value("ratelimitd_overrides_current", &[]) == 1.0);
    service
}

/// A state folder that holds this version of a file.
fn folder_with_fixture(name: &str, version: u8) -> TempDir {
    let folder = temp_dir();
    let packed = File::open(project_path(&format!("tests/fixtures/{name}-v{version}.redb.gz"))).unwrap();
    let mut file = File::create(folder.path().join(format!("{name}.redb"))).unwrap();
    io::copy(&mut GzDecoder::new(packed), &mut file).unwrap();
    folder
}

/// Runs a test on a state folder, and on a Redis, that hold this version of a format.
fn on_fixtures(name: &str, version: u8, test: impl Fn(Builder)) {
    let folder = folder_with_fixture(name, version);
    let redis = Redis::start();
    test(Service::builder().env("RATELIMITD_STATE_DIR", folder.path()));

    let commands = project_file(&format!("tests/fixtures/{name}-v{version}.yaml"));
    for command in serde_yaml::from_str::<Vec<Vec<String>>>(&commands).unwrap() {
        redis.cli(&command.iter().map(String::as_str).collect::<Vec<_>>());
    }
    test(on_redis(&redis, ""));
}

fn admin(service: &Service, method: &str, path: &str, body: Option<&Value>) -> Reply {
    let (body, json) = (body.map(Value::to_string), ("content-type", &b"application/json"[..]));
    let headers = if method == "POST" { &[json][..] } else { &[] };
    http::send(method, service.address("admin"), path, headers, body.as_ref().map(String::as_bytes))
}

fn try_put(service: &Service, id: &str, body: &Value) -> Reply {
    admin(service, "PUT", &format!("/api/overrides/{id}"), Some(body))
}

#[track_caller]
fn put(service: &Service, id: &str, body: Value) -> Value {
    let reply = try_put(service, id, &body);
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.json()
}

fn delete(service: &Service, id: &str) -> u16 {
    admin(service, "DELETE", &format!("/api/overrides/{id}"), None).status
}

#[track_caller]
fn get(service: &Service, path: &str) -> Value {
    let reply = admin(service, "GET", &format!("/api/{path}"), None);
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.json()
}

fn ids(service: &Service, query: &str) -> Vec<String> {
    let page = get(service, &format!("overrides?{query}"));
    page["overrides"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().to_owned()).collect()
}

fn block(entries: &str) -> Value {
    json!({"domain": "saas", "match": entries, "mode": "block"})
}

fn is_admitted(service: &Service, descriptor: &str) -> bool {
    service.grpc().call(&request("saas", &[descriptor])).overall_code() == Code::Ok
}

fn ask(service: &Service, args: &[&str], input: &str) -> Finished {
    run(ratelimitd().args(args).env("RATELIMITD_ADMIN", service.address("admin").to_string()), input)
}
