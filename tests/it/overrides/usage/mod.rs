//! Metered limits: their records, and their events.

mod losses;

use std::thread;

use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use ratelimitd::{Descriptor, Limiter, LimiterConfig, Rules};
use serde_json::{Value, json};
use sha2::Sha256;

use super::{admin, ask, current, get, on_fixtures, on_redis, put};
use crate::support::{
    grpc::{Code, request},
    process::Signal,
    project_file,
    redis::{Cluster, Redis},
    service::{Builder, RULE_FILE, Service},
    temp_dir, wait_for, wait_until,
    webhook::{ACCEPT, Conduct, Webhook},
};

/// No window's edge falls into a test.
fn rules(more: &str) -> String {
    let limit = format!(
        "{{name: quota, unit: year, unit_multiplier: 10, requests_per_unit: 100, metered: true{more}}}"
    );
    let rule = |key| format!("  - {{key: '{key}', rate_limit: {limit}}}\n");
    format!("domain: saas\ndescriptors:\n{}{}", rule("customer"), rule("=key"))
}

fn charge(service: &Service, customer: &str, hits: u64) -> bool {
    let mut call = request("saas", &["customer="]).costing(hits);
    call.descriptors[0].entries[0].value = customer.to_owned().into();
    service.grpc().call(&call).overall_code() == Code::Ok
}

/// Each row as `descriptor used refused`.
#[track_caller]
fn usage(service: &Service, query: &str) -> Vec<String> {
    let page = get(service, &format!("usage?domain=saas&{query}"));
    let line =
        |row: &Value| format!("{} {} {}", row["descriptor"].as_str().unwrap(), row["used"], row["refused"]);
    page["usage"].as_array().unwrap().iter().map(line).collect()
}

/// Runs a test on the state folder and on Redis. Services that are built one after the other share the store.
fn on_both_stores(rules: &str, test: impl Fn(&dyn Fn() -> Builder)) {
    let (folder, redis) = (temp_dir(), Redis::start());
    test(&|| Service::builder().rules(rules).env("RATELIMITD_STATE_DIR", folder.path()));
    test(&|| on_redis(&redis, rules));
}

#[test]
fn used_is_what_all_replicas_served_even_if_they_are_killed() {
    let (redis, cluster) = (Redis::start(), Cluster::start());
    for url in [redis.url(), cluster.url()] {
        let start = || current(on_redis(&redis, &rules("")).env("RATELIMITD_STORE", &url));
        let replicas = [start(), start()];
        let press = |service| move || (0..30).filter(|_| charge(service, "c1", 1)).count();
        let served = thread::scope(|scope| {
            [0, 0, 1, 1].map(|it| scope.spawn(press(&replicas[it]))).map(|it| it.join().unwrap())
        });
        assert_eq!(served.iter().sum::<usize>(), 100);
        drop(replicas);
        assert_eq!(usage(&start(), ""), ["customer=c1 100 20"]);
    }
}

#[test]
fn refunds_resets_shadow_and_a_stop_leave_what_was_served() {
    on_both_stores(&rules(""), |builder| {
        let mut service = current(builder());
        assert!(charge(&service, "c1", 90) && !charge(&service, "c1", 11) && charge(&service, "peeks", 0));
        let mut refund = request("saas", &["customer=c1"]).costing(5);
        refund.descriptors[0].is_negative_hits = true;
        service.grpc().call(&refund);
        ask(&service, &["reset", "saas", "customer=c1"], "").success();
        put(
            &service,
            "x",
            json!({"domain": "saas", "match": "customer=c1", "mode": "shadow", "requests_per_unit": 7}),
        );
        assert_eq!(get(&service, "usage?domain=saas")["usage"][0]["requests_per_unit"], 7);
        assert!(charge(&service, "c1", 200));
        service.process.signal(Signal::TERM);
        service.process.wait().success();
        let service = current(builder());
        assert_eq!(usage(&service, ""), ["customer=c1 285 11"]);
        for query in ["period=previous", "limit=other", "match=customer=c", "period=2001-01-01T00:00:00Z"] {
            assert_eq!(usage(&service, query), [""; 0], "{query}");
        }
        assert_eq!(admin(&service, "GET", "/api/usage?domain=saas&period=last", None).status, 400);
    });
}

