//! Calendar windows that start on an anniversary.

use std::time::UNIX_EPOCH;

use jiff::Timestamp;
use ratelimitd::{Descriptor, Limiter, LimiterConfig, ManualClock, Override, Rules};
use serde_json::json;

use super::{current, delete, get, on_redis, put};
use crate::support::{
    clock::FakeClock, grpc::request, process::Signal, redis::Redis, replay, service::Service, temp_dir,
    wait_until, write_file,
};

fn rules(unit: &str, zone: &str) -> String {
    let limit = format!("{{name: n, unit: {unit}, timezone: {zone}, requests_per_unit: 10}}");
    format!("{{domain: saas, descriptors: [{{key: customer, rate_limit: {limit}}}]}}")
}

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

#[test]
fn windows_end_on_the_anniversary_in_the_limits_zone_on_both_stores() {
    let redis = Redis::start();
    for (unit, zone, anchor, now, end) in [
        ("month", "UTC", "2026-01-31T09:30:00Z", "2026-02-01T00:00:00Z", "2026-02-28T09:30:00Z"),
        ("month", "UTC", "2026-01-31T09:30:00.9Z", "2026-02-28T09:30:00Z", "2026-03-31T09:30:00Z"),
        ("month", "UTC", "2030-01-31T09:30:00Z", "2028-02-28T12:00:00Z", "2028-02-29T09:30:00Z"),
        ("month", "Asia/Seoul", "2026-01-31T20:00:00Z", "2026-04-15T00:00:00Z", "2026-04-30T20:00:00Z"),
        ("year", "UTC", "2024-02-29T00:00:00Z", "2026-03-01T00:00:00Z", "2027-02-28T00:00:00Z"),
        ("week", "UTC", "2026-03-18T12:00:00Z", "2026-03-04T11:59:59Z", "2026-03-04T12:00:00Z"),
        ("day", "Europe/Paris", "2026-01-01T08:00:00Z", "2026-03-28T09:00:00Z", "2026-03-29T07:00:00Z"),
        ("day", "Europe/Paris", "2026-01-01T01:30:00Z", "2026-03-29T00:00:00Z", "2026-03-29T01:30:00Z"),
    ] {
        let folder = temp_dir();
        let [rule_file, export] = ["rules.yaml", "export"].map(|name| folder.path().join(name));
        write_file(&rule_file, rules(unit, zone));
        write_file(&export, json!({"domain": "saas", "match": "customer=c1", "anchor": anchor}).to_string());
        let descriptors = json!([{"entries": [{"key": "customer", "value": "c1"}]}]);
        let calls =
            [now, now, end].map(|at| json!({"time": at, "domain": "saas", "descriptors": descriptors}));
        for store in ["memory", &redis.url()] {
            let args = ["--overrides", export.to_str().unwrap(), "--store", store];
            let answers = replay::decisions(&rule_file, &calls, &args);
            let statuses: Vec<_> = answers.iter().map(|answer| &answer["statuses"][0]).collect();
            let reset = format!("{}s", time(end).as_second() - time(now).as_second());
            assert_eq!(statuses[1]["durationUntilReset"], reset, "{anchor} at {now} in {store}");
            assert_eq!([1, 2].map(|call| &statuses[call]["limitRemaining"]), [8, 9], "{anchor} at {now}");
        }
    }
}

/// Each step is a day of 2026, and then `ID=DAY` for an anchor, `ID=` to remove it, or what must remain.
#[track_caller]
fn after_using_four_on_the_first_of_march(steps: &[(&str, &str)]) {
    let day = |day: &str| time(&format!("2026-{day}T00:00:00Z"));
    let (mut now, clock) =
        (day("03-01"), ManualClock::new(UNIX_EPOCH + day("03-01").as_duration().unsigned_abs()));
    let rules = Rules::from_yaml(&rules("month", "UTC")).unwrap();
    let limiter = Limiter::with_config(rules, LimiterConfig::default().clock(clock.clone()));
    let charge =
        |customer, hits| limiter.check("saas", &[Descriptor::new([("customer", customer)]).with_hits(hits)]);
    assert!(charge("c1", 4).admitted);
    for (date, step) in steps {
        clock.advance(now.duration_until(day(date)).unsigned_abs());
        now = day(date);
        match step.split_once('=') {
            Some((id, "")) => assert!(limiter.remove_override(id)),
            Some((id, anchor)) => {
                let body = json!({"domain": "saas", "match": "customer=c1", "anchor": day(anchor)});
                limiter.set_override(id, Override::from_json(&body.to_string()).unwrap()).unwrap();
            }
            None if *step == "charge" => assert!(charge("c1", 1).admitted),
            None => assert_eq!(charge("c1", 0).remaining.unwrap().to_string(), *step, "on {date}"),
        }
    }
}

#[test]
fn a_count_carries_on_until_the_next_anniversary_even_if_nobody_calls() {
    after_using_four_on_the_first_of_march(&[("03-10", "a=01-17"), ("03-16", "6"), ("03-17", "10")]);
    after_using_four_on_the_first_of_march(&[("03-20", "a=01-17"), ("04-16", "6"), ("04-17", "10")]);
    after_using_four_on_the_first_of_march(&[("03-20", "a=03-20"), ("04-19", "6"), ("04-20", "10")]);
    after_using_four_on_the_first_of_march(&[("04-02", "a=01-17"), ("04-02", "10")]);
    after_using_four_on_the_first_of_march(&[("03-10", "a=01-17"), ("03-20", "a=01-17"), ("03-20", "10")]);
}

