//! A broken domain while the service runs.

use std::fs::File;

use serde_json::json;

use super::{edit, is_broken, limit, rules, two_teams, wait_for_limit, with_a_typo};
use crate::{
    status::{api, ask},
    support::{browser::Browser, wait_for, wait_until},
};

#[test]
fn a_broken_domain_keeps_its_rules_and_is_loud_while_the_others_reload() {
    let service = two_teams(&rules("search", 7)).start();
    edit(&service, "search", &with_a_typo("search"));
    wait_until("the failure", || is_broken(&service, "search"));
    edit(&service, "payments", &rules("payments", 6));
    wait_for_limit(&service, "payments", 6);
    assert_eq!((limit(&service, "search"), is_broken(&service, "payments")), (Some(7), false));

    let loaded = wait_for("the log", || service.logged("rules loaded").into_iter().nth(1));
    assert_eq!([&loaded["rules"], &loaded["built"], &loaded["changed"]], [2, 1, 1]);
    let [line] = &service.logged("rules not reloaded")[..] else { panic!("not exactly one line") };
    assert!(
        line["domain"] == "search" && line["error"].as_str().unwrap().contains("search.yaml:4"),
        "{line}"
    );
    let metrics = service.metrics();
    assert_eq!(metrics.value("ratelimitd_last_reload_successful", &[]), 0.0);
    assert_eq!(metrics.value("ratelimitd_reloads_total", &[("result", "failure")]), 1.0);
    assert_eq!(api(&service, "status")["reload"]["broken"][0]["errors"], json!([line["error"]]));
    assert_eq!(api(&service, "replicas")["replicas"][0]["broken_domains"], json!(["search"]));
    assert!(ask(&service, &["changes"]).success().contains("`search` stays on its last good rules"));

    let browser = Browser::start();
    browser.open(&format!("http://{}/", service.address("admin")));
    assert!(browser.wait_for_text("#alerts", "New rules were refused for search").contains("dya"));

    edit(&service, "search", &rules("search", 8));
    wait_for_limit(&service, "search", 8);
    wait_until("the recovery", || !is_broken(&service, "search"));
    assert_eq!(service.metrics().value("ratelimitd_last_reload_successful", &[]), 1.0);
}

#[test]
fn a_huge_file_or_a_broken_newcomer_stops_no_other_teams_reload() {
    let service = two_teams(&rules("search", 7)).start();
    File::options().write(true).open(service.path("config/search.yaml")).unwrap().set_len(1 << 32).unwrap();
    edit(&service, "ads", &with_a_typo("ads"));
    edit(&service, "payments", &rules("payments", 6));
    wait_for_limit(&service, "payments", 6);
    wait_until("the failures", || is_broken(&service, "search") && is_broken(&service, "ads"));
    assert_eq!(["search", "ads"].map(|domain| limit(&service, domain)), [Some(7), None]);
    let prevents_start =
        |domain| service.metrics().value("ratelimitd_domain_prevents_start", &[("domain", domain)]);
    assert_eq!(["search", "ads"].map(prevents_start), [0.0, 1.0]);
}

#[test]
fn one_teams_many_limits_and_warnings_hide_none_of_anothers() {
    let many: String =
        (0..1_100).map(|n| format!("- {{key: 'k{n}*', rate_limit: {{unit: day}}}}\n")).collect();
    let service = two_teams("domain: search\ndescriptors: [{key: 'one*'}]")
        .file("config/ads.yaml", format!("domain: ads\ndescriptors:\n{many}"))
        .start();
    let metrics = service.metrics();
    assert_eq!(
        metrics.value("ratelimitd_hits_refused_total", &[("domain", "payments"), ("rule", "user")]),
        0.0
    );
    assert!(!metrics.text.contains("k1099"));
    assert!(service.process.stderr().contains("search.yaml:2: a `*` in a key is literal"));
}
