//! Whatever happens to Redis, no caller gets an error and limiting goes on.

use std::time::Duration;

use super::{admitted, call, connected, fallbacks, remaining, replica_of, under_load, wait_for_mode};
use crate::support::{
    envoy::Envoy,
    grpc::{Code, Request, request},
    process::Signal,
    redis::Redis,
    service::{Builder, Service},
    wait_until,
};

const LIMIT: usize = 5;
const ENFORCED: [&str; 4] = ["fixed_window", "sliding_window_log", "sliding_window_counter", "token_bucket"];

fn with_short_timeout(url: &str) -> Builder {
    replica_of(url, LIMIT as u64).env("RATELIMITD_REDIS_TIMEOUT", "1s")
}

fn for_each_algorithm(service: &Service, user: &str, times: usize) -> [usize; 4] {
    ENFORCED.map(|algorithm| admitted(service, &call(&format!("{algorithm}={user}")), times))
}

fn fresh_callers(number: usize) -> Request {
    call(&format!("{}=load{number}", ENFORCED[number % 4]))
}

/// Takes Redis away under load, checks that limits hold meanwhile, and brings it back.
fn limits_hold_through(
    redis: &mut Redis,
    fault: impl FnOnce(&mut Redis),
    cure: impl FnOnce(&mut Redis),
) -> Service {
    let service = connected(with_short_timeout(&redis.url()));
    assert_eq!(for_each_algorithm(&service, "spent", LIMIT), [LIMIT; 4]);
    assert_eq!(for_each_algorithm(&service, "partly", 2), [2; 4]);

    under_load(&service, fresh_callers, || {
        fault(redis);
        wait_for_mode(&service, true);
        assert_eq!(for_each_algorithm(&service, "spent", 3), [0; 4]);
        assert_eq!(for_each_algorithm(&service, "partly", 9), [LIMIT - 2; 4]);
        assert_eq!(for_each_algorithm(&service, "newcomer", 9), [LIMIT; 4]);
        assert_eq!(service.get("/healthcheck").status, 200);
        cure(redis);
        wait_for_mode(&service, false);
    });

    assert!(fallbacks(&service) >= 84.0);
    assert!(service.metrics().value("ratelimitd_store_errors_total", &[]) > 0.0);
    assert_eq!(service.logged("Redis is unavailable").len(), 1);
    assert_eq!(service.logged("Redis is in use").len(), 2);
    let another = connected(replica_of(&redis.url(), LIMIT as u64));
    wait_until("the hits of the outage to be written back", || {
        ENFORCED.iter().all(|algorithm| remaining(&another, &format!("{algorithm}=newcomer")) == 0)
    });
    service
}

#[test]
fn paused() {
    let mut redis = Redis::start();
    let service = limits_hold_through(
        &mut redis,
        |redis| redis.signal(Signal::STOP),
        |redis| redis.signal(Signal::CONT),
    );
    assert_eq!(for_each_algorithm(&service, "spent", 1), [0; 4]);
}

#[test]
fn killed_and_restarted_empty() {
    let mut redis = Redis::start();
    let service = limits_hold_through(&mut redis, Redis::kill, Redis::restart);
    assert_eq!(for_each_algorithm(&service, "later", 9), [LIMIT; 4]);
    assert_eq!(redis.keys().iter().filter(|key| key.contains("=later")).count(), 4);
}

#[test]
fn out_of_memory() {
    let cap = |bytes| move |redis: &mut Redis| _ = redis.cli(&["CONFIG", "SET", "maxmemory", bytes]);
    limits_hold_through(&mut Redis::start(), cap("1"), cap("0"));
}

#[test]
fn demoted_behind_an_unchanged_address() {
    let nobody = Redis::stopped(&[]);
    let demote = |redis: &mut Redis| _ = redis.cli(&["REPLICAOF", "127.0.0.1", &nobody.port()]);
    limits_hold_through(&mut Redis::start(), demote, |redis| _ = redis.cli(&["REPLICAOF", "NO", "ONE"]));
}

#[test]
fn flushed_scripts_are_sent_again_and_no_hit_counts_twice() {
    let redis = Redis::start();
    let service = connected(replica_of(&redis.url(), 1_000_000));
    let sent = under_load(
        &service,
        |_| call("fixed_window=a"),
        || (0..10).for_each(|_| _ = redis.cli(&["SCRIPT", "FLUSH"])),
    );
    assert_eq!(
        (remaining(&service, "fixed_window=a") as usize, fallbacks(&service)),
        (1_000_000 - sent, 0.0)
    );
}

#[test]
fn a_connection_that_was_closed_while_idle_costs_no_call() {
    let redis = Redis::start();
    let service = connected(replica_of(&redis.url(), 10).args(["--threads", "1"]));
    admitted(&service, &call("fixed_window=a"), 1);
    redis.cli(&["CLIENT", "KILL", "TYPE", "normal"]);
    service.get("/healthcheck");
    assert_eq!((remaining(&service, "fixed_window=a"), fallbacks(&service)), (9, 0.0));
}

