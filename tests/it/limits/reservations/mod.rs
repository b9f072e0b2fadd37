//! Limits with `reserve`, in running services.

mod agreement;
mod outages;
mod properties;
mod usage;

use std::thread;

use serde_json::json;

use super::*;
use crate::support::{
    redis::{Cluster, Redis},
    temp_dir,
};

/// No window's edge falls into a test, and nothing refills.
const RULES: &str = "
    domain: d
    descriptors:
      - {key: team, rate_limit: {unit: year, timezone: UTC, requests_per_unit: 1000, reserve: true}}
      - {key: org, rate_limit: {algorithm: token_bucket, unit: year, requests_per_unit: 1, burst: 1000, reserve: true}}
      - {key: brief, rate_limit: {unit: year, timezone: UTC, requests_per_unit: 1000, reserve: true, lease: 1ms}}
      - {key: job, rate_limit: {algorithm: concurrency, max_in_flight: 1000}}
      - {key: closed, rate_limit: {unit: day, requests_per_unit: 0}}";

/// The token, if the call is admitted.
fn try_reserve(service: &Service, descriptors: &[&str], estimate: u64) -> Option<String> {
    lease_of(&service.grpc().call(&request("d", descriptors).costing(estimate)))
}

fn reserve(service: &Service, descriptor: &str, estimate: u64) -> String {
    try_reserve(service, &[descriptor], estimate).expect("a reservation")
}

fn settle(service: &Service, descriptor: &str, token: &str, cost: u64) {
    let call = request("d", &[&format!("{descriptor},ratelimitd.lease={token}")]).costing(cost);
    let answer = service.grpc().call(&call);
    assert_eq!((answer.overall_code(), answer.statuses[0].code()), (Code::Ok, Code::Ok));
}

/// The hits in use, and how many of them are estimates that can still be settled.
fn used_and_held(service: &Service, descriptor: &str) -> [u64; 2] {
    let counter = explained(service, descriptor)["counter"].take();
    ["used", "held"].map(|field| counter[field].as_u64().expect(field))
}

fn ended(service: &Service, outcome: &str) -> f64 {
    service.metrics().value("ratelimitd_reservations_total", &[("outcome", outcome)])
}

fn settles_once_up_or_down(first: &Service, second: &Service) {
    for caller in ["team=a", "org=a"] {
        let tokens = [300, 300, 300].map(|estimate| reserve(first, caller, estimate));
        assert_eq!(try_reserve(second, &[caller], 300), None);
        assert_eq!(used_and_held(second, caller), [900, 900]);
        for (token, cost, expected) in [(&tokens[0], 40, [640, 600]), (&tokens[1], 0, [340, 300])] {
            settle(second, caller, token, cost);
            settle(first, caller, token, 7);
            assert_eq!(used_and_held(first, caller), expected, "{caller}");
        }
        settle(second, caller, &tokens[2], 1_500);
        assert_eq!(used_and_held(first, caller), [1_540, 0], "a cost counts even past the limit");
    }
}

fn one_token_covers_a_call_and_no_other(first: &Service, second: &Service) {
    let all = ["team=b", "org=b", "job=b"];
    let free_of_all = || all.map(|caller| free(first, caller));
    assert_eq!(try_reserve(first, &["team=b", "org=b", "job=b", "closed=door"], 100), None);
    assert_eq!((free_of_all(), used_and_held(first, "team=b")), ([1_000; 3], [0, 0]));

    reserve(first, "team=other", 100);
    let token = try_reserve(first, &all, 100).unwrap();
    for place in (0..token.len()).step_by(5).chain([token.len() - 1]) {
        let mut altered = token.clone();
        altered.replace_range(place..=place, if token[place..].starts_with('1') { "A" } else { "1" });
        settle(second, "team=b", &altered, 0);
    }
    settle(second, "team=b", "nonsense", 0);
    assert_eq!(free_of_all(), [900; 3]);

    settle(second, "team=other", &token, 0);
    assert_eq!((free(first, "team=other"), free_of_all()), (900, [900, 900, 1_000]));
    settle(second, "team=b", &token, 10);
    settle(first, "org=b", &token, 20);
    assert_eq!(free_of_all(), [990, 980, 1_000]);
}

fn calls_at_once_stay_within_the_budget(replicas: [&Service; 2]) {
    let tokens: Vec<_> = thread::scope(|scope| {
        let calls = Vec::from_iter(
            (0..16).map(|n| scope.spawn(move || try_reserve(replicas[n % 2], &["team=c"], 200))),
        );
        calls.into_iter().filter_map(|call| call.join().unwrap()).collect()
    });
    assert_eq!(tokens.len(), 5);
    thread::scope(|scope| {
        for (token, replica) in tokens.iter().flat_map(|token| replicas.map(|replica| (token, replica))) {
            scope.spawn(move || settle(replica, "team=c", token, 150));
        }
    });
    assert_eq!(free(replicas[0], "team=c"), 250);
}

