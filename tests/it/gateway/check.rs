//! `ratelimitd check --gateway`.

use serde_json::{Value, json};

use super::{command_with, print};
use crate::support::{
    envoy::{self, Envoy},
    process::Finished,
    project_file,
    service::Service,
};

const RULES: &str = "
domain: saas
descriptors:
  - {key: caller, value: anonymous, descriptors: [{key: remote_address, rate_limit: {unit: minute, requests_per_unit: 10}}]}
  - key: org
    descriptors:
      - key: api_key
        rate_limit: {name: key-burst, unit: second, requests_per_unit: 2, algorithm: token_bucket, burst: 5}
";

const ENVOY: &str = r#"
static_resources:
  listeners:
    - filter_chains:
        - filters:
            - typed_config:
                http_filters:
                  - name: limiter
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: saas
                      timeout: 1s
                route_config:
                  virtual_hosts:
                    - rate_limits:
                        - actions: &anonymous
                            - header_value_match: {descriptor_key: caller, descriptor_value: anonymous}
                            - remote_address: {}
                        - actions: &signed_in
                            - request_headers: {header_name: x-org, descriptor_key: org}
                            - request_headers: {header_name: x-api-key, descriptor_key: api_key}
                      routes:
                        - match: {path_separated_prefix: /search}
                          route: {cluster: app}
                          typed_per_filter_config:
                            limiter:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - {actions: *anonymous, hits_addend: {number: 5}}
                                - {actions: *signed_in, hits_addend: {number: 5}}
                        - match: {prefix: /}
                          route: {cluster: app}
"#;

const CLEAN: &str =
    "the gateway reaches 2 of 2 limiting rules of `saas`\nok: 1 domain, 4 rules, 2 limits, 0 warnings\n";

pub fn check(rules: &str, gateway: impl AsRef<[u8]>) -> Finished {
    let files = [("rules.yaml", rules.as_bytes()), ("gateway.yaml", gateway.as_ref())];
    command_with(&files, &["check", "rules.yaml", "--gateway", "gateway.yaml"])
}

#[track_caller]
pub fn assert_says(finished: &Finished, code: i32, parts: &[&str]) {
    assert_eq!(finished.code, Some(code), "{finished:?}");
    for part in parts {
        assert!(finished.stderr.contains(part), "no {part:?} in:\n{}", finished.stderr);
    }
}

/// [`ENVOY`] with a change to its connection manager.
fn changed(change: impl FnOnce(&mut Value)) -> String {
    let mut config: Value = serde_yaml::from_str(ENVOY).unwrap();
    change(envoy::connection_manager(&mut config, 0));
    config.to_string()
}

fn host(manager: &mut Value) -> &mut Value {
    &mut manager["route_config"]["virtual_hosts"][0]
}

fn in_camel_case(value: &Value) -> Value {
    let camel = |key: &str| {
        let mut words = key.split('_');
        let first = words.next().unwrap().to_owned();
        words.fold(first, |key, word| key + &word[..1].to_uppercase() + &word[1..])
    };
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (camel(key), in_camel_case(value))).collect()
        }
        Value::Array(items) => items.iter().map(in_camel_case).collect(),
        other => other.clone(),
    }
}

#[test]
fn a_key_that_is_renamed_on_either_side_fails() {
    assert_eq!(check(RULES, ENVOY).success(), CLEAN);
    let in_gateway = check(RULES, ENVOY.replace("descriptor_key: api_key", "descriptor_key: apikey"));
    assert_says(
        &in_gateway,
        1,
        &["`org=*,apikey=*` can reach no rule", "gateway.yaml:20", "`org,api_key` at rules.yaml:7"],
    );
    assert_says(&check(&RULES.replace("api_key", "key"), ENVOY), 1, &["`org=*,api_key=*`", "`org,key`"]);
    assert_says(
        &check(&RULES.replace("anonymous", "guest"), ENVOY),
        1,
        &["`caller=anonymous,remote_address=*`"],
    );
    assert_says(
        &check(&RULES.replace("saas", "sass"), ENVOY),
        1,
        &["`saas` is unknown", "gateway.yaml:11", "sass"],
    );
}

