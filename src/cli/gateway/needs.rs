//! What a domain's rules ask of a gateway.

use anyhow::{Context, bail, ensure};

use crate::engine::{
    algorithm::Limit,
    requests::{HEADER_PREFIX, Requests, key},
    rules::{Domain, Rule, quoted},
};

#[derive(Default)]
pub struct Needs {
    /// The keys of the request's fields to send, in the order in which the service lists them.
    pub fields: Vec<String>,
    pub longest_delay: Option<Delay>,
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
}

impl<'a> WireField<'a> {
    /// `None` for a field that no printed configuration sends.
    pub fn of(key: &'a str) -> Option<Self> {
        match key {
            key::METHOD => Some(Self::Method),
            key::HOST => Some(Self::Host),
            key::PATH => Some(Self::Path),
            key::REMOTE_ADDRESS => Some(Self::RemoteAddress),
            _ => key
                .strip_prefix(HEADER_PREFIX)
                .map(Self::Header)
                .or(key.strip_prefix("jwt.").map(Self::Claim)),
        }
    }
}

impl Needs {
    /// For a gateway that sends its requests to the gRPC port.
    pub fn of_requests(domain: Domain<'_>) -> anyhow::Result<Self> {
        let requests = domain.requests().with_context(|| no_requests(domain))?;
        Ok(Self::of(domain, requests))
    }

    /// For one that asks `/auth`, where `forward_auth` may have descriptors of its own.
    pub fn of_forward_auth(domain: Domain<'_>) -> anyhow::Result<Self> {
        let settings = domain.forward_auth();
        ensure!(
            settings.is_none_or(|settings| settings.trusted_hops == 0),
            "with `trusted_hops`, a client that skips the load balancer picks its own address; remove it from the \
             rules, and name the balancer with --trusted-proxy"
        );
        let own_list = settings.and_then(|settings| settings.requests.as_ref());
        let requests = own_list.or(domain.requests()).with_context(|| no_requests(domain))?;
        Ok(Self::of(domain, requests))
    }

    fn of(domain: Domain<'_>, requests: &Requests) -> Self {
        let mut needs =
            Self { fields: requests.sent_fields().map(str::to_owned).collect(), ..Self::default() };
        for template in requests.all_templates() {
            for rule in domain.reach(&template.entries) {
                needs.include(rule, template.cost.as_ref().and_then(|cost| cost.fixed()));
            }
        }
        needs
    }

    /// A descriptor whose `cost` is 0 only looks, and leaves it to the application to report what was used.
    fn include(&mut self, rule: &Rule, cost: Option<u64>) {
        let micros = longest_delay(rule);
        if micros > self.longest_delay.as_ref().map_or(0, |delay| delay.micros) {
            self.longest_delay = Some(Delay { micros, rule: in_words(rule) });
        }
        if self.second_call.is_some() || cost == Some(0) {
            return;
        }
        if takes_lease(rule) {
            self.second_call = Some(format!("{} limits `concurrency`", in_words(rule)));
        } else if rule.all_limits().any(|limit| limit.postpaid) {
            self.second_call = Some(format!("{} is `postpaid`", in_words(rule)));
        }
    }

    pub fn headers(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().filter_map(|key| key.strip_prefix(HEADER_PREFIX))
    }

    /// The key of a field that is a token's claim.
    pub fn first_claim(&self) -> Option<&str> {
        let mut keys = self.fields.iter().map(String::as_str);
        keys.find(|key| matches!(WireField::of(key), Some(WireField::Claim(_))))
    }

    /// Fails if the rules need more than one call with the request's line and headers.
    pub fn refuse_beyond_forward_auth(&self, gateway: &str) -> anyhow::Result<()> {
        let is_unsent = |key: &&String| matches!(WireField::of(key), None | Some(WireField::Claim(_)));
        if let Some(key) = self.fields.iter().find(is_unsent) {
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
