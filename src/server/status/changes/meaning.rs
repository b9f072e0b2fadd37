//! What rules mean, apart from how and where they are written. The hash and the diff both read only this.

use std::{
    collections::HashMap,
    fmt::{self, Write},
    hash::Hasher,
};

use siphasher::sip::SipHasher13;

use crate::engine::{
    algorithm::{CountRejected, Limit},
    duration::in_words,
    requests::Route,
    rules::{Domain, Matcher, Rule, RuleLimit, RuleSet},
};

/// Hears of each setting that is not at its default, by its name in a rule file.
pub(super) type Visitor<'a> = &'a mut dyn FnMut(&'static str, &dyn fmt::Display);

fn flags<const N: usize>(flags: [(&'static str, bool); N], visit: Visitor<'_>) {
    flags.into_iter().filter(|(_, is_on)| *is_on).for_each(|(name, _)| visit(name, &true));
}

fn optional(name: &'static str, value: Option<impl fmt::Display>, visit: Visitor<'_>) {
    value.iter().for_each(|value| visit(name, value));
}

fn list(items: impl IntoIterator<Item: ToString>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}

/// All but its path and its limits.
pub(super) fn rule_settings(rule: &Rule, visit: Visitor<'_>) {
    if let Matcher::Cidr(_) = rule.matcher {
        visit("cidr", &rule.matcher.text());
    }
    optional("ipv4_prefix", rule.prefixes.ipv4, visit);
    optional("ipv6_prefix", rule.prefixes.ipv6, visit);
    optional("metadata", rule.metadata.as_ref().map(|metadata| format!("{metadata:?}")), visit);
    let mut plans: Vec<_> = rule.limit_lists().filter_map(|(plan, _)| plan).collect();
    plans.sort_unstable();
    optional("plans", (!plans.is_empty()).then(|| list(plans)), visit);
    let modes = [
        ("exempt", rule.exempt),
        ("shadow_mode", rule.shadow_mode),
        ("quota_mode", rule.quota_mode),
        ("share_threshold", rule.share_threshold),
        ("detailed_metric", rule.detailed_metric),
        ("value_to_metric", rule.value_to_metric),
    ];
    flags(modes, visit);
}

#[derive(Clone, Copy)]
pub(super) struct PlanLimit<'a> {
    pub plan: Option<&'a str>,
    pub rule_limit: &'a RuleLimit,
}

pub(super) fn limits_of(rule: &Rule) -> impl Iterator<Item = PlanLimit<'_>> {
    rule.limit_lists()
        .flat_map(|(plan, limits)| limits.iter().map(move |rule_limit| PlanLimit { plan, rule_limit }))
}

impl PlanLimit<'_> {
    pub fn name(&self) -> &str {
        &self.rule_limit.name
    }

    /// `None` if it is unlimited.
    pub fn rate(&self) -> Option<u64> {
        self.rule_limit.limit.as_ref().map(|limit| limit.rate)
    }

    /// What follows the rate, such as `a minute`.
    pub fn per(&self) -> impl fmt::Display {
        fmt::from_fn(|f| match self.rule_limit.limit.as_ref() {
            None => Ok(()),
            Some(limit) if limit.is_concurrency() => f.write_str("in flight"),
            Some(Limit { period, .. }) => match (period.multiplier(), period.unit().name()) {
                (1, "hour") => f.write_str("an hour"),
                (1, unit) => write!(f, "a {unit}"),
                (times, unit) => write!(f, "in {times} {unit}s"),
            },
        })
    }

    /// All but its plan, its rate and its period.
    pub fn settings(&self, visit: Visitor<'_>) {
        let rule_limit = self.rule_limit;
        optional("name", Some(self.name()).filter(|name| !name.is_empty()), visit);
        if let Some(limit) = &rule_limit.limit {
            let algorithm = Some(limit.algorithm).filter(|algorithm| *algorithm != Default::default());
            optional("algorithm", algorithm.map(|algorithm| algorithm.name()), visit);
            optional("timezone", limit.period.timezone_name(), visit);
            optional("burst", rule_limit.size.burst, visit);
            optional(
                "soft_percent",
                Some(rule_limit.size.soft_percent).filter(|percent| *percent > 0),
                visit,
            );
            let max_delay = Some(limit.max_delay).filter(|it| *it != limit.algorithm.default_max_delay());
            optional("max_delay", max_delay.map(in_words), visit);
            flags([("reserve", limit.reserves())], visit);
            optional("lease", (limit.lease > 0).then(|| in_words(limit.lease)), visit);
        }
        let count_rejected = rule_limit.count_rejected.map(|which| match which {
            CountRejected::Never => "never",
            CountRejected::Own => "own",
            CountRejected::Always => "always",
        });
        optional("count_rejected", count_rejected, visit);
        optional("replaces", (!rule_limit.replaces.is_empty()).then(|| list(&rule_limit.replaces)), visit);
        optional("count_by", rule_limit.count_by.as_ref().map(|count_by| list(count_by.key_names())), visit);
        optional("fair_by", rule_limit.fair_by.as_deref().map(|(key, _)| key), visit);
        optional("on_reject", rule_limit.enqueue.then_some("enqueue"), visit);
        if let Some(policy) = &rule_limit.lockout {
            visit("lockout", &list(policy.durations.iter().copied().map(in_words)));
            visit("forgive_after", &in_words(policy.forgive_after));
        }
        let thresholds = rule_limit.metering.as_ref().map(|it| &it.notify_at).filter(|it| !it.is_empty());
        optional("notify_at", thresholds.map(list), visit);
        let is_metered = rule_limit.metering.is_some();
        flags(
            [("metered", is_metered), ("postpaid", rule_limit.postpaid), ("dry_run", rule_limit.dry_run)],
            visit,
        );
    }

    pub fn digest(&self) -> u64 {
        digest(|visit| {
            optional("plan", self.plan, visit);
            optional("requests_per_unit", self.rate(), visit);
            visit("unit", &self.per());
            self.settings(visit);
        })
    }
}

