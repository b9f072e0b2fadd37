//! A route's `domain`: the request must pass both domains, and neither can lift the other's limits.

use ratelimitd::{HttpRequest, Limiter, Rules};

use super::{doors::envoy_for, *};
use crate::{
    forward_auth::status_of,
    support::{grpc::Code, process::run, ratelimitd, redis::Redis, temp_dir, wait_until, write_file},
};

const LONG: &str = "unit: year, unit_multiplier: 10";

/// Gives each address 5 requests, and hands those for `/team` on.
fn edge(options: &str) -> String {
    format!(
        "domain: edge
requests: {{descriptors: 'k={{client_ip}}', routes: [{{path: /team*, domain: team}}]}}
descriptors: [{{key: k, {options} rate_limit: {{name: all, {LONG}, requests_per_unit: 5}}}}]
"
    )
}

/// Gives each organisation 2, under the key and the name that the edge has too.
fn both() -> String {
    format!(
        "{}---
domain: team
requests: {{descriptors: 'k={{header.x-org}}', routes: [{{path: /team/closed, refuse: true}}]}}
descriptors: [{{key: k, rate_limit: {{name: all, {LONG}, requests_per_unit: 2}}}}]
",
        edge("")
    )
}

/// A path, an organisation, and whether the request passes. One organisation is named as the client is.
const STEPS: [(&str, &str, bool); 9] = [
    ("/team/closed", "a", false),
    ("/team", "127.0.0.1", true),
    ("/team", "127.0.0.1", true),
    ("/team", "127.0.0.1", false),
    ("/other/..%2Fteam", "127.0.0.1", false),
    ("/other", "127.0.0.1", true),
    ("/team", "a", true),
    ("/team", "b", true),
    ("/team", "b", false),
];

fn call(path: &str, org: &str) -> Request {
    sent("edge", FIELD_LIST, &format!("path={path},header.x-org={org},remote_address=127.0.0.1"))
}

#[track_caller]
fn assert_verdicts(door: &str, mut passes: impl FnMut(&str, &str) -> bool) {
    assert_eq!(STEPS.map(|(path, org, _)| passes(path, org)), STEPS.map(|step| step.2), "{door}");
}

/// Neither domain was charged for what the other refused.
#[track_caller]
fn assert_counts(service: &Service) {
    let left = [("edge", "k=127.0.0.1"), ("team", "k=127.0.0.1"), ("team", "k=a"), ("team", "k=b")];
    assert_eq!(left.map(|(domain, descriptor)| remaining(service, domain, descriptor)), [0, 0, 1, 1]);
    let allowed = |domain| service.metrics().sum("ratelimitd_hits_allowed_total", &[("domain", domain)]);
    assert_eq!(["edge", "team"].map(allowed), [5.0, 4.0]);
}

fn on_store(rules: &str, store: &str, args: &[&str]) -> Service {
    Service::builder()
        .rules(rules)
        .args(["--store", store, "--redis-timeout", "30s"])
        .args(args.iter().copied())
        .start()
}

#[test]
fn both_domains_apply_on_each_store() {
    let redis = Redis::start();
    for store in ["memory".to_owned(), redis.url()] {
        let service = on_store(&both(), &store, &[]);
        let client = service.grpc();
        assert_verdicts(&store, |path, org| {
            let response = client.call(&call(path, org));
            assert!(
                matches!(&response.statuses[..], [one] if one.code() == response.overall_code()),
                "{response:?}"
            );
            response.overall_code() == Code::Ok
        });
        assert_counts(&service);
    }
}