#[test]
fn hits_from_a_full_stalled_or_dead_redis_are_added_once() {
    let mut redis = Redis::start();
    let service = current(on_redis(&redis, &rules("")).env("RATELIMITD_REDIS_TIMEOUT", "1s"));
    let export = || admin(&service, "GET", "/api/usage?domain=saas", None);
    let status = || export().status;
    let recovers_with = |used: u64| {
        wait_until("Redis", || export().json()["complete"] == true);
        assert_eq!(usage(&service, ""), [format!("customer=c1 {used} 0")]);
    };
    assert!(charge(&service, "c1", 1));
    redis.cli(&["CONFIG", "SET", "maxmemory", "1"]);
    assert!(charge(&service, "c1", 2) && export().json()["complete"] != true);
    redis.cli(&["CONFIG", "SET", "maxmemory", "0"]);
    recovers_with(3);
    redis.signal(Signal::STOP);
    assert!(charge(&service, "c1", 4) && status() == 503);
    assert_eq!(service.metrics().value("ratelimitd_usage_write_failing", &[]), 1.0);
    redis.signal(Signal::CONT);
    recovers_with(7);
    redis.cli(&["SAVE"]);
    redis.kill();
    assert!(charge(&service, "c1", 8) && status() == 503);
    redis.restart();
    recovers_with(15);
}

