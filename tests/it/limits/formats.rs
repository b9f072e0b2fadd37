//! Lockouts, leases, fair shares and reservations that an earlier release stored still open.

use std::fs;

use super::*;
use crate::support::{project_file, project_path, redis::Redis, temp_dir};

fn fixture() -> Value {
    serde_yaml::from_str(&project_file("tests/fixtures/extra-state-v1.yaml")).unwrap()
}

fn assert_holds_the_fixture(service: &Service) {
    let counter = |descriptor| explained(service, descriptor)["counter"].take();
    assert_eq!(
        (&counter("locked=ada")["offences"], &counter("locked=ada")["locked"]),
        (&1.into(), &true.into())
    );
    assert_eq!([&counter("tenant=ada")["remaining"], &counter("tenant=bo")["remaining"]], [1, 3]);
    assert_eq!(counter("running=ada")["used"], 2);
    call(service, &format!("ratelimitd.lease={}", fixture()["token"].as_str().unwrap()));
    assert_eq!(counter("running=ada")["used"], 0);
}

#[test]
fn a_snapshot_of_version_2_opens_whole_and_is_saved_whole() {
    let (folder, rules) = (temp_dir(), fixture()["rules"].to_string());
    fs::copy(project_path("tests/fixtures/counters-v2.snapshot"), folder.path().join("counters.snapshot"))
        .unwrap();
    let service = with_state_dir(&rules, folder.path());
    assert!(is_admitted(&service, "running=bo"));
    stop(service);
    assert_holds_the_fixture(&with_state_dir(&rules, folder.path()));
}

fn redis_with(fixture: &Value) -> Redis {
    let redis = Redis::start();
    for command in fixture["redis"].as_array().unwrap() {
        redis.cli(&Vec::from_iter(command.as_array().unwrap().iter().map(|word| word.as_str().unwrap())));
    }
    redis
}

#[test]
fn redis_keys_open_whole() {
    let redis = redis_with(&fixture());
    assert_holds_the_fixture(&connected(on_redis(&fixture()["rules"].to_string(), &redis.url())));
}

#[test]
fn a_reservation_is_settled_by_its_token_in_a_snapshot_of_version_3_and_in_redis() {
    let fixture: Value = serde_yaml::from_str(&project_file("tests/fixtures/reservations-v1.yaml")).unwrap();
    let rules = fixture["rules"].to_string();
    let folder = temp_dir();
    fs::copy(project_path("tests/fixtures/counters-v3.snapshot"), folder.path().join("counters.snapshot"))
        .unwrap();
    let redis = redis_with(&fixture);
    for service in [with_state_dir(&rules, folder.path()), connected(on_redis(&rules, &redis.url()))] {
        let used = |descriptor| explained(&service, descriptor)["counter"]["used"].take();
        assert_eq!([used("team=a"), used("running=a")], [300, 1]);
        let settling = format!("team=a,ratelimitd.lease={}", fixture["token"].as_str().unwrap());
        service.grpc().call(&request("d", &[&settling]).costing(40));
        assert_eq!([used("team=a"), used("running=a")], [40, 0]);
    }
}
