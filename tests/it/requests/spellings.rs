//! No other spelling of a request gets round a limit at `/auth`.

use super::*;
use crate::{forward_auth::status_of, support::http::Headers};

const ONE: &str = "rate_limit: {unit: year, requests_per_unit: 1, algorithm: token_bucket}";

fn ask(service: &Service, target: &str, headers: &Headers) -> u16 {
    status_of(service.address("http"), &format!("GET /auth/{target}"), headers)
}

#[test]
fn every_spelling_reaches_the_same_counter() {
    let service = Service::with_rules(&format!(
        "domain: shop
forward_auth: {{descriptors: 'k={{method}} {{host}}{{path_without_query}} {{user}}'}}
descriptors: [{{key: k, value: 'POST shop.example/login ada', {ONE}}}]"
    ));
    let usual = [
        ("x-forwarded-method", "POST"),
        ("x-forwarded-host", "shop.example"),
        ("x-forwarded-uri", "/login"),
        ("authorization", "Basic YWRhOnA="),
    ];
    let with = |place: usize, value: &str| {
        let mut headers = usual.map(|(name, value)| (name, value.as_bytes()));
        headers[place].1 = value.as_bytes();
        ask(&service, "shop", &headers)
    };
    assert_eq!([with(0, "POST"), with(0, "GET")], [200, 200]);
    let spellings: [&[&str]; 4] = [
        &["post"],
        &["shop.example:443", "SHOP.example.", "shop.example.:80"],
        &["//login", "/%6cogin", "/a/../login", "/a/%2E%2e/login?a", "/./login#a"],
        &["Basic YWRhOnA", "Basic YWRhOnA===", "basic  YWRhOnB=x"],
    ];
    for (place, values) in spellings.into_iter().enumerate() {
        for value in values {
            assert_eq!(with(place, value), 429, "{value}");
        }
    }
}

#[test]
fn no_path_that_may_lead_elsewhere_is_exempt() {
    let by_rule = "forward_auth: {descriptors: ['ip={client_ip}', 'path={path_without_query}']}";
    let by_route = "requests: {descriptors: 'ip={client_ip}', routes: [{path: /assets/*, exempt: true}]}";
    for block in [by_rule, by_route] {
        let rules =
            format!("descriptors: [{{key: ip, {ONE}}}, {{key: path, value: /assets/*, exempt: true}}]");
        let service = Service::with_rules(&format!("domain: shop\n{block}\n{rules}"));
        let status = |path: &str| {
            ask(&service, "shop", &[("x-forwarded-for", b"192.0.2.1"), ("x-forwarded-uri", path.as_bytes())])
        };
        assert_eq!(["/", "/", "/assets/logo%402x.png?v=../1"].map(status), [200, 429, 200]);
        for path in
            ["../login", "%2e%2e/login", "..%2flogin", "..;/login", r"..\login", "..%5Clogin", "a#/../.."]
        {
            assert_eq!(status(&format!("/assets/{path}")), 429, "{path} with {block}");
        }
        assert_eq!(status("/login/../assets/a"), 429, "{block}");
    }
}

#[test]
fn only_the_proxy_can_say_which_addresses_are_trusted() {
    let service = Service::with_rules(RULES);
    let chain: &Headers = &[("x-forwarded-for", b"192.0.2.9, 192.0.2.1, fd00::1, 10.0.0.2")];
    let networks = ";trusted_proxies=10.0.0.0%2F8,fd00::%2F8";
    for (target, client) in [
        (format!("saas{networks}/a"), "192.0.2.1"),
        (format!("saas/{networks}"), "10.0.0.2"),
        ("saas;trusted_proxies=0.0.0.0%2F0,::%2F0".to_owned(), "192.0.2.9"),
    ] {
        assert_eq!(ask(&service, &target, chain), 200);
        assert_eq!(remaining(&service, "saas", &format!("ip={client}")), 5, "{target}");
    }
    assert_eq!(ask(&service, "saas;trusted_proxies=all", chain), 400);
}