#[test]
fn an_anchor_that_is_removed_or_uncovered_hands_out_nothing() {
    let removed =
        [("03-20", "a=01-17"), ("03-21", "charge"), ("03-22", "a="), ("03-31", "5"), ("04-01", "10")];
    after_using_four_on_the_first_of_march(&removed);
    after_using_four_on_the_first_of_march(&[("03-20", "a=01-17"), ("04-05", "a="), ("04-05", "6")]);
    after_using_four_on_the_first_of_march(&[("03-20", "a=01-17"), ("04-05", "a=01-25"), ("04-24", "6")]);
    let uncovered =
        [("03-02", "a=01-05"), ("03-03", "b=01-20"), ("03-09", "charge"), ("03-10", "b="), ("03-10", "5")];
    after_using_four_on_the_first_of_march(&uncovered);
}

#[test]
#[expect(clippy::disallowed_methods, reason = "the service follows the real clock")]
fn a_live_count_follows_its_anchor_on_both_stores() {
    let (redis, rules) = (Redis::start(), rules("day", "UTC"));
    for service in [Service::with_rules(&rules), current(on_redis(&redis, &rules))] {
        let anchor_in = |seconds| {
            let anchor = Timestamp::from_second(Timestamp::now().as_second() + seconds).unwrap();
            put(&service, "a", json!({"domain": "saas", "match": "customer=c1", "anchor": anchor}));
        };
        let charge = |hits| {
            let status =
                service.grpc().call(&request("saas", &["customer=c1"]).costing(hits)).statuses.remove(0);
            (status.limit_remaining, status.duration_until_reset.unwrap().seconds / 600)
        };
        anchor_in(3_599);
        assert_eq!(charge(4), (6, 5));
        anchor_in(-1);
        assert_eq!([charge(0), charge(1), charge(0)], [(6, 143), (5, 143), (5, 143)]);
        wait_until("an anniversary that is written before it passes", || {
            anchor_in(2);
            charge(0).1 == 0
        });
        wait_until("the anniversary", || charge(0).0 == 10);
    }
}

/// What remains after these hits, and the whole days until the window ends.
fn charge_c1(service: &Service, hits: u64) -> (u32, i64) {
    let status = service.grpc().call(&request("saas", &["customer=c1"]).costing(hits)).statuses.remove(0);
    (status.limit_remaining, status.duration_until_reset.unwrap().seconds / 86_400)
}

fn metered_month() -> String {
    rules("month", "UTC, metered: true")
}

/// Each row of the export has the day of its start and of its end, and what was used.
#[track_caller]
fn assert_rows(service: &Service, expected: &[&str]) {
    let rows = {
        let day = |time: &serde_json::Value| time.as_str().unwrap()[5..10].to_owned();
        let row =
            |row: &serde_json::Value| format!("{} {} {}", day(&row["start"]), day(&row["end"]), row["used"]);
        get(service, "usage?domain=saas&period=all")["usage"]
            .as_array()
            .unwrap()
            .iter()
            .map(row)
            .collect::<Vec<_>>()
    };
    assert_eq!(rows, expected);
}

fn anchor_on_the_17th() -> serde_json::Value {
    json!({"domain": "saas", "match": "customer=c1", "anchor": "2026-01-17T00:00:00Z"})
}

#[test]
fn an_anchor_that_was_removed_before_a_restart_gives_one_allowance_for_each_window() {
    let rules = metered_month();
    for is_on_redis in [false, true] {
        let clock = FakeClock::at("2027-03-20T12:00:00Z");
        let redis = clock.redis();
        let folder = temp_dir();
        let start = || match is_on_redis {
            true => current(clock.service(on_redis(&redis, &rules))),
            false => clock
                .service(Service::builder().rules(&rules).env("RATELIMITD_STATE_DIR", folder.path()))
                .start(),
        };
        let mut service = start();
        put(&service, "a", anchor_on_the_17th());
        assert_eq!(charge_c1(&service, 8), (2, 27));
        assert_eq!(delete(&service, "a"), 200);
        service.process.signal(Signal::TERM);
        service.process.wait();

        let service = start();
        assert_eq!(charge_c1(&service, 0), (2, 11), "on Redis: {is_on_redis}");
        clock.step_to("2027-04-02T12:00:00Z");
        wait_until("April", || charge_c1(&service, 0) == (10, 28));
        assert_eq!(charge_c1(&service, 10), (0, 28));
        clock.step_to("2027-04-18T12:00:00Z");
        wait_until("the old anniversary to pass", || charge_c1(&service, 0) == (0, 12));
        assert_rows(&service, &["03-17 04-01 8", "04-01 05-01 10"]);
    }
}

#[test]
fn hits_through_a_replica_that_lacks_the_anchor_count_in_the_anchored_window() {
    let rules = metered_month();
    let clock = FakeClock::at("2027-01-20T12:00:00Z");
    let redis = clock.redis();
    redis.cli(&["ACL", "SETUSER", "blind", "on", ">secret", "~*{[^o]*", "~*probe*", "+@all"]);
    let anchored = current(clock.service(on_redis(&redis, &rules)));
    put(&anchored, "a", anchor_on_the_17th());

    clock.step_to("2027-03-20T12:00:00Z");
    let blind_url = redis.url().replace("://", "://blind:secret@");
    let blind = clock.service(on_redis(&redis, &rules).env("RATELIMITD_STORE", blind_url)).start();
    assert_eq!(charge_c1(&blind, 6), (4, 11));
    clock.step_to("2027-04-02T12:00:00Z");
    wait_until("the anchored window", || charge_c1(&anchored, 0) == (4, 14));
    assert_eq!(charge_c1(&anchored, 1), (3, 14));
    assert_eq!(charge_c1(&blind, 1), (2, 14));
    clock.step_to("2027-04-17T12:00:00Z");
    wait_until("the anniversary", || charge_c1(&anchored, 0) == (10, 29));
    assert_rows(&anchored, &["03-17 04-17 8"]);
}
