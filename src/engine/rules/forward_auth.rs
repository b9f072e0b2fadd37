//! A domain's `forward_auth`: how an HTTP request becomes a call.

use bytes::Bytes;

use super::{
    Rule, RuleLimit,
    problem::{Fault, Span, choose_from, quoted},
    spec::{At, ForwardAuthSpec},
};
use crate::engine::{
    algorithm::Limit,
    descriptor::{Piece, Template, TemplateEntries},
};

pub const MAX_TRUSTED_HOPS: u64 = 32;
const MAX_DESCRIPTORS: usize = 64;

/// Starts the name of a field that is a request's header.
pub const HEADER_PREFIX: &str = "header.";

#[derive(Debug)]
pub struct ForwardAuth {
    /// As they were written.
    pub templates: Vec<Template>,
    /// The same, with their fields looked up.
    pub descriptors: Vec<TemplateEntries<RequestField>>,
    pub deny_status: u16,
    /// How many addresses at the end of X-Forwarded-For are those of our own proxies.
    pub trusted_hops: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RequestField {
    ClientIp,
    Method,
    Host,
    Path,
    PathWithoutQuery,
    User,
    ForwardedFor,
    FirstForwardedIp,
    /// In lower case.
    Header(String),
    /// Only a log has it.
    Absent,
}

impl RequestField {
    fn named(name: &str, span: Span) -> Result<Self, Fault> {
        let standard = [
            ("client_ip", Self::ClientIp),
            ("method", Self::Method),
            ("host", Self::Host),
            ("path", Self::Path),
            ("path_without_query", Self::PathWithoutQuery),
            ("user", Self::User),
            ("user_agent", Self::Header("user-agent".to_owned())),
            ("referer", Self::Header("referer".to_owned())),
            ("forwarded_for", Self::ForwardedFor),
            ("first_forwarded_ip", Self::FirstForwardedIp),
        ];
        let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
        match name.strip_prefix(HEADER_PREFIX) {
            // The request's own Host is ours.
            Some(header) if header.eq_ignore_ascii_case("host") => Ok(Self::Host),
            Some(header) if !header.is_empty() && header.bytes().all(is_token) => {
                Ok(Self::Header(header.to_ascii_lowercase()))
            }
            Some(header) => {
                Err(span
                    .fault(format!("{} is no header's name", quoted(header)), "write it as {header.x-user}"))
            }
            None if matches!(name, "status" | "protocol") => Ok(Self::Absent),
            None => {
                standard.iter().find(|(known, _)| *known == name).map(|(_, field)| field.clone()).ok_or_else(
                    || {
                        let advice = choose_from(name, &standard.each_ref().map(|(known, _)| *known));
                        span.fault(
                            format!("a request has no field {}", quoted(name)),
                            format!("for a header, write {{header.NAME}}; otherwise {advice}"),
                        )
                    },
                )
            }
        }
    }
}

impl ForwardAuth {
    pub(super) fn validate(spec: &ForwardAuthSpec) -> Result<Self, Fault> {
        if spec.descriptors.is_empty() {
            let remedy = r#"add them, as in `descriptors: ["remote_address={client_ip}"]`"#;
            return Err(spec.span.fault("`forward_auth` has no `descriptors`", remedy));
        }
        if let Some(extra) = spec.descriptors.get(MAX_DESCRIPTORS) {
            return Err(extra.span.fault(
                format!("`forward_auth` is limited to {MAX_DESCRIPTORS} descriptors"),
                "remove some",
            ));
        }
        if let Some(status) = spec.deny_status.filter(|status| !matches!(status.value, 403 | 429)) {
            return Err(status
                .span
                .fault("`deny_status` must be 429 or 403", "use 403 for nginx, and 429 for other proxies"));
        }
        if let Some(hops) = spec.trusted_hops.filter(|hops| hops.value > MAX_TRUSTED_HOPS) {
            return Err(hops.span.fault(
                "`trusted_hops` is out of range",
                format!("use a number from 0 to {MAX_TRUSTED_HOPS}"),
            ));
        }
        let mut templates = Vec::new();
        let mut descriptors = Vec::new();
        for At { value, span } in &spec.descriptors {
            // Outside quotes, YAML ends an item of a list in brackets at a comma or a brace.
            let template: Template =
                value.parse().map_err(|cause| span.fault(cause, "put each descriptor in quotes"))?;
            descriptors.push(template.resolve(|name| RequestField::named(name, *span))?);
            templates.push(template);
        }
        Ok(Self {
            templates,
            descriptors,
            deny_status: spec.deny_status.map_or(429, |status| status.value as u16),
            trusted_hops: spec.trusted_hops.map_or(0, |hops| hops.value as usize),
        })
    }

