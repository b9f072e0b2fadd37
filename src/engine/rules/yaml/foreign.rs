//! Files of other tools, which people give to `check` in the hope that they work here.

use super::{
    composer::{self, ReadTotals},
    manifest,
    node::YamlNode,
};
use crate::engine::rules::problem::{Fault, Source, Span};

const FROM_LIMITADOR: &str = "rewrite them as rules, as docs/migrating.md shows under \"From Limitador\"";
const REWRITE: &str = "rewrite them as rules, which docs/rules.md describes; `ratelimitd init` gives a start";
const GATEWAY: &str = "to compare it with your rules, run `ratelimitd check RULES --gateway FILE`";

/// The words that all stand in such a file, what it is, and what to do. The first that fits counts.
const SIGNS: [(&[&str], &str, &str); 15] = [
    (&["max_value", "namespace"], "these are Limitador's limits", FROM_LIMITADOR),
    (&["max_value", "seconds"], "these are Limitador's limits", FROM_LIMITADOR),
    (&["kuadrant.io", "RateLimitPolicy"], "these are Kuadrant's limits for Limitador", FROM_LIMITADOR),
    (&["BackendTrafficPolicy", "rateLimit"], "these are Envoy Gateway's limits", REWRITE),
    (&["solo.io", "RateLimitConfig"], "these are Gloo's limits", REWRITE),
    (&["getambassador.io", "RateLimit"], "these are Emissary's limits", REWRITE),
    (&["traefik", "rateLimit"], "these are Traefik's limits", REWRITE),
    (&["middlewares", "rateLimit"], "these are Traefik's limits", REWRITE),
    (&["plugin", "rate-limiting"], "these are Kong's limits", REWRITE),
    (&["plugins", "limit-count"], "these are APISIX's limits", REWRITE),
    (&["limit_req"], "these are nginx's limits", REWRITE),
    (&["stick-table"], "these are HAProxy's limits", REWRITE),
    (&["rate_limit", "zone", "events"], "these are Caddy's limits", REWRITE),
    (&["EnvoyFilter", "configPatches"], "this is a gateway's configuration", GATEWAY),
    (&["static_resources"], "this is a gateway's configuration", GATEWAY),
];

/// Says whose file this is, if it is another tool's.
pub fn recognise(text: &str) -> Option<Fault> {
    // Our own files are known at once by a line of theirs, however large they are.
    if text.lines().any(|line| line.starts_with("domain:") || line.starts_with("descriptors:")) {
        return None;
    }
    let (words, what, remedy) =
        SIGNS.iter().find(|(words, ..)| words.iter().all(|word| text.contains(word)))?;
    let line = text.lines().position(|line| line.contains(words[0])).unwrap_or(0);
    Some(Span { line: line as u32 + 1, ..Span::default() }.fault(format!("{what}, not rules"), *remedy))
}

/// The same, unless the file has rules after all, or a Kubernetes manifest. Those may lie among rule files.
pub fn fault(source: &Source) -> Option<Fault> {
    let fault = recognise(&source.text)?;
    let documents = composer::parse(source, &mut ReadTotals::default(), &mut Vec::new()).unwrap_or_default();
    let is_ours = |document: &YamlNode| {
        manifest::is_manifest(document) || document.get("domain").or(document.get("descriptors")).is_some()
    };
    (!documents.iter().any(is_ours)).then_some(fault)
}