#[test]
fn a_descriptor_or_a_rule_that_is_left_over_alone_is_a_warning() {
    let more_rules = format!("{RULES}  - {{key: job, rate_limit: {{unit: day, requests_per_unit: 1}}}}");
    assert_says(
        &check(&more_rules, ENVOY),
        0,
        &["rules.yaml:9: nothing that the gateway sends can reach the rule `job`"],
    );
    let sends_more = changed(|manager| {
        let list = host(manager)["rate_limits"].as_array_mut().unwrap();
        list.push(
            json!({"actions": [{"request_headers": {"header_name": "x-org", "descriptor_key": "org"}}]}),
        );
    });
    assert_says(&check(RULES, &sends_more), 0, &["`org=*` can reach no rule"]);
    assert_says(&check(&more_rules, &sends_more), 1, &["`org=*`", "`job`"]);
}

#[test]
fn it_finds_costs_that_cannot_fit_or_are_ignored() {
    let small = check(&RULES.replace("burst: 5", "burst: 4"), ENVOY);
    assert_says(&small, 0, &["`/search` costs 5 and can never pass", "`key-burst`"]);
    let ignored = changed(|manager| host(manager)["rate_limits"][0]["hits_addend"] = json!({"number": 50}));
    let finished = check(RULES, ignored);
    assert_says(&finished, 0, &["Envoy ignores `hits_addend`"]);
    assert!(finished.stdout.ends_with(" 1 warning\n"), "{finished:?}");
}

#[test]
fn it_finds_a_timeout_below_a_delay() {
    let delaying = RULES.replace("burst: 5", "burst: 5, max_delay: 1s");
    assert_says(&check(&delaying, ENVOY), 0, &["the timeout is 1s", "set `timeout: 2s`"]);
    assert_says(&check(&delaying, ENVOY.replace("timeout: 1s", "")), 0, &["the timeout is 20ms"]);
    for enough in ["1.1s", "{seconds: 2}", "0s"] {
        assert_eq!(check(&delaying, ENVOY.replace("1s", enough)).success(), CLEAN, "{enough}");
    }
}

#[test]
fn it_finds_a_release_that_is_missing_or_reads_another_namespace() {
    let slots =
        RULES.replace("{unit: minute, requests_per_unit: 10}", "{algorithm: concurrency, max_in_flight: 9}");
    let releasing = |namespace: &str, at_end: bool| {
        changed(|manager| {
            let key = json!({"key": namespace, "path": [{"key": "lease"}]});
            let action = json!({"metadata": {"descriptor_key": "ratelimitd.lease", "metadata_key": key}});
            host(manager)["routes"].as_array_mut().unwrap().remove(0);
            let list = host(manager)["rate_limits"].as_array_mut().unwrap();
            list.push(json!({"actions": [action], "apply_on_stream_done": at_end}));
        })
    };
    assert_eq!(check(&slots, releasing("envoy.filters.http.ratelimit", true)).success(), CLEAN);
    for gateway in
        [ENVOY.to_owned(), releasing("other", true), releasing("envoy.filters.http.ratelimit", false)]
    {
        assert_says(&check(&slots, gateway), 0, &["has no release"]);
    }
}

#[test]
fn it_takes_the_lists_that_envoy_takes() {
    let reached = |change: &dyn Fn(&mut Value)| {
        let only_anonymous = changed(|manager| {
            let host = host(manager);
            let anonymous = host["rate_limits"].as_array_mut().unwrap().remove(0);
            host["routes"] = json!([{"route": {"rate_limits": [anonymous]}}]);
            change(manager);
        });
        let finished = check(RULES, only_anonymous);
        finished.stdout.split(' ').nth(3).map_or(0, |count| count.parse().unwrap())
    };
    let per_route = |settings: Value| {
        move |manager: &mut Value| {
            host(manager)["routes"][0]["typed_per_filter_config"] = json!({"limiter": settings})
        }
    };
    assert_eq!(reached(&|_| ()), 1);
    assert_eq!(reached(&per_route(json!({"vh_rate_limits": "INCLUDE"}))), 2);
    assert_eq!(reached(&per_route(json!({"config": {"vh_rate_limits": "INCLUDE"}}))), 2);
    assert_eq!(reached(&per_route(json!({"disabled": true}))), 0);
    assert_eq!(
        reached(&|manager| host(manager)["routes"][0]["route"]["include_vh_rate_limits"] = json!(true)),
        2
    );
    assert_eq!(reached(&|manager| manager["http_filters"][0]["typed_config"]["stage"] = json!(1)), 0);
    assert_eq!(reached(&|manager| manager["http_filters"][0]["disabled"] = json!(true)), 0);
    assert_eq!(
        reached(&|manager| host(manager)["routes"][0] = json!({"direct_response": {"status": 200}})),
        0
    );

    let optional = ENVOY.replace("descriptor_key: org}", "descriptor_key: org}\n                            - request_headers: {header_name: x-team, descriptor_key: team, skip_if_absent: true}");
    assert_eq!(check(RULES, optional).success(), CLEAN);
}

