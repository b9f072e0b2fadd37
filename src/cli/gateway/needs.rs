//! What a domain's rules ask of a gateway.

use anyhow::{Context, bail, ensure};
use indexmap::IndexSet;

use crate::engine::{
    algorithm::Limit,
    decision::Block,
    requests::{HEADER_PREFIX, key},
    rules::{Domain, Rule, RuleSet, quoted},
};

#[derive(Default)]
pub struct Needs {
    /// The keys of the fields to send, in the order in which the service lists them.
    pub fields: Vec<String>,
    pub longest_delay: Option<Delay>,
    /// Whether ratelimitd must hear how each request has ended.
    pub settles: bool,
    /// A rule that needs a call when the request has ended, and why.
    second_call: Option<String>,
}

pub struct Delay {
    pub micros: u64,
    /// The rule, in words.
    pub rule: String,
}

/// What a key on the wire stands for.
pub enum WireField<'a> {
    Method,
    Host,
    Path,
    RemoteAddress,
    Header(&'a str),
    Claim(&'a str),
    Body(&'a str),
    ResponseStatus,
    ResponseHeader(&'a str),
    ResponseBody(&'a str),
}

impl<'a> WireField<'a> {
    /// `None` for a field that no printed configuration sends.
    pub fn of(key: &'a str) -> Option<Self> {
        match key {
            key::METHOD => Some(Self::Method),
            key::HOST => Some(Self::Host),
            key::PATH => Some(Self::Path),
            key::REMOTE_ADDRESS => Some(Self::RemoteAddress),
            key::STATUS => Some(Self::ResponseStatus),
            _ => {
                let after = |prefix, field: fn(&'a str) -> Self| key.strip_prefix(prefix).map(field);
                after(HEADER_PREFIX, Self::Header)
                    .or(after("jwt.", Self::Claim))
                    .or(after("body.", Self::Body))
                    .or(after("response.header.", Self::ResponseHeader))
                    .or(after("response.body.", Self::ResponseBody))
            }
        }
    }

    pub fn is_of_response(&self) -> bool {
        matches!(self, Self::ResponseStatus | Self::ResponseHeader(_) | Self::ResponseBody(_))
    }

    fn is_in_line_or_headers(&self) -> bool {
        matches!(self, Self::Method | Self::Host | Self::Path | Self::RemoteAddress | Self::Header(_))
    }
}

impl Needs {
    /// Of this block of a domain, and of every domain that its routes hand requests on to.
    pub fn of(rules: &RuleSet, domain: Domain<'_>, block: Block) -> anyhow::Result<Self> {
        let has_hops = domain.forward_auth().is_some_and(|settings| settings.trusted_hops > 0);
        ensure!(
            !(has_hops && block == Block::ForwardAuth),
            "with `trusted_hops`, a client that skips the load balancer picks its own address; remove it from the \
             rules, and name the balancer with --trusted-proxy"
        );
        block.of(domain).with_context(|| no_requests(domain))?;
        let mut needs = Self::default();
        let mut fields = IndexSet::new();
        for (domain, requests) in block.reachable_from(rules, domain) {
            fields.extend(requests.sent_fields());
            needs.settles |= requests.has_costs_from_response();
            for template in requests.all_templates() {
                for rule in domain.reach(&template.entries) {
                    needs.include(rule, template.cost.as_ref().and_then(|cost| cost.fixed()));
                }
            }
        }
        needs.fields = fields.into_iter().map(str::to_owned).collect();
        Ok(needs)
    }

    /// A descriptor whose `cost` is 0 only looks, and leaves it to the application to report what was used.
    fn include(&mut self, rule: &Rule, cost: Option<u64>) {
        self.settles |= reserves(rule);
        let micros = longest_delay(rule);
        if micros > self.longest_delay.as_ref().map_or(0, |delay| delay.micros) {
            self.longest_delay = Some(Delay { micros, rule: in_words(rule) });
        }
        if self.second_call.is_some() || cost == Some(0) {
            return;
        }
        if takes_lease(rule) {
            self.second_call = Some(format!("{} limits `concurrency`", in_words(rule)));
        } else if reserves(rule) {
            self.second_call = Some(format!("{} has `reserve`", in_words(rule)));
        } else if rule.all_limits().any(|limit| limit.postpaid) {
            self.second_call = Some(format!("{} is `postpaid`", in_words(rule)));
        }
    }

    pub fn headers(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().filter_map(|key| key.strip_prefix(HEADER_PREFIX))
    }

    /// Each field with its key.
    pub fn wire_fields(&self) -> impl Iterator<Item = (&str, WireField<'_>)> {
        self.fields.iter().filter_map(|key| Some((key.as_str(), WireField::of(key)?)))
    }

    /// Whether a field is in the request's body.
    pub fn reads_body(&self) -> bool {
        self.wire_fields().any(|(_, field)| matches!(field, WireField::Body(_)))
    }

    /// The key of a field that is a token's claim.
    pub fn first_claim(&self) -> Option<&str> {
        self.wire_fields().find(|(_, field)| matches!(field, WireField::Claim(_))).map(|(key, _)| key)
    }

    /// The key of a field that is in the response's body.
    pub fn first_in_response_body(&self) -> Option<&str> {
        self.wire_fields().find(|(_, field)| matches!(field, WireField::ResponseBody(_))).map(|(key, _)| key)
    }

    /// Fails if the rules need more than one call with the request's line and headers.
    pub fn refuse_beyond_forward_auth(&self, gateway: &str) -> anyhow::Result<()> {
        let is_sent = |key: &str| WireField::of(key).is_some_and(|field| field.is_in_line_or_headers());
        if let Some(key) = self.fields.iter().find(|key| !is_sent(key)) {
            bail!(
                "the rules use {}, which {gateway} cannot send; use a header in its place, or Envoy",
                quoted(key)
            );
        }
        if let Some(rule) = &self.second_call {
            bail!(
                "{rule}, which needs a call when the request has ended, and {gateway} makes none; limit the rate \
                 of requests instead, or use Envoy"
            );
        }
        Ok(())
    }
}

/// The longest that a call on this rule is held, in microseconds.
pub fn longest_delay(rule: &Rule) -> u64 {
    let enforced = rule.all_limits().filter(|limit| !limit.dry_run && !rule.shadow_mode);
    enforced.filter_map(|limit| Some(limit.limit.as_ref()?.max_delay)).max().unwrap_or(0)
}

/// Whether a call on this rule gets a token that the gateway must send back.
pub fn takes_lease(rule: &Rule) -> bool {
    rule.all_limits().any(|limit| limit.limit.as_ref().is_some_and(Limit::is_concurrency))
}

/// Whether a call on this rule is charged an estimate that the gateway must settle.
pub fn reserves(rule: &Rule) -> bool {
    rule.all_limits().any(|limit| limit.reserves())
}

pub fn in_words(rule: &Rule) -> String {
    format!("the rule {} at {}", quoted(&rule.path), rule.location)
}

fn no_requests(domain: Domain<'_>) -> String {
    format!(
        "the domain {} has no `requests`, which says how a request becomes descriptors; add one, such as \
         `requests: {{descriptors: [\"remote_address={{client_ip}}\"]}}`",
        quoted(domain.name())
    )
}
