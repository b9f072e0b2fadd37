//! Writes that would not do what their writer means.

use serde_json::{Value, json};

use super::{admin, ask, block, current, delete, get, ids, is_admitted, on_redis, put, try_put};
use crate::support::{
    clock::FakeClock, grpc::request, http, memcached::Memcached, process::Finished, redis::Redis,
    service::Service, wait_until,
};

const RULES: &str = "
domain: saas
descriptors:
  - {key: remote_address, rate_limit: {name: each, unit: year, requests_per_unit: 100}}
  - {key: team, rate_limit: {name: credit, unit: lifetime, requests_per_unit: 0}}
  - {key: tier, value: free, descriptors: [{key: user, rate_limit: {name: d, unit: day, requests_per_unit: 5}}]}
  - {key: tier, value: pro, descriptors: [{key: user, rate_limit: {name: d, unit: month, timezone: UTC, requests_per_unit: 50}}]}
  - key: customer
    rate_limit: {name: monthly, unit: month, requests_per_unit: 5}
    plans: {internal: [{unlimited: true}]}
";

fn command(service: &Service, line: &str) -> Finished {
    ask(service, &line.split(' ').collect::<Vec<_>>(), "")
}

#[track_caller]
fn assert_says(service: &Service, line: &str, code: i32, parts: &[&str]) {
    let finished = command(service, line);
    assert!(
        finished.code == Some(code) && parts.iter().all(|part| finished.stderr.contains(part)),
        "{line}: {finished:?}"
    );
}

fn credit(team: &str, add: u64) -> Value {
    json!({"domain": "saas", "match": format!("team={team}"), "limit": "credit", "add": add})
}

fn balance(service: &Service, team: &str) -> u32 {
    service.grpc().call(&request("saas", &[&format!("team={team}")]).costing(0)).statuses[0].limit_remaining
}

#[test]
fn an_ipv4_client_is_the_same_caller_through_nat64() {
    let service = Service::with_rules(RULES);
    for (blocked, refused, admitted) in [
        ("192.0.2.9", "64:ff9b::192.0.2.9", "64:ff9b::192.0.2.8"),
        ("192.0.2.0/24", "64:ff9b::c000:2ff", "64:ff9b::192.0.3.1"),
        ("64:ff9b::192.0.2.9", "192.0.2.9", "192.0.2.8"),
        ("64:ff9b::192.0.2.0/120", "::ffff:192.0.2.7", "192.0.3.1"),
        ("64:ff9b::/96", "64:ff9b::192.0.2.9", "192.0.2.9"),
    ] {
        put(&service, "block", block(&format!("remote_address={blocked}")));
        let verdicts = [refused, admitted].map(|it| is_admitted(&service, &format!("remote_address={it}")));
        assert_eq!(verdicts, [false, true], "{blocked}");
    }
}

#[test]
fn a_network_is_listed_whole_and_a_write_for_a_part_of_it_draws_a_warning() {
    let service = Service::with_rules(RULES);
    service.grpc().call(&request("saas", &["remote_address=2001:db8::7"]).costing(101));
    wait_until("the refusal", || {
        command(&service, "refused").success().contains(" remote_address=2001:db8::/64 ")
    });
    assert!(!command(&service, "refused").success().contains("2001:db8::7"));

    let whole = ["use `remote_address=2001:db8::/64`"];
    assert_says(&service, "grant saas remote_address=2001:db8::7 --limit each --add 5", 0, &whole);
    assert_says(
        &service,
        "overrides set saas remote_address=2001:db8::/80 --requests-per-unit 500",
        0,
        &whole,
    );
    assert_says(&service, "overrides block saas remote_address=2001:db8::7", 0, &whole);
    for entries in ["remote_address=203.0.113.0/33", "remote_address=203.0.113.256", "user=203.0.113/24"] {
        assert_says(
            &service,
            &format!("overrides block saas {entries}"),
            0,
            &["no valid address or network"],
        );
    }
    for entries in
        ["remote_address=2001:db8::/64", "remote_address=192.0.2.1", "user=2001:db8::7", "user=a/1"]
    {
        let finished = command(&service, &format!("overrides block saas {entries}"));
        assert!(!finished.stderr.contains(entries.split('=').next().unwrap()), "{finished:?}");
    }
}

#[test]
fn a_grant_needs_one_window_and_a_number_to_add_to() {
    let clock = FakeClock::at("2027-03-20T12:00:00Z");
    let service = clock.service(Service::builder().rules(RULES)).start();
    let parts = ["`tier=free,user=ann` has `d: 5 per day", "`tier=pro,user=ann`", "--until"];
    assert_says(&service, "grant saas user=ann --limit d --add 5", 1, &parts);
    assert!(ids(&service, "").is_empty());
    let printed = command(&service, "grant saas tier=free,user=ann --limit d --add 5").success();
    assert!(printed.contains("until 2027-03-21T00:00:00Z"), "{printed}");

    put(&service, "plan", json!({"domain": "saas", "match": "customer=c1", "plan": "internal"}));
    assert_says(
        &service,
        "grant saas customer=c1 --limit monthly --add 5",
        1,
        &["plan `internal` is unlimited"],
    );
}

