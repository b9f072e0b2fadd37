//! What clients are told, and a client that listens.

#[allow(dead_code)]
#[path = "../../../examples/paced_client.rs"]
mod paced_client;

use serde_json::{Value, json};

use super::{hourly, per_user, serve};
use crate::support::{
    envoy::Envoy,
    grpc::{Request, request},
    http::Headers,
    redis::Redis,
    service::Service,
};

const ADA: &Headers = &[("x-user", b"ada")];

/// The policy's name and what remains of it, and whether there is a Retry-After.
fn advice(service: &Service, call: &Request) -> (String, bool) {
    let headers = service.grpc().call(call).response_headers_to_add;
    let find = |name| headers.iter().find(|header| header.key == name).map(|header| &*header.value);
    let state = find("ratelimit").map_or("", |value| value.split_once(";t=").unwrap().0);
    (state.to_owned(), find("retry-after").is_some())
}

fn json_call() -> Value {
    json!({"domain": "example", "descriptors": [{"entries": [{"key": "user", "value": "ada"}]}]})
}

#[test]
fn envoy_passes_on_the_headers_and_the_problem() {
    let rule = format!(r#"- {{key: user, rate_limit: {{name: 'a "b\ é', {}}}}}"#, hourly(1));
    let service = serve(&rule, &["--client-headers", "--problem-body"]);
    let envoy = Envoy::example(&service);
    let name = r#""a \"b\\ %C3%A9""#;

    let admitted = envoy.get("/", ADA);
    assert_eq!((admitted.status, &*admitted.body), (200, "hello\n"));
    assert_eq!(admitted.header("ratelimit-policy"), format!("{name};q=1;w=3600"));
    assert_eq!(admitted.header("ratelimit"), format!("{name};r=0;t=3600"));
    assert_eq!(admitted.header("content-type"), "text/plain");
    assert!(!admitted.headers.contains_key("retry-after"));

    let refused = envoy.get("/", ADA);
    let wait = refused.header("retry-after");
    assert_eq!((refused.status, refused.header("ratelimit")), (429, &*format!("{name};r=0;t={wait}")));
    let types: Vec<_> = refused.headers.get_all("content-type").iter().collect();
    assert_eq!(types, ["application/problem+json"]);
    let problem = json!({
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Too Many Requests",
        "status": 429,
        "violated-policies": [r#"a "b\ %C3%A9"#],
        "detail": format!("Try again in {wait} s."),
    });
    assert_eq!(refused.json(), problem);
}

#[test]
fn json_always_has_the_headers_and_its_body_only_with_the_flag() {
    let service = serve(&per_user(1), &["--problem-body"]);
    assert_eq!(service.post_json(json_call()).header("ratelimit"), r#""1-per-3600s";r=0;t=3600"#);
    let refused = service.post_json(json_call());
    assert_eq!((refused.header("retry-after"), refused.header("content-type")), ("3600", "application/json"));
    assert_eq!(refused.json().as_object().unwrap().keys().collect::<Vec<_>>(), ["overallCode", "statuses"]);
    assert_eq!(advice(&service, &request("example", &["user=bo"])), (String::new(), false));

    let reply = serve(&per_user(1), &["--client-headers"]).post_json(json_call());
    assert_eq!(reply.json()["responseHeadersToAdd"][1]["value"], reply.header("ratelimit"));
}

#[test]
fn only_a_limit_that_can_hold_the_client_back_is_named() {
    let (one, five) = (hourly(1), hourly(5));
    let rules = format!(
        "- {{key: shadow, shadow_mode: true, rate_limit: {{{one}}}}}
- {{key: trial, rate_limit: {{dry_run: true, {one}}}}}
- {{key: small, quota_mode: true, rate_limit: {{name: small, {one}}}}}
- {{key: large, quota_mode: true, rate_limit: {{name: large, {five}}}}}
- {{key: user, rate_limit: {{name: user, {five}}}}}"
    );
    let service = serve(&rules, &["--client-headers"]);
    for remaining in [4, 3, 2] {
        let told = |descriptors: &[&str]| advice(&service, &request("example", descriptors));
        assert_eq!(told(&["shadow=a", "trial=a", "user=a"]), (format!("\"user\";r={remaining}"), false));
        assert_eq!(told(&["small=a", "large=a"]), (format!("\"large\";r={remaining}"), false));
        assert_eq!(told(&["shadow=a", "trial=a"]), (String::new(), false));
    }

    let shadowed = serve(&per_user(0), &["--client-headers", "--shadow-mode"]);
    assert_eq!(advice(&shadowed, &request("example", &["user=a"])), (String::new(), false));
}

/// The limit's name, `r` and `t`, in steps of ten minutes so that the test's own time does not show.
fn service_limit(header: &str) -> (&str, &str, u64) {
    let [name, remaining, seconds] = header.split(';').collect::<Vec<_>>()[..] else { panic!("{header}") };
    (
        name.trim_matches('"'),
        remaining,
        seconds.strip_prefix("t=").unwrap().parse::<u64>().unwrap().div_ceil(600),
    )
}

#[test]
fn t_is_the_time_until_there_is_more_and_the_reset_stays_the_time_until_all_is_back() {
    let redis = Redis::start();
    let rule =
        "- {key: user, rate_limit: {name: b, unit: hour, requests_per_unit: 6, algorithm: token_bucket}}";
    for store in ["memory", &redis.url()] {
        let service = serve(rule, &["--client-headers", "--store", store, "--redis-timeout", "60s"]);
        let call = |hits| service.grpc().call(&request("example", &["user=ada"]).costing(hits));
        let admitted = call(6);
        assert_eq!(service_limit(&admitted.response_headers_to_add[1].value), ("b", "r=0", 1));
        assert_eq!(admitted.statuses[0].duration_until_reset.unwrap().seconds, 3_600);

        let refused = call(3).response_headers_to_add;
        assert_eq!(service_limit(&refused[1].value), ("b", "r=0", 1));
        assert_eq!(
            (&*refused[2].key, refused[2].value.parse::<u64>().unwrap().div_ceil(600)),
            ("retry-after", 3)
        );
    }
}

#[test]
fn of_two_limits_with_as_little_left_the_slower_is_named() {
    let limit =
        |unit| format!("{{name: {unit}, unit: {unit}, requests_per_unit: 2, algorithm: token_bucket}}");
    let service = serve(&format!("- {{key: user, rate_limits: [{}, {}]}}", limit("hour"), limit("day")), &[]);
    for remaining in ["r=1", "r=0"] {
        assert_eq!(service_limit(service.post_json(json_call()).header("ratelimit")), ("day", remaining, 72));
    }
}

#[test]
fn a_call_that_can_never_fit_is_not_invited_back() {
    let service = serve(&per_user(3), &["--client-headers"]);
    let invited =
        |descriptors: &[&str], hits| advice(&service, &request("example", descriptors).costing(hits)).1;
    assert!(!invited(&["user=a"], 4));
    assert!(invited(&["user=a"], 3));
    assert!(!invited(&["user=b", "user=b"], 2));
}

#[test]
fn the_example_client_does_three_times_the_limit_without_a_refusal() {
    let service = serve("- {key: user, rate_limit: {unit: second, requests_per_unit: 5}}", &[]);
    service.grpc().call(&request("example", &["user=ada"]).costing(5));

    let url = format!("http://{}/json", service.address("http"));
    let mut limiter = paced_client::Limiter::connect(&url, "example", "user", "ada").unwrap();
    (0..15).for_each(|_| limiter.acquire().unwrap());

    let metrics = service.metrics();
    assert_eq!(metrics.sum("ratelimitd_hits_allowed_total", &[]), 5.0 + 15.0);
    assert_eq!(metrics.value("ratelimitd_decisions_total", &[("code", "over_limit")]), 0.0);
}

#[test]
fn a_refusal_has_the_headers_with_no_flag() {
    let call = request("example", &["user=ada"]);
    let service = serve(&per_user(1), &[]);
    assert_eq!(advice(&service, &call), (String::new(), false));
    let refused = Envoy::example(&service).get("/", ADA);
    let wait = refused.header("retry-after");
    assert_eq!(refused.header("ratelimit"), format!(r#""1-per-3600s";r=0;t={wait}"#));
    assert_eq!(advice(&serve(&per_user(0), &["--bare-refusals"]), &call), (String::new(), false));
}
