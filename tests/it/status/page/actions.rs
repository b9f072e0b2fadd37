//! Changing things from the page. Each change is checked against the calls that follow it.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{assert_no_script_errors, focused, open, wait_until_gone};
use crate::{
    status::{MARKUP, from_user, on_redis},
    support::{
        browser::{Browser, ENTER, ESCAPE, TAB},
        grpc::{Code, request},
        http,
        redis::Redis,
        service::Service,
        wait_until,
    },
};

const RULES: &str = "\
domain: shop
descriptors:
  - key: user
    rate_limit:
      {name: daily, unit: day, requests_per_unit: 2, algorithm: sliding_window_log, count_rejected: never}
  - key: ip
    ipv6_prefix: 64
    rate_limit: {unit: day, requests_per_unit: 1, algorithm: token_bucket}
  - key: team
    descriptors:
      - key: user
        rate_limit: {name: yearly, count_by: [team], unit: year, requests_per_unit: 5, metered: true}
";

const WRITER: &[(&str, &[u8])] =
    &[("authorization", b"Bearer may-write"), ("content-type", b"application/json")];

#[test]
fn an_operator_acts_on_callers_and_rules() {
    let (browser, mut redis) = (Browser::start(), Redis::start());
    let builder =
        on_redis(&redis).rules(RULES).file("tokens", "oncall write may-write\nfinance read may-read\n");
    let service = builder.args(["--admin-named-tokens-file", "tokens"]).start();
    service.grpc().codes(&from_user("ann"), 3);
    open(&browser, &service);
    sign_in(&browser, "may-write");

    a_reset_waits_for_its_confirmation(&browser, &service);
    a_raise_has_an_expiry_and_a_reason(&browser, &service);
    a_block_covers_the_callers_network_until_it_is_removed(&browser, &service);
    a_rule_goes_into_shadow_and_back_by_keyboard(&browser, &service);
    a_callers_usage_is_shown(&browser, &service);
    overrides_are_paged_and_searched(&browser, &service);
    a_read_only_token_sees_no_buttons(&browser);

    redis.kill();
    browser.click_text("#overrides button", "Remove");
    browser.click("#confirm-yes");
    browser.wait_for_text("#confirm-problem", "Remove failed: ");
    assert_no_script_errors(&browser);
}

fn sign_in(browser: &Browser, token: &str) {
    browser.wait_for_text("#login", "Admin token");
    browser.press(&format!("{token}{ENTER}"));
    wait_until("the focus to enter the page", || focused(browser) == "Calls per second");
}

fn overrides(service: &Service, query: &str) -> Vec<Value> {
    let reply = http::get(service.address("admin"), &format!("/api/overrides?{query}"), WRITER);
    serde_json::from_value(reply.json()["overrides"].take()).unwrap()
}

fn a_reset_waits_for_its_confirmation(browser: &Browser, service: &Service) {
    browser.click_text("#refused .caller", "user=ann");
    browser.click_text("#panel button", "Reset");
    browser.wait_for_text("#confirm", "daily: 2 per day");
    browser.press(ESCAPE);
    assert_eq!(service.grpc().codes(&from_user("ann"), 1), [Code::OverLimit]);

    browser.click_text("#panel button", "Reset");
    browser.press(&format!("ticket 7{ENTER}"));
    browser.wait_for_text("#outcome", "Reset 1 counter");
    wait_until("the log", || {
        service.logged("counters reset").iter().any(|line| line["reason"] == "ticket 7")
    });
    browser.wait_for_text("#verdict", "admitted");
    assert_eq!(service.grpc().codes(&from_user("ann"), 3), [Code::Ok, Code::Ok, Code::OverLimit]);
}

fn a_raise_has_an_expiry_and_a_reason(browser: &Browser, service: &Service) {
    service.grpc().codes(&from_user("bob"), 3);
    // The reader's clock is a day slow. The card is filled again when the page next hears the service's time.
    browser.run("const now = Date.now; Date.now = () => now() - 86_400_000");
    browser.run("document.querySelector('#store').replaceChildren()");
    browser.wait_for_text("#store", "Redis");

    browser.click_text("#panel button", "Raise");
    browser.press(&format!("3{ENTER}"));
    assert_eq!(browser.run("return document.activeElement.name"), "reason");
    assert_eq!(overrides(service, ""), [Value::Null; 0]);
    browser.click("#confirm option[value='900']");
    browser.fill("#confirm [name=reason]", &format!("{MARKUP}\n"));
    browser.wait_for_text("#explanation", "2 used, 1 remaining");
    assert_eq!(service.grpc().codes(&from_user("ann"), 2), [Code::Ok, Code::OverLimit]);
    assert_eq!(service.grpc().codes(&from_user("bob"), 1), [Code::OverLimit]);

    let written = &overrides(service, "match=user=ann&rule=user&limit=daily")[0];
    let time = |name: &str| written[name].as_str().unwrap().parse::<Timestamp>().unwrap();
    // The page reads the service's clock from an answer, which a busy machine delays.
    assert!((13..=15).contains(&time("until").duration_since(time("written")).as_mins()), "{written}");
    browser.wait_for_text("#overrides li", MARKUP);
    assert!(browser.wait_for_text("#changes li", MARKUP).contains("by oncall"));
    let change = browser.wait_for_text("#changes li", "until ");
    assert!(!change.contains(written["until"].as_str().unwrap()), "{change}");
    // Not on the limit of `ip`, nor on that of `team,user`.
    browser.wait_for_text("#rules .mark", "requests_per_unit 3");
    assert_eq!(browser.texts("#rules .mark").len(), 2, "the reset, and the raise");
    browser.press(ESCAPE);
}

