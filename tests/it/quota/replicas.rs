//! Dividing a limit among the gateways of several replicas.

use rustix::process::Signal;

use super::{Assigned::*, *};
use crate::support::{process::run, project_file, redis::Cluster, tool};

const LEASES: &str = "rl1:{quota}:leases:rl1:{example,tenant=a}:fw:1";

/// Two replicas with a busy and a quiet gateway, whose shares have settled.
fn settled(start: impl Fn() -> Service) -> ([Service; 2], [Gateway; 2]) {
    let replicas = [start(), start()];
    let [mut busy, mut quiet] = replicas.each_ref().map(Gateway::connect);
    assert_eq!(busy.begin(TENANT), Tokens(100.0, 100));
    quiet.begin(TENANT);
    quiet.expect(TENANT, Tokens(50.0, 50));
    busy.expect(TENANT, Tokens(50.0, 50));
    converge([&mut busy, &mut quiet], [250, 20], [76.0, 24.0]);
    (replicas, [busy, quiet])
}

fn lease_errors(service: &Service) -> f64 {
    service.metrics().value("ratelimitd_quota_lease_errors_total", &[])
}

/// Reports until `ended`, and checks meanwhile that the shares stay within the limit.
#[track_caller]
fn hold_until(what: &str, gateways: &mut [Gateway; 2], demands: [u64; 2], mut ended: impl FnMut() -> bool) {
    wait_until(what, || {
        let has_ended = ended();
        gateways.iter_mut().zip(demands).for_each(|(gateway, demand)| gateway.serve(TENANT, demand));
        let rates = gateways.each_mut().map(|gateway| gateway.rate(TENANT));
        assert!(rates[0] + rates[1] <= 100.001 && rates[0] > 70.0 && rates[1] > 20.0, "{rates:?}");
        has_ended
    });
}

#[test]
fn shares_follow_demand_across_replicas_and_no_key_is_left() {
    let redis = Redis::start();
    let (_replicas, [mut busy, mut quiet]) = settled(|| replica(&redis, &a_second(100)).start());
    converge([&mut busy, &mut quiet], [30, 250], [36.0, 64.0]);
    quiet.finish();
    converge([&mut busy], [250], [100.0]);
    assert_ne!(redis.cli(&["PTTL", LEASES]).trim(), "-1");
    busy.finish();
    wait_until("the leases to be given up", || !redis.keys().contains(&LEASES.to_owned()));
}

#[test]
fn a_replica_with_many_holders_gives_a_small_part_to_a_new_one() {
    let redis = Redis::start();
    let rules = per_tenant("name: all, count_by: [], unit: second, requests_per_unit: 100");
    let replicas = [(); 2].map(|()| replica(&redis, &rules).start());
    let [mut many, mut new] = replicas.each_ref().map(Gateway::connect);
    many.send(
        "example",
        (1..100).map(|number| gateway::usage(format!("tenant={number}"), 0, 1, 0)).collect(),
    );
    many.wait_for("tenant=1", |assigned| assigned != Deny);
    new.begin(TENANT);
    new.expect(TENANT, Tokens(1.0, 1));
    many.expect("tenant=1", Tokens(1.0, 1));
}

#[test]
fn shares_are_divided_on_a_cluster() {
    let cluster = Cluster::start();
    let builder = || Service::builder().rules(&a_second(100)).env("RATELIMITD_REDIS_TIMEOUT", "30s");
    settled(|| builder().env("RATELIMITD_STORE", cluster.url()).start());
}

#[test]
fn shares_hold_while_redis_is_gone_and_when_it_comes_back_empty() {
    let mut redis = Redis::start();
    let (replicas, mut gateways) = settled(|| replica(&redis, &a_second(100)).start());
    redis.kill();
    hold_until("failed renewals", &mut gateways, [250, 250], || {
        replicas.iter().all(|it| lease_errors(it) > 0.0)
    });
    (0..8).for_each(|_| gateways[1].serve(TENANT, 20));
    redis.restart();
    hold_until("both leases", &mut gateways, [250, 20], || redis.cli(&["HLEN", LEASES]).trim() == "2");
    let [busy, quiet] = &mut gateways;
    converge([busy, quiet], [250, 250], [50.0, 50.0]);
}

#[test]
fn a_new_bucket_is_limited_while_redis_is_slow_or_full() {
    let redis = Redis::start();
    let builder = replica(&redis, &a_second(100)).args(["--expected-replicas", "4"]);
    let service = builder.start();
    let mut gateway = Gateway::connect(&service);
    redis.signal(Signal::STOP);
    assert_eq!(gateway.begin(TENANT), Tokens(25.0, 25));
    redis.signal(Signal::CONT);
    converge([&mut gateway], [250], [100.0]);

    redis.cli(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(gateway.begin("tenant=b"), Tokens(25.0, 25));
    wait_until("a failed renewal", || lease_errors(&service) > 0.0);
    assert_eq!(gateway.report(TENANT, 5, 500, 750), Tokens(100.0, 100));
}

#[test]
fn a_longer_limit_is_still_spent_without_redis() {
    let mut redis = Redis::start();
    let service = replica(&redis, &a_decade(100)).start();
    let mut gateway = Gateway::connect(&service);
    assert_eq!(gateway.report(TENANT, 5, 60, 0), Allow);
    redis.kill();
    assert_eq!([gateway.report(TENANT, 5, 39, 0), gateway.report(TENANT, 5, 1, 0)], [Allow, Deny]);
}

#[test]
fn the_gateway_of_a_killed_replica_takes_its_share_along() {
    let redis = Redis::start();
    let ([first, second], [_, mut quiet]) = settled(|| replica(&redis, &a_second(100)).start());
    drop(first);
    let mut busy = Gateway::connect(&second);
    let Tokens(rate, _) = busy.report(TENANT, 5, 380, 870) else { panic!("no share") };
    assert!((70.0..=76.0).contains(&rate), "{rate}");
    converge([&mut busy, &mut quiet], [250, 250], [50.0, 50.0]);
}

#[test]
fn leases_of_version_1_are_honoured() {
    let redis = Redis::start();
    let commands = project_file("tests/fixtures/quota-leases-v1.txt");
    run(tool("redis-cli").args(["-h", "127.0.0.1", "-p", &redis.port()]), &commands).success();
    let service = replica(&redis, &a_second(100)).start();
    let mut gateway = Gateway::connect(&service);
    assert_eq!(gateway.begin(TENANT), Tokens(70.0, 70));
    assert_eq!(redis.cli(&["HLEN", LEASES]).trim(), "2", "the expired lease is removed");
}

#[test]
fn the_script_runs_on_lua_5_4() {
    Redis::start().run_lua_test("tests/it/quota/allotments.lua", "src/server/rlqs");
}
