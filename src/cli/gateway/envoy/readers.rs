//! The filters that copy values from bodies and response headers to the metadata, each under its field's key.

use super::TYPES;
use crate::{
    cli::gateway::{
        needs::WireField,
        setup::Setup,
        text::{indent, list_item, only_if, yaml},
    },
    engine::requests::key::UNREADABLE,
};

/// Of a JSON body, which Envoy holds whole in order to read it. LLM APIs take requests of up to 32 MB.
const MAX_BODY_BYTES: u32 = 32 << 20;

/// Envoy skips a longer event. OpenAI's Responses API repeats the whole answer in the one that has the usage.
const MAX_EVENT_BYTES: u32 = 8 << 20;

/// Envoy would otherwise take only `application/json`, with no charset.
const JSON_TYPES: &str = r#"allow_content_types_regex: {regex: "(?i).*json.*"}"#;

pub fn namespace(setup: &Setup) -> String {
    format!("{}.fields", setup.name())
}

/// The listener's setting, if a body is read.
pub fn buffer_limit(setup: &Setup) -> String {
    let reads_body = |(_, field)| matches!(field, WireField::Body(_) | WireField::ResponseBody(_));
    only_if(
        setup.needs.wire_fields().any(reads_body),
        format!("per_connection_buffer_limit_bytes: {MAX_BODY_BYTES}\n"),
    )
}

/// Those that go before the rate-limit filter.
pub fn before(setup: &Setup) -> Vec<String> {
    let namespace = namespace(setup);
    let mut in_request = String::new();
    let mut in_response = String::new();
    let mut in_events = String::new();
    let mut in_headers = String::new();
    for (key, field) in setup.needs.wire_fields() {
        let place = format!("{{metadata_namespace: {namespace}, key: {}}}", yaml(key));
        let rule = |path: &str| format!("selectors: {}\non_present: {place}\n", selectors(path));
        match field {
            WireField::Body(path) => {
                let on_error = format!(
                    "on_error: {{metadata_namespace: {namespace}, key: {UNREADABLE}, value: body}}\n"
                );
                in_request += &list_item(&(rule(path) + &on_error));
            }
            WireField::ResponseBody(path) => {
                in_response += &list_item(&rule(path));
                for path in paths_in_events(path) {
                    in_events += &format!("- rule:\n{}", indent(&rule(&path), 4));
                }
            }
            WireField::ResponseHeader(name) => {
                in_headers += &format!("- header: {}\n  on_header_present: {place}\n", yaml(name));
            }
            _ => {}
        }
    }
    let filters = [
        ("json", "json_to_metadata.v3.JsonToMetadata", json_settings(&in_request, &in_response)),
        ("events", "sse_to_metadata.v3.SseToMetadata", event_settings(&in_events)),
        ("headers", "header_to_metadata.v3.Config", with_rules("response_rules:\n", &in_headers, 2)),
    ];
    let needed = filters.into_iter().filter(|(.., settings)| !settings.is_empty());
    needed.map(|(job, type_name, settings)| filter(setup, job, type_name, &settings)).collect()
}

/// The one that goes after it, so that the rules still see the client's own header.
pub fn after(setup: &Setup) -> Option<String> {
    let settings = "\
# The cost in a compressed answer could not be read.
mutations: {request_mutations: [{remove: accept-encoding}]}
";
    let is_needed = setup.needs.first_in_response_body().is_some();
    is_needed.then(|| filter(setup, "uncompressed", "header_mutation.v3.HeaderMutation", settings))
}

fn filter(setup: &Setup, job: &str, type_name: &str, settings: &str) -> String {
    let name = setup.name();
    let settings = indent(settings, 2);
    format!("name: {name}.{job}\ntyped_config:\n  \"@type\": {TYPES}.filters.http.{type_name}\n{settings}")
}

fn json_settings(request_rules: &str, response_rules: &str) -> String {
    let request = format!("request_rules:\n  allow_empty_content_type: true\n  {JSON_TYPES}\n  rules:\n");
    let response = format!("response_rules:\n  {JSON_TYPES}\n  rules:\n");
    with_rules(&request, request_rules, 4) + &with_rules(&response, response_rules, 4)
}

fn event_settings(rules: &str) -> String {
    let start = format!(
        r#"response_rules:
  max_event_size: {MAX_EVENT_BYTES}
  content_parser:
    name: envoy.content_parsers.json
    typed_config:
      "@type": {TYPES}.content_parsers.json.v3.JsonContentParser
      rules:
"#
    );
    with_rules(&start, rules, 8)
}

/// Nothing if there are no rules.
fn with_rules(start: &str, rules: &str, spaces: usize) -> String {
    only_if(!rules.is_empty(), start.to_owned() + &indent(rules, spaces))
}

/// Where an event may have what a whole answer has at `path`. OpenAI's Responses API wraps its last event in
/// `response`, and Anthropic its first in `message`.
fn paths_in_events(path: &str) -> Vec<String> {
    let mut paths = vec![path.to_owned(), format!("response.{path}")];
    // The first event counts an output of 1, which is all that a client who leaves early would pay for.
    if path != "usage.output_tokens" {
        paths.push(format!("message.{path}"));
    }
    paths
}

fn selectors(path: &str) -> String {
    let steps: Vec<_> = path.split('.').map(|step| format!("{{key: {}}}", yaml(step))).collect();
    format!("[{}]", steps.join(", "))
}