#[test]
fn both_domains_apply_through_each_door() {
    let service = Service::with_rules(&both());
    assert_verdicts("/auth", |path, org| {
        let headers = [("x-forwarded-for", &b"127.0.0.1"[..]), ("x-org", org.as_bytes())];
        status_of(service.address("http"), &format!("GET /auth/edge{path}"), &headers) == 200
    });
    assert_counts(&service);
    assert_eq!(service.metrics().sum("ratelimitd_unmatched_total", &[]), 0.0);

    let service = Service::with_rules(&both());
    let envoy = envoy_for(&service, "edge");
    assert_verdicts("Envoy", |path, org| {
        status_of(envoy.listeners[0], &format!("GET {path}"), &[("x-org", org.as_bytes())]) == 200
    });
    assert_counts(&service);

    let limiter = Limiter::new(Rules::from_yaml(&both()).unwrap());
    assert_verdicts("the library", |path, org| {
        limiter
            .check_request("edge", &HttpRequest::new("GET", path).client_ip("127.0.0.1").header("x-org", org))
            .admitted
    });
}

#[test]
fn the_commands_follow_a_request() {
    let folder = temp_dir();
    let command = |args: &[&str], input: &str| run(ratelimitd().current_dir(&folder).args(args), input);
    let calls = STEPS.map(|(path, org, passes)| {
        let expect = if passes { "ok" } else { "over_limit" };
        format!("{{request: GET {path}, headers: {{x-org: {org}}}, expect: {expect}}}")
    });
    let tests = format!("---\ndomain: edge\ntests: [{{name: both, calls: [{}]}}]", calls.join(", "));
    write_file(&folder.path().join("config/rules.yaml"), both() + &tests);
    assert_eq!(command(&["test", "--require-coverage"], "").success(), "ok: 1 passed, 0 failed\n");

    let explained = command(&["explain", "edge", "GET /team,header.x-org=a"], "").success();
    assert!(explained.contains("hand on to team\n") && explained.contains("k=a in team\n"), "{explained}");

    let log = STEPS.map(|(path, org, _)| {
        format!(
            "{}\n",
            json!({"time": 1_767_225_600, "path": path, "remote_addr": "127.0.0.1", "http_x_org": org})
        )
    });
    let report = command(&["replay", "--json", "--domain", "edge", "-"], &log.concat()).success();
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["refused"], 4, "{report}");

    write_file(&folder.path().join("config/rules.yaml"), edge(""));
    let finished = command(&["check"], "");
    assert!(
        finished.code == Some(1) && finished.stderr.contains("`team`, which is not defined"),
        "{finished:?}"
    );
    write_file(&folder.path().join("config/rules.yaml"), both().replace("refuse: true", "domain: edge"));
    let finished = command(&["check"], "");
    assert!(
        finished.code == Some(1) && finished.stderr.contains("circle: `edge` to `team` to `edge`"),
        "{finished:?}"
    );
}

#[test]
fn nothing_that_the_second_domain_says_lifts_the_firsts_limit() {
    let plain = "requests: {descriptors: 'k={client_ip}'}";
    let many = format!("{LONG}, requests_per_unit: 99");
    let teams = [
        "requests: {routes: [{exempt: true}]}".to_owned(),
        "descriptors: [{key: k}]".to_owned(),
        format!("{plain}\ndescriptors: [{{key: other}}]"),
        format!("{plain}\ndescriptors: [{{key: k, exempt: true}}]"),
        format!("{plain}\ndescriptors: [{{key: k, rate_limit: {{{many}, replaces: [{{name: all}}]}}}}]"),
        format!("{plain}\ndescriptors: [{{key: k, rate_limit: {{{many}, name: all, count_by: [k]}}}}]"),
        format!("{plain}\ndescriptors: [{{key: k, quota_mode: true, rate_limit: {{{many}}}}}]"),
        format!(
            "{plain}\ndescriptors: [{{key: k, quota_mode: true, shadow_mode: true, rate_limit: {{{LONG}}}}}]"
        ),
        format!(
            "requests: {{descriptors: ['k=a', 'none=a']}}\ndescriptors: [{{key: k, shadow_mode: true, rate_limit: {{{LONG}}}}}]"
        ),
    ];
    let mut rules = String::new();
    for (number, team) in teams.iter().enumerate() {
        for (kind, options) in [("plain", ""), ("quota", "quota_mode: true,")] {
            let edge = edge(options).replace("domain: edge", &format!("domain: {kind}{number}"));
            rules += &format!("---\n{}", edge.replace("domain: team", &format!("domain: team{number}")));
        }
        rules += &format!("---\ndomain: team{number}\n{team}\n");
    }
    let redis = Redis::start();
    for (store, args) in [("memory", &[][..]), ("memory", &["--quota-mode"]), (&redis.url(), &[])] {
        let service = on_store(&rules, store, args);
        let client = service.grpc();
        for (number, team) in teams.iter().enumerate() {
            for kind in ["plain", "quota"] {
                let call = sent(&format!("{kind}{number}"), "*", "path=/team,remote_address=192.0.2.1");
                let passed = client.codes(&call, 8).into_iter().filter(|code| *code == Code::Ok).count();
                assert_eq!(passed, 5, "{kind} on {store} {args:?}, with {team}");
            }
        }
    }
}

