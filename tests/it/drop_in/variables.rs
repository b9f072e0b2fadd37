//! When the Go service's variables count, and what comes of the bad ones.

use std::{fs, os::unix::fs::symlink};

use super::{RULE_FILE, TWO_A_YEAR, in_memory, ratelimit};
use crate::support::{
    grpc::{
        Code::{Ok, OverLimit},
        request,
    },
    memcached::{Memcached, year_start},
    process::Signal,
    redis::Redis,
    service::Service,
    wait_until, write_file,
};

#[test]
fn under_our_own_name_stray_variables_change_nothing() {
    let stray = [("SHADOW_MODE", "true"), ("PORT", "x"), ("BACKEND_TYPE", "memcache")];
    let service = stray.iter().fold(Service::builder(), |service, (name, value)| service.env(name, value));
    let service = service.rules(TWO_A_YEAR).start();
    assert_eq!(service.grpc().codes(&request("example", &["user=ada"]), 3), [Ok, Ok, OverLimit]);
}

#[test]
fn a_flag_or_variable_of_ours_wins() {
    for (own, last) in [("", Ok), ("RATELIMITD_SHADOW_MODE=false", OverLimit)] {
        let service = in_memory(&format!("SHADOW_MODE=true RUNTIME_ROOT=absent {own}"));
        let service = service.args(["--rules", "mine.yaml"]).file("mine.yaml", TWO_A_YEAR).start();
        assert_eq!(service.grpc().codes(&request("example", &["user=ada"]), 3), [Ok, Ok, last]);
    }
}

#[test]
fn a_refused_call_is_charged_to_every_limit_unless_told_otherwise() {
    let rules = format!("{TWO_A_YEAR}  - key: shut\n    rate_limit: {{unit: year, requests_per_unit: 0}}");
    for (variables, remaining) in [("", 1), ("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT=true", 2)] {
        let service = in_memory(variables).file(RULE_FILE, &rules).start();
        let answer = service.grpc().call(&request("example", &["user=ada", "shut=x"]));
        assert_eq!((answer.overall_code(), answer.statuses[0].limit_remaining), (OverLimit, remaining));
    }
}

#[test]
fn a_watched_root_is_a_link_with_other_things_beside_the_rules() {
    let variables = "RUNTIME_ROOT=current RUNTIME_WATCH_ROOT= RUNTIME_IGNOREDOTFILES=";
    let service = in_memory(variables)
        .file("1/ratelimit/config/.hidden.yaml", "domain: a")
        .file("1/ratelimit/config.yaml", "domain: b")
        .file("1/ratelimit/configure", "not rules")
        .file("1/ratelimit/features/flag", "not rules");
    symlink("1", service.folder().join("current")).unwrap();
    let service = service.start();
    assert_eq!(service.logged("rules loaded")[0]["domains"], 2);

    write_file(&service.path("2/ratelimit/config/rules.yaml"), TWO_A_YEAR);
    symlink("2", service.path("next")).unwrap();
    fs::rename(service.path("next"), service.path("current")).unwrap();
    wait_until("the new root", || service.logged("rules loaded").last().unwrap()["domains"] == 1);
}

#[test]
fn every_bad_variable_is_named_and_other_commands_still_work() {
    let variables = "BACKEND_TYPE=etcd GRPC_PORT=grpc REDIS_URL=redis://:hunter2@127.0.0.1:port";
    let start = || ratelimit(variables).file(RULE_FILE, TWO_A_YEAR);
    let stopped = start().run_to_exit();
    let errors = stopped.logged_errors();
    let named: Vec<_> = errors.iter().map(|error| error.split(": ").next().unwrap()).collect();
    assert_eq!((stopped.code, named), (Some(2), vec!["GRPC_PORT", "BACKEND_TYPE", "REDIS_URL"]));
    assert!(!stopped.stderr.contains("hunter2"));

    assert!(start().args(["check", RULE_FILE]).run_to_exit().success().starts_with("ok: 1 domain"));
    assert!(!start().args(["--help"]).run_to_exit().success().contains("hunter2"));
}

