//! Refused callers, unmatched descriptors and the traffic of rules, on one replica and on several.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{RULES, call, call_each, name, pick, replica, wait_for_rows, wait_for_whole_fleet};
use crate::{
    status::{api, ask, ask_json},
    support::{http, redis::Redis, service::Service, wait_for, wait_until},
};

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

#[test]
fn replicas_add_up_and_each_can_be_shown_alone() {
    let redis = Redis::start();
    let [a, b, idle] = ["a", "b", "c"].map(|host| replica(&redis.url(), host).start());
    wait_for_whole_fleet(&idle, 3);
    call(&a, "user=ann", 5);
    call(&b, "user=ann", 4);
    call(&a, "ip=2001:db8::1", 1);
    call(&b, "ip=2001:db8::2", 1);
    [&a, &b].into_iter().for_each(|service| call(service, "tier=free", 3));

    let fields = ["/rule", "/counted_as", "/refused", "/last_hour/refused", "/limit/name"];
    let expected = json!([["user", null, 7, 7, "daily"], ["ip", "ip=2001:db8::/64", 2, 2, ""]]);
    let all = wait_for_rows(&idle, "refused?scope=all", "callers", &fields, expected);
    let [on_a, on_b] = [&a, &b].map(|service| api(service, "refused")["callers"][0].take());
    assert_eq!([&on_a["refused"], &on_b["refused"]], [3, 4]);
    assert_eq!(
        [&all["callers"][0]["first_at"], &all["callers"][0]["last_at"]],
        [&on_a["first_at"], &on_b["last_at"]]
    );
    assert!(
        time(&on_a["first_at"]) < time(&on_a["last_at"]) && time(&on_a["last_at"]) < time(&on_b["first_at"])
    );
    let alone = api(&idle, "refused");
    assert_eq!((&alone["callers"], alone.get("fleet")), (&json!([]), None));

    let total = ["/rule", "/limits/0/total/admitted", "/limits/0/total/refused"];
    wait_for_rows(&a, "rules?scope=all&top=1", "rules", &total, json!([["user", 2, 7]]));
    wait_for_rows(&a, &format!("rules?replica={}&top=1", name(&b)), "rules", &total, json!([["user", 0, 4]]));
    assert_eq!(pick(&api(&a, "rules?top=1")["rules"], &total), json!([["user", 2, 3]]));
    let unmatched =
        wait_for_rows(&idle, "unmatched?scope=all", "groups", &["/keys", "/calls"], json!([["tier", 6]]));
    assert!(
        unmatched["groups"][0]["summary"].as_str().unwrap().contains("has no limit; rules go on with user")
    );

    let has_refusals =
        |history: &Value| history["refused"].as_array().unwrap().iter().any(|rate| rate != 0.0);
    wait_until("the plots", || {
        has_refusals(&api(&idle, "status?scope=all")["calls"]["history"])
            && has_refusals(
                &api(&idle, "rules?scope=all&top=1&history=true")["rules"][0]["limits"][0]["history"],
            )
    });
    assert!(!has_refusals(&api(&idle, "status")["calls"]["history"]));
    assert_eq!(api(&idle, &format!("status?replica={}", name(&b)))["host"], "b");

    let refused = |args: &[&str]| pick(&ask_json(&idle, args)["callers"], &["/refused"]);
    wait_until("the commands", || {
        refused(&["refused", "ANN"]) == json!([[7]])
            && refused(&["refused", "--rule", "ip"]) == json!([[2]])
            && refused(&["refused", "--replica", &name(&b)]) == json!([[4], [1]])
            && ask_json(&idle, &["rules"])["rules"][0]["limits"][0]["total"]["refused"] == 7
    });
    let table = ask(&idle, &["refused"]).success();
    assert!(table.contains("daily: 2 per day") && table.contains(" ip=2001:db8::/64 "), "{table}");
    let unknown = ask(&idle, &["rules", "--replica", "nobody"]);
    assert!(unknown.code == Some(1) && unknown.stderr.contains("no replica has this name"), "{unknown:?}");
}

#[test]
fn without_redis_the_fleet_is_this_replica_and_a_bad_scope_is_refused() {
    let service = Service::with_rules(RULES);
    call(&service, "user=ann", 3);
    let whole = json!({"replicas": 1, "partial": false, "warning": null});
    for route in ["status", "rules", "refused", "unmatched", "changes", "replicas"] {
        assert_eq!(api(&service, &format!("{route}?scope=all"))["fleet"], whole, "{route}");
    }
    assert_eq!(api(&service, &format!("refused?replica={}", name(&service)))["callers"][0]["refused"], 1);
    assert_eq!(
        pick(&api(&service, "replicas")["replicas"], &["/this", "/store/kind"]),
        json!([[true, "memory"]])
    );
    let status = |query| http::get(service.address("admin"), &format!("/api/refused?{query}"), &[]).status;
    assert_eq!(
        ["scope=some", "scope=all&replica=a", "window=day", "replica=a"].map(status),
        [400, 400, 400, 404]
    );
}

