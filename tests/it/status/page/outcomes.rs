//! The page says what an action has really done, and keeps the keyboard's place.

use serde_json::Value;

use super::{assert_no_script_errors, focused, open, wait_until_gone};
use crate::{
    status::{api, ask},
    support::{
        browser::{Browser, ENTER, ESCAPE},
        grpc::{Code, request},
        service::Service,
        wait_until,
    },
};

const RULES: &str = "\
domain: shop
descriptors:
  - key: ip
    rate_limit: {unit: day, requests_per_unit: 1, burst: 1, algorithm: token_bucket}
  - key: user
    rate_limits:
      - {unit: day, requests_per_unit: 2, algorithm: sliding_window_log, count_rejected: never}
      - {unit: year, requests_per_unit: 1000, algorithm: sliding_window_log}
  - key: customer
    rate_limit: {name: yearly, unit: year, requests_per_unit: 5, metered: true}
    plans: {internal: [{unlimited: true}]}
  - {key: team, rate_limit: {name: credit, unit: lifetime}}
  - {key: llm, rate_limit: {unit: year, requests_per_unit: 900, reserve: true}}
  - {key: brief, rate_limit: {unit: year, requests_per_unit: 900, reserve: true, lease: 1ms}}
  - key: api
    descriptors:
      - key: customer
        rate_limit: {name: yearly, unit: year, requests_per_unit: 9, metered: true}
";

#[test]
fn an_operator_is_told_the_real_outcome() {
    let browser = Browser::start();
    let service = Service::with_rules(RULES);
    open(&browser, &service);
    a_raise_that_does_not_help_offers_a_reset(&browser, &service);
    an_override_for_everyone_shows_on_its_rule_and_says_so_before_it_is_removed(&browser, &service);
    usage_outlasts_an_unlimited_plan_and_stands_out_of_other_rules(&browser, &service);
    a_quota_is_raised_by_a_grant(&browser, &service);
    a_raise_changes_only_its_own_unnamed_limit(&browser, &service);
    a_block_has_no_end(&browser, &service);
    estimates_show_while_they_are_held_and_when_nobody_settles_them(&browser, &service);
    assert_no_script_errors(&browser);
}

fn explain(browser: &Browser, descriptor: &str) {
    browser.click_text("#open-panel", "Explain");
    browser.fill("#domain", "shop");
    browser.fill("#descriptors", descriptor);
    browser.click("#explain button");
    browser.wait_for_text("#explanation", descriptor);
}

fn set(service: &Service, line: &str) {
    ask(service, &Vec::from_iter(["overrides", "set", "shop"].into_iter().chain(line.split(' ')))).success();
}

fn estimates_show_while_they_are_held_and_when_nobody_settles_them(browser: &Browser, service: &Service) {
    service.grpc().call(&request("shop", &["llm=a", "brief=a"]).costing(400));
    open(browser, service);
    browser.wait_for_text("#calls", "0 reservations settled, 1 never settled");
    explain(browser, "llm=a");
    browser.wait_for_text("#explanation", "400 used (400 held as estimates)");
}

fn a_raise_that_does_not_help_offers_a_reset(browser: &Browser, service: &Service) {
    let call = request("shop", &["ip=192.0.2.1"]);
    service.grpc().codes(&call, 2);
    explain(browser, "ip=192.0.2.1");
    browser.click_text("#panel button", "Raise");
    browser.fill("#confirm [name=size]", "0");
    browser.wait_for_text("#confirm", "lower than the limit is now");
    browser.fill("#confirm [name=size]", "5");
    browser.fill("#confirm [name=reason]", "a sale\n");
    let offer = browser.wait_for_text("#confirm", "The caller is still refused");
    assert!(offer.contains("is empty") && browser.texts("#outcome").concat().is_empty(), "{offer}");
    browser.screenshot("status-still-refused");
    assert_eq!(service.grpc().codes(&call, 1), [Code::OverLimit]);

    browser.click_text("#confirm-yes", "Reset the counters");
    browser.wait_for_text("#outcome", "Reset 1 counter");
    assert_eq!(service.grpc().codes(&call, 1), [Code::Ok]);
    assert!(browser.wait_for_text("#changes li", "1 counter reset").contains("a sale"));
    browser.press(ESCAPE);
}