#[test]
fn it_reads_a_file_however_it_was_saved() {
    let config: Value = serde_yaml::from_str(ENVOY).unwrap();
    let pretty = serde_json::to_string_pretty(&config).unwrap();
    let config_map = json!({"kind": "ConfigMap", "data": {"envoy.yaml": ENVOY, "run.sh": "a: b: c"}});
    let utf16: Vec<u8> = format!("\u{feff}{pretty}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (form, bytes) in [
        ("compact", config.to_string().into_bytes()),
        ("tabs", pretty.replace("  ", "\t").into_bytes()),
        ("camel case", in_camel_case(&config).to_string().into_bytes()),
        ("BOM and CRLF", format!("\u{feff}{}", ENVOY.replace('\n', "\r\n")).into_bytes()),
        ("UTF-16", utf16),
        ("escapes", pretty.replace("/search", r"/\u00e9\ud83d\uDE00").into_bytes()),
        ("ConfigMap", json!({"kind": "List", "items": [config_map]}).to_string().into_bytes()),
        ("several documents", format!("kind: Service\n---\n{ENVOY}---\n").into_bytes()),
    ] {
        assert_eq!(check(RULES, bytes).success(), CLEAN, "{form}");
    }
    assert_says(&check(RULES, "http_filters: [\n"), 1, &["invalid YAML", "gateway.yaml:1"]);
    assert_says(&check(RULES, "[".repeat(10_000)), 1, &["levels of nesting"]);
    for no_gateway in ["", RULES] {
        assert_says(&check(RULES, no_gateway), 1, &["found no filter"]);
    }
}

#[test]
fn it_joins_a_filter_with_routes_in_other_files() {
    let mut routes = Value::Null;
    let listener = changed(|manager| {
        routes = manager["route_config"].take();
        manager["rds"] = json!({"route_config_name": "web"});
    });
    routes["name"] = json!("web");
    let other =
        json!({"name": "admin", "virtual_hosts": [{"rate_limits": [{"actions": [{"source_cluster": {}}]}]}]});
    let rds = json!({"resources": [other, routes]}).to_string();

    let manager: Value = serde_yaml::from_str(&listener).unwrap();
    let filter = &manager["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"]
        ["http_filters"][0];
    let patch = |target, value: &Value| {
        json!({"kind": "EnvoyFilter", "spec": {"configPatches": [{"applyTo": target, "patch": {"value": value}}]}}).to_string()
    };
    let host_patch =
        patch("VIRTUAL_HOST", &json!({"rate_limits": routes["virtual_hosts"][0]["rate_limits"]}));
    for [first, second] in [[listener.clone(), rds], [patch("HTTP_FILTER", filter), host_patch]] {
        assert_says(&check(RULES, &first), 1, &["no route sends a descriptor"]);
        let files = [("rules.yaml", RULES.as_bytes()), ("a", first.as_bytes()), ("b", second.as_bytes())];
        assert_eq!(
            command_with(&files, &["check", "rules.yaml", "--gateway", "a", "--gateway", "b"]).success(),
            CLEAN
        );
    }
}