    /// The rules of its own document begin at `first_rule`. With `merged`, its domain may have others.
    pub(super) fn warnings(
        &self,
        spec: &ForwardAuthSpec,
        rules: &[Rule],
        first_rule: usize,
        merged: bool,
    ) -> Vec<Fault> {
        let of_domain = || rules[first_rule..].iter();
        // A descriptor with no rule is the way to tell a queue's webhook about the request.
        let has_queue = of_domain().flat_map(Rule::all_limits).any(|limit| limit.enqueue);
        let mut warnings = Vec::new();
        for ((template, entries), written) in
            self.templates.iter().zip(&self.descriptors).zip(&spec.descriptors)
        {
            let mut warn = |cause: String, remedy: &str| warnings.push(written.span.fault(cause, remedy));
            if entries
                .iter()
                .flat_map(|(_, value)| value)
                .any(|piece| *piece == Piece::Field(RequestField::Absent))
            {
                let cause = "proxies send no `status` or `protocol`, so this descriptor is always left out";
                warn(cause.to_owned(), "remove that field");
            }
            if let Some(word) = template.constants().find(|word| is_field_name(word)) {
                warn(
                    format!("{} is plain text here, the same for all requests", quoted(word)),
                    "put it in { and }",
                );
            }
            let mut reached = of_domain().filter(|rule| has_keys(rule, entries, rules)).peekable();
            if reached.peek().is_none() && !has_queue && !merged {
                warn(
                    "no rule has the keys of this descriptor, so it limits nothing".to_owned(),
                    "give it a rule's keys, from the top down",
                );
            }
            if let Some((rule, need)) =
                reached.find_map(|rule| Some((rule, rule.all_limits().find_map(needs_second_call)?)))
            {
                let cause = format!(
                    "the rule {} at {} {need}, which these proxies never send",
                    quoted(&rule.path),
                    rule.location
                );
                warn(cause, "give this descriptor a limit that counts requests");
            }
        }
        warnings
    }
}

fn is_field_name(word: &str) -> bool {
    RequestField::named(word, Span::default()).is_ok_and(|field| field != RequestField::User)
}

fn has_keys<'a, V>(rule: &'a Rule, entries: &[(Bytes, V)], rules: &'a [Rule]) -> bool {
    let upwards = std::iter::successors(Some(rule), |rule| rule.parent().map(|parent| &rules[parent]));
    upwards.map(|rule| rule.key.as_bytes()).eq(entries.iter().rev().map(|(key, _)| &**key))
}

fn needs_second_call(limit: &RuleLimit) -> Option<&'static str> {
    if limit.limit.as_ref().is_some_and(Limit::is_concurrency) {
        return Some("limits `concurrency` and needs a release after the response");
    }
    limit.postpaid.then_some("is `postpaid` and needs a report after the response")
}

/// An item of X-Forwarded-For, or a peer's address in a log, may have one.
pub fn without_port(address: &[u8]) -> &[u8] {
    if let Some(rest) = address.strip_prefix(b"[")
        && let Some(end) = memchr::memchr(b']', rest)
    {
        return &rest[..end];
    }
    match memchr::memchr(b':', address) {
        Some(colon) if !address[colon + 1..].contains(&b':') => &address[..colon],
        _ => address,
    }
}
