//! What `ratelimitd gateway` prints and refuses, with no gateway running.

use std::{env, fs};

use serde_json::Value;

use super::print;
use crate::support::{project_file, project_path};

const WHOLE: &str = "--listen 127.0.0.1:10000 --upstream 127.0.0.1:8000";

fn rules(descriptor: &str, limit: &str) -> String {
    format!(
        "{{domain: shop, requests: {{descriptors: ['{descriptor}']}}, descriptors: [{{key: user, rate_limit: {limit}}}]}}"
    )
}

fn by_header(limit: &str) -> String {
    rules("user={header.x-user}", limit)
}

fn words(text: &str) -> Vec<&str> {
    text.split(' ').collect()
}

const PLAIN: &str = "{unit: hour, requests_per_unit: 3}";

#[test]
fn the_shipped_examples_are_what_it_prints() {
    let proxies = "deploy/forward-auth/rules.yaml";
    let in_cluster = "deploy/kubernetes/base/rules.yaml";
    for (file, rules, args) in [
        ("deploy/forward-auth/nginx.conf", proxies, format!("nginx shop {WHOLE}")),
        ("deploy/forward-auth/Caddyfile", proxies, format!("caddy shop {WHOLE}")),
        ("deploy/forward-auth/traefik.yaml", proxies, format!("traefik shop {WHOLE}")),
        ("deploy/istio/envoy-filter.yaml", in_cluster, "istio example".to_owned()),
        (
            "deploy/istio/authorization-policy.yaml",
            in_cluster,
            "istio example --authorization-policy".to_owned(),
        ),
        (
            "deploy/envoy/replicas.yaml",
            "config/example.yaml",
            "envoy example --service ratelimitd:8081 --listen 0.0.0.0:10000 --upstream app:80".to_owned(),
        ),
    ] {
        let printed = print(&project_file(rules), &words(&args)).success();
        if env::var_os("UPDATE_DOCS").is_some() {
            fs::write(project_path(file), &printed).unwrap();
        }
        assert!(
            printed == project_file(file),
            "{file} is out of date: run `UPDATE_DOCS=1 cargo test --test it gateway::printed`"
        );
    }
}

#[test]
fn the_timeout_covers_the_longest_delay_that_a_request_can_meet() {
    let timeout = |rules: &str| {
        let part: Value = serde_yaml::from_str(&print(rules, &["envoy", "shop"]).success()).unwrap();
        (part["http_filters"][0]["typed_config"]["timeout"].clone(), part["stream_idle_timeout"].clone())
    };
    let bucket = |more| format!("{{unit: hour, requests_per_unit: 3, algorithm: leaky_bucket{more}}}");
    assert_eq!(timeout(&by_header(PLAIN)), ("1s".into(), Value::Null));
    assert_eq!(timeout(&by_header(&bucket(", max_delay: 2500ms"))), ("4s".into(), Value::Null));
    assert_eq!(timeout(&by_header(&bucket(""))), ("61s".into(), Value::Null));
    assert_eq!(timeout(&by_header(&bucket(", max_delay: 10m"))), ("601s".into(), "901s".into()));
    let costly = "{domain: shop, requests: {descriptors: [{descriptor: user=a, cost: {response.body.n: 1}}]},
        descriptors: [{key: user, rate_limit: {unit: hour, requests_per_unit: 3, postpaid: true}}]}";
    assert_eq!(timeout(costly).1, "901s");
    assert_eq!(timeout(&by_header(&format!("{PLAIN}, plans: {{pro: [{}]}}", bucket("")))).0, "61s");
    assert_eq!(timeout(&by_header(&format!("{PLAIN}}}, {{key: other, rate_limit: {}", bucket("")))).0, "1s");

    let delaying = by_header(&bucket(", max_delay: 45s"));
    assert!(
        print(&delaying, &words("nginx shop --when-down allow"))
            .success()
            .contains("proxy_read_timeout 47s;")
    );
    assert!(print(&delaying, &words("caddy shop")).success().contains("response_header_timeout 75s"));
}

