//! Keeps docs/openapi.yaml true: it has every route, and real answers have its shapes and no other fields.

use std::{collections::BTreeSet, fs};

use regex::Regex;
use serde_json::{Value, json};

use crate::support::{
    http, project_file, project_path,
    service::{RULE_FILE, Service},
    wait_until, write_file,
};

const METHODS: [&str; 4] = ["put", "post", "get", "delete"];

const RULES: &str = "\
domain: saas
descriptors:
  - key: customer
    rate_limit: {name: monthly, unit: month, timezone: UTC, requests_per_unit: 1, metered: true}
    plans: {pro: [{name: monthly, unit: month, timezone: UTC, requests_per_unit: 1}]}
  - key: job
    rate_limit: {unit: day, requests_per_unit: 2, algorithm: sliding_window_log, on_reject: enqueue}
";

fn document() -> Value {
    serde_yaml::from_str(&project_file("docs/openapi.yaml")).unwrap()
}

fn resolved<'a>(document: &'a Value, node: &'a Value) -> &'a Value {
    let Some(path) = node["$ref"].as_str() else { return node };
    document.pointer(&path[1..]).unwrap_or_else(|| panic!("{path} leads nowhere"))
}

fn validate(document: &Value, schema: &Value, value: &Value, place: &str) {
    let schema = resolved(document, schema);
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() || schema["type"] == "number" => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let kinds = schema["type"].as_array().cloned().unwrap_or_else(|| vec![schema["type"].clone()]);
    assert!(kinds.contains(&kind.into()), "{place} is {value}, and not {kinds:?}");
    assert!(schema["enum"].as_array().is_none_or(|choices| choices.contains(value)), "{place} is {value}");
    for item in value.as_array().into_iter().flatten() {
        validate(document, &schema["items"], item, &format!("{place}[]"));
    }
    if let Some(fields) = value.as_object().filter(|_| schema["additionalProperties"] != true) {
        for name in schema["required"].as_array().into_iter().flatten() {
            assert!(fields.contains_key(name.as_str().unwrap()), "{place} lacks {name}");
        }
        for (name, field) in fields {
            let described = schema["properties"].get(name);
            let described = described.unwrap_or_else(|| panic!("docs/openapi.yaml lacks {place}.{name}"));
            validate(document, described, field, &format!("{place}.{name}"));
        }
    }
}

#[test]
fn it_has_every_route_of_the_admin_api_and_no_other() {
    let route = Regex::new(r#"\.route\(\s*"(/api/[^"]*)""#).unwrap();
    let mut in_code = BTreeSet::from(["/json".to_owned()]);
    for file in walkdir::WalkDir::new(project_path("src/server")).into_iter().map(Result::unwrap) {
        let text = fs::read_to_string(file.path()).unwrap_or_default();
        in_code.extend(route.captures_iter(&text).map(|found| found[1].replace("{*", "{")));
    }
    assert_eq!(document()["paths"].as_object().unwrap().keys().cloned().collect::<BTreeSet<_>>(), in_code);
}

/// With traffic, an override, a waiting call and a dead letter, so that no list is empty.
fn busy_service() -> Service {
    // It takes the connection and never answers, and the call expires.
    let webhook = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", webhook.local_addr().unwrap());
    let flags = ["--state-dir", "state", "--overflow-webhook", &url, "--overflow-max-attempts", "1"];
    let service = Service::builder().rules(RULES).args(flags).args(["--overflow-timeout", "100ms"]).start();
    let call = |key, value, extra: Value| {
        let mut descriptor = json!({"entries": [{"key": key, "value": value}]});
        descriptor.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        service.post_json(json!({"domain": "saas", "descriptors": [descriptor], "payload": 1}));
    };
    for (key, value) in [("customer", "c1"), ("nobody", "x"), ("job", "waits"), ("job", "dies")] {
        (0..3).for_each(|_| call(key, value, json!({})));
    }
    call("job", "dies", json!({"isNegativeHits": true}));
    write_file(&service.path(RULE_FILE), format!("{RULES}  - {{key: staff, exempt: true}}"));
    wait_until("a reload", || service.logged("rules loaded").len() == 2);
    let get = |path| http::get(service.address("admin"), path, &[]).json();
    wait_until("a dead letter", || get("/api/dead-letters")["total"] == 1);
    wait_until("the callers", || {
        get("/api/refused")["callers"][0].is_object() && get("/api/unmatched")["descriptors"][0].is_object()
    });
    service
}

#[test]
fn each_example_gets_an_answer_of_the_described_shape() {
    let (document, service) = (document(), busy_service());
    let paths = document["paths"].as_object().unwrap();
    // What changes the queue comes last, after it has been listed.
    let changes_queue =
        |path: &str| path.starts_with("/api/queue/") || path.starts_with("/api/dead-letters/");
    let mut requests: Vec<_> =
        METHODS.iter().flat_map(|method| paths.keys().map(move |path| (*method, path))).collect();
    // Like the Go service, /json answers any method as it does POST.
    requests.retain(|(method, path)| *path != "/json" || *method == "post");
    requests.sort_by_key(|(_, path)| changes_queue(path));
    for (method, path) in requests {
        let (operation, mut target) = (&paths[path][method], format!("{}?", path.replace("{id}", "c1-plan")));
        for parameter in operation["parameters"].as_array().into_iter().flatten() {
            let parameter = resolved(&document, parameter);
            let example = parameter["example"].as_array().map_or(&parameter["example"], |list| &list[0]);
            if parameter["in"] == "query" && !example.is_null() {
                let text = example.as_str().map_or_else(|| example.to_string(), str::to_owned);
                target += &format!("{}={text}&", parameter["name"].as_str().unwrap());
            }
        }
        let request = &resolved(&document, &operation["requestBody"])["content"]["application/json"];
        if !request.is_null() {
            validate(&document, &request["schema"], &request["example"], &format!("the example of {path}"));
        }
        let address = service.address(if path == "/json" { "http" } else { "admin" });
        let send = |target: &str, body: &str| {
            let body = matches!(method, "put" | "post").then_some(body.as_bytes());
            http::send(
                &method.to_uppercase(),
                address,
                target,
                &[("content-type", b"application/json")],
                body,
            )
        };
        let reply = send(target.trim_end_matches(['?', '&']), &request["example"].to_string());
        assert_eq!(reply.status, if operation.is_null() { 405 } else { 200 }, "{method} {target}: {reply:?}");
        if operation.is_null() {
            continue;
        }
        for reply in [reply, send(&format!("{}?unknown=1", path.replace("{id}", "absent")), "[]")] {
            let responses = &operation["responses"];
            let response = responses.get(reply.status.to_string()).unwrap_or(&responses["default"]);
            let schema = &resolved(&document, response)["content"]["application/json"]["schema"];
            validate(&document, schema, &reply.json(), &format!("{method} {path} {}", reply.status));
        }
    }
}