#[test]
fn the_commands_read_the_rules_that_the_service_reads() {
    let pod = |variables| {
        let second_file = "domain: example\ndescriptors: [{key: team}]";
        ratelimit(&format!("RUNTIME_WATCH_ROOT=true MERGE_DOMAIN_CONFIG=true {variables}"))
            .file(RULE_FILE, TWO_A_YEAR)
            .file("data/ratelimit/config.yaml", second_file)
            .file("data/ratelimit/notes.txt", "no: [rules")
            .file("config/example.yaml", "domain: example")
    };
    let printed = |args: &[&str]| pod("").args(args).run_to_exit().success();
    assert!(printed(&["check"]).starts_with("ok: 1 domain, 2 rules"));
    assert!(printed(&["explain", "example", "user=a"]).contains("2 per year"));
    assert!(printed(&["explain", "--", "example", "user=a"]).contains("2 per year"));
    assert!(printed(&["check", "config"]).starts_with("ok: 1 domain, 0 rules"));
    assert!(printed(&["explain", "--rules", "config", "example", "user=a"]).contains("no rule"));

    let over_xds = pod("CONFIG_TYPE=GRPC_XDS_SOTW").args(["check"]).run_to_exit();
    assert!(over_xds.code == Some(2) && over_xds.stderr.contains("over xDS"), "{over_xds:?}");
}

#[test]
fn tuning_is_logged_once_and_service_links_do_no_harm() {
    let links =
        "REDIS_PORT=tcp://127.0.0.1:1 RATELIMITD_PORT=tcp://127.0.0.1:1 STATSD_PORT=udp://127.0.0.1:1";
    let service = in_memory(&format!("REDIS_POOL_SIZE=20 {links}")).file(RULE_FILE, TWO_A_YEAR).start();
    assert_eq!(service.process.stderr().matches("REDIS_POOL_SIZE").count(), 1);
    assert_eq!(service.get("/healthcheck").status, 200);
}

#[test]
fn a_password_in_a_sentinels_url_is_for_that_sentinel_alone() {
    let master = Redis::start();
    let sentinel = master.sentinel("requirepass watch");
    let (gone, live) = (Redis::stopped(&[]).address(), sentinel.address());
    for sentinels in
        [format!("redis://:watch@{live}"), format!("redis://:other@{gone},redis://:watch@{live}")]
    {
        master.cli(&["FLUSHALL"]);
        let variables =
            format!("REDIS_TYPE=sentinel REDIS_URL=main,{sentinels} RATELIMITD_REDIS_TIMEOUT=30s");
        let service = ratelimit(&variables).file(RULE_FILE, TWO_A_YEAR).start();
        wait_until("Redis to be in use", || !service.logged("Redis is in use").is_empty());
        assert_eq!(service.grpc().codes(&request("example", &["user=ada"]), 3), [Ok, Ok, OverLimit]);
        assert!(master.keys().iter().any(|key| key.starts_with("example_user_ada_")));
    }
}

#[test]
fn the_backend_may_be_memcached() {
    let server = Memcached::start();
    let variables =
        format!("BACKEND_TYPE=memcache MEMCACHE_HOST_PORT={} CACHE_KEY_PREFIX=p&", server.address);
    let service = ratelimit(&variables).file(RULE_FILE, TWO_A_YEAR).start();
    assert_eq!(service.grpc().codes(&request("example", &["user=ada"]), 3), [Ok, Ok, OverLimit]);
    let key = format!("p&example_user_ada_{}", year_start());
    wait_until("the count", || server.count(&key) == Some(3));
}

#[test]
fn one_broken_file_stops_every_reload() {
    let service = in_memory("").file(RULE_FILE, TWO_A_YEAR).start();
    write_file(&service.path("data/ratelimit/config/other.yaml"), "domain: other\nmistake: true");
    write_file(&service.path(RULE_FILE), TWO_A_YEAR.replace("per_unit: 2", "per_unit: 9"));
    service.process.signal(Signal::HUP);
    wait_until("the failure", || !service.logged("rules not reloaded").is_empty());
    assert_eq!(service.grpc().codes(&request("example", &["user=ada"]), 3), [Ok, Ok, OverLimit]);
}
