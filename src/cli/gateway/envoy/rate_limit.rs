//! The rate-limit filter, whose actions send the request's fields.

use std::time::Duration;

use anyhow::Context;

use super::{TYPES, readers};
use crate::{
    cli::gateway::{
        needs::WireField,
        setup::Setup,
        text::{indent, only_if, yaml},
    },
    engine::{
        descriptor::LEASE_KEY,
        requests::key::{CODE_DETAILS, ENDED, JOINED_PREFIX, STATUS, UNREADABLE},
        rules::quoted,
    },
};

/// What a decision may take beyond its delay, before Envoy gives up on it.
pub const DECISION_TIME: Duration = Duration::from_secs(1);

/// The filter, which calls the cluster that `envoy_grpc` names. It has a name of its own, so that no route's
/// settings for another rate-limit filter apply to it.
pub fn filter(setup: &Setup, envoy_grpc: &str) -> anyhow::Result<String> {
    let name = setup.name();
    let domain = yaml(&setup.domain);
    let timeout = setup.timeout_seconds(DECISION_TIME);
    let fails_closed = !setup.fails_open;
    let request = request_actions(setup)?;
    let last_call = indent(&last_call(setup, &request)?, 4);
    let request = indent(&request, 8);
    Ok(format!(
        r#"name: {name}
typed_config:
  "@type": {TYPES}.filters.http.ratelimit.v3.RateLimit
  domain: {domain}
  # Longer than any delay of the rules.
  timeout: {timeout}s
  failure_mode_deny: {fails_closed}
  enable_x_ratelimit_headers: DRAFT_VERSION_03
  metadata_namespace: {name}
  rate_limit_service:
    transport_api_version: V3
    grpc_service:
      envoy_grpc: {envoy_grpc}
  rate_limits:
    # The request's fields. ratelimitd makes the descriptors of them.
    - actions:
{request}{last_call}"#
    ))
}

/// Those that describe the request.
fn request_actions(setup: &Setup) -> anyhow::Result<String> {
    let field_list = yaml(&setup.needs.fields.join(","));
    let list =
        format!("- generic_key: {{descriptor_key: ratelimitd.request, descriptor_value: {field_list}}}\n");
    let unreadable = optional_text(UNREADABLE, &readers::namespace(setup), UNREADABLE);
    Ok(list + &field_actions(setup, false)? + &only_if(setup.needs.reads_body(), unreadable))
}

/// The item that Envoy sends when the request has ended.
fn last_call(setup: &Setup, request_actions: &str) -> anyhow::Result<String> {
    let name = setup.name();
    if !setup.needs.settles {
        return Ok(format!(
            "\
# When the request has ended, this frees the slots that it took. If it took none, no call is made.
- apply_on_stream_done: true
  actions:
    - metadata: {{descriptor_key: ratelimitd.lease, metadata_key: {{key: {name}, path: [{{key: lease}}]}}}}
"
        ));
    }
    let actions = [
        request_actions,
        &format!("- generic_key: {{descriptor_key: {ENDED}, descriptor_value: \"true\"}}\n"),
        &expression(STATUS, "response.code"),
        &expression(CODE_DETAILS, "response.code_details"),
        &field_actions(setup, true)?,
        &optional_text(LEASE_KEY, &name, "lease"),
    ];
    Ok(format!(
        "\
# When the request has ended, this charges what it cost, and frees the slots that it took.
- apply_on_stream_done: true
  actions:
{}",
        indent(&actions.concat(), 4)
    ))
}

/// Those that send the fields of the response, or else those of the request.
fn field_actions(setup: &Setup, of_response: bool) -> anyhow::Result<String> {
    let mut actions = String::new();
    for key in &setup.needs.fields {
        let field =
            WireField::of(key).with_context(|| format!("Envoy cannot be set up to send {}", quoted(key)))?;
        if field.is_of_response() == of_response {
            actions += &action(setup, key, &field);
        }
    }
    Ok(actions)
}

/// The action that sends one field. Without `skip_if_absent`, a request that lacks it would not be limited at all.
fn action(setup: &Setup, key: &str, field: &WireField<'_>) -> String {
    let descriptor_key = yaml(key);
    let header = |name: &str| {
        let name = yaml(name);
        format!(
            "- request_headers: {{header_name: {name}, descriptor_key: {descriptor_key}, skip_if_absent: true}}\n"
        )
    };
    match *field {
        WireField::Method => header(":method"),
        WireField::Host => header(":authority"),
        WireField::Path => header(":path"),
        // A client may leave the header out, but Envoy has the whole body by now.
        WireField::Header("content-length") if setup.needs.reads_body() => expression(key, "request.size"),
        WireField::Header(name) => header(name) + &joined_header(key, name),
        WireField::RemoteAddress => "- remote_address: {}\n".to_owned(),
        WireField::Claim(claim) => {
            let advice =
                "# The provider of jwt_authn needs `payload_in_metadata: payload`, which Istio sets.\n";
            advice.to_owned() + &any_value(key, &["envoy.filters.http.jwt_authn", "payload", claim])
        }
        WireField::Body(_) | WireField::ResponseBody(_) => any_value(key, &[&readers::namespace(setup), key]),
        WireField::ResponseHeader(_) => optional_text(key, &readers::namespace(setup), key),
        // The last call always has it.
        WireField::ResponseStatus => String::new(),
    }
}

/// Sends all of a header's values. `request_headers` takes only the first, even if it is empty. A matcher's input
/// would not do, since Envoy then leaves out the whole descriptor of a request that lacks the header.
fn joined_header(key: &str, name: &str) -> String {
    expression(&[JOINED_PREFIX, key].concat(), &format!("request.headers[{}]", yaml(name)))
}

/// Sends a text from the metadata, if it is there.
fn optional_text(key: &str, namespace: &str, name: &str) -> String {
    format!(
        "\
- metadata:
    descriptor_key: {}
    metadata_key: {{key: {namespace}, path: [{{key: {}}}]}}
    skip_if_absent: true
",
        yaml(key),
        yaml(name)
    )
}

/// Sends the value at this place in the metadata. Envoy's `metadata` action would leave out all but text.
fn any_value(key: &str, place: &[&str]) -> String {
    let steps: String = place.iter().map(|step| format!("[{}]", yaml(step))).collect();
    let value = format!("metadata.filter_metadata{steps}");
    // Envoy writes only six digits of a number that is not an `int`.
    let lines = format!(
        "\
{value} == null ? '' :
type({value}) == type(0.5) &&
{value} >= 1e5 &&
{value} < 9e18 ?
int({value}) :
{value}"
    );
    expression(key, &format!(">-\n{}", indent(&lines, 8).trim_end()))
}

/// Sends the value of a CEL expression, if it has one.
fn expression(key: &str, text: &str) -> String {
    let descriptor_key = yaml(key);
    format!(
        r#"- extension:
    name: envoy.rate_limit_descriptors.expr
    typed_config:
      "@type": {TYPES}.rate_limit_descriptors.expr.v3.Descriptor
      descriptor_key: {descriptor_key}
      skip_if_error: true
      text: {text}
"#
    )
}
