//! `rules`, `refused`, `counters` and `reset`, against a running service.

use serde_json::{Value, json};

use super::{RULES, api, ask, ask_json, from_user, on_redis};
use crate::support::{
    grpc::{Code, request},
    process::run,
    ratelimitd,
    redis::Redis,
    service::{RULE_FILE, Service},
    wait_for, wait_until, write_file,
};

fn columns(rows: &Value, names: &[&str]) -> Value {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| names.iter().map(|name| row[name].clone()).collect::<Value>())
        .collect()
}

/// Calls go to one service, and the operator asks the other.
fn counters_are_shown_uncharged_and_reset(called: &Service, asked: &Service) {
    let (client, ann, bob) = (called.grpc(), from_user("ann"), from_user("bob"));
    client.call(&ann);
    client.codes(&bob, 2);
    for _ in 0..3 {
        let shown = ask(asked, &["counters", "shop", "user=ann"]).success();
        assert!(shown.contains("1 used, 1 remaining") && shown.ends_with("would be admitted\n"), "{shown}");
    }
    assert_eq!(client.codes(&ann, 2), [Code::Ok, Code::OverLimit]);
    assert_eq!(ask_json(asked, &["counters", "shop", "user=ann"])["admitted"], false);

    assert_eq!(ask(asked, &["reset", "shop", "user=ann"]).success(), "reset 1 counter\n");
    assert_eq!(client.codes(&ann, 3), [Code::Ok, Code::Ok, Code::OverLimit]);
    assert_eq!(client.codes(&bob, 1), [Code::OverLimit]);
    assert_eq!(asked.logged("counters reset")[0]["call"], "shop user=ann");

    for mistyped in ["usr=ann", r"user=a\,n"] {
        let nothing = ask(asked, &["reset", "shop", mistyped]);
        assert!(nothing.code == Some(1) && nothing.stderr.contains("nothing was reset"), "{nothing:?}");
    }
    assert_eq!(asked.logged("counters reset")[2]["call"], r"shop user=a\,n");
}

#[test]
fn a_long_caller_is_reset_whole_and_logged_short() {
    let (service, name) = (Service::with_rules(RULES), "서".repeat(1_000));
    service.grpc().call(&from_user(&name));
    let many = vec!["k=v"; 100].join(",");
    assert_eq!(
        ask(&service, &["reset", "shop", &format!("user={name}"), &many]).success(),
        "reset 1 counter\n"
    );
    let short = format!(r"shop user={}\… {}\…", "서".repeat(66), "k=v,".repeat(16));
    assert_eq!(service.logged("counters reset")[0]["call"], short);
}

#[test]
fn counters_and_reset_work_in_memory() {
    let service = Service::with_rules(RULES);
    counters_are_shown_uncharged_and_reset(&service, &service);
}

#[test]
fn counters_and_reset_work_through_redis_and_say_when_it_is_down() {
    let mut redis = Redis::start();
    let asked = on_redis(&redis).start();
    counters_are_shown_uncharged_and_reset(&on_redis(&redis).start(), &asked);

    redis.kill();
    wait_until("the store to be degraded", || api(&asked, "status")["store"]["trouble"].is_string());
    assert!(ask(&asked, &["counters", "shop", "user=ann"]).stderr.contains("Redis is unavailable"));
    let failed = ask(&asked, &["reset", "shop", "user=ann"]);
    assert!(
        failed.code == Some(1) && failed.stderr.contains("Redis is unavailable, so only this replica"),
        "{failed:?}"
    );
}

#[test]
fn every_listed_caller_is_harmless_on_a_terminal_and_can_be_reset_as_listed() {
    let service = Service::with_rules(RULES);
    let client = service.grpc();
    let long = "x".repeat(1_500);
    let names = [
        &b"\x1b[2J\x07\r\n"[..],
        b"\xff\xfe",
        b" a,b=c\\ 'd' ",
        "서\u{202e}".as_bytes(),
        b"",
        long.as_bytes(),
    ];
    let mut own_limit = request("shop", &["plan=mine"]);
    let limit = own_limit.descriptors[0].limit.insert(Default::default());
    (limit.requests_per_unit, limit.unit) = (2, 6);
    let mut calls = Vec::from(names.map(from_user));
    calls.extend([own_limit, request("shop", &["ip=2001:db8::1"])]);
    calls.iter().for_each(|call| drop(client.codes(call, 3)));

    let table = ask(&service, &["refused"]).success();
    assert!(!table.contains(|c: char| c != '\n' && (c.is_control() || c == '\u{202e}')), "{table:?}");
    let listed = ask_json(&service, &["refused"])["callers"].take();
    assert_eq!(listed.as_array().unwrap().len(), calls.len());
    for caller in listed.as_array().unwrap() {
        let [domain, descriptor] = ["domain", "descriptor"].map(|name| caller[name].as_str().unwrap());
        let descriptor = caller["counted_as"].as_str().unwrap_or(descriptor);
        assert!(table.contains(descriptor));
        assert_eq!(ask_json(&service, &["counters", domain, descriptor])["admitted"], false, "{descriptor}");
        assert_eq!(ask_json(&service, &["reset", domain, descriptor]), json!({"counters": 1}));
    }
    assert!(calls.iter().all(|call| client.call(call).overall_code() == Code::Ok));
}

