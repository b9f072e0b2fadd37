//! The commands say what is true of a caller: which counters a few entries choose, what an override has
//! done, and what has changed.

use serde_json::json;

use super::{api, ask, ask_json, on_redis};
use crate::support::{
    grpc::{Code, request},
    process::Finished,
    redis::Redis,
    service::{RULE_FILE, Service},
    wait_for, write_file,
};

const RULES: &str = "\
domain: saas
descriptors:
  - key: org
    descriptors:
      - key: api_key
        rate_limits:
          - {name: shared, count_by: [org], unit: day, requests_per_unit: 2, algorithm: sliding_window_log}
          - {name: own, unit: day, requests_per_unit: 3, algorithm: sliding_window_log}
  - key: tier
    value: free
    descriptors:
      - key: user
        rate_limit: {name: daily, unit: day, requests_per_unit: 2, algorithm: sliding_window_log, count_rejected: never}
        plans: {pro: [{name: daily, unit: day, requests_per_unit: 20, algorithm: sliding_window_log}]}
  - {key: ip, ipv4_prefix: 24, ipv6_prefix: 64, rate_limit: {unit: day, requests_per_unit: 1, burst: 1, algorithm: token_bucket}}
  - {key: bot, regex: '[a-z]+bot', share_threshold: true, rate_limit: {unit: day, requests_per_unit: 1, algorithm: token_bucket}}
  - {key: net, cidr: [10.0.0.0/8, 192.168.0.0/16], share_threshold: true, rate_limit: {unit: day, requests_per_unit: 1, algorithm: token_bucket}}
  - {key: login, rate_limit: {unit: day, requests_per_unit: 1, algorithm: sliding_window_log, lockout: [1h]}}
";

fn run(service: &Service, line: &str) -> Finished {
    ask(service, &line.split(' ').collect::<Vec<_>>())
}

/// How many of these calls are admitted.
fn admitted(service: &Service, descriptor: &str, calls: usize) -> usize {
    let codes = service.grpc().codes(&request("saas", &[descriptor]), calls);
    codes.into_iter().filter(|code| *code == Code::Ok).count()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text} lacks one of {parts:?}");
}

fn on_both_stores(test: impl Fn(&Service)) {
    test(&Service::with_rules(RULES));
    let redis = Redis::start();
    test(&on_redis(&redis).rules(RULES).start());
}

#[test]
fn a_few_entries_show_and_reset_the_counters_that_they_choose() {
    on_both_stores(|service| {
        assert_eq!(admitted(service, "org=acme,api_key=k1", 2), 2);
        let shown = run(service, "counters saas org=acme").success();
        assert_has(&shown, &["shared: 2 per day", "2 used, 0 remaining", "would be refused"]);
        assert!(!shown.contains("own:"), "{shown}");
        assert_has(&run(service, "counters saas org=other").success(), &["0 used", "have room"]);
        assert_has(&run(service, "counters saas api_key=k1,org=acme").success(), &["own: 3", "refused"]);
        assert_has(&run(service, "counters saas api_key=k1").success(), &["reach no limit"]);

        assert_eq!(run(service, "reset saas org=acme").success(), "reset 1 counter\n");
        assert_eq!(admitted(service, "org=acme,api_key=k1", 2), 1, "the key's own counter is kept");

        assert_eq!(admitted(service, "tier=free,user=ann", 2), 2);
        assert_has(&run(service, "counters saas user=ann").success(), &["tier=free,user=ann", "refused"]);
    });
}

#[test]
fn every_pool_that_is_listed_can_be_shown_and_reset_by_its_name() {
    on_both_stores(|service| {
        let callers = ["ip=2001:db8::1", "ip=192.0.2.7", "bot=abot", "net=10.1.1.1"];
        assert_eq!(callers.map(|caller| admitted(service, caller, 2)), [1; 4]);
        let listed = ask_json(service, &["refused"])["callers"].take();
        for caller in listed.as_array().unwrap() {
            let pool = caller["counted_as"].as_str().unwrap();
            assert_eq!(ask_json(service, &["counters", "saas", pool])["admitted"], false, "{pool}");
            assert_eq!(ask_json(service, &["reset", "saas", pool]), json!({"counters": 1}), "{pool}");
        }
        assert_eq!(callers.map(|caller| admitted(service, caller, 2)), [1; 4]);
        assert_eq!(run(service, "reset saas ip=2001:db8::/48").code, Some(1));
    });
}

