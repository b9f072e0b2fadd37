//! A flood from a refused caller spares Redis, and changes no verdict.

use std::{thread, time::Duration};

use futures_util::future::join_all;

use super::{admitted, call, connected, fallbacks, remaining, replica_of};
use crate::support::{
    grpc::{Code, RUNTIME, Request, request},
    process::Signal,
    ratelimitd,
    redis::Redis,
    relay::Relay,
    service::Service,
    wait_until,
};

const AT_ONCE: usize = 20;

fn cached(service: &Service) -> usize {
    service.metrics().value("ratelimitd_store_cached_refusals_total", &[]) as usize
}

/// Returns how many of the calls were admitted.
fn burst(service: &Service, request: &Request) -> usize {
    let client = service.grpc();
    let answers = RUNTIME.block_on(join_all((0..AT_ONCE).map(|_| client.send(request))));
    answers.iter().filter(|answer| answer.overall_code() == Code::Ok).count()
}

/// Goes on until some more calls have been refused without Redis. Returns how many were sent and admitted.
fn flood(service: &Service, request: &Request) -> (usize, usize) {
    let (goal, mut sent, mut fitted) = (cached(service) + AT_ONCE, 0, 0);
    wait_until("refusals from the cache", || {
        for _ in 0..8 {
            (sent, fitted) = (sent + AT_ONCE, fitted + burst(service, request));
        }
        cached(service) >= goal
    });
    (sent, fitted)
}

fn reset(service: &Service, descriptor: &str) {
    let admin = service.address("admin").to_string();
    assert!(
        ratelimitd().args(["reset", "--admin", &admin, "d", descriptor]).output().unwrap().status.success()
    );
}

#[test]
fn exactly_the_limit_is_admitted_and_other_callers_are_not_affected() {
    let redis = Redis::start();
    let service = connected(replica_of(&redis.url(), 20));
    for algorithm in ["fixed_window", "sliding_window_log", "sliding_window_counter", "token_bucket"] {
        assert_eq!(flood(&service, &call(&format!("{algorithm}=ada"))).1, 20, "{algorithm}");
        assert_eq!(admitted(&service, &call(&format!("{algorithm}=bob")), 21), 20, "{algorithm}");
    }
    assert_eq!(fallbacks(&service), 0.0);
}

#[test]
fn refused_hits_that_count_reach_redis_and_come_before_a_refund() {
    let redis = Redis::start();
    let service = connected(replica_of(&redis.url(), 20).args(["--count-rejected", "always"]));
    let ada = call("fixed_window=ada");
    let (mut sent, _) = flood(&service, &ada);
    let stored = || redis.cli(&["GET", "rl1:{d,fixed_window=ada}:fw:315360000"]);
    wait_until("the refused hits", || stored().ends_with(&format!(" {sent}")));

    sent += flood(&service, &ada).0;
    let mut refund = ada.costing(sent as u64 - 15);
    refund.descriptors[0].is_negative_hits = true;
    service.grpc().call(&refund);
    wait_until("the count after the refund", || stored().ends_with(" 15"));
    assert_eq!(admitted(&service, &call("fixed_window=ada"), 6), 5);
}

#[test]
fn a_refund_waits_for_refused_hits_that_are_being_written() {
    let redis = Redis::start();
    let relay = Relay::to(redis.address());
    let service = connected(replica_of(&relay.url(), 20).args(["--count-rejected", "always"]));
    let scripts_run = || {
        let stats = redis.cli(&["INFO", "commandstats"]);
        stats.lines().find(|line| line.starts_with("cmdstat_evalsha:")).map(str::to_owned)
    };
    for user in ["ada", "bob", "eve"] {
        let request = call(&format!("fixed_window={user}"));
        let (sent, _) = flood(&service, &request);
        // The write reads the counter first, and the reply to that is slow.
        relay.delay(Duration::from_millis(200));
        let before = scripts_run();
        wait_until("the write to begin", || scripts_run() != before);
        let mut refund = request.clone().costing(sent as u64 - 15);
        refund.descriptors[0].is_negative_hits = true;
        service.grpc().call(&refund);
        relay.delay(Duration::ZERO);
        assert_eq!(admitted(&service, &request, 6), 5, "{user}");
    }
}

#[test]
fn by_default_a_flood_takes_a_fixed_window_only_one_past_its_limit() {
    let redis = Redis::start();
    let mut service = connected(replica_of(&redis.url(), 20));
    flood(&service, &call("fixed_window=ada"));
    service.process.signal(Signal::TERM);
    assert_eq!(service.process.wait().code, Some(0));
    assert!(redis.cli(&["GET", "rl1:{d,fixed_window=ada}:fw:315360000"]).ends_with(" 21"));
}

#[test]
fn a_reset_shows_at_once_on_its_replica_and_soon_on_another() {
    let redis = Redis::start();
    let [flooded, other] = [(); 2].map(|()| connected(replica_of(&redis.url(), 20)));
    let ada = call("token_bucket=ada");
    flood(&flooded, &ada);
    reset(&flooded, "token_bucket=ada");
    assert_eq!(admitted(&flooded, &ada, 1), 1);

    flood(&flooded, &ada);
    let fitted = thread::scope(|scope| {
        scope.spawn(|| reset(&other, "token_bucket=ada"));
        let mut fitted = 0;
        wait_until("the reset to show", || {
            fitted += burst(&flooded, &ada);
            fitted >= 20
        });
        fitted
    });
    assert_eq!(fitted + burst(&flooded, &ada), 20);
}

#[test]
fn a_counter_with_room_that_counts_every_call_is_charged_at_once() {
    let redis = Redis::start();
    let rules = "{domain: d, descriptors: [{key: user, rate_limit: {unit: year, requests_per_unit: 1}}, \
                 {key: all, rate_limit: {unit: year, requests_per_unit: 5000, count_rejected: always}}]}";
    let service = connected(replica_of(&redis.url(), 0).rules(rules));
    let fitted: usize = (0..20).map(|_| burst(&service, &request("d", &["user=ada", "all=1"]))).sum();
    assert_eq!((fitted, cached(&service), remaining(&service, "all=1")), (1, 0, 4_600));
}

#[test]
fn a_flood_is_still_refused_when_redis_goes() {
    let mut redis = Redis::start();
    let service = connected(replica_of(&redis.url(), 20));
    let ada = call("fixed_window=ada");
    flood(&service, &ada);
    redis.kill();
    wait_until("calls to be decided without Redis", || {
        assert_eq!(burst(&service, &ada), 0);
        fallbacks(&service) > 0.0
    });
}
