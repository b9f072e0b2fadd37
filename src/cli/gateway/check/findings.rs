//! Compares what a gateway sends in one domain with that domain's rules.

use std::{
    collections::{HashMap, HashSet},
    mem,
};

use super::{actions::SentDescriptor, calls::GatewayCall, node::Node};
use crate::{
    cli::gateway::needs::{WireField, in_words, longest_delay, reserves, takes_lease},
    engine::{
        algorithm::DEADLINE_MARGIN,
        duration,
        requests::{ALL_FIELDS, HEADER_PREFIX, RequestTemplate, Requests, is_key},
        rules::{Domain, Problems, Report, Rule, Source, Span, quoted},
    },
};

const MAX_RULES_NAMED: usize = 3;

pub struct DomainCheck<'a, 'r> {
    domain: Domain<'a>,
    report: &'r mut Report,
    /// The rules on which each descriptor can end, by its text.
    reached: HashMap<String, Vec<&'a Rule>>,
    /// The descriptors that can reach no rule.
    unmatched: Vec<Unmatched<'a>>,
    /// Whether the gateway sends whole requests, so that the domain's `requests` make descriptors.
    sends_requests: bool,
}

struct Unmatched<'a> {
    node: Node<'a>,
    cause: String,
    /// If it is a template of the rules, their own check has warned of it.
    template: Option<&'a RequestTemplate>,
}

impl<'a, 'r> DomainCheck<'a, 'r> {
    pub fn new(domain: Domain<'a>, report: &'r mut Report) -> Self {
        Self { domain, report, reached: HashMap::new(), unmatched: Vec::new(), sends_requests: false }
    }

    pub fn check_call(&mut self, call: &GatewayCall<'a>) {
        let mut asked_first = Vec::new();
        for descriptor in call.descriptors.iter().filter(|descriptor| descriptor.release().is_none()) {
            let rules = match descriptor.field_list() {
                Some(list) => self.rules_of_request(call, descriptor, list),
                // Only requests are handed on.
                None if call.domain() != self.domain.name() => continue,
                None => self.rules_of_descriptor(descriptor),
            };
            self.check_cost(call, descriptor, &rules);
            if !descriptor.is_sent_at_end() {
                asked_first.extend(rules);
            }
        }
        self.check_timeout(call, &asked_first);
        self.check_release(call, &asked_first);
        self.check_settlement(call, &asked_first);
    }

    /// Reports what did not match on either side, and returns how many of the domain's rules are reached, of how many.
    ///
    /// Either alone may be meant: a gateway can send what is not limited yet, and other callers can reach a rule.
    /// Both together are how a renamed key looks.
    pub fn finish(mut self, rules_of_domain: &[&Rule]) -> (usize, usize) {
        let reached: HashSet<_> = self.reached.values().flatten().map(|rule| rule.index).collect();
        let wanted: Vec<_> = rules_of_domain.iter().filter(|rule| rule.has_effect()).collect();
        let unreached: Vec<_> = wanted.iter().filter(|rule| !reached.contains(&rule.index)).collect();
        for Unmatched { node, cause, template } in mem::take(&mut self.unmatched) {
            let mut missed: Vec<&Rule> = unreached.iter().take(MAX_RULES_NAMED).map(|rule| ***rule).collect();
            if let Some(template) = template.filter(|_| missed.is_empty()) {
                missed = self.rules_only_for_others(template);
            }
            let named: Vec<_> = missed.into_iter().take(MAX_RULES_NAMED).map(in_words).collect();
            if !named.is_empty() {
                let remedy = format!(
                    "nothing reaches {}; give both the same keys and values, in order",
                    named.join(" or ")
                );
                add(&mut self.report.errors, node, cause, remedy);
            } else if template.is_none() {
                add(&mut self.report.warnings, node, cause, "add a rule for it, or stop sending it");
            }
        }
        // The rules' own check has named those that `requests` cannot reach.
        for rule in unreached.iter().filter(|_| !self.sends_requests) {
            let span = Span { line: rule.location.line.unwrap_or(0), ..Span::default() };
            let cause = format!("nothing that the gateway sends can reach the rule {}", quoted(&rule.path));
            let remedy = "send a descriptor with its keys, unless other callers do";
            self.report.warnings.add(&Source::named(rule.location.source.clone()), span.fault(cause, remedy));
        }
        (wanted.len() - unreached.len(), wanted.len())
    }