#[test]
fn a_raise_says_whether_it_helped_and_what_would() {
    on_both_stores(|service| {
        let raise = |caller, number| {
            admitted(service, caller, 3);
            run(service, &format!("overrides set saas {caller} --requests-per-unit {number}"))
        };
        assert_has(&raise("tier=free,user=ann", 5).success(), &["the next call would be admitted"]);
        assert_has(&raise("tier=free,user=ann", 4).stderr, &["lowers the limit", "5 per day", "used 5"]);
        assert_has(&raise("login=ann", 9).stderr, &["still refused", "locked out", "reset saas login=ann"]);
        assert_has(&raise("ip=2001:db8::1", 9).stderr, &["bucket", "reset saas ip=2001:db8::1"]);

        run(service, "overrides set saas tier=free,user=bob --requests-per-unit 1 --id cut").success();
        admitted(service, "tier=free,user=bob", 1);
        assert_has(&raise("user=bob", 9).stderr, &["`cut`", "wins", "still refused", "overrides remove cut"]);
        run(service, "overrides block saas user=cy --id leak").success();
        assert_has(&raise("tier=free,user=cy", 9).stderr, &["`leak` blocks it", "overrides remove leak"]);

        let for_all = run(service, "overrides set saas --rule tier=free,user --requests-per-unit 1");
        assert_has(&for_all.stderr, &["lowers the limit from 2 to 1"]);
        assert_has(&run(service, "overrides block saas user=q*").stderr, &["no patterns"]);
    });
}

#[test]
fn a_block_has_no_end_unless_it_is_given_one() {
    let service = Service::with_rules(RULES);
    let until = |line| ask_json(&service, &Vec::from_iter(str::split(line, ' ')))["until"].take();
    assert!(until("overrides block saas user=a").is_null());
    assert!(until("overrides block saas user=a --for 1h").is_string());
    assert!(until("overrides shadow saas ip").is_string());
}

#[test]
fn the_list_of_rules_shows_what_overrides_make_of_a_whole_rule() {
    let service = Service::with_rules(RULES);
    for line in ["tier=free --requests-per-unit 7", "--rule ip --mode off", "--rule login --mode block"] {
        run(&service, &format!("overrides set saas {line}")).success();
    }
    run(&service, "overrides set saas org=acme --limit shared --requests-per-unit 9").success();
    assert_has(
        &run(&service, "rules").success(),
        &[
            "daily: 7 per day, sliding_window_log, set by an override",
            "daily: 7 per day, sliding_window_log, plan pro, set by an override",
            "token_bucket, turned off by an override",
            "lockout 1h, blocked by an override",
            "shared: 2 per day, sliding_window_log, counted by org  ",
        ],
    );
    assert_has(&run(&service, "counters saas ip=192.0.2.1").success(), &["mode off for every caller"]);
}

#[test]
fn a_rule_is_found_by_its_whole_path_and_an_override_by_any_of_its_texts() {
    let rule = |key| format!("  - {{key: {key}, rate_limit: {{unit: day, requests_per_unit: 9}}}}\n");
    let service = Service::with_rules(&format!("{RULES}{}{}", rule("org_user"), rule("user")));
    admitted(&service, "org_user=a", 1);
    assert_eq!(api(&service, "rules?filter=saas+User&top=1")["rules"][0]["rule"], "user");

    run(&service, "overrides set saas user=c1 --plan pro --id deal --reason Ticket-42").success();
    run(&service, "overrides block saas user=c10 --id leak").success();
    run(&service, "overrides shadow saas tier=free,user --id calm").success();
    for (words, id) in [
        ("DEAL", "deal"),
        ("pro ticket-42", "deal"),
        ("user=c1", "deal"),
        ("c10", "leak"),
        ("tier=free,user", "calm"),
    ] {
        let found = ask_json(&service, &["overrides", "list", "--search", words])["overrides"].take();
        assert!(found[0]["id"] == id && found[1].is_null(), "{words}: {found}");
    }
}

#[test]
fn resets_and_failed_reloads_are_changes_that_every_replica_shows() {
    let redis = Redis::start();
    let [a, b] = ["a", "b"].map(|host| on_redis(&redis).rules(RULES).env("HOSTNAME", host).start());
    admitted(&a, "login=ann", 1);
    run(&a, "reset saas login=ann --reason forgot").success();
    assert_eq!(run(&a, "reset saas login=nobody").code, Some(1));
    for service in [&a, &b] {
        write_file(&service.path(RULE_FILE), "domain: [");
    }
    let changes = wait_for("both failures, as one", || {
        let changes = api(&b, "changes?scope=all")["changes"].take();
        Some(changes).filter(|changes| changes[0]["replicas"][1].is_string() && changes[1]["kind"] == "reset")
    });
    assert!(changes[0]["kind"] == "failed_reload" && changes[2].is_null(), "{changes}");
    let printed = run(&b, "changes").success();
    assert_has(
        &printed,
        &["reload failed on a:", "rules.yaml", "1 counter reset: forgot\n  saas: `login=ann`"],
    );
}