#[test]
fn a_caller_too_long_to_keep_is_marked_and_never_taken_for_another() {
    let service = Service::with_rules(RULES);
    service.grpc().codes(&from_user("x".repeat(100_000)), 3);
    let caller = ask_json(&service, &["refused"])["callers"][0].take();
    assert_eq!(caller["truncated"], true);
    let failed = ask(&service, &["reset", "shop", caller["descriptor"].as_str().unwrap()]);
    assert!(failed.code == Some(1) && failed.stderr.contains("cut short"), "{failed:?}");
}

#[test]
fn the_most_refused_come_first_with_a_network_as_one_and_dry_runs_apart() {
    let service = Service::with_rules(RULES);
    let client = service.grpc();
    client.codes(&request("shop", &["user=ann", "tier=free,user=ann"]), 2);
    client.codes(&request("shop", &["user=ann"]), 9);
    (1..=5).for_each(|host| drop(client.call(&request("shop", &[&format!("ip=2001:db8::{host}")]))));
    let callers = ask_json(&service, &["refused"])["callers"].take();
    let expected =
        json!([["user", null, 9, 0], ["ip", "ip=2001:db8::/64", 4, 0], ["tier=free,user", null, 0, 1]]);
    assert_eq!(columns(&callers, &["rule", "counted_as", "refused", "shadowed"]), expected);
    assert_eq!(ask(&service, &["refused", "--top", "1"]).success().lines().count(), 2);
}

#[test]
fn frequent_unmatched_descriptors_stand_out_of_a_flood_until_they_get_a_rule() {
    let service = Service::with_rules(RULES);
    let client = service.grpc();
    for round in 0..40 {
        let mut flood: Vec<_> = (0..100).map(|n| format!("session={round}-{n}")).collect();
        flood.extend(["tier=gold"; 5].map(str::to_owned));
        client.call(&request("shop", &flood.iter().map(String::as_str).collect::<Vec<_>>()));
    }
    client.codes(&request("shpo", &["user=a"]), 80);
    let top = || columns(&api(&service, "unmatched?top=2")["descriptors"], &["domain", "descriptor"]);
    assert_eq!(top(), json!([["shop", "tier=gold"], ["shpo", "user=a"]]));

    write_file(&service.path(RULE_FILE), format!("{RULES}  - {{key: tier, value: gold, exempt: true}}"));
    wait_until("the new rule", || top()[0][0] == "shpo");
}

#[test]
fn rules_are_listed_busiest_first_with_rates_that_outlive_a_reload() {
    let service = Service::with_rules(RULES);
    service.grpc().codes(&request("shop", &["ip=192.0.2.1"]), 5);
    let busiest = || api(&service, "rules?top=1&history=true")["rules"][0].take();
    let plotted =
        |rule: &Value| rule["limits"][0]["history"]["refused"].as_array().unwrap().iter().any(|it| it != 0.0);
    let rule = wait_for("a plot", || Some(busiest()).filter(plotted));
    assert_eq!(rule["location"], "config/rules.yaml:5");
    assert_eq!(rule["limits"][0]["total"], json!({"admitted": 1, "refused": 4, "shadowed": 0}));

    write_file(&service.path(RULE_FILE), format!("\n{RULES}"));
    let moved =
        wait_for("the reload", || Some(busiest()).filter(|it| it["location"] == "config/rules.yaml:6"));
    assert!(plotted(&moved));

    let table = ask(&service, &["rules"]).success();
    assert!(
        table.lines().nth(1).unwrap().contains("1 per day, token_bucket") && table.contains("exempt"),
        "{table}"
    );
    let found = ask_json(&service, &["rules", "FREE", "user"]);
    assert_eq!(columns(&found["rules"], &["rule"]), json!([["tier=free,user"]]));
}

#[test]
fn the_wrong_port_is_named_as_the_cause() {
    let service = Service::with_rules(RULES);
    let failed = run(ratelimitd().args(["rules", "--admin", &service.address("http").to_string()]), "");
    assert!(failed.code == Some(1) && failed.stderr.contains("admin port"), "{failed:?}");
}
