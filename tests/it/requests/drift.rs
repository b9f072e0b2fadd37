//! A gateway and rules that no longer fit each other.

use super::*;
use crate::support::{http, process::run, ratelimitd, wait_until};

const PLAIN: &str = "---
domain: plain
descriptors:
  - {key: open}
  - key: tier
    value: free
    descriptors: [{key: user, rate_limit: {unit: year, requests_per_unit: 5, algorithm: token_bucket}}]
";

fn service() -> Service {
    Service::with_rules(&format!("{RULES}{PLAIN}"))
}

/// A call for each reason, with its domain's label.
fn misses() -> [(Request, &'static str, &'static str); 6] {
    [
        (grpc::request("plane", &["tier=free"]), "(unknown)", "unknown_domain"),
        (sent("plain", "*", "header.authorization=secret"), "plain", "no_requests"),
        (sent("saas", "method,path,remote_address", "path=/"), "saas", "field_not_sent"),
        (grpc::request("plain", &["tier=free,usr=secret"]), "plain", "no_rule"),
        (grpc::request("plain", &["tier=paid,user=ada"]), "plain", "no_rule_for_value"),
        (grpc::request("plain", &["tier=free"]), "plain", "no_limit"),
    ]
}

#[test]
fn each_kind_is_counted_and_logged_once_and_callers_add_no_series() {
    let service = service();
    let client = service.grpc();
    let series =
        || service.metrics().text.lines().filter(|line| line.starts_with("ratelimitd_unmatched")).count();
    let before = series();
    client.call(&grpc::request("plain", &["open=a", "tier=free,user=ada"]));
    for (call, domain, reason) in misses() {
        client.codes(&call, 3);
        let count =
            service.metrics().sum("ratelimitd_unmatched_total", &[("domain", domain), ("reason", reason)]);
        assert_eq!(count, 3.0, "{reason}");
    }
    client.call(&grpc::request("another", &["a=b"]));
    assert_eq!((series(), service.metrics().sum("ratelimitd_unmatched_total", &[])), (before, 19.0));

    let lines = || Vec::from_iter(service.log().into_iter().filter(|line| line["reason"].is_string()));
    wait_until("the last line", || lines().iter().any(|line| line["reason"] == "no_limit"));
    let lines = lines();
    let reasons: Vec<_> = lines.iter().map(|line| line["reason"].as_str().unwrap()).collect();
    assert_eq!(reasons, ["unknown_domain", "no_requests", "field_not_sent", "no_rule", "no_limit"]);
    assert_eq!((&lines[2]["field"], &lines[3]["keys"]), (&json!("header.x-org"), &json!("tier,usr")));
    assert!(!service.process.stderr().contains("secret"));
}

#[test]
fn a_command_lists_them() {
    let service = service();
    let admin = service.address("admin").to_string();
    let list =
        |args: &[&str]| run(ratelimitd().args(["unmatched", "--admin", &admin]).args(args), "").success();
    assert!(list(&[]).contains("found no descriptor"));
    for (call, ..) in misses() {
        service.grpc().call(&call);
    }
    let words = [
        "tier=free,usr=secret",
        "expected user",
        "unknown domain plane",
        "has no `requests`",
        "need header.x-org, which the gateway does not send",
    ];
    wait_until("the list", || {
        let listed = list(&[]);
        words.iter().all(|it| listed.contains(it))
    });
    assert!(!list(&[]).contains("authorization") && !list(&["plane"]).contains("usr"));
}

#[test]
fn a_strict_call_fails_and_charges_nothing() {
    let service = service();
    let post = |query: &str, call: &Request| {
        http::post(
            service.address("http"),
            &format!("/json{query}"),
            &[],
            as_json(call).to_string().as_bytes(),
        )
    };
    for (call, _, reason) in misses() {
        let statuses = ["?strict=true", "?strict=false&other", ""].map(|query| post(query, &call).status);
        assert_eq!(statuses, [400, 200, 200], "{reason}");
    }
    let half_right = grpc::request("plain", &["tier=free,user=ada", "tier=free,usr=ada"]);
    assert!(post("?strict=true", &half_right).body.contains("fell off at entry 2, usr=ada"));
    assert_eq!(remaining(&service, "plain", "tier=free,user=ada"), 5);

    let right = grpc::request("plain", &["tier=free,user=ada", "open=a"]);
    assert_eq!([post("?strict=true", &right).status, post("?strict=ture", &right).status], [200, 400]);
    assert_eq!(post("?strict=true", &sent("saas", FIELD_LIST, "path=/healthz")).status, 200);
}