#[test]
fn it_refuses_what_a_gateway_cannot_do_and_says_which() {
    let plain = by_header(PLAIN);
    let slots = by_header("{algorithm: concurrency, max_in_flight: 1}");
    let postpaid = by_header("{unit: hour, requests_per_unit: 3, postpaid: true}");
    let delay = |text| {
        by_header(&format!(
            "{{unit: hour, requests_per_unit: 3, algorithm: leaky_bucket, max_delay: {text}}}"
        ))
    };
    let claim = rules("user={jwt.sub}", PLAIN);
    let hops = plain.replace("domain: shop", "domain: shop, forward_auth: {trusted_hops: 1}");
    for (rules, args, said) in [
        (
            &delay("31s"),
            "traefik shop",
            "the rule `user` at config/rules.yaml:1 delays a request for up to 31s",
        ),
        (&slots, "nginx shop", "`user` at config/rules.yaml:1 limits `concurrency`"),
        (&slots, "istio shop --authorization-policy", "an AuthorizationPolicy makes none"),
        (&by_header("{unit: hour, requests_per_unit: 3, reserve: true}"), "nginx shop", "has `reserve`"),
        (&rules("user={body.user}", PLAIN), "caddy shop", "`body.user`, which Caddy cannot send"),
        (
            &plain.replace("requests: {", "requests: {routes: [{path: /a, domain: pay}], "),
            "envoy shop",
            "`pay`, which is not defined",
        ),
        (&postpaid, "caddy shop", "is `postpaid`"),
        (&claim, "traefik shop", "`jwt.sub`, which Traefik cannot send"),
        (&claim, &format!("envoy shop {WHOLE}"), "`jwt.sub`, and a whole file has no filter that verifies"),
        (&hops, "nginx shop", "--trusted-proxy"),
        (&plain, "traefik shop --when-down allow", "cannot let requests pass"),
        (&plain, &format!("istio shop {WHOLE}"), "leave out --listen"),
        (&plain, "istio shop --service ratelimitd:8081", "ratelimitd.NAMESPACE.svc.cluster.local:8081"),
        (&plain, "envoy shop --authorization-policy", "only for istio"),
        (&plain, "envoy shp", "did you mean `shop`?"),
        (&plain.replace("shop", "a/b"), "caddy a/b", "has a `/`"),
        (&"domain: shop".to_owned(), "envoy shop", "has no `requests`"),
    ] {
        let finished = print(rules, &words(args));
        assert!(finished.code == Some(1) && finished.stdout.is_empty(), "{args}: {finished:?}");
        assert!(finished.stderr.contains(said), "{args}: {}", finished.stderr);
    }
    for (rules, args) in [(&delay("29s"), "traefik shop"), (&slots, "istio shop"), (&claim, "istio shop")] {
        print(rules, &words(args)).success();
    }
}

#[test]
fn a_flag_cannot_bring_in_configuration() {
    for args in [
        "--service a;b:1",
        "--service a{$b}:1",
        "--listen 127.0.0.1:1",
        "--listen shop.test:1 --upstream app:80",
        "--trusted-proxy 0.0.0.0/0",
        "--trusted-proxy 10.0.0.0/8;",
        &format!("{WHOLE} --access-log $host"),
    ] {
        let finished = print(&by_header(PLAIN), &words(&format!("nginx shop {args}")));
        assert_eq!((finished.code, &*finished.stdout), (Some(2), ""), "{args}");
    }
}

#[test]
fn a_log_never_has_credentials() {
    for gateway in ["envoy", "nginx", "traefik"] {
        let args = format!("{gateway} shop {WHOLE} --access-log access.log");
        let printed = print(&rules("user={user}", PLAIN), &words(&args)).success().to_lowercase();
        let logs_it = |name| printed.contains(name);
        assert!(
            printed.contains("access.log")
                && !["req(authorization", "http_authorization", "\"authorization\": keep"]
                    .into_iter()
                    .any(logs_it)
        );
    }
}
