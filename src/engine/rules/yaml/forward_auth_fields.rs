//! The fields of `forward_auth`.

use super::fields::{FieldSlot, Shape, field};
use crate::engine::rules::{forward_auth::MAX_TRUSTED_HOPS, spec::ForwardAuthSpec};

pub static FORWARD_AUTH: Shape<ForwardAuthSpec> = Shape {
    name: "`forward_auth`",
    example: r#"descriptors: ["remote_address={client_ip}"]"#,
    required: &["descriptors"],
    fields: &[
        field(
            "descriptors",
            FieldSlot::Texts(|s| &mut s.descriptors),
            "The descriptors to make of each request, such as user={header.x-user}.",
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
