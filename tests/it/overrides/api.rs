//! `/api/overrides`.

use serde_json::{Value, json};

use super::{RULES, admin, block, delete, get, ids, is_admitted, put, try_put};
use crate::support::{
    grpc::{Code, request},
    service::{RULE_FILE, Service},
    wait_until, write_file,
};

#[test]
fn an_override_is_written_read_and_removed_and_each_write_is_on_record() {
    let service = Service::with_rules(RULES);
    let series = || service.metrics().text.lines().count();
    let (before, mut body) = (series(), block("key=k9"));
    body["reason"] = "leaked".into();
    let written = put(&service, "a%2Fb%20c", body.clone());
    assert!(!written.to_string().contains("will not outlive"), "{written}");

    let answer = service.grpc().call(&request("saas", &["customer=c1", "key=k9"]));
    assert_eq!(answer.overall_code(), Code::OverLimit);
    assert_eq!(answer.statuses.iter().map(|it| it.code()).collect::<Vec<_>>(), [Code::Ok, Code::OverLimit]);
    let reply = service
        .post_json(json!({"domain": "saas", "descriptors": [{"entries": [{"key": "key", "value": "k9"}]}]}));
    assert!(reply.status == 429 && !format!("{reply:?}").contains("leaked"), "{reply:?}");
    assert_eq!(service.metrics().value("ratelimitd_blocked_calls_total", &[]), 2.0);
    assert_eq!(service.metrics().value("ratelimitd_decisions_total", &[("code", "over_limit")]), 2.0);
    assert_eq!(series(), before);

    let mut read = get(&service, "overrides/a%2Fb%20c");
    assert_eq!([&read["id"], &read["match"], &read["reason"]], ["a/b c", "key=k9", "leaked"]);
    read["mode"] = "shadow".into();
    put(&service, "a%2Fb%20c", read);
    assert!(is_admitted(&service, "key=k9"));
    assert_eq!([(); 2].map(|()| delete(&service, "a%2Fb%20c")), [200, 404]);

    let page = get(&service, "override-writes?page_size=2");
    let modes = |write: &Value| [&write["old"]["mode"], &write["new"]["mode"]].map(Value::to_string);
    assert_eq!(modes(&page["writes"][0]), ["\"shadow\"", "null"]);
    assert_eq!(modes(&page["writes"][1]), ["\"block\"", "\"shadow\""]);
    let rest = get(&service, &format!("override-writes?after={}", page["next"].as_str().unwrap()));
    let first = json!({"time": written["written"], "id": "a/b c", "token": null, "old": null, "new": body});
    assert_eq!(rest, json!({"writes": [first], "next": null}));
}

#[test]
fn a_bad_override_gets_400_and_its_cause() {
    let service = Service::with_rules(RULES);
    for (changes, cause) in [
        (json!({"domain": null}), "needs a `domain`"),
        (json!({"domain": "sass"}), "did you mean `saas`"),
        (json!({"match": null}), "where it applies"),
        (json!({"match": ""}), "`match` is empty"),
        (json!({"match": "c1"}), "not key=value"),
        (json!({"match": "a=1,b=1,c=1,d=1,e=1,f=1,g=1,h=1,i=1"}), "8 entries"),
        (json!({"mode": null}), "changes nothing"),
        (json!({"mode": "deny"}), "`mode` must be"),
        (json!({"untill": 1}), "did you mean `until`"),
        (json!({"until": "2030-01-01"}), "`until` must be a time"),
        (json!({"until": "9999-01-01T00:00:00Z"}), "1970 to 2199"),
        (json!({"rule": "customers"}), "no rule `customers`"),
        (json!({"limit": "dayly"}), "no limit `dayly`"),
        (json!({"rule": "ip", "limit": "daily"}), "this rule has no limit"),
        (json!({"plan": "gold"}), "no plan `gold`"),
        (json!({"rule": "ip", "plan": "pro"}), "this rule has no plan"),
        (json!({"requests_per_unit": -1}), "whole number"),
        (json!({"requests_per_unit": 1_u64 << 51}), "out of range"),
        (json!({"limit": "daily", "burst": 5}), "needs a bucket"),
        (json!({"burst": 0}), "out of range"),
        (json!({"max_in_flight": 5}), "concurrency"),
        (json!({"anchor": "2026-01-01T00:00:00Z"}), "`timezone`"),
        (json!({"reason": "x".repeat(5_000)}), "4096 bytes"),
        (json!({"id": "other"}), "in the path"),
    ] {
        let mut body = block("customer=c1");
        body.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let reply = try_put(&service, "x", &body);
        assert!(reply.status == 400 && reply.body.contains(cause), "{changes}: {reply:?}");
    }
    for id in ["a%0Ab", "%ff", &"x".repeat(257)] {
        assert_eq!(try_put(&service, id, &block("a=b")).status, 400, "{id}");
    }
    let batch = json!({"overrides": [block("a=b"), block("a")]});
    assert!(admin(&service, "POST", "/api/overrides", Some(&batch)).body.contains("overrides[1]"));
    assert_eq!(ids(&service, ""), [""; 0]);
}

#[test]
fn the_list_is_filtered_and_paged_and_says_what_a_reload_left_without_effect() {
    let service = Service::with_rules(RULES);
    put(&service, "c", block("ip=10.0.0.0/8"));
    put(&service, "a", json!({"domain": "saas", "match": "customer=c1,tier=x", "plan": "pro"}));
    put(&service, "b", json!({"domain": "saas", "rule": "ip", "mode": "off"}));
    let ended = put(
        &service,
        "d",
        json!({"domain": "saas", "rule": "ip", "mode": "block", "until": "2001-01-01T00:00:00Z"}),
    );
    assert_eq!(ended["no_effect"], "its `until` has passed");
    for (query, wanted) in [
        ("domain=saas", "abc"),
        ("domain=other", ""),
        ("match=customer=c1", "a"),
        ("match=ip=10.1.1.1", "c"),
        ("rule=ip", "b"),
        ("plan=pro", "a"),
        ("mode=block", "c"),
        ("page_size=2", "ab"),
        ("page_size=2&after=b", "c"),
    ] {
        assert_eq!(ids(&service, query).concat(), wanted, "{query}");
    }
    assert_eq!(
        [2, 3].map(|size| get(&service, &format!("overrides?page_size={size}"))["next"].take()),
        [json!("b"), Value::Null]
    );
    assert_eq!(admin(&service, "GET", "/api/overrides?page_size=0", None).status, 400);

    write_file(&service.path(RULE_FILE), RULES.replace("pro:", "gold:"));
    wait_until("the reload", || get(&service, "overrides/a")["no_effect"].is_string());
    assert_eq!(get(&service, "overrides/b")["no_effect"], Value::Null);
}

#[test]
fn shadow_mode_beats_a_block() {
    let service = Service::builder().rules(RULES).args(["--shadow-mode"]).start();
    put(&service, "x", block("customer=c1"));
    assert!(is_admitted(&service, "customer=c1"));
}