#[test]
fn an_id_that_is_used_again_takes_nobodys_credit() {
    let redis = Redis::start();
    for service in [Service::with_rules(RULES), current(on_redis(&redis, RULES))] {
        put(&service, "paid", credit("a", 10));
        put(&service, "paid", credit("a", 10));
        for other in [credit("b", 10), credit("b", 0), credit("a", 7), block("team=a")] {
            assert_eq!(try_put(&service, "paid", &other).status, 409, "{other}");
        }
        let with_id = |id: &str, mut grant: Value| {
            grant["id"] = id.into();
            grant
        };
        let twice = vec![with_id("new", credit("a", 1)), with_id("new", credit("b", 1))];
        for batch in [vec![with_id("paid", credit("b", 10))], twice] {
            assert_eq!(
                admin(&service, "POST", "/api/overrides", Some(&json!({"overrides": batch}))).status,
                409
            );
        }
        assert_says(
            &service,
            "grant saas team=b --limit credit --add 5 --id paid",
            1,
            &["add 10 for `team=a`"],
        );
        assert_eq!(["a", "b"].map(|team| balance(&service, team)), [10, 0]);

        let read = admin(&service, "GET", "/api/overrides/paid", None);
        let tag = [("if-match", read.header("etag").as_bytes())];
        let body = credit("a", 7).to_string();
        http::send("PUT", service.address("admin"), "/api/overrides/paid", &tag, Some(body.as_bytes()));
        assert_eq!(balance(&service, "a"), 7);
        put(&service, "paid", credit("a", 0));
        assert_eq!(balance(&service, "a"), 0);
    }
}

#[test]
fn a_write_says_what_it_has_cut_short_or_taken_from_another_caller() {
    let service = Service::with_rules(RULES);
    let replaces = |line| command(&service, line).stderr.contains("this replaces");
    assert!(!replaces("overrides block saas team=a"));
    assert_says(
        &service,
        "overrides block saas team=a --for 1h",
        0,
        &["mode block for `team=a`", "with no end"],
    );
    assert!(
        !replaces("overrides block saas team=a --for 2h") && replaces("overrides block saas team=a --for 1h")
    );
    assert!(!replaces("overrides block saas team=b --id ticket"));
    assert_says(&service, "overrides block saas team=c --id ticket", 0, &["this replaces", "`team=b`"]);
}

#[test]
fn a_folded_grant_is_not_removed_but_taken_back() {
    let redis = Redis::start();
    for service in [Service::with_rules(RULES), current(on_redis(&redis, RULES))] {
        for id in ["first", "second"] {
            put(&service, id, credit("a", 10));
        }
        command(&service, "overrides fold --older-than 0s").success();
        assert_eq!(try_put(&service, "first", &credit("a", 3)).status, 409);
        let remedy = ["is folded into", "an `add` of 0"];
        assert_says(&service, "overrides remove first", 1, &remedy);
        put(&service, "first", credit("a", 10));
        assert_says(&service, "overrides remove first", 1, &remedy);
        assert_eq!(balance(&service, "a"), 20);
        command(&service, "grant saas team=a --limit credit --add 0 --id first").success();
        assert_says(&service, "overrides remove first", 1, &remedy);
        assert_eq!((balance(&service, "a"), delete(&service, "unknown")), (10, 404));
    }
}

#[test]
fn usage_is_refused_on_memcached() {
    let memcached = Memcached::start();
    let service = Service::builder().rules("{domain: saas}").env("RATELIMITD_STORE", memcached.url()).start();
    for line in ["usage saas", "usage saas --csv"] {
        assert_says(&service, line, 1, &["memcached keeps only counters", "use a Redis --store"]);
    }
}

#[test]
fn the_reset_of_a_request_that_is_handed_on_is_noted_at_the_rules_of_both_domains() {
    let rules = "descriptors: [{key: k, rate_limit: {unit: year, requests_per_unit: 5}}]";
    let service = Service::with_rules(&format!(
        "{{domain: edge, requests: {{descriptors: 'k={{method}}', routes: [{{path: /, domain: team}}]}}, {rules}}}
---
{{domain: team, requests: {{descriptors: 'k={{method}}'}}, {rules}}}"
    ));
    service.grpc().call(&request("team", &["k=GET"]));
    ask(&service, &["reset", "edge", "GET /"], "").success();
    let changes = get(&service, "changes");
    assert_eq!(
        changes["changes"][0]["rules"],
        json!([{"domain": "edge", "rule": "k"}, {"domain": "team", "rule": "k"}])
    );
}