#[test]
fn one_slow_reply_is_counted_and_changes_no_mode() {
    let redis = Redis::start();
    let service = connected(replica_of(&redis.url(), 1));
    assert_eq!(admitted(&service, &call("fixed_window=a"), 1), 1);

    redis.signal(Signal::STOP);
    let deadline = [("x-envoy-expected-rq-timeout-ms", &b"20"[..])];
    let body = br#"{"domain":"d","descriptors":[{"entries":[{"key":"fixed_window","value":"a"}]}]}"#;
    assert_eq!(crate::support::http::post(service.address("http"), "/json", &deadline, body).status, 429);
    redis.signal(Signal::CONT);

    assert_eq!((remaining(&service, "fixed_window=b"), fallbacks(&service)), (1, 1.0));
    assert_eq!(service.logged("Redis is unavailable").len(), 0);
}

#[test]
fn sentinel_fails_over() {
    let mut master = Redis::start();
    let replica = master.replica();
    let (sentinel, absent) = (master.sentinel(""), Redis::stopped(&[]));
    let service = connected(with_short_timeout(&format!(
        "redis+sentinel://{},{}/main",
        absent.address(),
        sentinel.address()
    )));
    assert_eq!(for_each_algorithm(&service, "spent", LIMIT), [LIMIT; 4]);
    wait_until("the counts to replicate", || replica.keys().len() == 4);
    wait_until("the Sentinel to see the replica", || {
        sentinel.cli(&["SENTINEL", "REPLICAS", "main"]).contains("master-link-status\nok")
    });

    under_load(&service, fresh_callers, || {
        master.kill();
        wait_for_mode(&service, true);
        assert_eq!(for_each_algorithm(&service, "spent", 3), [0; 4]);
        wait_for_mode(&service, false);
    });
    assert_eq!(for_each_algorithm(&service, "spent", 3), [0; 4]);
    assert_eq!(for_each_algorithm(&service, "later", 9), [LIMIT; 4]);
    assert_eq!(replica.keys().iter().filter(|key| key.contains("=later")).count(), 4);
    assert_eq!(service.logged("Redis has a new master")[0]["address"], replica.address().to_string());
}

#[test]
fn starting_first_limits_locally_until_redis_is_up() {
    let mut redis = Redis::stopped(&[]);
    let service = with_short_timeout(&redis.url()).start();
    let watchful = with_short_timeout(&redis.url()).args(["--health-needs-store"]).start();
    assert_eq!(for_each_algorithm(&service, "early", 9), [LIMIT; 4]);
    assert_eq!([&service, &watchful].map(|service| service.get("/healthcheck").status), [500; 2]);

    redis.restart();
    wait_for_mode(&service, false);
    for service in [&service, &watchful] {
        wait_until("health to follow Redis", || service.get("/healthcheck").status == 200);
    }
    admitted(&service, &call("fixed_window=a"), 1);
    assert_eq!(redis.keys().iter().filter(|key| key.contains("=a")).count(), 1);
}

#[test]
fn the_ports_open_while_redis_hangs_and_envoy_still_gets_refusals() {
    let redis = Redis::start();
    redis.signal(Signal::STOP);
    let rules =
        "domain: example\ndescriptors:\n  - {key: user, rate_limit: {unit: year, requests_per_unit: 2}}";
    let service = Service::builder().rules(rules).args(["--store", &redis.url()]).start();
    let envoy = Envoy::in_front_of(&service, crate::support::envoy::example_with_long_timeout());
    assert_eq!(envoy.statuses("/", &[("x-user", b"ada")], 3), [200, 200, 429]);
    assert_eq!(envoy.failed_calls(), 0);
}

#[test]
fn each_replica_can_take_a_share_of_what_is_left() {
    let mut redis = Redis::start();
    let service = connected(replica_of(&redis.url(), 100).args(["--expected-replicas", "4"]));
    assert_eq!(for_each_algorithm(&service, "ada", 20), [20; 4]);
    redis.kill();
    assert_eq!(for_each_algorithm(&service, "ada", 50), [20; 4]);
}

#[test]
fn allow_deny_and_error_do_what_they_say() {
    let redis = Redis::stopped(&[]);
    let client = |policy| {
        let service = replica_of(&redis.url(), 1).args(["--on-store-error", policy]).start();
        let client = service.grpc();
        assert_eq!(client.codes(&request("d", &["no_rule=a"]), 1), [Code::Ok], "{policy}");
        (service, client)
    };
    assert_eq!(client("allow").1.codes(&call("fixed_window=a"), 3), [Code::Ok; 3]);
    assert_eq!(client("deny").1.codes(&call("fixed_window=a"), 1), [Code::OverLimit]);
    let failure = client("error").1.try_call(&call("fixed_window=a"), Duration::from_secs(60)).unwrap_err();
    assert_eq!(failure.code(), tonic::Code::Unavailable);
}

#[test]
fn what_is_in_shadow_mode_never_fails_a_call() {
    let redis = Redis::stopped(&[]);
    let failing = || replica_of(&redis.url(), 1).args(["--on-store-error", "error"]);
    assert_eq!(admitted(&failing().start(), &call("leaky_bucket=in shadow mode"), 2), 2);
    assert_eq!(admitted(&failing().args(["--shadow-mode"]).start(), &call("fixed_window=a"), 2), 2);
}