#[test]
fn many_rows_come_in_pages_or_as_csv_in_which_text_stays_text() {
    on_both_stores(&rules(""), |builder| {
        let service = current(builder());
        for hundred in 0..12 {
            let customers: Vec<_> =
                (0..100).map(|number| format!("customer=c{}", 100 * hundred + number)).collect();
            service.grpc().call(&request("saas", &customers.iter().map(String::as_str).collect::<Vec<_>>()));
        }
        let mut formula = request("saas", &["key="]);
        (formula.descriptors[0].entries[0].key, formula.descriptors[0].entries[0].value) =
            ("=key".into(), "1".into());
        service.grpc().call(&formula);
        for customer in ["\",=1+1\r\n@A1;=2", &"x".repeat(1_000), &format!("{}y", "x".repeat(999))] {
            assert!(charge(&service, customer, 1));
        }
        for customer in ["c0", "c1", "c1100", "c999"] {
            assert_eq!(
                usage(&service, &format!("match=customer={customer}")),
                [format!("customer={customer} 1 0")]
            );
        }
        let run = |format: &[&str]| ask(&service, &[&["usage", "saas"], format].concat(), "").success();
        let listed: Value = serde_json::from_str(&run(&["--json"])).unwrap();
        assert_eq!(listed["usage"].as_array().unwrap().len(), 1_204);
        assert!(run(&["customer=c7"]).contains("customer=c7  quota"));
        let csv = run(&["--csv"]);
        assert_eq!(csv.lines().count(), 1_205);
        assert!(csv.lines().all(|line| line.len() < 400 && !line.starts_with(['=', '@'])));
        assert!(csv.contains(r#""customer=""\,=1+1\r\n@A1;=2",quota,"#), "{}", &csv[..300]);
    });
}

#[test]
fn past_the_most_records_callers_are_limited_but_not_metered_until_old_ones_go() {
    on_both_stores(&rules(""), |builder| {
        let service = current(builder().args(["--usage-max-records", "1"]));
        assert!(charge(&service, "a", 1) && charge(&service, "b", 100) && charge(&service, "a", 1));
        assert!(!charge(&service, "b", 1));
        assert_eq!(usage(&service, ""), ["customer=a 2 0"]);
        assert_eq!(service.metrics().value("ratelimitd_usage_unmetered_hits_total", &[]), 100.0);
        wait_until("the warning", || service.process.stderr().contains("limited but not metered"));
    });
    on_both_stores(&rules("").replace("year, unit_multiplier: 10", "second"), |builder| {
        let service = current(builder().args(["--usage-max-records", "1", "--usage-retention", "2s"]));
        for customer in ["a", "b"] {
            wait_until("a record", || {
                charge(&service, customer, 1)
                    && !usage(&service, &format!("period=all&match=customer={customer}")).is_empty()
            });
        }
    });
}

#[test]
fn a_record_moves_with_its_anchor() {
    let rules = rules("").replace("unit_multiplier: 10", "timezone: UTC");
    on_both_stores(&rules, |builder| {
        let service = current(builder());
        let row = || get(&service, "usage?domain=saas&period=all")["usage"].take();
        let anchor =
            |at: &str| put(&service, "a", json!({"domain": "saas", "match": "customer=c1", "anchor": at}));
        anchor("2020-03-01T01:02:03Z");
        assert!(charge(&service, "c1", 3));
        let start = row()[0]["start"].take();
        anchor("2020-09-01T04:05:06Z");
        for used in [3, 4] {
            let rows = row();
            assert!(rows[0]["end"].as_str().unwrap().ends_with("-09-01T04:05:06Z"), "{rows}");
            assert_eq!([&rows[0]["start"], &rows[0]["used"], &rows[1]], [&start, &used.into(), &Value::Null]);
            assert!(charge(&service, "c1", 1));
        }
    });
}

#[test]
#[expect(clippy::disallowed_methods, reason = "the service follows the real clock")]
fn a_window_that_an_anchor_has_closed_stays_as_it_is_with_count_by_too() {
    let rules = "
        domain: saas
        descriptors:
          - key: org
            descriptors:
              - key: member
                rate_limit: {name: n, count_by: [org], unit: year, timezone: UTC, requests_per_unit: 9, metered: true}";
    on_both_stores(rules, |builder| {
        let mut service = current(builder());
        let charge = |hits| service.grpc().call(&request("saas", &["org=o,member=m"]).costing(hits));
        let rows = |service: &Service, period| {
            get(service, &format!("usage?domain=saas&period={period}"))["usage"].take()
        };
        charge(3);
        put(&service, "deal", json!({"domain": "saas", "match": "org=o", "requests_per_unit": 99}));
        assert_eq!(rows(&service, "current")[0]["requests_per_unit"], 99);

        let anchor = wait_for("an anniversary that is written before it passes", || {
            let anchor = Timestamp::from_second(Timestamp::now().as_second() + 2).unwrap();
            put(&service, "a", json!({"domain": "saas", "match": "org=o", "anchor": anchor}));
            (Timestamp::now() < anchor).then(|| json!(anchor))
        });
        wait_until("the anniversary", || charge(0).statuses[0].limit_remaining == 99);
        charge(1);
        let (closed, open) = (rows(&service, "previous"), rows(&service, "current"));
        assert_eq!([&closed[0]["end"], &closed[0]["used"]], [&anchor, &3.into()]);
        assert_eq!([&open[0]["start"], &open[0]["used"], &open[1]], [&anchor, &1.into(), &Value::Null]);

        // A start sweeps the records, and a stop stores what that changed.
        wait_until("the closed window to need no anchor", || {
            service.process.signal(Signal::TERM);
            service.process.wait().success();
            service = current(builder().rules("domain: saas"));
            let is_stored = rows(&service, "all")[0]["end"] == anchor;
            service.process.signal(Signal::TERM);
            service.process.wait().success();
            service = current(builder());
            rows(&service, "all");
            is_stored
        });
    });
}

#[test]
fn under_count_by_a_row_takes_nothing_from_an_override_that_its_calls_may_not_meet() {
    let tier = |name, limit| {
        let limit = json!({"name": "n", "count_by": ["user"], "unit": "year", "timezone": "UTC",
                           "requests_per_unit": limit, "metered": true});
        json!({"key": "tier", "value": name, "descriptors": [{"key": "user", "rate_limit": limit}]})
    };
    let rules = json!({"domain": "saas", "descriptors": [tier("free", 100), tier("pro", 1_000)]});
    let service = Service::with_rules(&rules.to_string());
    service.grpc().call(&request("saas", &["tier=pro,user=ada"]));
    let row = || get(&service, "usage?domain=saas")["usage"][0].take();
    let before = row();
    assert_eq!(before["requests_per_unit"], 1_000);
    let mut deal =
        json!({"domain": "saas", "match": "user=ada", "rule": "tier=free,user", "requests_per_unit": 200});
    put(&service, "deal", deal.clone());
    assert_eq!(row(), before);
    deal["anchor"] = "2020-06-15T00:00:00Z".into();
    put(&service, "deal", deal);
    assert_eq!(row(), before);
}

#[test]
fn events_are_signed_survive_a_kill_and_come_once_for_each_limit_in_force() {
    on_both_stores(&rules(", notify_at: [100, 80]"), |builder| {
        let webhook = Webhook::start(Conduct::Answer(500));
        let flags =
            ["--events-webhook", &webhook.url(), "--overflow-secret", "key", "--overflow-backoff", "50ms"];
        let start = || current(builder().args(flags));
        let service = start();
        assert!(charge(&service, "c1", 79) && charge(&service, "c1", 1));
        drop(service);
        webhook.behave(|_| ACCEPT);
        let service = start();
        let post = webhook.accepted(1).remove(0);
        let event = post.json();
        assert_eq!(
            [&event["type"], &event["domain"], &event["descriptor"], &event["id"]],
            ["usage.threshold", "saas", "customer=c1", post.id()]
        );
        assert_eq!([&event["percent"], &event["used"], &event["requests_per_unit"]], [80, 80, 100]);
        let digest =
            Hmac::<Sha256>::new_from_slice(b"key").unwrap().chain_update(&post.body).finalize().into_bytes();
        let hex: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(post.header("x-ratelimit-signature").unwrap(), format!("sha256={hex}"));

        assert!(charge(&service, "c1", 1) && charge(&service, "c1", 19));
        put(&service, "more", json!({"domain": "saas", "limit": "quota", "requests_per_unit": 200}));
        assert!(charge(&service, "c1", 1) && charge(&service, "c1", 99));
        let distinct = || {
            let events = webhook.posts().into_iter().filter(|post| post.accepted).map(|post| post.json());
            let mut seen: Vec<_> = events
                .map(|it| {
                    (format!("{}% of {}", it["percent"], it["requests_per_unit"]), it["id"].to_string())
                })
                .collect();
            // The kill may repeat the first, under the same id.
            seen.sort();
            seen.dedup();
            seen.into_iter().map(|(event, _)| event).collect::<Vec<_>>()
        };
        wait_until("the events", || distinct().len() >= 4);
        assert_eq!(distinct(), ["100% of 100", "100% of 200", "80% of 100", "80% of 200"]);
    });
}

#[test]
fn events_follow_the_counter_when_metering_begins_or_a_limit_is_renamed() {
    let metered = rules(", notify_at: [80, 100]");
    on_both_stores(&metered, |builder| {
        let webhook = Webhook::start(ACCEPT);
        let serve = |rules: &str, hits, events| {
            let mut service = current(builder().rules(rules).args(["--events-webhook", &webhook.url()]));
            assert!(charge(&service, "c1", hits));
            let events = webhook.accepted(events);
            service.process.signal(Signal::TERM);
            service.process.wait().success();
            let line =
                |event: Value| format!("{} {}% at {}", event["limit"], event["percent"], event["used"]);
            events.last().map(|post| line(post.json()))
        };
        assert_eq!(serve(&rules("").replace(", metered: true", ""), 70, 0), None);
        assert_eq!(serve(&metered, 10, 1).unwrap(), r#""quota" 80% at 80"#);
        assert_eq!(serve(&metered.replace("quota", "new"), 20, 3).unwrap(), r#""new" 100% at 100"#);
    });
}

#[test]
#[expect(clippy::disallowed_methods, reason = "the service follows the real clock")]
fn a_row_names_its_plan_and_a_month_can_be_asked_for_by_name() {
    let limit = |rate| json!({"name": "monthly", "unit": "month", "timezone": "UTC", "requests_per_unit": rate, "metered": true});
    let rule = json!({"key": "customer", "rate_limit": limit(10), "plans": {"pro": [limit(99)]}});
    let service = Service::with_rules(&json!({"domain": "saas", "descriptors": [rule]}).to_string());
    put(&service, "deal", json!({"domain": "saas", "match": "customer=b", "plan": "pro"}));
    assert!(charge(&service, "a", 1) && charge(&service, "b", 2));
    let csv = |month: &str| ask(&service, &["usage", "saas", "--csv", "--period", month], "").success();
    let month = Timestamp::now().strftime("%Y-%m").to_string();
    let [header, free, pro] = csv(&month).lines().map(str::to_owned).collect::<Vec<_>>().try_into().unwrap();
    assert_eq!(header, "descriptor,limit,start,end,requests_per_unit,used,refused,plan");
    assert!(free.ends_with(",10,1,0,") && pro.ends_with(",99,2,0,pro"), "{free}\n{pro}");
    assert_eq!(csv("2020-01").lines().count(), 1);
}

#[test]
fn an_event_that_is_never_accepted_becomes_a_dead_letter_even_with_no_store() {
    let webhook = Webhook::start(Conduct::Answer(500));
    let builder = Service::builder().rules(&rules(", notify_at: 50")).args(["--state-dir", "none"]);
    let service = builder.args(["--events-webhook", &webhook.url(), "--overflow-max-attempts", "1"]).start();
    assert!(charge(&service, "c1", 50));
    wait_until("the dead letter", || {
        get(&service, "dead-letters")["dead_letters"][0]["event"]["percent"] == 50
    });
    webhook.behave(|_| ACCEPT);
    ask(&service, &["dead-letters", "retry", "--all"], "").success();
    assert_eq!(webhook.accepted_ids(1)[0], webhook.posts()[0].id());
    assert!(get(&service, "usage?domain=saas")["warning"].is_string());
    assert_eq!(get(&service, "usage?domain=saas&limit=qota")["warning"], "this domain has no limit `qota`");
}

#[test]
fn mistakes_are_named_and_only_the_service_needs_a_webhook() {
    for (from, to, cause) in [
        ("name: quota, ", "", "needs a `name`"),
        ("metered: true", "notify_at: [80]", "needs `metered: true`"),
        ("true", "true, algorithm: token_bucket", "needs a fixed_window"),
        ("true", "true, count_rejected: own", "implies `count_rejected: never`"),
        ("true", "true, dry_run: true", "does not go with `dry_run`"),
        ("true", "true, notify_at: [0]", "out of range"),
        ("true", "true, notify_at: [80%]", "whole number"),
    ] {
        let error = Rules::from_yaml(&rules("").replace(from, to)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let builder = || Service::builder().rules(&rules(", notify_at: [80]"));
    assert!(builder().run_to_exit().stderr.contains("set --events-webhook"));
    builder().args(["check", RULE_FILE]).run_to_exit().success();
    builder().args(["replay", "--decisions", "-"]).run_to_exit().success();
}

#[test]
fn a_flood_evicts_no_metered_counter() {
    let rules = rules("") + "  - {key: ip, rate_limit: {unit: day, requests_per_unit: 2}}";
    let limiter =
        Limiter::with_config(Rules::from_yaml(&rules).unwrap(), LimiterConfig::default().max_counters(10));
    let remaining =
        |key, number: u32| limiter.check("saas", &[Descriptor::new([(key, number.to_string())])]).remaining;
    assert!((0..100).all(|number| remaining("customer", number) == Some(99)));
    assert!((0..1_000).all(|number| remaining("ip", number) == Some(1)));
    assert!((0..100).all(|number| remaining("customer", number) == Some(98)));
}

#[test]
fn version_1_opens_from_a_file_and_from_redis() {
    on_fixtures("usage", 1, |builder| {
        let webhook = Webhook::start(ACCEPT);
        let flags = ["--usage-retention", "36500d", "--events-webhook", &webhook.url()];
        let service = current(builder.rules(&rules("")).args(flags));
        assert_eq!(usage(&service, "period=all"), ["customer=c1 80 30"]);
        assert_eq!(webhook.accepted(1)[0].json()["percent"], 80);
    });
}

#[test]
fn version_2_opens_from_a_file_and_from_redis() {
    on_fixtures("usage", 2, |builder| {
        let service = current(builder.rules(&rules("")));
        assert_eq!(usage(&service, "period=all"), ["customer=c1 80 30"]);
        assert_eq!(get(&service, "usage?domain=saas&period=all")["complete"], true);
    });
}

#[test]
fn a_journal_of_version_1_gives_its_hits_and_its_event_to_a_file_and_to_redis() {
    let redis = Redis::start();
    for builder in [Service::builder().rules(&rules("")), on_redis(&redis, &rules(""))] {
        let webhook = Webhook::start(ACCEPT);
        let journal = project_file("tests/fixtures/usage-v1.journal");
        let builder = builder.file("state/usage/fd9486b522370c4d-0.journal", journal);
        let service = current(builder.args(["--state-dir", "state", "--events-webhook", &webhook.url()]));
        assert_eq!(webhook.accepted(1)[0].json()["percent"], 80);
        assert_eq!(usage(&service, "period=all"), ["customer=c1 80 30"]);
        assert_eq!(get(&service, "usage?domain=saas&period=all")["complete"], true);
    }
}