#[test]
fn each_domain_needs_one_quota_with_room() {
    let quota = |key: &str, size: u8| {
        format!("{{key: {key}, quota_mode: true, rate_limit: {{{LONG}, requests_per_unit: {size}}}}}")
    };
    let team = format!(
        "domain: team\nrequests: {{descriptors: ['a=a', 'b=b']}}\ndescriptors: [{}, {}]",
        quota("a", 1),
        quota("b", 3)
    );
    let redis = Redis::start();
    for store in ["memory".to_owned(), redis.url()] {
        let service = on_store(&format!("{}---\n{team}", edge("quota_mode: true,")), &store, &[]);
        let codes = service.grpc().codes(&call("/team", "a"), 4);
        assert_eq!(codes, [Code::Ok, Code::Ok, Code::Ok, Code::OverLimit], "{store}");
        assert_eq!(remaining(&service, "edge", "k=127.0.0.1"), 2, "{store}");
    }
}

#[test]
fn a_missing_domain_or_a_huge_descriptor_gets_no_request_past_the_first() {
    let service = Service::with_rules(&edge(""));
    assert_eq!(service.grpc().codes(&call("/team", "a"), 6)[4..], [Code::Ok, Code::OverLimit]);
    assert_eq!(service.metrics().sum("ratelimitd_unmatched_total", &[("reason", "unknown_domain")]), 6.0);

    let service = Service::with_rules(&both().replace("{header.x-org}", &"{header.x-org}".repeat(200)));
    assert_eq!(service.grpc().codes(&call("/team", &"a".repeat(10_000)), 1), [Code::OverLimit]);
    assert_eq!(service.grpc().codes(&call("/team", "a"), 1), [Code::Ok]);
}

#[test]
fn overrides_usage_refusals_and_drift_belong_to_the_domain_of_the_rule() {
    let service = Service::with_rules(&both().replace("rate_limit: {", "rate_limit: {metered: true, "));
    let admin = service.address("admin").to_string();
    let command = |args: &[&str]| run(ratelimitd().args(args).env("RATELIMITD_ADMIN", &admin), "").success();
    command(&["overrides", "set", "team", "k=127.0.0.1", "--requests-per-unit", "3"]);
    assert_eq!(service.grpc().codes(&call("/team", "127.0.0.1"), 4)[2..], [Code::Ok, Code::OverLimit]);
    assert_eq!(remaining(&service, "edge", "k=127.0.0.1"), 2);
    for domain in ["edge", "team"] {
        let usage: Value = serde_json::from_str(&command(&["usage", domain, "--json"])).unwrap();
        let rows = usage["usage"].as_array().unwrap();
        assert!(matches!(&rows[..], [row] if row["used"] == 3), "{domain}: {usage}");
    }
    wait_until("the refusal", || command(&["refused"]).contains(" team "));

    service.grpc().call(&sent("edge", "method,host,path,remote_address", "path=/team"));
    let labels = [("domain", "team"), ("reason", "field_not_sent")];
    assert_eq!(service.metrics().sum("ratelimitd_unmatched_total", &labels), 1.0);
}

