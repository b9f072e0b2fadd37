//! Replicas that start while Redis lacks the overrides, and that come to Redis from a state folder.

use std::path::Path;

use serde_json::json;

use super::{
    RULES, admin, block, current, delete, folder_with_fixture, get, ids, is_admitted, on_redis, put,
};
use crate::support::{
    process::Signal,
    redis::{Redis, Release},
    service::{Builder, Service},
    temp_dir, wait_until,
};

fn with_folder(redis: &Redis, folder: &Path) -> Builder {
    on_redis(redis, RULES).env("RATELIMITD_STATE_DIR", folder)
}

fn is_ready(service: &Service) -> bool {
    service.get("/healthcheck").status == 200
}

fn stop_with_a_copy(mut service: Service) {
    wait_until("readiness", || is_ready(&service));
    service.process.signal(Signal::TERM);
    service.process.wait().success();
}

#[test]
fn they_survive_every_replica_and_redis_restarting_empty_together() {
    let mut redis = Redis::start();
    let folder = temp_dir();
    stop_with_a_copy(current(with_folder(&redis, folder.path())));
    let killed = current(with_folder(&redis, folder.path()));
    put(&killed, "removed", block("key=removed"));
    assert_eq!(delete(&killed, "removed"), 200);
    put(&killed, "kept", block("key=kept"));
    drop(killed);
    redis.kill();

    let with_copy = with_folder(&redis, folder.path()).start();
    assert!(is_ready(&with_copy) && !is_admitted(&with_copy, "key=kept"));
    let without = on_redis(&redis, RULES).start();
    assert!(!is_ready(&without) && is_admitted(&without, "key=other"));

    redis.restart();
    wait_until("readiness", || is_ready(&without));
    wait_until("the block", || !is_admitted(&without, "key=kept"));
    assert_eq!(ids(&without, ""), ["kept"]);
}

#[test]
fn version_1_of_the_copy_applies_and_fills_an_empty_redis() {
    let folder = folder_with_fixture("overrides-copy", 1);
    let mut redis = Redis::stopped(&[]);
    let service = with_folder(&redis, folder.path()).start();
    assert_eq!(["key=kept", "key=removed"].map(|key| is_admitted(&service, key)), [false, true]);
    redis.restart();
    wait_until("both records", || redis.cli(&["ZCARD", "rl1:{overrides}:changes"]) == "2");
    assert_eq!(ids(&current(on_redis(&redis, RULES)), ""), ["kept"]);
}

#[test]
fn a_new_replica_is_not_ready_while_another_puts_them_back() {
    let redis = Redis::start();
    put(&current(on_redis(&redis, RULES)), "a", block("key=a"));
    redis.cli(&["SET", "rl1:{overrides}:restoring", "1"]);
    let new = on_redis(&redis, RULES).spawn();
    new.address("http");
    wait_until("the overrides so far", || !is_admitted(&new, "key=a"));
    assert!(!is_ready(&new) && new.logged("ready").is_empty());
    redis.cli(&["DEL", "rl1:{overrides}:restoring"]);
    wait_until("readiness", || is_ready(&new));

    let sets = redis.calls_of("set");
    redis.cli(&["FLUSHALL"]);
    wait_until("the records", || redis.cli(&["ZCARD", "rl1:{overrides}:changes"]) == "1");
    assert!(redis.calls_of("set") > sets, "it did not say that it puts them back");
}

#[test]
fn a_forbidden_command_is_named_and_delays_nothing() {
    for release in Release::ALL {
        let by_acl = Redis::start_release(release, &[]);
        by_acl.cli(&["ACL", "SETUSER", "default", "-time"]);
        for redis in [by_acl, Redis::start_release(release, &["--rename-command", "TIME", "\"\""])] {
            let service = on_redis(&redis, RULES).start();
            wait_until(&format!("{release:?} to name the command"), || {
                let lines = service.logged("Redis forbids a command that a script needs");
                lines.iter().any(|line| line["command"] == "TIME")
            });
            wait_until(&format!("readiness on {release:?}"), || is_ready(&service));
        }
    }
}

#[test]
fn they_move_from_a_state_folder_to_redis_once_even_if_that_is_down_at_first() {
    let folder = temp_dir();
    let alone = Service::builder().rules(RULES).env("RATELIMITD_STATE_DIR", folder.path()).start();
    put(&alone, "a", block("key=a"));
    put(&alone, "b", block("key=b"));
    drop(alone);

    let mut redis = Redis::stopped(&[]);
    let moved = with_folder(&redis, folder.path()).start();
    assert!(!is_admitted(&moved, "key=a"));
    redis.restart();
    wait_until("the move", || folder.path().join("overrides.redb.moved").exists());
    drop(moved);
    let other = current(on_redis(&redis, RULES));
    assert_eq!(ids(&other, ""), ["a", "b"]);
    assert_eq!(get(&other, "override-writes")["writes"].as_array().unwrap().len(), 2);

    assert_eq!(delete(&other, "a"), 200);
    assert_eq!(ids(&current(with_folder(&redis, folder.path())), ""), ["b"]);
}

#[test]
fn a_master_that_is_being_replaced_loses_no_acknowledged_write() {
    let old = Redis::start();
    let new = old.replica();
    let sentinel = old.sentinel("");
    let url = format!("redis+sentinel://{}/main", sentinel.address());
    let service = current(on_redis(&old, RULES).env("RATELIMITD_STORE", url));
    put(&service, "removed", block("key=removed"));
    wait_until("the standby", || new.cli(&["ZCARD", "rl1:{overrides}:changes"]) == "1");

    new.take_over(&sentinel, || {
        let many: Vec<_> = (0..20).map(|number| block(&format!("key={number}"))).collect();
        assert_eq!(admin(&service, "POST", "/api/overrides", Some(&json!({"overrides": many}))).status, 200);
        assert_eq!(delete(&service, "removed"), 200);
    });
    wait_until("the records", || new.cli(&["ZCARD", "rl1:{overrides}:changes"]) == "21");
    let kept = ids(&current(on_redis(&new, RULES)), "");
    assert!(kept.len() == 20 && !kept.contains(&"removed".to_owned()), "{kept:?}");
}