#[test]
fn it_reads_a_real_config_dump_and_the_shipped_examples() {
    let rules = project_file("config/example.yaml");
    let service = Service::with_rules(&rules);
    let dump = Envoy::example(&service).config_dump();
    let by_file = check(&rules, project_file(envoy::EXAMPLE)).success();
    assert!(by_file.ends_with(" 0 warnings\n"), "{by_file}");
    assert_eq!(check(&rules, &dump).success(), by_file);
    assert_says(&check(&rules.replace("key: region", "key: zone"), &dump), 1, &["`region=*`", "`zone=us`"]);

    for (rules, gateway) in [
        ("deploy/envoy/connections-rules.yaml", "deploy/envoy/connections.yaml"),
        ("deploy/sticky/rules.yaml", "deploy/sticky/gateway.yaml"),
        ("deploy/kubernetes/base/rules.yaml", "deploy/istio/envoy-filter.yaml"),
        ("deploy/kubernetes/base/rules.yaml", "tests/fixtures/gateways/istio/envoy.yaml"),
    ] {
        let printed = check(&project_file(rules), project_file(gateway)).success();
        assert!(printed.ends_with(" 0 warnings\n"), "{gateway}: {printed}");
    }
}

#[test]
fn a_printed_configuration_passes_until_the_rules_need_more() {
    let block = r#"requests: {descriptors: ["org={header.x-org},api_key={header.x-key}", "caller=anonymous,remote_address={client_ip}"]}"#;
    let rules = format!("{RULES}{block}")
        .replace("{unit: minute, requests_per_unit: 10}", "{algorithm: concurrency, max_in_flight: 9}");
    for args in [
        &["envoy", "saas"][..],
        &["istio", "saas"],
        &["envoy", "saas", "--listen", "127.0.0.1:1", "--upstream", "app:80"],
    ] {
        let printed = print(&rules, args).success();
        assert_eq!(check(&rules, &printed).success(), CLEAN);
        assert_says(
            &check(&rules.replace("x-key", "x-token"), &printed),
            1,
            &["`header.x-token`, which the gateway does not send"],
        );
        assert_says(
            &check(&rules, printed.replace(",header.x-key", "")),
            1,
            &["`header.x-key`, which the gateway does not list"],
        );
        assert_says(
            &check(&rules.replace("key: api_key", "key: key"), &printed),
            1,
            &["which can reach no rule", "`org,key`"],
        );
        assert_says(&check(RULES, &printed), 1, &["has no `requests`"]);
        assert_says(
            &check(&rules, printed.replace(", skip_if_absent: true", "")),
            0,
            &["without `header.x-org` is not sent"],
        );
    }
}

#[test]
fn it_follows_a_route_to_another_domain() {
    let rules = r#"
domain: front
requests: {routes: [{path: /search, domain: search}]}
---
domain: search
requests: {descriptors: ["key={header.x-key}"]}
descriptors: [{key: key, rate_limit: {unit: hour, requests_per_unit: 1}}]
"#;
    let printed = print(rules, &["envoy", "front"]).success();
    assert!(check(rules, &printed).success().contains("reaches 1 of 1 limiting rules of `search`"));
    assert_says(&check(&rules.replace("x-key", "x-token"), &printed), 1, &["`header.x-token`"]);
    assert_says(&check(&rules.replace("key: key", "key: token"), &printed), 1, &["can reach no rule"]);
    let delaying = rules.replace("per_unit: 1", "per_unit: 1, algorithm: leaky_bucket");
    assert_says(&check(&delaying, &printed), 0, &["the timeout is 1s"]);
    assert!(print(&delaying, &["envoy", "front"]).success().contains("timeout: 61s"));
}

#[test]
fn it_finds_slips_in_the_guides_rules() {
    let guide = project_file("docs/api-with-plans.md");
    let rules = guide.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0;
    let printed = print(rules, &["envoy", "api"]).success();
    assert!(check(rules, &printed).success().ends_with("0 warnings\n"));
    for (right, wrong, code, words) in [
        (",api_key={header", ",apikey={header", 1, "nothing reaches the rule `org,api_key`"),
        (",api_key=none", ",apikey=none", 1, "nothing reaches the rule `org,api_key`"),
        ("  routes:", "    - 'later={header.x-api-key}'\n  routes:", 0, "can reach no rule"),
        (", unless: header.x-api-key", "", 0, "charges the limit `monthly` twice"),
        ("unless: header.x-org", "unless: path", 0, "every request has `path`"),
        ("path: /search*", "path: /search*, method: [get, GTE]", 0, "`GTE` is no usual"),
    ] {
        assert_says(&check(&rules.replace(right, wrong), &printed), code, &[words]);
    }
    let misspelt = printed.replace(r#"header_name: "x-org","#, "header_name: x-orgg,");
    assert_says(&check(rules, misspelt), 0, &["the header `x-orgg` as `header.x-org`"]);
}