fn an_override_for_everyone_shows_on_its_rule_and_says_so_before_it_is_removed(
    browser: &Browser,
    service: &Service,
) {
    set(service, "--rule ip --requests-per-unit 70 --id all");
    browser.wait_for_text("#rules .limit", "70 per day, token_bucket, burst 1, set by an override");
    browser.wait_for_text("#rules", "For everyone: requests_per_unit 70");
    explain(browser, "ip=192.0.2.9");
    browser.click_text("#panel button", "Remove");
    browser.wait_for_text("#confirm", "it will end for every caller of the rule ip");
    browser.screenshot("status-for-everyone");
    browser.click("#confirm-yes");
    wait_until_gone(browser, "#explanation", "Override");
    wait_until("the focus to stay in the panel", || focused(browser) == "Explain a call");
    browser.press(ESCAPE);
}

fn usage_outlasts_an_unlimited_plan_and_stands_out_of_other_rules(browser: &Browser, service: &Service) {
    let others: Vec<_> = (0..20).map(|api| format!("api={api},customer=c1")).collect();
    service.grpc().call(&request("shop", &others.iter().map(String::as_str).collect::<Vec<_>>()));
    service.grpc().codes(&request("shop", &["customer=c1"]), 3);
    set(service, "customer=c1 --plan internal --reason staff");
    explain(browser, "customer=c1");
    browser.wait_for_text("#explanation", "unlimited");
    browser.wait_for_text("#usage li:only-child", "3 of 5");
    browser.press(ESCAPE);

    browser.fill("#overrides-search", "staff");
    browser.wait_for_text("#overrides li:only-child", "plan internal");
    browser.click_text("#overrides button", "Remove");
    browser.click("#confirm-yes");
    browser.wait_for_text("#overrides", "No override matches");
    wait_until("the focus to stay in the list", || focused(browser) == "Overrides");
}

fn a_raise_changes_only_its_own_unnamed_limit(browser: &Browser, service: &Service) {
    explain(browser, "user=raised");
    browser.click_text("#panel button", "Raise");
    browser.fill("#confirm [name=size]", "16");
    browser.fill("#confirm [name=reason]", "a sale\n");
    browser.wait_for_text("#explanation", "16 per day");
    let explained = api(service, "explain?domain=shop&descriptor=user=raised");
    assert_eq!(explained["descriptors"][0]["limits"][1]["requests_per_unit"], 1_000);
}

fn a_quota_is_raised_by_a_grant(browser: &Browser, service: &Service) {
    for (caller, end, raised) in
        [("customer=granted", "left)", "12 per year"), ("team=a", "it is removed", "7 per lifetime")]
    {
        explain(browser, caller);
        browser.click_text("#panel button", "Raise");
        browser.fill("#confirm [name=add]", "7");
        browser.screenshot("status-grant");
        browser.fill("#confirm [name=reason]", "a ticket\n");
        browser.wait_for_text("#outcome", end);
        browser.wait_for_text("#explanation", raised);
    }
    browser.wait_for_text("#explanation", "0 used, 7 remaining, never resets");
    let window_end = &api(service, "explain?domain=shop&descriptor=customer=granted")["descriptors"][0]["limits"]
        [0]["counter"]["window_end"];
    let grant = &api(service, "overrides?match=customer=granted")["overrides"][0];
    assert!(window_end.is_string() && grant["until"] == *window_end && grant["add"] == 7, "{grant}");
}

fn a_block_has_no_end(browser: &Browser, service: &Service) {
    explain(browser, "user=eve");
    browser.click_text("#panel button", "Block");
    browser.press(&format!("leaked{ENTER}"));
    browser.wait_for_text("#outcome", "Blocked until it is removed");
    let block = api(service, "overrides?mode=block")["overrides"][0].take();
    assert_eq!((&block["reason"], &block["until"]), (&Value::from("leaked"), &Value::Null));
}
