//! Overrides in Redis and in the state folder, through restarts and outages.

use std::time::Duration;

use ratelimitd::{Descriptor, Override, RedisConfig, RedisLimiter, Rules};
use serde_json::json;

use super::{
    RULES, admin, block, current, delete, get, ids, is_admitted, on_fixtures, on_redis, put, try_put,
};
use crate::support::{
    TIMEOUT,
    process::Signal,
    redis::{Cluster, Redis, Twemproxy},
    service::Service,
    temp_dir, wait_until,
};

#[track_caller]
fn wait_for_ids(service: &Service, wanted: &[&str]) {
    wait_until(&format!("the overrides {wanted:?}"), || ids(service, "") == wanted);
}

fn stored(redis: &Redis) -> String {
    redis.cli(&["ZCARD", "rl1:{overrides}:changes"])
}

#[test]
fn replicas_share_writes_on_every_set_up_and_a_new_one_starts_with_them() {
    let (redis, cluster, proxy) = (Redis::start(), Cluster::start(), Twemproxy::start());
    for (url, through_proxy) in [(redis.url(), "false"), (cluster.url(), "false"), (proxy.url(), "true")] {
        let builder = || {
            on_redis(&redis, RULES).env("RATELIMITD_STORE", &url).env("RATELIMITD_REDIS_PROXY", through_proxy)
        };
        let [one, other] = [(); 2].map(|()| current(builder()));
        assert!(!put(&one, "a", block("key=a")).to_string().contains("will not outlive"));
        assert!(!is_admitted(&one, "key=a"));
        wait_until("the block", || !is_admitted(&other, "key=a"));
        put(&one, "b", block("key=b"));
        assert_eq!(delete(&other, "b"), 200);
        wait_for_ids(&one, &["a"]);
        assert_eq!(get(&one, "override-writes")["writes"][0]["old"], block("key=b"));

        let many: Vec<_> = (0..500).map(|number| block(&format!("key={number}"))).collect();
        assert_eq!(admin(&one, "POST", "/api/overrides", Some(&json!({"overrides": many}))).status, 200);
        let new = builder().start();
        if new.logged("no override applies until Redis answers, and lets us run scripts").is_empty() {
            assert_eq!(new.logged("overrides loaded")[0]["overrides"], 501);
        }
        wait_until("the last block", || !is_admitted(&new, "key=499"));
    }
}

#[test]
fn they_apply_while_redis_is_gone_and_are_put_back_without_what_was_removed() {
    let mut redis = Redis::start();
    let [one, stale] = [(); 2].map(|()| current(on_redis(&redis, RULES)));
    assert_eq!(redis.keys(), [""; 0]);
    put(&one, "kept", block("key=kept"));
    put(&one, "removed", block("key=removed"));
    wait_for_ids(&stale, &["kept", "removed"]);
    stale.process.signal(Signal::STOP);
    assert_eq!(delete(&one, "removed"), 200);

    redis.kill();
    let refused = try_put(&one, "new", &block("key=new"));
    assert!(refused.status == 503 && refused.body.contains("Redis is unavailable"), "{refused:?}");
    assert_eq!(delete(&one, "kept"), 503);
    assert!(!is_admitted(&one, "key=kept"));
    wait_until("the warning", || get(&one, "overrides")["warning"].is_string());
    let late = on_redis(&redis, RULES).start();

    // The replica that missed the removal is the first to put back what it holds.
    one.process.signal(Signal::STOP);
    redis.restart();
    stale.process.signal(Signal::CONT);
    wait_until("the records", || stored(&redis) == "2");
    one.process.signal(Signal::CONT);
    for service in [&one, &stale, &late] {
        wait_for_ids(service, &["kept"]);
    }
}

#[test]
fn writes_that_an_older_copy_of_redis_or_an_eviction_loses_are_put_back() {
    let mut redis = Redis::start();
    let service = current(on_redis(&redis, RULES));
    put(&service, "old", block("key=old"));
    redis.cli(&["SAVE"]);
    assert_eq!(delete(&service, "old"), 200);
    put(&service, "new", block("key=new"));
    redis.restart();
    wait_until("the records", || stored(&redis) == "2");
    redis.cli(&["DEL", "rl1:{overrides}:changes"]);
    wait_until("the records", || stored(&redis) == "2");
    wait_for_ids(&current(on_redis(&redis, RULES)), &["new"]);
}

