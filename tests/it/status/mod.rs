//! The operator's view: `explain`, the admin API with its subcommands and page, and the monitoring files.

mod commands;
mod explain;
mod guard;
mod monitoring;
mod outcomes;
mod page;
mod postpaid;

use serde_json::Value;

use crate::support::{
    grpc::{Request, request},
    http,
    process::{Finished, run},
    ratelimitd,
    redis::Redis,
    service::{Builder, Service},
};

/// No test outlasts these periods, and no window's edge falls into one.
const RULES: &str = "\
domain: shop
descriptors:
  - key: user
    rate_limit: {name: daily, unit: day, requests_per_unit: 2, algorithm: sliding_window_log}
  - key: ip
    ipv6_prefix: 64
    rate_limit: {unit: day, requests_per_unit: 1, algorithm: token_bucket}
  - key: tier
    value: free
    descriptors:
      - key: user
        rate_limits:
          - {unit: day, requests_per_unit: 100, algorithm: sliding_window_log}
          - {unit: day, requests_per_unit: 1, algorithm: sliding_window_log, dry_run: true}
  - key: tier
    value: staff
    exempt: true
";

const MARKUP: &str = r#"<img src=x onerror="document.title=1"><b>ann</b>"#;

/// A call from a user whose name may be any bytes.
fn from_user(name: impl AsRef<[u8]>) -> Request {
    let mut call = request("shop", &["user="]);
    call.descriptors[0].entries[0].value = name.as_ref().to_vec().into();
    call
}

fn on_redis(redis: &Redis) -> Builder {
    Service::builder().rules(RULES).args(["--store", &redis.url(), "--redis-timeout", "10s"])
}

/// Nothing is queued, so the webhook is never called.
fn with_a_queue(redis: &Redis) -> Builder {
    on_redis(redis).args(["--overflow-webhook", &format!("http://{}/", redis.address())])
}

pub fn ask(service: &Service, args: &[&str]) -> Finished {
    run(ratelimitd().args(args).arg("--admin").arg(service.address("admin").to_string()), "")
}

#[track_caller]
pub fn ask_json(service: &Service, args: &[&str]) -> Value {
    serde_json::from_str(&ask(service, &[args, &["--json"]].concat()).success()).unwrap()
}

#[track_caller]
pub fn api(service: &Service, path: &str) -> Value {
    let reply = http::get(service.address("admin"), &format!("/api/{path}"), &[]);
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.json()
}