fn counts_an_estimate_that_nobody_settles(first: &Service, second: &Service) {
    let token = reserve(first, "brief=a", 100);
    wait_until("the lease to end", || used_and_held(second, "brief=a") == [100, 0]);
    // A replica's idea of Redis's time can lag by milliseconds, so an earlier settlement could still be accepted.
    wait_until("it to be counted", || ended(first, "unsettled") == 1.0);
    settle(second, "brief=a", &token, 0);
    assert_eq!(free(first, "brief=a"), 900);
}

fn work_on(first: &Service, second: &Service) {
    settles_once_up_or_down(first, second);
    one_token_covers_a_call_and_no_other(first, second);
    calls_at_once_stay_within_the_budget([first, second]);
    counts_an_estimate_that_nobody_settles(first, second);
}

fn work_on_two_replicas(url: &str, args: &[&str]) {
    let [first, second] = [(); 2].map(|()| connected(on_redis(RULES, url).args(args)));
    work_on(&first, &second);
    assert_eq!(ended(&first, "settled") + ended(&second, "settled"), 13.0);
}

#[test]
fn they_work_in_memory() {
    let service = Service::with_rules(RULES);
    work_on(&service, &service);
    assert_eq!(ended(&service, "settled"), 13.0);
}

#[test]
fn they_work_across_replicas() {
    work_on_two_replicas(&Redis::start().url(), &[]);
}

#[test]
fn they_work_on_a_cluster() {
    work_on_two_replicas(&Cluster::start().url(), &[]);
}

#[test]
fn they_work_where_other_calls_do_not_wait_for_redis() {
    work_on_two_replicas(&Redis::start().url(), &["--sync-interval", "50ms", "--redis-keys", "envoy"]);
}

#[test]
fn a_cost_that_is_negative_absent_or_huge_lowers_nothing() {
    let redis = Redis::start();
    for service in [Service::with_rules(RULES), connected(on_redis(RULES, &redis.url()))] {
        let send = |entries: Value, mut descriptor: Value| {
            descriptor["entries"] = entries;
            service.post_json(json!({"domain": "d", "descriptors": [descriptor]})).json()
        };
        let team = json!({"key": "team", "value": "a"});
        let huge = json!({"hitsAddend": u64::MAX.to_string()});
        let costs = [json!({"hitsAddend": 50, "isNegativeHits": true}), json!({}), huge.clone(), huge];
        let tokens = [(); 4]
            .map(|()| send(json!([team]), json!({"hitsAddend": 100}))["dynamicMetadata"]["lease"].take());
        for ((token, cost), used) in tokens.iter().zip(costs).zip([400, 400, 1 << 52, 1 << 52]) {
            let answer = send(json!([team, {"key": "ratelimitd.lease", "value": token}]), cost);
            assert_eq!((&answer["overallCode"], used_and_held(&service, "team=a")[0]), (&json!("OK"), used));
        }
        assert_eq!([ended(&service, "unsettled"), ended(&service, "settled")], [2.0, 2.0]);
    }
}

#[test]
fn one_in_memory_is_settled_after_a_restart() {
    let folder = temp_dir();
    let service = with_state_dir(RULES, folder.path());
    let [settled, open] = [(); 2].map(|()| try_reserve(&service, &["team=a", "org=a"], 300).unwrap());
    settle(&service, "team=a", &settled, 100);
    settle(&service, "org=a", &settled, 100);
    stop(service);

    let service = with_state_dir(RULES, folder.path());
    for caller in ["team=a", "org=a"] {
        settle(&service, caller, &settled, 0);
        settle(&service, caller, &open, 50);
        assert_eq!(used_and_held(&service, caller), [150, 0]);
    }
}

#[test]
fn a_caller_who_is_blocked_meanwhile_still_pays_and_a_reset_ends_what_is_held() {
    let redis = Redis::start();
    for service in [Service::with_rules(RULES), connected(on_redis(RULES, &redis.url()))] {
        let before_reset = reserve(&service, "team=a", 500);
        command(&service, "reset", "team=a");
        let token = reserve(&service, "team=a", 100);
        let override_ = |method, body| {
            http::send(
                method,
                service.address("admin"),
                "/api/overrides/b",
                &[("content-type", b"application/json")],
                body,
            )
        };
        override_("PUT", Some(br#"{"domain": "d", "match": "team=a", "mode": "block"}"#));
        assert_eq!(try_reserve(&service, &["team=a"], 1), None);
        settle(&service, "team=a", &token, 300);
        settle(&service, "team=a", &before_reset, 0);
        override_("DELETE", None);
        assert_eq!(free(&service, "team=a"), 700);
    }
}