/// `edge` hands on to `search` and `payments`, which admit 99 requests and 1.
fn teams() -> String {
    let team = |name: &str, size: u8| {
        format!(
            "---\ndomain: {name}\nrequests: {{descriptors: 'k={{header.x-org}}'}}
descriptors: [{{key: k, rate_limit: {{{LONG}, requests_per_unit: {size}}}}}]\n"
        )
    };
    let routes = "[{path: /search*, domain: search}, {path: /pay*, domain: payments}]";
    format!("domain: edge\nrequests: {{routes: {routes}}}\n{}{}", team("search", 99), team("payments", 1))
}

#[test]
fn a_path_with_several_readings_passes_the_domain_of_each() {
    let service = Service::with_rules(&teams());
    let paths = [
        ("/search/..;/pay", 98),
        ("/search/..%2fpay", 98),
        (r"/search\..\pay", 98),
        ("/search/../pay", 98),
        ("/pay/..%2fsearch", 98),
        ("/search/..;/pay/..%2f..%2fx", 98),
        ("/pay/%2e%2e/x", 99),
        ("/pay/../x", 99),
        ("/x/../pay/%2e%2e/x", 99),
    ];
    for (org, (path, searches_left)) in paths.into_iter().enumerate() {
        let mut request = sent("edge", FIELD_LIST, &format!("path=/,header.x-org={org}"));
        request.descriptors[0].entries[1].value = path.to_owned().into();
        assert_eq!(service.grpc().codes(&request, 2), [Code::Ok, Code::OverLimit], "{path}");
        assert_eq!(remaining(&service, "search", &format!("k={org}")), searches_left, "{path}");
    }
}

#[test]
fn a_broken_domain_stops_only_the_commands_that_need_it() {
    let folder = temp_dir();
    let command = |args: &[&str]| run(ratelimitd().current_dir(&folder).args(args), "");
    let write = |name: &str, text: &str| write_file(&folder.path().join(format!("config/{name}.yaml")), text);
    let teams = teams();
    ["edge", "search", "payments"]
        .into_iter()
        .zip(teams.split("---"))
        .for_each(|(name, text)| write(name, text));
    write("ads", "domain: ads\ndescriptors: [{kee: k}]");
    write("lost", "domain: lost\nrequests: {routes: [{domain: ads}]}");
    let commands: [&[&str]; 4] = [
        &["gateway", "envoy", "edge"],
        &["explain", "payments", "k=a"],
        &["explain", "ads", "k=a"],
        &["check"],
    ];
    let codes = || {
        commands.map(|args| {
            let finished = command(args);
            assert!(finished.stderr.contains("ads.yaml"), "{finished:?}");
            finished.code.unwrap()
        })
    };
    assert_eq!(codes(), [0, 0, 1, 1]);
    write("search", "domain: search\ndescriptors: [{kee: k}]");
    assert_eq!(codes(), [1, 0, 1, 1]);
}

#[test]
fn a_team_that_hands_on_to_another_team_gets_a_warning() {
    let folder = temp_dir();
    let check = |rules: &str| {
        write_file(&folder.path().join("config/rules.yaml"), rules);
        run(ratelimitd().current_dir(&folder).arg("check"), "")
    };
    let chained = teams().replacen("x-org}'}", "x-org}', routes: [{domain: payments}]}", 1);
    let finished = check(&chained);
    assert!(finished.stderr.contains("`search` spends the limits of `payments`"), "{finished:?}");
    let only_chained = chained.replace(", {path: /pay*, domain: payments}", "");
    let finished = check(&only_chained);
    assert!(finished.code == Some(0) && !finished.stderr.contains("spends"), "{finished:?}");
}