#[test]
fn a_write_to_a_full_or_stalled_redis_gets_503() {
    let redis = Redis::start();
    let service = current(on_redis(&redis, RULES).env("RATELIMITD_REDIS_TIMEOUT", "1s"));
    let write = |id| try_put(&service, id, &block(&format!("key={id}"))).status;
    wait_until("a write", || write("a") == 200);
    redis.cli(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(write("b"), 503);
    redis.cli(&["CONFIG", "SET", "maxmemory", "0"]);
    wait_until("a write", || write("a") == 200);
    redis.signal(Signal::STOP);
    assert_eq!(write("c"), 503);
    assert!(!is_admitted(&service, "key=a"));
    redis.signal(Signal::CONT);
    wait_until("a write", || write("d") == 200);
    assert_eq!(ids(&service, ""), ["a", "d"]);
}

#[test]
fn a_user_who_may_not_run_scripts_still_counts_under_the_go_services_keys() {
    let redis = Redis::start();
    redis.cli(&["ACL", "SETUSER", "default", "-@scripting"]);
    let rules = "{domain: saas, descriptors: [{key: user, rate_limit: {unit: day, requests_per_unit: 9}}]}";
    let service = on_redis(&redis, rules).args(["--redis-keys", "envoy"]).start();
    wait_until("Redis", || service.metrics().value("ratelimitd_store_degraded", &[]) == 0.0);
    for _ in 0..5 {
        assert_eq!(try_put(&service, "a", &block("key=a")).status, 503);
        assert!(is_admitted(&service, "user=ada"));
    }
    for metric in
        ["ratelimitd_store_errors_total", "ratelimitd_store_fallbacks_total", "ratelimitd_overrides_current"]
    {
        assert_eq!(service.metrics().value(metric, &[]), 0.0, "{metric}");
    }
}

#[test]
fn the_state_folder_keeps_them_through_a_kill() {
    let folder = temp_dir();
    let start = || Service::builder().rules(RULES).env("RATELIMITD_STATE_DIR", folder.path()).start();
    let service = start();
    assert!(!put(&service, "a", block("key=a")).to_string().contains("will not outlive"));
    put(&service, "b", block("key=b"));
    assert_eq!(delete(&service, "b"), 200);
    drop(service);
    let service = start();
    assert_eq!(["key=a", "key=b"].map(|key| is_admitted(&service, key)), [false, true]);
    assert_eq!(get(&service, "override-writes")["writes"].as_array().unwrap().len(), 3);
}

#[test]
fn version_1_opens_from_a_file_and_from_redis() {
    on_fixtures("overrides", 1, |builder| {
        let service = current(builder.rules(RULES));
        assert_eq!(ids(&service, ""), ["leak"]);
        assert!(!is_admitted(&service, "key=k9"));
        assert_eq!(get(&service, "override-writes")["writes"][0]["new"], block("key=k9"));
    });
}

#[test]
fn the_library_shares_them_with_a_service() {
    let redis = Redis::start();
    let service = current(on_redis(&redis, RULES));
    put(&service, "a", block("key=a"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (url, config) = (redis.url(), RedisConfig::default().timeout(TIMEOUT));
    let connecting = RedisLimiter::connect_with_config(&url, Rules::from_yaml(RULES).unwrap(), config);
    let limiter = runtime.block_on(connecting).unwrap();
    wait_until("the block", || {
        runtime.block_on(async { tokio::time::sleep(Duration::from_millis(20)).await });
        !runtime.block_on(limiter.check("saas", &[Descriptor::new([("key", "a")])])).admitted
    });
    runtime
        .block_on(limiter.set_override("b", Override::from_json(&block("key=b").to_string()).unwrap()))
        .unwrap();
    assert!(runtime.block_on(limiter.remove_override("a")).unwrap());
    wait_for_ids(&service, &["b"]);
}