#[test]
fn a_flood_on_one_rule_hides_no_caller_of_another_and_its_summary_stays_small() {
    let redis = Redis::start();
    let [flooded, asked] = ["a", "b"].map(|host| replica(&redis.url(), host).start());
    let flood = || {
        let noise = || std::iter::repeat_with(fastrand::alphanumeric).take(600).collect::<String>();
        let addresses = (0..600).map(|_| format!("ip={}", noise()));
        call_each(&flooded, addresses.flat_map(|address| [address.clone(), address]));
    };
    flood();
    call(&flooded, "user=ann", 3);
    flood();

    wait_for_rows(&asked, "refused?scope=all&rule=user", "callers", &["/descriptor"], json!([["user=ann"]]));
    wait_for_rows(
        &asked,
        "refused?scope=all",
        "rules",
        &["/rule", "/refused"],
        json!([["ip", 2_400], ["user", 1]]),
    );
    assert!(!api(&flooded, "refused?top=5")["callers"].to_string().contains("user=ann"));
    wait_until("her row", || ask(&asked, &["refused", "--top", "5"]).success().contains("user=ann"));
    for summary in redis.cli(&["KEYS", "*:summary:*"]).lines() {
        let bytes: usize = redis.cli(&["HSTRLEN", summary, "refused"]).parse().unwrap();
        assert!(bytes <= 64 * 1024, "{bytes}");
    }
}

#[test]
fn a_caller_shows_the_limit_that_holds_it_longest_with_the_numbers_that_it_had() {
    let rules = "{domain: shop, descriptors: [{key: user, rate_limits: [
        {name: trial, unit: year, requests_per_unit: 0, dry_run: true},
        {name: hourly, unit: hour, requests_per_unit: 1, algorithm: sliding_window_log},
        {name: daily, unit: day, requests_per_unit: 2, algorithm: sliding_window_log, soft_percent: 10}]}]}";
    let service = Service::with_rules(rules);
    let put = |id: &str, body: Value| {
        let path = format!("/api/overrides/{id}");
        assert_eq!(
            http::send("PUT", service.address("admin"), &path, &[], Some(body.to_string().as_bytes())).status,
            200
        );
    };
    put("bob", json!({"domain": "shop", "match": "user=bob", "limit": "daily", "requests_per_unit": 1}));
    put("eve", json!({"domain": "shop", "match": "user=eve", "mode": "block"}));
    for (user, times) in [("ann", 2), ("bob", 3), ("cy", 1), ("eve", 7)] {
        call(&service, &format!("user={user}"), times);
    }
    let expected = json!([
        ["user=eve", true, null],
        ["user=bob", false, "daily: 1 per day, sliding_window_log"],
        ["user=ann", false, "hourly: 1 per hour, sliding_window_log"],
        ["user=cy", false, "trial: 0 per year, fixed_window, dry run"],
    ]);
    assert_eq!(
        pick(&api(&service, "refused")["callers"], &["/descriptor", "/blocked", "/limit/description"]),
        expected
    );
    assert_eq!(api(&service, "refused?filter=HOURLY+user")["matching"], 1);

    let daily = api(&service, "rules")["rules"][0]["limits"][2].take();
    assert!(
        daily["soft_percent"] == 10 && daily["description"].as_str().unwrap().ends_with("soft_percent 10")
    );
}

#[test]
fn unmatched_descriptors_are_grouped_by_keys_and_say_why() {
    let service = Service::with_rules(RULES);
    call_each(&service, (0..50).map(|n| format!("path=/{}", n % 10)));
    call_each(&service, (0..2_000).map(|n| format!("usr=u{n}")));
    call(&service, "tier=free", 7);
    call(&service, "tier=free,user=ann", 1);

    let all = api(&service, "unmatched");
    let expected = json!([["usr", 2_000, "no_rule"], ["path", 50, "no_rule"], ["tier", 7, "no_limit"]]);
    assert_eq!(
        (pick(&all["groups"], &["/keys", "/calls", "/reason"]), &all["total"]),
        (expected, &json!(2_057))
    );
    assert_eq!(pick(&all["descriptors"], &["/descriptor", "/calls"])[0], json!(["tier=free", 7]));

    let page = |offset| api(&service, &format!("unmatched?domain=shop&keys=usr&top=30&offset={offset}"));
    let listed = |page: Value| pick(&page["descriptors"], &["/descriptor"]).as_array().unwrap().clone();
    let (first, second) = (listed(page(0)), listed(page(30)));
    assert!(first.len() == 30 && second.len() == 30 && first.iter().all(|it| !second.contains(it)));
    assert_eq!(api(&service, "unmatched?filter=FREE")["total"], 7);
}

#[test]
fn refusing_rules_can_come_before_busier_ones() {
    let service = Service::with_rules(RULES);
    call(&service, "tier=free,user=ann", 30);
    call(&service, "user=ann", 3);
    let first = |query: &str| api(&service, &format!("rules?top=1{query}"))["rules"][0]["rule"].take();
    wait_for("a reading", || Some(()).filter(|()| first("&sort=refused") == "user"));
    assert_eq!(first(""), "tier=free,user");
}