    /// The rules at a template's depth that nothing reaches for its requests, since `unless` leaves out all that do.
    fn rules_only_for_others(&self, template: &RequestTemplate) -> Vec<&'a Rule> {
        let peers = self.domain.requests().into_iter().flat_map(Requests::all_templates);
        let (apart, beside): (Vec<_>, Vec<_>) = peers
            .filter(|it| it.entries.len() == template.entries.len())
            .partition(|it| it.excludes(template));
        let rules_of = |it: &RequestTemplate| self.reached.get(&it.text).into_iter().flatten().copied();
        let mut seen: HashSet<_> = beside.into_iter().flat_map(rules_of).map(|rule| rule.index).collect();
        apart
            .into_iter()
            .flat_map(rules_of)
            .filter(|rule| rule.has_effect() && seen.insert(rule.index))
            .collect()
    }

    fn rules_of_descriptor(&mut self, descriptor: &SentDescriptor<'a>) -> Vec<&'a Rule> {
        let text = descriptor.to_string();
        if let Some(rules) = self.reached.get(&text) {
            return rules.clone();
        }
        let mut rules: Vec<_> = descriptor.forms().iter().flat_map(|form| self.domain.reach(form)).collect();
        rules.retain(|rule| self.domain.is_an_end(rule));
        let brings_its_limit = descriptor.node.field("limit").is_some();
        if rules.is_empty() && !brings_its_limit {
            let cause = format!("the descriptor {} can reach no rule, so it limits nothing", quoted(&text));
            let node = descriptor.entries.first().map_or(descriptor.node, |entry| entry.node);
            self.unmatched.push(Unmatched { node, cause, template: None });
        }
        self.reached.insert(text, rules.clone());
        rules
    }

    fn rules_of_request(
        &mut self,
        call: &GatewayCall<'a>,
        descriptor: &SentDescriptor<'a>,
        field_list: &str,
    ) -> Vec<&'a Rule> {
        let Some(requests) = self.domain.requests() else {
            let name = quoted(self.domain.name());
            let cause = format!("this sends whole requests, but the domain {name} has no `requests`");
            add(&mut self.report.errors, descriptor.node, cause, "add `requests` to its rules");
            return Vec::new();
        };
        self.sends_requests = true;
        self.check_fields(call, descriptor, field_list, requests);
        let mut all = Vec::new();
        for template in requests.all_templates() {
            let rules = self.reached.entry(template.to_string()).or_insert_with(|| {
                let mut rules = self.domain.reach(&template.entries);
                rules.retain(|rule| self.domain.is_an_end(rule));
                if rules.is_empty() {
                    let cause = format!(
                        "a request gets the descriptor {}, which can reach no rule",
                        quoted(&template.text)
                    );
                    self.unmatched.push(Unmatched { node: descriptor.node, cause, template: Some(template) });
                }
                rules
            });
            all.extend(rules.iter().copied());
        }
        all
    }

    /// Each field that the rules need must be in the list and have an action, and no request may lose its descriptor.
    fn check_fields(
        &mut self,
        call: &GatewayCall<'a>,
        descriptor: &SentDescriptor<'a>,
        field_list: &str,
        requests: &Requests,
    ) {
        let remedy = "print the configuration again with `ratelimitd gateway`";
        let listed: Vec<_> = field_list.split(',').map(str::trim).collect();
        for needed in requests.needed_keys() {
            let is_of_response = WireField::of(needed).is_some_and(|field| field.is_of_response());
            let sender = if is_of_response { call.end_of_request() } else { Some(descriptor) };
            let has_action = sender.is_some_and(|sender| sender.sends(needed));
            let is_listed =
                field_list == ALL_FIELDS || listed.iter().any(|key| is_key(key.as_bytes(), needed));
            if !has_action || !is_listed {
                let verb = if has_action { "list" } else { "send" };
                let cause =
                    format!("the rules need the field {}, which the gateway does not {verb}", quoted(needed));
                add(&mut self.report.errors, descriptor.node, cause, remedy);
            }
        }
        for entry in &descriptor.entries {
            let names = entry.key.strip_prefix(HEADER_PREFIX).zip(entry.node.text("header_name"));
            if let Some((wanted, read)) = names.filter(|(wanted, read)| !wanted.eq_ignore_ascii_case(read)) {
                let cause = format!("this sends the header {} as {}", quoted(read), quoted(entry.key));
                let remedy = format!("set `header_name` to {}", quoted(wanted));
                add(&mut self.report.warnings, entry.node, cause, remedy);
            }
        }
        for entry in descriptor.entries.iter().filter(|entry| !entry.is_optional) {
            if entry.node.text("header_name").is_some_and(|name| !name.starts_with(':')) {
                let cause =
                    format!("a request without {} is not sent, so no limit applies to it", quoted(entry.key));
                add(&mut self.report.warnings, entry.node, cause, "add `skip_if_absent: true`");
            }
        }
    }

    fn check_cost(&mut self, call: &GatewayCall<'a>, descriptor: &SentDescriptor<'a>, rules: &[&'a Rule]) {
        let Some(node) = descriptor.node.field("hits_addend") else { return };
        if !descriptor.may_have_cost {
            let cause = "Envoy ignores `hits_addend` in the `rate_limits` of a route or virtual host, so each request costs 1";
            let remedy = "move this list to a RateLimitPerRoute in `typed_per_filter_config`, or give the cost in `requests`";
            add(&mut self.report.warnings, node, cause, remedy);
        }
        let Some(cost) = descriptor.cost().filter(|cost| *cost > 1) else { return };
        let too_small = rules.iter().find_map(|rule| Some((rule, rule.limit_too_small_for(cost)?)));
        let Some((rule, (plan, limit))) = too_small else { return };
        let requests = call.route.map_or("a request".to_owned(), quoted);
        let on_plan = plan.map(|plan| format!(" on the plan {}", quoted(plan))).unwrap_or_default();
        let limit = if limit.name.is_empty() {
            "a limit".to_owned()
        } else {
            format!("the limit {}", quoted(&limit.name))
        };
        let cause = format!(
            "{requests} costs {cost} and can never pass{on_plan}: {limit} of {} holds less",
            in_words(rule)
        );
        add(&mut self.report.warnings, node, cause, "lower the cost, or raise that limit or its `burst`");
    }

    fn check_timeout(&mut self, call: &GatewayCall<'a>, rules: &[&'a Rule]) {
        let Some(timeout) = call.timeout() else { return };
        let Some(rule) = rules.iter().max_by_key(|rule| longest_delay(rule)) else { return };
        let delay = longest_delay(rule);
        let timeout = u64::try_from(timeout.as_micros()).unwrap_or(u64::MAX);
        if delay == 0 || delay.saturating_add(DEADLINE_MARGIN) <= timeout {
            return;
        }
        let cause = format!(
            "the timeout is {}, but {} delays for up to {}, so calls that could wait are refused",
            duration::in_words(timeout),
            in_words(rule),
            duration::in_words(delay)
        );
        let remedy = format!("set `timeout: {}s`, or lower the `max_delay`", delay.div_ceil(1_000_000) + 1);
        add(&mut self.report.warnings, call.filter.field("timeout").unwrap_or(call.filter), cause, remedy);
    }

    fn check_release(&mut self, call: &GatewayCall<'a>, rules: &[&'a Rule]) {
        let Some(rule) = rules.iter().find(|rule| takes_lease(rule)) else { return };
        let namespace = call.metadata_namespace();
        if call.token_carriers().next().is_some() {
            return;
        }
        let cause = format!(
            "{} limits `concurrency`, but this list has no release, so each slot stays taken until its lease ends",
            in_words(rule)
        );
        let remedy = format!(
            "add an item with `apply_on_stream_done: true` that sends `lease` of the metadata {} as `ratelimitd.lease`",
            quoted(namespace)
        );
        add(&mut self.report.warnings, call.descriptors[0].node, cause, remedy);
    }

    /// The token alone settles nothing: it must come with the descriptor, or with the request.
    fn check_settlement(&mut self, call: &GatewayCall<'a>, rules: &[&'a Rule]) {
        let Some(rule) = rules.iter().find(|rule| reserves(rule)) else { return };
        if call.token_carriers().any(|descriptor| descriptor.entries.len() > 1) {
            return;
        }
        let cause = format!(
            "{} has `reserve`, but this list does not send the token back with a cost, so no estimate is settled",
            in_words(rule)
        );
        let remedy = "give the cost in `requests`, and print the configuration with `ratelimitd gateway`";
        add(&mut self.report.warnings, call.descriptors[0].node, cause, remedy);
    }
}

pub fn add(problems: &mut Problems, node: Node<'_>, cause: impl Into<String>, remedy: impl Into<String>) {
    problems.add(node.source, node.fault(cause, remedy));
}
