//! Limits stay shared when Redis is slow, far, flapping or full, and the service says when they are not.

use std::{thread, time::Duration};

use serde_json::{Value, json};

use super::{
    ALGORITHMS, admitted, call, connected, fallbacks, remaining, replica_of, under_load, wait_for_mode,
};
use crate::support::{
    grpc::{Code, request},
    http,
    process::Signal,
    redis::{Redis, Twemproxy},
    relay::Relay,
    service::Service,
    wait_for, wait_until,
};

/// Over HTTP, whose client does not give up at the deadline that it states.
fn is_admitted_within_20_ms(service: &Service, key: &str) -> bool {
    let body =
        json!({"domain": "d", "descriptors": [{"entries": [{"key": key, "value": "ada"}]}]}).to_string();
    let deadline = [("x-envoy-expected-rq-timeout-ms", &b"20"[..])];
    http::post(service.address("http"), "/json", &deadline, body.as_bytes()).status == 200
}

fn refund(descriptors: &[&str], hits: u64) -> crate::support::grpc::Request {
    let mut refund = request("d", descriptors).costing(hits);
    refund.descriptors[0].is_negative_hits = true;
    refund
}

#[test]
fn replicas_far_from_redis_share_the_limit_and_say_what_is_wrong() {
    let redis = Redis::start();
    let relay = Relay::to(redis.address());
    let replicas = [(); 3].map(|()| connected(replica_of(&relay.url(), 100).args(["--health-needs-store"])));
    relay.delay(Duration::from_millis(50));

    let mut fitted =
        (0..240).filter(|number| is_admitted_within_20_ms(&replicas[number % 3], "token_bucket")).count();
    let line = wait_for("the warning", || {
        fitted += usize::from(is_admitted_within_20_ms(&replicas[0], "token_bucket"));
        replicas[0].logged("calls are being decided without Redis").pop()
    });
    assert!((100..=130).contains(&fitted), "{fitted}");
    assert!(
        line["cause"].as_str().unwrap().ends_with("ms, but the gateway's deadline leaves 12 ms"),
        "{line}"
    );
    let status: Value =
        serde_json::from_str(&http::get(replicas[0].address("admin"), "/api/status", &[]).body).unwrap();
    assert!(status["store"]["trouble"].as_str().unwrap().contains("`timeout`"), "{status}");
    assert_eq!(replicas[0].metrics().value("ratelimitd_store_degraded", &[]), 1.0);
    assert_eq!(replicas[0].get("/healthcheck").status, 200);
}

#[test]
fn a_lone_replica_admits_exactly_the_limit_through_eight_outages() {
    let redis = Redis::start();
    let relay = Relay::to(redis.address());
    let service = connected(replica_of(&relay.url(), 100));
    let round = |times| {
        [0, 1, 2, 3]
            .map(|algorithm| admitted(&service, &call(&format!("{}=ada", ALGORITHMS[algorithm])), times))
    };
    let mut rounds = Vec::new();
    for _ in 0..8 {
        relay.cut();
        rounds.push(round(15));
        relay.delay(Duration::ZERO);
        wait_until("Redis to answer again", || {
            let before = fallbacks(&service);
            remaining(&service, "fixed_window=other");
            fallbacks(&service) == before
        });
        rounds.push(round(5));
    }
    assert_eq!(
        [0, 1, 2, 3].map(|algorithm| rounds.iter().map(|round| round[algorithm]).sum::<usize>()),
        [100; 4]
    );
}

#[test]
fn every_algorithm_gets_the_hits_and_refunds_of_two_replicas_back_once() {
    for layout in ["native", "envoy"] {
        let redis = Redis::start();
        let relay = Relay::to(redis.address());
        let rules = super::rules(100).replace(
            "unit_multiplier: 10, requests_per_unit: 100, algorithm: fixed",
            "requests_per_unit: 100, algorithm: fixed",
        );
        let replica = |url: &str| connected(replica_of(url, 0).rules(&rules).args(["--redis-keys", layout]));
        let (replicas, witness) = ([replica(&relay.url()), replica(&relay.url())], replica(&redis.url()));
        let descriptors = |user| ALGORITHMS.map(|algorithm| format!("{algorithm}={user}"));
        for descriptor in descriptors("ada").iter().chain(&descriptors("bob")) {
            admitted(&replicas[0], &call(descriptor), 10);
        }

        relay.cut();
        for replica in &replicas {
            // What is sent before a replica knows of the outage may have run, and is never sent again.
            wait_until("the outage to be noticed", || {
                remaining(replica, "fixed_window=other");
                !replica.logged("Redis is unavailable").is_empty()
            });
        }
        for (ada, bob) in descriptors("ada").iter().zip(descriptors("bob")) {
            (0..12).for_each(|number| _ = admitted(&replicas[number % 2], &call(ada), 1));
            admitted(&replicas[0], &refund(&[&bob], 4), 1);
        }
        relay.delay(Duration::ZERO);
        let left =
            || [descriptors("ada"), descriptors("bob")].map(|all| all.map(|it| remaining(&witness, &it)));
        wait_until("the write-back", || left() == [[78; 5], [94; 5]]);
        replicas.iter().for_each(|replica| wait_for_mode(replica, false));
        assert_eq!(left(), [[78; 5], [94; 5]]);

        // Each hit of the log has its own time, and they are numbered in that order.
        let log = redis.keys().into_iter().find(|key| key.contains("log=ada")).unwrap();
        assert_eq!(
            redis.cli(&["ZRANGE", &log, "0", "-1"]),
            Vec::from_iter((0..22).map(|number| format!("{number}:1"))).join("\n")
        );
    }
}

