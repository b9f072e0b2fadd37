//! Warnings about a `value` or a pattern that was probably meant as a regex or a network.

use super::{
    address,
    problem::{Fault, quoted},
    spec::{At, RuleSpec},
};

/// Under these keys Envoy sends a network, or whatever text its own configuration has.
const KEYS_WITH_ANY_TEXT: [&str; 5] =
    ["masked_remote_address", "remote_address_match", "generic_key", "header_match", "query_match"];

/// `.*` is not here by itself, since `10.0.*` and `api.*` are good patterns.
const REGEX_MARKS: [&str; 22] = [
    "/.*", "-.*", "_.*", "=.*", "(.*", ").*", ".+", r"\d", r"\w", r"\.", r"\/", "[^", "0-9]", "a-z]", "A-Z]",
    "]+", "]*", "]{", "(?", ")?", ")+", "|/",
];

pub fn warning(spec: &RuleSpec) -> Option<Fault> {
    let (key, value) = spec.key.as_ref().zip(spec.value.as_ref())?;
    if KEYS_WITH_ANY_TEXT.contains(&key.as_str()) {
        return None;
    }
    let (kind, remedy) = if is_like_networks(value) {
        ("a network", "to match the addresses in it, write `cidr` in place of `value`")
    } else if is_like_regex(value) {
        ("a regex", "write `regex` in place of `value`")
    } else {
        return None;
    };
    Some(looks_like(kind, "a `value`", value, remedy))
}

/// For a pattern in a route's `when`.
pub fn pattern_warning(pattern: &At<String>) -> Option<Fault> {
    let (kind, remedy) = if is_like_networks(pattern) {
        ("a network", "put the address in a descriptor, and give that a rule with `cidr`")
    } else if is_like_regex(pattern) {
        ("a regex", "write it with `*`, or as a list")
    } else {
        return None;
    };
    Some(looks_like(kind, "a route's pattern", pattern, remedy))
}

/// For a route's `path`.
pub fn path_warning(path: &At<String>) -> Option<Fault> {
    if path.contains('{') || path.contains("/:") || path.contains("/<") {
        return Some(looks_like("it has a placeholder", "a route's path", path, "write `*` in its place"));
    }
    pattern_warning(path)
}

fn looks_like(kind: &str, place: &str, text: &At<String>, remedy: &str) -> Fault {
    let cause =
        format!("{} looks like {kind}, but {place} is plain text in which only `*` is special", quoted(text));
    text.span.fault(cause, remedy)
}

fn is_like_networks(value: &str) -> bool {
    value.contains('/') && value.split(',').all(|part| address::parse_network(part.trim()).is_some())
}

fn is_like_regex(value: &str) -> bool {
    let has_choice = value
        .split('(')
        .skip(1)
        .any(|rest| rest.split_once(')').is_some_and(|(group, _)| group.contains('|')));
    let is_choice_of_words = value.contains('|')
        && value.split('|').all(|word| !word.is_empty() && word.bytes().all(|it| it.is_ascii_alphabetic()));
    // In `CORP\dana` the backslash is part of a name.
    let is_account = value.split_once('\\').is_some_and(|(domain, name)| {
        !domain.is_empty() && domain.chars().chain(name.chars()).all(char::is_alphanumeric)
    });
    value.starts_with('^')
        || value.starts_with(".*")
        || value.ends_with('$') && value.contains(['/', '.'])
        || value.starts_with('/') && value.ends_with(".*")
        || has_choice
        || is_choice_of_words
        || !is_account && REGEX_MARKS.iter().any(|mark| value.contains(mark))
}