fn a_block_covers_the_callers_network_until_it_is_removed(browser: &Browser, service: &Service) {
    service.grpc().codes(&request("shop", &["ip=2001:db8::1"]), 2);
    browser.click_text("#refused .caller", "ip=2001:db8::/64");
    browser.click_text("#panel button", "Block");
    browser.press(&format!("scraper{ENTER}"));
    browser.wait_for_text("#verdict", "since it is blocked");
    // This reaches no rule, so only the block can refuse it.
    let neighbour = request("shop", &["path=/,ip=2001:db8::2"]);
    assert_eq!(service.grpc().codes(&neighbour, 1), [Code::OverLimit]);
    browser.wait_for_text("#refused", "blocked by an override");
    browser.screenshot("status-blocked");

    browser.click("#close-panel");
    browser.wait_for_text("#overrides li:first-child", "block ip=2001:db8::/64");
    browser.click_text("#overrides li:first-child button", "Remove");
    browser.click("#confirm-yes");
    wait_until_gone(browser, "#overrides", "scraper");
    browser.wait_for_text("#refused", "the block has ended");
    wait_until_gone(browser, "#refused", "blocked by an override");
    assert_eq!(service.grpc().codes(&neighbour, 1), [Code::Ok]);
}

fn a_rule_goes_into_shadow_and_back_by_keyboard(browser: &Browser, service: &Service) {
    browser.fill("#filter", "daily");
    browser.wait_for_text("#rules > :only-child", "daily");
    browser.press(&format!("{TAB}{ENTER}too low{ENTER}"));
    browser.wait_for_text("#rules", "In shadow until");
    assert_eq!(service.grpc().codes(&from_user("bob"), 1), [Code::Ok]);

    assert_eq!(focused(browser), "End shadow…");
    browser.press(&format!("{ENTER}{TAB}{ENTER}"));
    wait_until_gone(browser, "#rules", "In shadow");
    assert_eq!(service.grpc().codes(&from_user("bob"), 1), [Code::OverLimit]);
}

fn a_callers_usage_is_shown(browser: &Browser, service: &Service) {
    service.grpc().codes(&request("shop", &["team=blue,user=ann"]), 1);
    service.grpc().codes(&request("shop", &["team=red,user=cy"]), 7);
    browser.click_text("#refused .caller", "team=red,user=cy");
    let row = browser.wait_for_text("#usage li:only-child", "5 of 5");
    assert!(row.contains("yearly · team=red · 2 refused"), "{row}");
    let path = "/api/explain?domain=shop&descriptor=team=red,user=cy";
    let explained = http::get(service.address("admin"), path, WRITER);
    assert_eq!(explained.json()["descriptors"][0]["limits"][0]["metered"], true);
    browser.press(ESCAPE);
}

fn overrides_are_paged_and_searched(browser: &Browser, service: &Service) {
    let block = |n| json!({"id": format!("a/{n:02}"), "domain": "shop", "match": format!("user=u{n}"), "mode": "block"});
    let body = json!({"overrides": (0..15).map(block).collect::<Vec<_>>()}).to_string();
    assert_eq!(http::post(service.address("admin"), "/api/overrides", WRITER, body.as_bytes()).status, 200);
    browser.click_text("#overrides-more button", "Next page");
    browser.wait_for_text("#overrides li:first-child", "user=u10");
    browser.fill("#overrides-search", "user=u3");
    browser.wait_for_text("#overrides li:only-child", "user=u3");
    browser.click_text("#overrides button", "Remove");
    browser.click("#confirm-yes");
    browser.wait_for_text("#overrides", "No override matches");
    assert_eq!(overrides(service, "mode=block").len(), 14);
}

fn a_read_only_token_sees_no_buttons(browser: &Browser) {
    for (token, name, sees_buttons) in
        [("may-read", "finance, read-only", false), ("may-write", "oncall", true)]
    {
        browser.click_text("#access button", "Sign out");
        sign_in(browser, token);
        browser.wait_for_text("#access", name);
        browser.wait_for_text("#rules", "daily");
        browser.wait_for_text("#overrides", "user=u0");
        browser.click_text("#refused .caller", "user=ann");
        browser.wait_for_text("#explanation", "Override: ");
        let buttons = browser.texts("button").join(" ");
        for label in ["Reset", "Block", "Raise", "Shadow", "Remove"] {
            assert_eq!(buttons.contains(label), sees_buttons, "{label} among {buttons}");
        }
        browser.press(ESCAPE);
    }
}

#[test]
fn a_confined_token_gets_a_whole_page_of_its_own_domains() {
    let browser = Browser::start();
    let builder = Service::builder().rules(RULES).file("config/secret.yaml", RULES.replace("shop", "secret"));
    let builder = builder.file("tokens", "team write:shop may-write");
    let service = builder.args(["--admin-named-tokens-file", "tokens"]).start();
    for domain in ["secret", "shop"] {
        service.grpc().codes(&request(domain, &["user=ann", "stray=1"]), 3);
    }
    open(&browser, &service);
    sign_in(&browser, "may-write");
    browser.wait_for_text("#access", "team, for shop");
    for (section, text) in [
        ("#reload", "in 1 domain"),
        ("#queue", "Off"),
        ("#rules", "daily"),
        ("#refused", "user=ann"),
        ("#unmatched", "stray"),
        ("#changes", "Nothing has changed"),
    ] {
        browser.wait_for_text(section, text);
    }
    browser.click_text("#refused .caller", "user=ann");
    browser.wait_for_text("#explanation", "daily");
    assert_eq!(browser.texts(".problem").concat(), "");
    assert!(!browser.run("return document.documentElement.outerHTML").to_string().contains("secret"));
    assert_no_script_errors(&browser);
}
