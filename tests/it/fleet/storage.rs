//! Summaries on each kind of Redis, and while Redis is gone, full or closed to scripts.

use std::{collections::BTreeMap, io::Write};

use flate2::{Compression, write::GzEncoder};
use serde_json::json;

use super::{call, name, pick, replica, wait_for_rows, wait_for_whole_fleet};
use crate::{
    status::{api, ask},
    support::{
        grpc::{Code, request},
        http,
        lua54::Lua54Server,
        process::Signal,
        project_file,
        redis::{Cluster, Redis, Release, Twemproxy},
        service::Service,
        wait_until,
    },
};

#[track_caller]
fn assert_shared(url: &str, flags: &[&str]) {
    let [a, b] = ["a", "b"].map(|host| replica(url, host).args(flags).start());
    call(&a, "ip=192.0.2.1", 3);
    wait_for_rows(
        &b,
        "refused?scope=all",
        "callers",
        &["/descriptor", "/refused"],
        json!([["ip=192.0.2.1", 3]]),
    );
    wait_for_whole_fleet(&a, 2);
}

#[test]
fn summaries_work_on_a_cluster() {
    assert_shared(&Cluster::start().url(), &[]);
}

#[test]
fn summaries_work_through_a_proxy() {
    assert_shared(&Twemproxy::start().url(), &["--redis-proxy"]);
}

#[test]
fn a_proxy_without_a_hash_tag_shows_every_replica() {
    let proxy = Twemproxy::without_hash_tag();
    let replicas =
        ["a", "b", "c", "d"].map(|host| replica(&proxy.url(), host).args(["--redis-proxy"]).start());
    for service in &replicas {
        call(service, "ip=192.0.2.1", 1);
    }
    wait_for_rows(&replicas[0], "refused?scope=all", "callers", &["/refused"], json!([[4]]));
}

#[test]
fn summaries_work_on_lua_5_4() {
    assert_shared(&Lua54Server::start().url(), &[]);
}

#[test]
fn summaries_work_on_the_oldest_redis_with_the_documented_permissions_and_expire() {
    let (redis, docs) = (Redis::start_release(Release::Oldest, &[]), project_file("docs/redis.md"));
    let acl = docs.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    assert_eq!(redis.cli(&acl.split(' ').collect::<Vec<_>>()), "OK");
    assert_shared(&format!("redis://ratelimitd:PASSWORD@{}", redis.address()), &[]);
    let keys = redis.cli(&["KEYS", "rl1:{fleet}:*"]);
    let lives: Vec<i64> = keys.lines().map(|key| redis.cli(&["TTL", key]).parse().unwrap()).collect();
    assert!(lives.len() == 3 && lives.iter().all(|seconds| (1..=3_600).contains(seconds)), "{lives:?}");
}

