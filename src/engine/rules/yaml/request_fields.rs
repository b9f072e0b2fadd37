//! The fields of `requests` and of `forward_auth`.

use super::fields::{FieldSlot, Shape, field};
use crate::engine::rules::{
    forward_auth::MAX_TRUSTED_HOPS,
    spec::{ForwardAuthSpec, RequestsSpec, RouteSpec, TemplateSpec},
};

pub static REQUESTS: Shape<RequestsSpec> = Shape {
    name: "`requests`",
    example: r#"descriptors: ["remote_address={client_ip}"]"#,
    required: &[],
    fields: &[
        field(
            "descriptors",
            FieldSlot::Templates(|s| &mut s.templates),
            "The descriptors to make of each request, such as user={header.x-user}.",
        ),
        field("routes", FieldSlot::Routes(|s| &mut s.routes), "The first that matches a request applies."),
    ],
};

pub static ROUTE: Shape<RouteSpec> = Shape {
    name: "a route",
    example: "{path: /search*, cost: 5}",
    required: &[],
    fields: &[
        field("host", FieldSlot::Patterns(|s| &mut s.host), "A host, a pattern with *, or a list of them."),
        field("path", FieldSlot::Patterns(|s| &mut s.path), "A path, a pattern with *, or a list of them."),
        field("method", FieldSlot::Patterns(|s| &mut s.method), "A method, or a list of them."),
        field("when", FieldSlot::When(|s| &mut s.when), "A map from other fields to such patterns."),
        field("exempt", FieldSlot::Flag(|s| &mut s.exempt), "The request passes, and nothing is charged."),
        field(
            "refuse",
            FieldSlot::Flag(|s| &mut s.refuse),
            "The request is refused, and nothing is charged.",
        ),
        field(
            "cost",
            FieldSlot::Cost(|s| &mut s.cost),
            "What the request costs on each descriptor that has no cost of its own. Default: 1.",
        ),
        field(
            "descriptors",
            FieldSlot::Templates(|s| &mut s.templates),
            "More descriptors, beside the domain's.",
        ),
        field(
            "domain",
            FieldSlot::Name(|s| &mut s.domain),
            "Another domain, whose requests and limits apply too.",
        ),
    ],
};

pub static TEMPLATE: Shape<TemplateSpec> = Shape {
    name: "a request's descriptor",
    example: r#"{descriptor: "remote_address={client_ip}", unless: header.x-org}"#,
    required: &["descriptor"],
    fields: &[
        field(
            "descriptor",
            FieldSlot::Text(|s| &mut s.descriptor),
            "A template, such as user={header.x-user}.",
        ),
        field(
            "unless",
            FieldSlot::Patterns(|s| &mut s.unless),
            "A field that must be absent, or a list of them.",
        ),
        field(
            "cost",
            FieldSlot::Cost(|s| &mut s.cost),
            "What a request costs on this descriptor, whatever its route: a number, or a map from fields to weights.",
        ),
        field(
            "estimate",
            FieldSlot::Cost(|s| &mut s.estimate),
            "What a request is charged until its response gives the cost.",
        ),
    ],
};

pub static FORWARD_AUTH: Shape<ForwardAuthSpec> = Shape {
    name: "`forward_auth`",
    example: "deny_status: 403",
    required: &[],
    fields: &[
        field(
            "descriptors",
            FieldSlot::PlainTemplates(|s| &mut s.templates),
            "The descriptors to make of each request to /auth, in place of the domain's requests.",
        ),
        field(
            "deny_status",
            FieldSlot::Number(|s| &mut s.deny_status, (403, 429)),
            "A refusal's status: 429, the default, or 403 for nginx.",
        ),
        field(
            "trusted_hops",
            FieldSlot::Number(|s| &mut s.trusted_hops, (0, MAX_TRUSTED_HOPS)),
            "How many addresses at the end of X-Forwarded-For are your own proxies.",
        ),
    ],
};