/// All but its rules and its routes.
pub(super) fn domain_settings(domain: Option<Domain<'_>>, visit: Visitor<'_>) {
    let requests = domain.and_then(|domain| domain.requests());
    optional("requests", requests.map(|requests| list(&requests.templates)), visit);
    if let Some(auth) = domain.and_then(|domain| domain.forward_auth()) {
        optional("forward_auth", auth.requests.as_ref().map(|requests| list(&requests.templates)), visit);
        visit("deny_status", &auth.deny_status);
        visit("trusted_hops", &auth.trusted_hops);
    }
}

pub(super) fn routes_of(domain: Domain<'_>) -> &[Route] {
    domain.requests().map_or(&[], |requests| &requests.routes)
}

/// The same on every machine and in every release, so that replicas can compare theirs.
pub(super) fn digest(settings: impl FnOnce(Visitor<'_>)) -> u64 {
    struct Text(SipHasher13);
    impl Write for Text {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.write(text.as_bytes());
            Ok(())
        }
    }
    let mut text = Text(SipHasher13::new());
    settings(&mut |name, value| {
        let _ = write!(text, "{name}={value}");
        // No text has this byte.
        text.0.write(&[0xff]);
    });
    text.0.finish()
}

pub(super) fn rule_digest(rule: &Rule) -> u64 {
    let own = digest(|visit| rule_settings(rule, visit));
    limits_of(rule).fold(own, |sum, limit| sum.wrapping_add(limit.digest()))
}

/// Finds the sibling that is tried just before a pattern or a regex. Other rules have no order.
#[derive(Default)]
pub(super) struct TryingOrder<'a>(HashMap<(&'a str, Option<usize>, &'a str), &'a Rule>);

impl<'a> TryingOrder<'a> {
    /// Give it the rules in their order.
    pub fn before(&mut self, rule: &'a Rule) -> Option<&'a Rule> {
        let is_ordered = matches!(rule.matcher, Matcher::Pattern(_) | Matcher::Regex(_));
        is_ordered.then(|| self.0.insert((&rule.domain, rule.parent(), &rule.key), rule)).flatten()
    }
}

/// Files, lines, comments and any order that decides nothing are no part of it.
pub fn rules_hash(rules: &RuleSet) -> String {
    format!("{:016x}", rules.domains().map(|domain| domain.digest(domain_digest)).fold(0, u64::wrapping_add))
}

fn domain_digest(domain: Domain<'_>) -> u64 {
    let own = digest(|visit| {
        visit("domain", &domain.name());
        domain_settings(Some(domain), visit);
        for route in routes_of(domain) {
            visit("route", &route.name);
            visit("effects", &route.effects());
        }
    });
    let mut order = TryingOrder::default();
    let of_rules = domain.rules().iter().map(|rule| {
        digest(|visit| {
            visit("domain", &rule.domain);
            visit("rule", &rule.path);
            optional("after", order.before(rule).map(|before| &before.path), visit);
            visit("settings", &rule_digest(rule));
        })
    });
    of_rules.fold(own, u64::wrapping_add)
}
