//! The same requests get the same verdicts, and reach the same counters, by every way in.

use ratelimitd::{HttpRequest, Limiter, Rules};

use super::*;
use crate::{
    forward_auth::status_of,
    support::{
        envoy::{self, Envoy},
        grpc::Code,
        http,
        process::run,
        ratelimitd,
        redis::Redis,
        temp_dir, wait_until, write_file,
    },
};

/// A method, a path, an organisation or none, and whether the request passes.
type Step = (&'static str, &'static str, &'static str, bool);

const STEPS: [Step; 13] = [
    ("GET", "/search?q=a", "acme", true),
    ("GET", "/SEARCH/", "acme", false),
    // The refused search has cost nothing.
    ("GET", "/", "acme", true),
    ("GET", "/admin/users", "acme", false),
    ("POST", "/login", "acme", true),
    ("POST", "/%6cogin", "acme", false),
    ("GET", "/login", "acme", true),
    ("GET", "/", "acme", false),
    ("GET", "/healthz", "acme", true),
    ("GET", "/Healthz", "acme", false),
    ("GET", "/search", "", true),
    ("GET", "/search", "", false),
    ("GET", "/", "", true),
];

const CLIENT: &str = "127.0.0.1";

#[track_caller]
fn assert_verdicts(door: &str, mut passes: impl FnMut(Step) -> bool) {
    assert_eq!(STEPS.map(&mut passes), STEPS.map(|step| step.3), "{door}");
}

fn call((method, path, org, _): Step) -> Request {
    sent(
        "saas",
        FIELD_LIST,
        &format!("path={path},header.x-org={org},method={method},remote_address={CLIENT}"),
    )
}

#[track_caller]
fn assert_all_spent(service: &Service) {
    for descriptor in ["org=acme".to_owned(), format!("ip={CLIENT}"), format!("login={CLIENT}")] {
        assert_eq!(remaining(service, "saas", &descriptor), 0, "{descriptor}");
    }
    assert_eq!(service.metrics().sum("ratelimitd_unmatched_total", &[]), 0.0);
}

#[test]
fn over_grpc_on_memory_and_on_redis() {
    let redis = Redis::start();
    for store in ["memory".to_owned(), redis.url()] {
        let service =
            Service::builder().rules(RULES).args(["--store", &store, "--redis-timeout", "30s"]).start();
        let client = service.grpc();
        assert_verdicts(&store, |step| {
            let response = client.call(&call(step));
            assert!(
                matches!(&response.statuses[..], [one] if one.code() == response.overall_code()),
                "{response:?}"
            );
            response.overall_code() == Code::Ok
        });
        assert_all_spent(&service);
    }
}

#[test]
fn over_json_and_auth() {
    let service = Service::with_rules(RULES);
    assert_verdicts("/json", |step| service.post_json(as_json(&call(step))).status == 200);
    assert_all_spent(&service);

    let service = Service::with_rules(RULES);
    assert_verdicts("/auth", |(method, path, org, _)| {
        let headers = [("x-forwarded-for", CLIENT.as_bytes()), ("x-org", org.as_bytes())];
        status_of(service.address("http"), &format!("{method} /auth/saas{path}"), &headers) == 200
    });
    assert_all_spent(&service);
}

/// The example, sending whole requests of `domain`, and their leases when they end.
pub fn envoy_for(service: &Service, domain: &str) -> Envoy {
    let header = |name: &str, key: &str| json!({"request_headers": {"header_name": name, "descriptor_key": key, "skip_if_absent": true}});
    let request = json!([
        {"generic_key": {"descriptor_key": "ratelimitd.request", "descriptor_value": FIELD_LIST}},
        header(":method", "method"),
        header(":authority", "host"),
        header(":path", "path"),
        {"remote_address": {}},
        header("x-org", "header.x-org"),
    ]);
    let token = json!({"key": "envoy.filters.http.ratelimit", "path": [{"key": "lease"}]});
    let release = json!([{"metadata": {"descriptor_key": "ratelimitd.lease", "metadata_key": token}}]);
    let mut config = envoy::config(envoy::EXAMPLE);
    let manager = envoy::connection_manager(&mut config, 0);
    let filter = &mut manager["http_filters"][0]["typed_config"];
    *filter = json!({
        "@type": filter["@type"],
        "rate_limit_service": filter["rate_limit_service"],
        "domain": domain,
        "timeout": "30s",
        "failure_mode_deny": true,
        "rate_limits": [{"actions": request}, {"actions": release, "apply_on_stream_done": true}],
    });
    let route = json!({"match": {"prefix": "/"}, "route": {"cluster": config["static_resources"]["clusters"][1]["name"]}});
    *envoy::virtual_host(&mut config, 0) = json!({"name": "all", "domains": ["*"], "routes": [route]});
    Envoy::in_front_of(service, config)
}

#[test]
fn through_envoy() {
    let service = Service::with_rules(RULES);
    let envoy = envoy_for(&service, "saas");
    assert_verdicts("Envoy", |(method, path, org, _)| {
        let headers = [("x-org", org.as_bytes()), ("content-length", b"0")];
        let status = status_of(envoy.listeners[0], &format!("{method} {path}"), &headers);
        assert!(matches!(status, 200 | 429), "{status}");
        status == 200
    });
    assert_all_spent(&service);
}

#[test]
fn a_requests_slots_are_freed_when_it_ends() {
    let service = Service::with_rules(
        "domain: jobs
requests: {descriptors: ['org={header.x-org}', 'all=all']}
descriptors:
  - {key: org, rate_limit: {algorithm: concurrency, max_in_flight: 1}}
  - {key: all, rate_limit: {unit: year, requests_per_unit: 9, algorithm: token_bucket}}",
    );
    let envoy = envoy_for(&service, "jobs");
    for _ in 0..2 {
        assert_eq!(envoy.get("/", &[("x-org", b"acme")]).status, 200);
        wait_until("the release", || remaining(&service, "jobs", "org=acme") == 1);
    }

    let answer = service.post_json(as_json(&sent("jobs", "*", "header.x-org=acme"))).json();
    let token = answer["dynamicMetadata"]["lease"].as_str().unwrap();
    assert_eq!(remaining(&service, "jobs", "org=acme"), 0);
    service.grpc().call(&sent("jobs", "*", &format!("header.x-org=acme,ratelimitd.lease={token}")));
    assert_eq!(["org=acme", "all=all"].map(|it| remaining(&service, "jobs", it)), [1, 6]);
}

#[test]
fn in_the_library() {
    let limiter = Limiter::new(Rules::from_yaml(RULES).unwrap());
    assert_verdicts("the library", |(method, path, org, _)| {
        let request = HttpRequest::new(method, path).client_ip(CLIENT).header("X-Org", org);
        limiter.check_request("saas", &request).admitted
    });
}

#[test]
fn in_replays() {
    let folder = temp_dir();
    write_file(&folder.path().join("config/rules.yaml"), RULES);
    write_file(&folder.path().join("old.yaml"), RULES.replace("refuse: true", "exempt: true"));
    let replay = |args: &[&str], lines: [Value; STEPS.len()]| {
        let input = String::from_iter(lines.map(|mut line| {
            line["time"] = json!("2026-01-01T00:00:00Z");
            format!("{line}\n")
        }));
        run(ratelimitd().current_dir(&folder).arg("replay").args(args), &input).success()
    };
    let answers = replay(&["--decisions", "-"], STEPS.map(|step| as_json(&call(step))));
    let mut answers = answers.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_verdicts("--decisions", |_| answers.next().unwrap()["overallCode"] == "OK");

    let log = STEPS.map(|(method, path, org, _)| {
        json!({"method": method, "path": path, "remote_addr": CLIENT, "http_x_org": org})
    });
    let report: Value =
        serde_json::from_str(&replay(&["--json", "--against", "old.yaml", "-"], log)).unwrap();
    assert_eq!((&report["requests"], &report["refused"]), (&json!(13), &json!(6)), "{report}");
    assert_eq!(report["warnings"], json!([]));
    assert_eq!(report["against"]["newly_refused"], 1, "{report}");
}

#[test]
fn a_requests_one_status_is_that_of_its_tightest_limit() {
    let service = Service::with_rules(RULES);
    let mut login = call(("POST", "/login", "acme", true));
    login.descriptors.insert(0, grpc::request("saas", &["ip=other"]).descriptors.remove(0));
    for expected in [Code::Ok, Code::OverLimit] {
        let statuses = service.grpc().call(&login).statuses;
        let shown = statuses.iter().map(|it| (&*it.current_limit.as_ref().unwrap().name, it.code()));
        assert_eq!(shown.collect::<Vec<_>>(), [("ip", Code::Ok), ("login", expected)]);
    }

    login.descriptors = vec![login.descriptors[1].clone(); 33];
    let reply = service.post_json(as_json(&login));
    assert!(reply.status == 400 && reply.body.contains("limited to 32 requests"), "{}", reply.body);
}

#[test]
fn a_refused_request_is_charged_only_to_a_limit_that_says_so() {
    let rules = RULES.replace("requests_per_unit: 8}", "requests_per_unit: 8, count_rejected: always}");
    let service = Service::builder().rules(&rules).args(["--count-rejected", "always"]).start();
    for org in ["acme", ""] {
        let search = call(("GET", "/search", org, true));
        assert_eq!(service.grpc().codes(&search, 2), [Code::Ok, Code::OverLimit]);
    }
    assert_eq!(["org=acme", "ip=127.0.0.1"].map(|it| remaining(&service, "saas", it)), [0, 1]);
}

#[test]
fn shadow_mode_lets_a_refused_route_pass_and_forward_auths_own_list_has_no_routes() {
    let rules = format!("{RULES}forward_auth: {{descriptors: 'login=all'}}");
    let ask = |service: &Service| http::get(service.address("http"), "/auth/saas/healthz", &[]).status;
    let service = Service::with_rules(&rules);
    assert_eq!([ask(&service), ask(&service)], [200, 429]);

    let service = Service::builder().rules(RULES).args(["--shadow-mode"]).start();
    assert_eq!(service.grpc().codes(&call(("GET", "/admin", "", true)), 1), [Code::Ok]);
}
