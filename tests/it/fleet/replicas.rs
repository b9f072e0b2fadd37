//! The list of replicas, and what it points out.

use std::time::Duration;

use serde_json::json;

use super::{RULES, call, name, reload, replica, wait_for_rows, wait_for_whole_fleet};
use crate::{
    status::{api, ask},
    support::{
        grpc::request, process::Signal, redis::Redis, relay::Relay, service::RULE_FILE, wait_until,
        write_file,
    },
};

#[test]
fn one_whose_rules_differ_or_did_not_load_is_pointed_out() {
    let redis = Redis::start();
    let [a, b] = ["a", "b"].map(|host| replica(&redis.url(), host).start());
    let elsewhere = replica(&redis.url(), "c").file("other.yaml", format!("# The same\n{RULES}"));
    let c = elsewhere.args(["--rules", "other.yaml"]).start();
    let fields = ["/name", "/this", "/version", "/rules_hash", "/store/kind", "/problems"];
    let (version, hash) = (crate::support::version(), api(&a, "status")["rules_hash"].take());
    let rows = [(&a, true), (&b, false), (&c, false)]
        .map(|(it, this)| json!([name(it), this, version, hash, "redis", []]));
    wait_for_rows(&a, "replicas", "replicas", &fields, json!(rows));

    reload(&b, &RULES.replace("per_unit: 100", "per_unit: 10"));
    write_file(&a.path(RULE_FILE), "domain: [");
    let problems = json!([
        [false, "its last reload failed for shop"],
        [true, "its rules differ from those of the others"],
        [false, null]
    ]);
    wait_for_rows(&c, "replicas", "replicas", &["/rules_differ", "/problems/0"], problems);
    let table = ask(&c, &["replicas"]).success();
    assert!(
        table.lines().nth(2).unwrap().contains("its rules differ") && table.ends_with("  ok\n"),
        "{table}"
    );
    assert!(ask(&c, &["rules", "--replica", &name(&b)]).stderr.contains("has other rules"));
}

#[test]
fn one_that_hangs_is_quiet_and_one_that_stops_leaves_only_its_refusals() {
    let redis = Redis::start();
    let [a, hanging, mut stopping] = ["a", "b", "c"].map(|host| replica(&redis.url(), host).start());
    wait_for_whole_fleet(&a, 3);
    let hanging_name = name(&hanging);
    call(&stopping, "user=ann", 5);
    wait_for_rows(&a, "refused?scope=all", "callers", &["/refused"], json!([[3]]));
    hanging.process.signal(Signal::STOP);
    stopping.process.signal(Signal::TERM);
    stopping.process.wait();

    wait_for_rows(&a, "replicas", "replicas", &["/quiet"], json!([[false], [true]]));
    let refused = api(&a, "refused?scope=all");
    assert_eq!((&refused["callers"][0]["refused"], &refused["fleet"]["partial"]), (&json!(3), &json!(true)));
    assert!(ask(&a, &["refused"]).stderr.contains(&format!("{hanging_name} has gone quiet")));
    hanging.process.signal(Signal::CONT);
    wait_for_whole_fleet(&a, 2);
}

#[test]
fn one_that_decides_without_redis_is_degraded() {
    let redis = Redis::start();
    let relay = Relay::to(redis.address());
    let (a, far) = (replica(&redis.url(), "a").start(), replica(&relay.url(), "b").start());
    wait_for_whole_fleet(&a, 2);
    // Redis answers in time for summaries, and too late for calls.
    relay.delay(Duration::from_millis(300));
    let (client, ann) = (far.grpc(), request("shop", &["user=ann"]));
    wait_until("it to be pointed out", || {
        let _ = client.try_call(&ann, Duration::from_millis(200));
        let row = &api(&a, "replicas")["replicas"][1];
        row["degraded"] == true && row["problems"].to_string().contains("it is degraded: Redis")
    });
}
