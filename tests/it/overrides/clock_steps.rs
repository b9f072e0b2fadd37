//! The clock is ahead for a moment, and is corrected.

use serde_json::json;

use super::{current, on_redis, put};
use crate::support::{
    clock::FakeClock,
    grpc::{Code, request},
    process::Signal,
    service::Service,
    temp_dir, wait_until,
};

const RULES: &str = "
domain: saas
descriptors:
  - {key: month, rate_limit: {unit: month, timezone: UTC, requests_per_unit: 10}}
  - {key: day, rate_limit: {unit: day, requests_per_unit: 10}}
  - {key: bucket, rate_limit: {unit: day, requests_per_unit: 10, algorithm: token_bucket}}
  - {key: log, rate_limit: {unit: hour, requests_per_unit: 10, algorithm: sliding_window_log}}
  - {key: counter, rate_limit: {unit: hour, requests_per_unit: 10, algorithm: sliding_window_counter}}
  - {key: login, rate_limit: {unit: hour, requests_per_unit: 1, lockout: 1h}}
";

const TRUE_TIME: &str = "2027-01-31T23:00:00Z";
const WRONG_TIMES: [&str; 2] = ["2027-02-01T01:00:00Z", "2027-03-03T23:00:00Z"];

/// What remains of each limit after these hits, and the whole hours until each window ends.
fn charge(service: &Service, caller: &str, hits: u64) -> ([u32; 3], [i64; 2]) {
    let descriptors = ["month", "day", "bucket"].map(|key| format!("{key}={caller}"));
    let call = request("saas", &descriptors.each_ref().map(String::as_str)).costing(hits);
    let statuses = service.grpc().call(&call).statuses;
    let hours = [0, 1].map(|place| (statuses[place].duration_until_reset.unwrap().seconds + 1_800) / 3_600);
    ([0, 1, 2].map(|place| statuses[place].limit_remaining), hours)
}

fn is_admitted(service: &Service, descriptor: &str) -> bool {
    service.grpc().call(&request("saas", &[descriptor])).overall_code() == Code::Ok
}

fn assert_a_block_for_an_hour_holds(service: &Service) {
    put(
        service,
        "a",
        json!({"domain": "saas", "match": "key=a", "mode": "block", "until": "2027-02-01T00:00:00Z"}),
    );
    assert!(!is_admitted(service, "key=a"));
}

#[test]
fn counts_and_ends_in_memory_follow_the_corrected_clock_even_across_restarts() {
    for (wrong_time, restarts) in WRONG_TIMES.into_iter().zip([false, true]) {
        let clock = FakeClock::at(TRUE_TIME);
        let folder = temp_dir();
        let start = || {
            clock.service(Service::builder().rules(RULES).env("RATELIMITD_STATE_DIR", folder.path())).start()
        };
        let step_to = |mut service: Service, time| {
            if restarts {
                service.process.signal(Signal::TERM);
                assert_eq!(service.process.wait().code, Some(0));
            }
            clock.step_to(time);
            if restarts { start() } else { service }
        };
        let service = start();
        assert_eq!(["quiet", "busy"].map(|caller| charge(&service, caller, 7).0), [[3; 3]; 2]);
        assert_eq!([(); 2].map(|()| is_admitted(&service, "login=a")), [true, false]);

        let service = step_to(service, wrong_time);
        assert_eq!(charge(&service, "busy", 1).0[..2], [9, 9]);
        assert_eq!(charge(&service, "new", 4).0, [6; 3]);
        assert!(is_admitted(&service, "login=a"));

        let service = step_to(service, TRUE_TIME);
        assert_eq!(charge(&service, "quiet", 0), ([3; 3], [1, 1]));
        assert_eq!(charge(&service, "busy", 0).0[..2], [2, 2]);
        assert_eq!(charge(&service, "new", 0), ([6; 3], [1, 1]));
        let status = service.grpc().call(&request("saas", &["login=a"])).statuses.remove(0);
        assert!(status.limit_remaining == 0 && status.duration_until_reset.unwrap().seconds <= 3_601);
        assert_a_block_for_an_hour_holds(&service);

        clock.step_to("2027-02-02T00:00:00Z");
        assert_eq!(["quiet", "busy"].map(|caller| charge(&service, caller, 0).0), [[10; 3]; 2]);
    }
}

#[test]
fn a_replicas_clock_moves_nothing_on_redis() {
    let clock = FakeClock::at(TRUE_TIME);
    let redis_clock = FakeClock::at(TRUE_TIME);
    let redis = redis_clock.redis();
    let service = current(clock.service(on_redis(&redis, RULES)));
    charge(&service, "busy", 7);
    clock.step_to(WRONG_TIMES[1]);
    assert_eq!(charge(&service, "busy", 1), ([2; 3], [1, 1]));
    clock.step_to(TRUE_TIME);
    assert_eq!(charge(&service, "busy", 1), ([1; 3], [1, 1]));
    assert_a_block_for_an_hour_holds(&service);
}

#[test]
fn counts_on_redis_follow_its_corrected_clock() {
    for wrong_time in WRONG_TIMES {
        let clock = FakeClock::at(TRUE_TIME);
        let redis = clock.redis();
        let service = current(on_redis(&redis, RULES));
        assert_eq!(charge(&service, "quiet", 7).0, [3; 3]);

        clock.step_to(wrong_time);
        wait_until("the step", || charge(&service, "other", 0).1[0] > 600);
        assert_eq!(charge(&service, "new", 4).0, [6; 3]);

        clock.step_to(TRUE_TIME);
        wait_until("the correction", || charge(&service, "other", 0).1 == [1, 1]);
        wait_until("what was counted ahead", || charge(&service, "new", 0) == ([6; 3], [1, 1]));
        assert_eq!(charge(&service, "quiet", 0).0[0], 3);
        assert_a_block_for_an_hour_holds(&service);

        clock.step_to("2027-02-02T00:00:00Z");
        wait_until("the next windows", || charge(&service, "new", 0).0 == [10; 3]);
    }
}

#[test]
fn what_redis_counted_ahead_neither_stands_still_nor_is_handed_out_again() {
    let clock = FakeClock::at(WRONG_TIMES[1]);
    let redis = clock.redis();
    let service = current(on_redis(&redis, RULES));
    let remaining = |hits| {
        let statuses =
            service.grpc().call(&request("saas", &["log=a", "counter=a", "bucket=a"]).costing(hits)).statuses;
        statuses.iter().map(|status| status.limit_remaining).collect::<Vec<_>>()
    };
    assert_eq!([1, 3].map(remaining), [[9; 3], [6; 3]]);
    clock.step_to(TRUE_TIME);
    assert_eq!([0, 1].map(remaining), [[6; 3], [5; 3]]);
    clock.step_to("2027-02-02T00:00:00Z");
    assert_eq!(remaining(0), [10; 3]);
}
