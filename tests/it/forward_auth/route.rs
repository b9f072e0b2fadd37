//! What the route makes of a request.

use super::*;
use crate::support::{grpc::request, http, redis::Redis, service::Service};

const ONE: &str = "rate_limit: {unit: day, requests_per_unit: 1, algorithm: token_bucket}";

fn rules(template: &str, more: &str) -> String {
    format!(
        "domain: shop\nforward_auth: {{descriptors: 'k={template}', {more}}}\ndescriptors: [{{key: k, {ONE}}}]\n"
    )
}

fn twice(service: &Service, headers: &Headers) -> [u16; 2] {
    [(); 2].map(|()| status_of(service.address("http"), "GET /auth/shop", headers))
}

#[test]
fn each_field_gives_the_counter_that_envoy_would_name() {
    let chain: &Headers =
        &[("x-forwarded-for", b"10.0.0.1, [2001:db8::1]:443"), ("x-forwarded-for", b"10.0.0.3:80")];
    let forwarded: &Headers =
        &[("x-forwarded-method", b"PUT"), ("x-forwarded-host", b"A.test"), ("x-forwarded-uri", b"/a?b")];
    let cases: [(&str, u8, &str, &Headers, &str); 11] = [
        ("{client_ip}", 0, "", chain, "10.0.0.3"),
        ("{client_ip}", 1, "", chain, "2001:db8::1"),
        ("{client_ip}", 9, "", chain, "10.0.0.1"),
        ("{first_forwarded_ip}", 0, "", chain, "10.0.0.1"),
        ("{forwarded_for}", 0, "", &[("x-forwarded-for", b"10.0.0.1")], "10.0.0.1"),
        ("{method} {host}{path} {path_without_query}", 0, "/own", forwarded, "PUT a.test/a?b /a"),
        ("{method} {host}{path} {path_without_query}", 0, "/x/%ff?y", &[], "DELETE shop.test/x/%FF?y /x/%FF"),
        ("{path}", 0, "?y", &[], "/?y"),
        ("{header.X-User}", 0, "/", &[("x-user", b""), ("x-user", b"ada"), ("x-user", b"new")], "ada"),
        ("{user}", 0, "", &[("authorization", b"basic YWRhOmh1bnRlcjI=")], "ada"),
        ("{user_agent}+{referer}", 0, "", &[("user-agent", b"u"), ("referer", b"r")], "u+r"),
    ];
    let domain = |(n, case): (usize, &(&str, u8, _, _, _))| {
        rules(case.0, &format!("trusted_hops: {}", case.1)).replace("shop", &format!("shop {n}"))
    };
    let service = Service::with_rules(&Vec::from_iter(cases.iter().enumerate().map(domain)).join("---\n"));
    let client = service.grpc();
    for (n, (template, _, path, headers, value)) in cases.into_iter().enumerate() {
        assert_eq!(
            status_of(service.address("http"), &format!("DELETE /auth/shop%20{n}{path}"), headers),
            200
        );
        let peek = request(&format!("shop {n}"), &[&format!("k={value}")]).costing(0);
        assert_eq!(client.call(&peek).statuses[0].limit_remaining, 0, "{template} is not {value}");
    }
}

#[test]
fn a_missing_field_limits_nothing_and_a_domain_must_ask_for_the_route() {
    let service = Service::with_rules(&(rules("{client_ip}", "") + "---\ndomain: other\n"));
    assert_eq!(twice(&service, &[]), [200, 200]);
    crate::support::wait_until("the warning", || service.process.stderr().contains("has no X-Forwarded-For"));
    assert_eq!(
        ["/auth/other", "/auth/shops", "/auth/", "/auth/%ff"].map(|path| service.get(path).status),
        [404; 4]
    );
}

#[test]
fn a_clients_headers_set_no_deadline_and_announce_no_body() {
    let redis = Redis::start();
    let builder = Service::builder().rules(&rules("all", "deny_status: 403"));
    let service = builder
        .args(["--store", &redis.url(), "--redis-timeout", "30s", "--on-store-error", "allow"])
        .start();
    crate::support::wait_until("Redis", || service.metrics().sum("ratelimitd_store_degraded", &[]) == 0.0);
    let headers: &Headers = &[
        ("grpc-timeout", b"1n"),
        ("x-envoy-expected-rq-timeout-ms", b"1"),
        ("content-length", b"999999999"),
        ("content-encoding", b"gzip"),
    ];
    assert_eq!(twice(&service, headers), [200, 403]);
    assert_eq!(service.metrics().sum("ratelimitd_store_fallbacks_total", &[]), 0.0);
}

#[test]
fn a_store_that_is_gone_is_handled_as_the_flag_says() {
    let redis = Redis::stopped(&[]);
    for (mode, statuses) in [("local", [200, 429]), ("error", [503, 503])] {
        let builder = Service::builder().rules(&rules("all", ""));
        assert_eq!(
            twice(&builder.args(["--store", &redis.url(), "--on-store-error", mode]).start(), &[]),
            statuses
        );
    }
}

#[test]
fn it_is_guarded_like_json_with_a_header_of_its_own() {
    let start = |args: &[&str]| Service::builder().rules(&rules("all", "")).args(args).start();
    let service = start(&["--json-token", "t"]);
    assert_eq!(twice(&service, &[("authorization", b"Bearer t")]), [401, 401]);
    assert_eq!(twice(&service, &[("x-ratelimitd-token", b"u")]), [401, 401]);
    assert_eq!(
        twice(&service, &[("x-ratelimitd-token", b"t"), ("authorization", b"Bearer own")]),
        [200, 429]
    );
    assert_eq!(twice(&start(&["--json", "off"]), &[]), [404, 404]);
    assert_eq!(twice(&start(&["--shadow-mode"]), &[]), [200, 200]);
}

#[test]
fn the_flags_for_answers_apply_and_calls_are_counted() {
    let builder = Service::builder().rules(&rules("all", ""));
    let service = builder.args(["--problem-body", "--limit-headers", "--client-headers"]).start();
    let [first, second] = [(); 2].map(|()| http::get(service.address("http"), "/auth/shop", &[]));
    assert_eq!(
        (first.header("ratelimit-limit"), first.headers.get_all("ratelimit").iter().count()),
        ("1", 1)
    );
    assert_eq!(
        (second.header("content-type"), &second.json()["status"]),
        ("application/problem+json", &429.into())
    );
    assert_eq!(service.metrics().sum("ratelimitd_hits_refused_total", &[]), 1.0);
}
