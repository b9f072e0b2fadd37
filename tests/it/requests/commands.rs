//! A request in `explain`, `counters`, `reset` and `test`.

use tempfile::TempDir;

use super::*;
use crate::support::{
    process::{Finished, run},
    ratelimitd, temp_dir, write_file,
};

fn folder_with_tests(tests: &str) -> TempDir {
    let folder = temp_dir();
    write_file(&folder.path().join("config/rules.yaml"), RULES);
    write_file(&folder.path().join("config/tests.yaml"), format!("domain: saas\ntests:{tests}"));
    folder
}

fn command(folder: &TempDir, args: &[&str]) -> Finished {
    run(ratelimitd().current_dir(folder).args(args), "")
}

#[track_caller]
fn assert_says(output: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| output.contains(part)), "wanted {parts:?} in {output}");
}

#[test]
fn explain_shows_the_route_and_what_is_made_and_left_out() {
    let folder = folder_with_tests("");
    let explain = |request: &str| command(&folder, &["explain", "saas", request]);
    assert_eq!(
        explain("get //search?q=tea,header.X-Org=acme").success(),
        "GET /search
  route path /search* (config/rules.yaml:9): cost 5
  left out, since the request has header.x-org: ip={client_ip} unless header.x-org
org=acme
  rule org (config/rules.yaml:12); costs 5
  plans: pro
  org: 8 per 10 years, fixed_window
"
    );
    assert_says(&explain("GET https://a.example/healthz").success(), &[": exempt", "the call is exempt"]);
    assert_says(&explain("GET /admin").success(), &[": refuse", "it is refused"]);
    assert_says(
        &explain("GET /,client_ip=192.0.2.1").success(),
        &["no route", "lacks header.x-org", "ip=192.0.2.1"],
    );
    assert_says(&explain("GET /,x-org=acme").stderr, &["no field `x-org`", "header.NAME"]);
}

#[test]
fn counters_and_reset_take_a_request() {
    let service = Service::with_rules(RULES);
    let admin = service.address("admin").to_string();
    let ask = |command: &str, request: &str| {
        run(ratelimitd().args([command, "--admin", &admin, "saas", request]), "").success()
    };
    service.grpc().call(&sent("saas", FIELD_LIST, "path=/search,header.x-org=acme"));
    assert_says(&ask("counters", "GET /search,header.x-org=acme"), &["cost 5", "5 used", "would be refused"]);
    assert_says(&ask("counters", "GET /,header.x-org=acme"), &["would be admitted"]);
    assert_says(&ask("counters", "GET /admin"), &["would be refused"]);
    ask("reset", "GET /,header.x-org=acme");
    assert_eq!(remaining(&service, "saas", "org=acme"), 8);
}

const TESTS: [&str; 4] = [
    "
  - name: routes
    calls:
      - {request: GET /search, headers: {X-Org: acme}, expect: ok, remaining: 3, rule: org}
      - {request: GET /search, headers: {x-org: acme}, expect: over_limit}
      - {request: GET /admin, expect: over_limit}
      - {request: POST /login, expect: ok, rule: login}
      - {request: POST /login, expect: over_limit}
      - {request: POST /login, fields: {client_ip: 192.0.2.2}, expect: ok}",
    "
  - name: health checks are free
    calls: [{request: GET /healthz, repeat: 50, expect: ok}]",
    "
  - name: the pro plan
    overrides: [{match: org=acme, plan: pro}]
    calls: [{request: GET /search, headers: {x-org: acme}, repeat: 20, expect: ok, remaining: 0}]",
    "
  - name: an override ends with its test, or at its time
    overrides: [{match: org=acme, requests_per_unit: 0, until: 2026-01-01T01:00:00Z}]
    calls:
      - {descriptors: org=acme, expect: over_limit}
      - {descriptors: org=acme, after: 2h, expect: ok}",
];

#[test]
fn tests_send_requests_and_must_cover_routes_and_plans() {
    let test = |tests: &[&str]| command(&folder_with_tests(&tests.concat()), &["test", "--require-coverage"]);
    assert_eq!(test(&TESTS).success(), "ok: 4 passed, 0 failed\n");

    let finished = test(&[TESTS[0], TESTS[3]]);
    assert_eq!(finished.code, Some(1));
    assert_says(
        &finished.stdout,
        &[
            "config/rules.yaml:12: no test reaches the plan pro of the rule org",
            "config/rules.yaml:7: no test reaches the route path /healthz",
            "2 passed, 0 failed, 1 plan and 1 route reached by no test",
        ],
    );

    let finished = test(&[&TESTS[2].replace("repeat: 20", "repeat: 21")]);
    assert_says(
        &finished.stdout,
        &["got over_limit on repeat 21", "route path /search*", "100 per 10 years"],
    );
}

#[test]
fn a_mistake_in_a_tests_request_or_override_is_an_error_at_its_line() {
    for (fields, words) in [
        ("calls: [{request: /login, expect: ok}]", "POST /login"),
        ("calls: [{request: GET /, descriptors: a=b, expect: ok}]", "not both"),
        ("calls: [{descriptors: a=b, headers: {a: b}, expect: ok}]", "needs a `request`"),
        ("calls: [{request: GET /, fields: {clientip: a}, expect: ok}]", "client_ip"),
        ("overrides: [{match: org=a, plan: gold}], calls: [{request: GET /, expect: ok}]", "gold"),
        ("overrides: {plan: pro}, calls: [{request: GET /, expect: ok}]", "must be a list"),
    ] {
        let finished = command(&folder_with_tests(&format!("\n  - {{name: a, {fields}}}")), &["test"]);
        assert_eq!(finished.code, Some(1), "{finished:?}");
        assert_says(&finished.stderr, &["tests.yaml:3", words]);
    }
}