#[test]
fn a_redis_that_is_full_off_and_on_changes_the_mode_once_and_loses_no_hit() {
    let redis = Redis::start();
    let service = connected(replica_of(&redis.url(), 100_000));
    let sent = under_load(
        &service,
        |_| call("fixed_window=ada"),
        || {
            for _ in 0..10 {
                let before = fallbacks(&service);
                redis.cli(&["CONFIG", "SET", "maxmemory", "1"]);
                wait_until("calls to be refused by Redis", || fallbacks(&service) > before + 10.0);
                redis.cli(&["CONFIG", "SET", "maxmemory", "0"]);
            }
        },
    );
    wait_for_mode(&service, false);
    let lines = service.logged("Redis is unavailable");
    assert!(lines.len() == 1 && lines[0]["remedy"].as_str().unwrap().contains("maxmemory"), "{lines:?}");
    assert!(redis.cli(&["GET", &redis.keys()[0]]).ends_with(&format!(" {sent}")));
}

#[test]
fn shards_behind_one_address_are_found_by_their_crossslot_error() {
    let redis = Redis::start_with(&[
        "--cluster-enabled",
        "yes",
        "--cluster-port",
        &crate::support::redis::unused_port().to_string(),
    ]);
    redis.cli(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    wait_until("the slots to be served", || redis.cli(&["CLUSTER", "INFO"]).contains("state:ok"));
    let service = connected(replica_of(&redis.url(), 3));
    let press = |user| {
        admitted(
            &service,
            &request("d", &[&format!("token_bucket={user}"), &format!("fixed_window={user}")]),
            9,
        )
    };
    let fitted = thread::scope(|scope| {
        [0, 1, 2, 3, 4, 5].map(|user| scope.spawn(move || press(user))).map(|it| it.join().unwrap())
    });
    assert_eq!((fitted, fallbacks(&service)), ([3; 6], 0.0));
    assert_eq!(service.process.stderr().matches("CROSSSLOT").count(), 1);
}

#[test]
fn behind_twemproxy_a_dead_shard_costs_only_its_own_counters() {
    for dead in 0..3 {
        let mut proxy = Twemproxy::start();
        let replicas = [(); 2].map(|()| {
            connected(replica_of(&proxy.url(), 2).args(["--redis-proxy", "--expected-replicas", "1"]))
        });
        proxy.shards[dead].kill();
        let on_both = |user| {
            replicas.iter().map(|replica| admitted(replica, &call(&format!("token_bucket={user}")), 3)).sum()
        };
        let totals: Vec<usize> = (0..24).map(on_both).collect();
        let living = (0..3)
            .filter(|&shard| shard != dead)
            .map(|shard| proxy.shards[shard].keys().len())
            .sum::<usize>();
        assert_eq!(totals.iter().filter(|&&total| total == 2).count(), living, "{totals:?}");
        assert!(living > 8 && totals.iter().all(|total| [2, 4].contains(total)), "{totals:?}");
        wait_for_mode(&replicas[0], true);
    }
}

#[test]
fn a_mistake_in_the_set_up_is_logged_as_an_error_with_its_remedy() {
    let (locked, plain) = (Redis::start_with(&["--requirepass", "right"]), Redis::start());
    let (sentinel, locked_sentinel) = (plain.sentinel(""), plain.sentinel("requirepass right"));
    for (url, remedy) in [
        (format!("redis://:wrong@{}", locked.address()), "--redis-password-file"),
        (format!("redis+cluster://{}", plain.address()), "the scheme"),
        (format!("redis+sentinel://{}/main", plain.address()), "the scheme"),
        (sentinel.url(), "the scheme"),
        (format!("redis+sentinel://{}/main", locked_sentinel.address()), "sentinel_password"),
    ] {
        let service = replica_of(&url, 1).args(["--log-level", "error"]).spawn();
        let line = wait_for("the error", || service.logged("Redis is unavailable").pop());
        assert!(line["level"] == "ERROR" && line["remedy"].as_str().unwrap().contains(remedy), "{line}");
    }
}

#[test]
fn no_hit_is_sent_to_a_balancer_that_accepts_connections_and_has_no_server() {
    let redis = Redis::start();
    let relay = Relay::to(redis.address());
    let (service, other) =
        (connected(replica_of(&relay.url(), 100)), connected(replica_of(&redis.url(), 100)));
    assert_eq!(admitted(&service, &call("fixed_window=ada"), 1), 1);
    relay.cut();
    // This one may go into the old connection.
    admitted(&service, &call("fixed_window=bo"), 1);
    assert_eq!(admitted(&service, &call("fixed_window=ada"), 20), 20);
    relay.delay(Duration::ZERO);
    wait_until("all hits to be written back", || remaining(&other, "fixed_window=ada") == 79);
}

#[test]
fn in_an_outage_a_log_lets_go_of_each_hit_at_its_own_time() {
    let mut redis = Redis::start();
    let rules = "{domain: d, descriptors: [{key: user, rate_limit: {algorithm: sliding_window_log, unit: day, \
                 requests_per_unit: 3, count_rejected: never}}]}";
    let service = connected(replica_of(&redis.url(), 0).rules(rules));
    let now: u64 = redis.cli(&["TIME"]).lines().next().unwrap().parse().unwrap();
    for (number, hours_ago) in [23, 12, 1].into_iter().enumerate() {
        let time = (now - hours_ago * 3_600) * 1_000_000;
        redis.cli(&["ZADD", "rl1:{d,user=ada}:sl:86400", &time.to_string(), &format!("{number}:1")]);
    }
    assert_eq!(remaining(&service, "user=ada"), 0);
    redis.kill();
    let hours_to_wait = |hits| {
        let answer = service.grpc().call(&call("user=ada").costing(hits));
        (answer.statuses[0].duration_until_reset.unwrap().seconds + 1_800) / 3_600
    };
    assert_eq!([1, 2, 3].map(hours_to_wait), [1, 12, 23]);
}

#[test]
fn undoing_a_refund_puts_back_only_what_it_took() {
    let (main, absent) = (Redis::start(), Redis::stopped(&[]));
    let rules = super::rules(1_000) + "  - {key: fast, rate_limit: {unit: second, requests_per_unit: 9}}\n";
    let failing = ["--on-store-error", "error", "--redis-per-second", &absent.url()];
    let service = replica_of(&main.url(), 0).rules(&rules).args(failing).start();
    let (client, long) = (service.grpc(), Duration::from_secs(400_000_000));
    wait_until("the main server", || client.try_call(&call("fixed_window=other"), long).is_ok());
    for descriptor in ALGORITHMS.map(|algorithm| format!("{algorithm}=ada")) {
        admitted(&service, &call(&descriptor), 3);
        assert!(client.try_call(&refund(&[&descriptor, "fast=ada"], 100), long).is_err());
        assert_eq!(remaining(&service, &descriptor), 997, "{descriptor}");
    }
}

#[test]
fn with_a_sync_interval_calls_never_wait_and_counts_are_still_shared() {
    let redis = Redis::start();
    let replicas =
        [(); 2].map(|()| connected(replica_of(&redis.url(), 10).args(["--sync-interval", "20ms"])));
    let descriptors = ALGORITHMS.map(|algorithm| format!("{algorithm}=ada"));
    let is_left =
        |replica: &Service, hits| descriptors.iter().filter(|it| remaining(replica, it) == hits).count() == 5;

    redis.signal(Signal::STOP);
    descriptors.iter().for_each(|descriptor| assert_eq!(admitted(&replicas[0], &call(descriptor), 7), 7));
    redis.signal(Signal::CONT);
    wait_until("the other replica to learn of the hits", || is_left(&replicas[1], 3));
    descriptors.iter().for_each(|descriptor| _ = admitted(&replicas[1], &refund(&[descriptor], 2), 1));
    wait_until("the first replica to learn of the refunds", || is_left(&replicas[0], 5));
    assert_eq!(replicas[0].grpc().call(&call("token_bucket=ada").costing(6)).overall_code(), Code::OverLimit);
}

#[test]
fn a_replica_that_stops_writes_back_what_it_holds() {
    let redis = Redis::start();
    let mut leaving = connected(replica_of(&redis.url(), 10).args(["--sync-interval", "1h"]));
    admitted(&leaving, &call("fixed_window=ada"), 4);
    leaving.process.signal(Signal::TERM);
    assert_eq!(leaving.process.wait().code, Some(0));
    assert!(redis.cli(&["GET", &redis.keys()[0]]).ends_with(" 4"));
}

#[test]
fn with_a_sync_interval_redis_may_be_further_away_than_a_call_would_wait() {
    let redis = Redis::start();
    let relay = Relay::to(redis.address());
    relay.delay(Duration::from_millis(40));
    let builder = replica_of(&relay.url(), 10).env("RATELIMITD_REDIS_TIMEOUT", "10ms");
    let service = connected(builder.args(["--sync-interval", "20ms"]));
    wait_until("a hit to reach Redis", || {
        admitted(&service, &call("fixed_window=ada"), 1);
        !redis.keys().is_empty()
    });
}