#[test]
fn an_idle_replica_sends_only_its_heartbeat() {
    let redis = Redis::start();
    let _service = replica(&redis.url(), "a").start();
    wait_until("three summaries", || redis.calls_of("pexpire") >= 4 * 2);
    let stats = redis.cli(&["INFO", "commandstats"]);
    let calls = |command: &str| -> u64 {
        stats
            .split(&format!("cmdstat_{command}:calls="))
            .nth(1)
            .unwrap()
            .split(',')
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    // Beside the heartbeats, the five sections and the last good rules are written once.
    assert_eq!(calls("hset"), calls("pexpire") / 2 + 5 + 1);
}

#[track_caller]
fn wait_for_only_this(service: &Service) {
    wait_until("a partial answer", || {
        let fleet = api(service, "refused?scope=all")["fleet"].take();
        fleet["partial"] == true && fleet["replicas"] == 1
    });
}

#[test]
fn while_redis_hangs_or_is_gone_answers_are_partial_and_afterwards_whole() {
    let mut redis = Redis::start();
    let [a, b] = ["a", "b"].map(|host| replica(&redis.url(), host).start());
    call(&a, "ip=192.0.2.1", 1);
    call(&b, "ip=192.0.2.1", 2);
    wait_for_rows(&a, "refused?scope=all", "callers", &["/refused"], json!([[3]]));

    redis.signal(Signal::STOP);
    wait_for_only_this(&a);
    redis.kill();
    let asked = ask(&a, &["refused"]);
    assert!(asked.stderr.contains("only this replica") && asked.stdout.contains("ip=192.0.2.1"), "{asked:?}");
    assert!(api(&a, "changes?scope=all")["warning"].as_str().unwrap().contains("overrides cannot be read"));
    assert_eq!(http::get(a.address("admin"), &format!("/api/rules?replica={}", name(&b)), &[]).status, 503);

    redis.restart();
    wait_for_rows(&a, "refused?scope=all", "callers", &["/refused"], json!([[3]]));
    redis.cli(&["FLUSHALL"]);
    wait_until("the summaries", || {
        redis.cli(&["KEYS", "*:summary:*"]).lines().filter(|key| redis.cli(&["HLEN", key]) == "5").count()
            == 2
    });
}

#[test]
fn a_full_redis_takes_no_summary_and_the_answer_says_so() {
    let redis = Redis::start_with(&["--maxmemory", "1"]);
    let service = replica(&redis.url(), "a").start();
    assert_eq!(
        service.grpc().codes(&request("shop", &["user=ann"]), 3),
        [Code::Ok, Code::Ok, Code::OverLimit]
    );
    wait_for_only_this(&service);
    assert_eq!(redis.cli(&["DBSIZE"]), "0");
    redis.cli(&["CONFIG", "SET", "maxmemory", "0"]);
    wait_for_whole_fleet(&service, 1);
}

#[test]
fn on_the_go_services_permissions_limits_are_unharmed() {
    let redis = Redis::start();
    redis.cli(&["ACL", "SETUSER", "go", "on", ">secret", "~*", "+incrby", "+expire", "+get", "+ping"]);
    let flags = ["--redis-keys", "envoy", "--count-rejected", "always"];
    let service = replica(&format!("redis://go:secret@{}", redis.address()), "a").args(flags).start();
    wait_until("some summaries to be refused", || {
        api(&service, "status")["uptime_seconds"].as_u64() > Some(7)
    });
    call(&service, "tier=free,user=ann", 1);
    wait_for_only_this(&service);
    assert_eq!(
        (redis.calls_of("incrby"), service.metrics().value("ratelimitd_store_degraded", &[])),
        (1, 0.0)
    );
    assert!(service.log().iter().all(|line| !line["message"].to_string().contains("unavailable")));
}

#[derive(serde::Deserialize)]
struct StoredSummary {
    heartbeat: String,
    sections: BTreeMap<String, String>,
}

/// Makes it seem that a replica was heard from so many seconds ago.
fn store_heartbeat(redis: &Redis, id: &str, seconds_ago: u64, versioned: &str) {
    let now: u64 = redis.cli(&["TIME"]).lines().next().unwrap().parse().unwrap();
    redis.cli(&["HSET", "rl1:{fleet}:replicas", id, &format!("{}000 {versioned}", now - seconds_ago)]);
}

fn fixture() -> StoredSummary {
    serde_yaml::from_str(&project_file("tests/fixtures/fleet-v1.yaml")).unwrap()
}

#[test]
fn a_summary_of_version_1_still_opens_and_an_unknown_one_is_reported() {
    let (redis, StoredSummary { heartbeat, sections }) = (Redis::start(), fixture());
    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    for (name, json) in sections {
        let mut packed = GzEncoder::new(Vec::new(), Compression::default());
        packed.write_all(json.as_bytes()).unwrap();
        let mut command = redis::cmd("HSET");
        command
            .arg("rl1:{fleet}:summary:1")
            .arg(name)
            .arg(packed.finish().unwrap())
            .exec(&mut connection)
            .unwrap();
    }
    let service = replica(&redis.url(), "a").start();
    let rows = |path: &str, list: &str, pointers: &[&str]| {
        store_heartbeat(&redis, "1", 0, &format!("1 {heartbeat}"));
        pick(&api(&service, path)[list], pointers)
    };
    let listed = || rows("replicas", "replicas", &["/name", "/degraded"])[1].clone();
    wait_until("the old replica to be listed", || listed() == json!(["old:6070", true]));
    assert_eq!(api(&service, "status?replica=old:6070")["reload"]["errors"], json!(["a mistake"]));
    assert_eq!(rows("rules?scope=all&top=1", "rules", &["/limits/0/total/refused"]), json!([[20]]));
    assert_eq!(rows("unmatched?scope=all", "groups", &["/example", "/calls"]), json!([["usr=bob", 9]]));
    assert_eq!(rows("changes?scope=all", "changes", &["/replicas"]), json!([[["old:6070"]]]));
    // She was refused within the hour, and not in the last five minutes.
    let counts = ["/refused", "/last_hour/refused"];
    assert_eq!(rows("refused?scope=all&window=hour", "callers", &counts), json!([[0, 20]]));
    assert_eq!(rows("refused?scope=all", "callers", &counts), json!([]));

    wait_until("the warning", || {
        store_heartbeat(&redis, "1", 0, "2 unknown");
        api(&service, "replicas")["fleet"]["warning"].to_string().contains("a later release")
    });
}

#[test]
fn the_list_of_replicas_is_bounded_and_a_restart_leaves_no_ghost() {
    let (redis, heartbeat) = (Redis::start(), format!("1 {}", fixture().heartbeat));
    let fill = "for id = 1, 255 do redis.call('HSET', KEYS[1], id, (redis.call('TIME')[1] - 600 - id) .. '000 ' .. ARGV[1]) end";
    redis.cli(&["EVAL", fill, "1", "rl1:{fleet}:replicas", &heartbeat]);
    store_heartbeat(&redis, "ancient", 4_000, &heartbeat);
    let service = replica(&redis.url(), "a").start();
    let has = |id| redis.cli(&["HEXISTS", "rl1:{fleet}:replicas", id]) == "1";
    wait_until("the first summary", || !has("ancient"));
    let _second = replica(&redis.url(), "b").start();
    wait_until("the second to take a place", || !has("255"));
    assert_eq!(redis.cli(&["HLEN", "rl1:{fleet}:replicas"]), "256");

    store_heartbeat(&redis, "1", 200, &heartbeat.replace("old:6070", &name(&service)));
    store_heartbeat(&redis, "2", 20, &heartbeat);
    wait_for_rows(&service, "replicas", "replicas", &["/quiet"], json!([[false], [false], [true]]));
}
