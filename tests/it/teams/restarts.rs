//! A replica that starts while a file is broken.

use std::{fs, path::Path};

use super::{edit, is_broken, limit, rules, two_teams, wait_for_limit, with_a_typo};
use crate::support::{
    process::{Signal, run},
    project_file, ratelimitd,
    redis::{Cluster, Redis},
    service::{Builder, Service},
    temp_dir, wait_until,
};

const RECORDS: &str = "rl1:{rules}:1:records";

fn in_folder(folder: &Path, search: &str) -> Builder {
    two_teams(search).env("RATELIMITD_STATE_DIR", folder)
}

fn on_redis(builder: Builder, url: &str) -> Builder {
    builder.args(["--store", url, "--redis-timeout", "10s"])
}

fn wait_for_records(redis: &Redis, count: &str) {
    wait_until("the stored rules", || redis.cli(&["HLEN", RECORDS]) == count);
}

#[track_caller]
fn assert_starts_with(builder: Builder, search_limit: u32) {
    let service = builder.start();
    assert_eq!(["payments", "search"].map(|domain| limit(&service, domain)), [Some(5), Some(search_limit)]);
    assert!(is_broken(&service, "search"));
}

#[track_caller]
fn assert_does_not_start(builder: Builder, words: &str) {
    let finished = builder.run_to_exit();
    assert!(finished.code == Some(1) && finished.stderr.contains(words), "{}", finished.stderr);
}

#[test]
fn the_state_folder_has_the_last_good_rules_however_the_file_is_broken() {
    let folder = temp_dir();
    assert_does_not_start(in_folder(folder.path(), &with_a_typo("search")), "search.yaml:4");
    let mut service = in_folder(folder.path(), &rules("search", 7)).start();
    edit(&service, "search", &rules("search", 8));
    wait_for_limit(&service, "search", 8);
    service.process.signal(Signal::TERM);
    service.process.wait().success();

    for search in [&with_a_typo("search"), &rules("payments", 1_000), "domain: [", ""] {
        assert_starts_with(in_folder(folder.path(), search), 8);
    }
    let with_a_newcomer =
        in_folder(folder.path(), &rules("search", 7)).file("config/ads.yaml", with_a_typo("ads"));
    assert_does_not_start(with_a_newcomer, "ads.yaml:4");
}

#[test]
fn check_fails_for_a_broken_domain_and_a_start_without_rules_has_the_others() {
    let builder = two_teams(&with_a_typo("search"));
    let checked = run(ratelimitd().arg("check").arg(builder.folder().join("config")), "");
    assert!(checked.code == Some(1) && checked.stderr.contains("search.yaml:4"), "{}", checked.stderr);
    let service = builder.args(["--start-without-rules"]).start();
    assert_eq!(["payments", "search"].map(|domain| limit(&service, domain)), [Some(5), None]);
}

#[test]
fn a_new_replica_has_them_from_redis_until_the_domain_is_removed() {
    let redis = Redis::start();
    let replica = |search: &str| on_redis(two_teams(search), &redis.url());
    let behind = replica(&rules("search", 7)).start();
    wait_for_records(&redis, "2");
    let stored = || redis.cli(&["HGET", "rl1:{rules}:1:index", "search"]);
    let before = stored();
    let ahead = replica(&rules("search", 8)).start();
    wait_until("the newer rules", || stored() != before);

    // A reload makes it compare all of its rules with those in Redis.
    edit(&behind, "ads", &rules("ads", 1));
    wait_for_records(&redis, "3");
    assert_starts_with(replica(&with_a_typo("search")), 8);

    drop(behind);
    fs::remove_file(ahead.path("config/search.yaml")).unwrap();
    wait_for_records(&redis, "2");
    assert_does_not_start(replica(&with_a_typo("search")), "search.yaml:4");
}

#[test]
fn the_copy_in_the_folder_serves_while_redis_is_down_and_is_put_back() {
    let mut redis = Redis::start();
    let folder = temp_dir();
    let url = redis.url();
    let first = on_redis(in_folder(folder.path(), &rules("search", 7)), &url).start();
    wait_for_records(&redis, "2");
    drop(first);
    redis.kill();

    let service = on_redis(in_folder(folder.path(), &with_a_typo("search")), &url).start();
    assert_eq!(limit(&service, "search"), Some(7));
    assert_does_not_start(on_redis(two_teams(&with_a_typo("search")), &url), "could not be read");
    redis.restart();
    wait_for_records(&redis, "2");
    assert_starts_with(on_redis(two_teams(&with_a_typo("search")), &url), 7);
}

#[test]
fn a_cluster_keeps_them_too() {
    let cluster = Cluster::start();
    let _first = on_redis(two_teams(&rules("search", 7)), &cluster.url()).start();
    wait_until("the stored rules", || {
        cluster.masters.iter().any(|master| master.cli(&["-c", "HLEN", RECORDS]) == "2")
    });
    assert_starts_with(on_redis(two_teams(&with_a_typo("search")), &cluster.url()), 7);
}

#[test]
fn version_1_in_redis_opens() {
    let redis = Redis::start();
    for command in
        serde_yaml::from_str::<Vec<Vec<String>>>(&project_file("tests/fixtures/rules-v1.yaml")).unwrap()
    {
        redis.cli(&command.iter().map(String::as_str).collect::<Vec<_>>());
    }
    let service = on_redis(Service::builder().file("config/a/shop.yaml", "]"), &redis.url()).start();
    assert_eq!(service.metrics().value("ratelimitd_rules", &[]), 1.0);
    assert!(is_broken(&service, "shop") && is_broken(&service, "blog"));
}
