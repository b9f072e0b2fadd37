//! Finds where a domain's templates, routes and rules do not fit each other.

use std::{
    collections::{HashMap, HashSet},
    iter,
};

use super::{
    Domain, Matcher, Rule, RuleLimit, literal_values,
    problem::{Fault, Span, quoted},
    spec::{ForwardAuthSpec, RequestsSpec, RouteSpec, TemplateSpec, span_of},
};
use crate::engine::{
    algorithm::Limit,
    descriptor::{CountBy, Piece, notation},
    requests::{Action, Cost, Field, FieldId, RequestTemplate, Requests, Route, key},
    wildcard,
};

/// How many rules one domain's checks may look at. Past it the rest are not made, so that loading stays quick.
const MAX_STEPS: usize = 5_000_000;

/// Those of HTTP itself, of WebDAV, and of caches.
const USUAL_METHODS: [&str; 20] = [
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "CONNECT",
    "TRACE",
    "QUERY",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "REPORT",
    "SEARCH",
    "PURGE",
];

pub struct RequestWarnings<'a> {
    domain: Domain<'a>,
    /// Those of the domain's document.
    own_rules: &'a [Rule],
    /// Whether other documents may add rules and templates to the domain.
    is_merged: bool,
    /// A descriptor with no rule is the way to tell a queue's webhook about the request.
    has_queue: bool,
    /// The rules that each template reaches, by its text.
    reached: HashMap<&'a str, Vec<&'a Rule>>,
    /// The counters with `count_by` that each template charges, if it has any.
    shared: HashMap<&'a str, Vec<&'a CountBy>>,
    steps: usize,
    errors: Vec<Fault>,
    warnings: Vec<Fault>,
}

impl<'a> RequestWarnings<'a> {
    pub fn new(domain: Domain<'a>, own_rules: &'a [Rule], is_merged: bool) -> Self {
        let has_queue = own_rules.iter().flat_map(Rule::all_limits).any(|limit| limit.enqueue);
        Self {
            domain,
            own_rules,
            is_merged,
            has_queue,
            reached: HashMap::new(),
            shared: HashMap::new(),
            steps: 0,
            errors: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub fn check_forward_auth(&mut self, spec: &ForwardAuthSpec) {
        let Some(requests) = self.domain.forward_auth().and_then(|it| it.requests.as_ref()) else { return };
        for (template, spec) in requests.templates.iter().zip(&spec.templates) {
            self.check_template(requests, template, spec.span);
            if template.fields().any(|field| requests.field(field).is_only_in_logs()) {
                let cause = "proxies send no `status` or `protocol`, so this descriptor is always left out";
                self.warn(spec.span, cause, "remove that field");
            }
            let mut reached = self.reached_by(template).iter();
            let need = reached.find_map(|rule| Some((rule, rule.all_limits().find_map(needs_second_call)?)));
            if let Some((rule, need)) = need {
                let cause = format!("{} {need}, which these proxies never send", in_words(rule));
                self.warn(spec.span, cause, "give this descriptor a limit that counts requests");
            }
        }
        if self.domain.requests().is_some_and(|requests| !requests.routes.is_empty()) {
            let cause = "on /auth these descriptors take the place of `requests`, so no route applies there";
            self.warn(spec.span, cause, "remove `descriptors` from `forward_auth`");
        }
    }

    pub fn check_requests(&mut self, spec: &RequestsSpec) {
        let Some(requests) = self.domain.requests() else { return };
        for (template, spec) in requests.templates.iter().zip(&spec.templates) {
            self.check_template(requests, template, spec.span);
            self.check_cost(requests, None, template, span_of(&spec.cost).or(span_of(&spec.estimate)));
        }
        self.check_repeats(&[], &requests.templates, &spec.templates);
        for (route, spec) in requests.routes.iter().zip(&spec.routes) {
            self.check_route(requests, route, spec);
        }
    }

    /// The rules that limit or exempt, and that no template checked so far reaches.
    pub fn rules_out_of_reach(&self) -> Vec<&'a Rule> {
        if self.is_merged || self.steps > MAX_STEPS || self.domain.requests().is_none() {
            return Vec::new();
        }
        let reached: HashSet<_> = self.reached.values().flatten().map(|rule| rule.index).collect();
        self.own_rules.iter().filter(|rule| rule.has_effect() && !reached.contains(&rule.index)).collect()
    }

    /// The errors, and the warnings.
    pub fn finish(self) -> (Vec<Fault>, Vec<Fault>) {
        (self.errors, self.warnings)
    }

    fn warn(&mut self, span: Span, cause: impl Into<String>, remedy: impl Into<String>) {
        self.warnings.push(span.fault(cause, remedy));
    }

    fn reached_by(&self, template: &RequestTemplate) -> &[&'a Rule] {
        self.reached.get(&*template.text).map_or(&[], Vec::as_slice)
    }

    fn check_template(&mut self, requests: &Requests, template: &'a RequestTemplate, span: Span) {
        if self.steps > MAX_STEPS || self.reached.contains_key(&*template.text) {
            return;
        }
        let reached = self.domain.reach_counting(&template.entries, &mut self.steps);
        if let Some(word) = forgotten_braces(template) {
            let cause = format!("{} is plain text here, the same for all requests", quoted(word));
            self.warn(span, cause, "put it in { and }");
        }
        let mut ruled_out = template.unless.iter().map(|&field| requests.field(field));
        let is_always_there = |field: &&Field| {
            key::ALWAYS_SENT.contains(&field.key()) && (field.key() != key::PATH || field.is_path())
        };
        if let Some(field) = ruled_out.find(is_always_there) {
            let cause = format!("every request has `{field}`, so this descriptor is always left out");
            self.warn(span, cause, "give `unless` a field that can be absent, or use a route");
        }
        if !reached.iter().any(|rule| self.domain.is_an_end(rule)) && !self.has_queue && !self.is_merged {
            let cause = match reached.first() {
                Some(rule) => {
                    format!("this descriptor stops short, at {}, so it limits nothing", in_words(rule))
                }
                None => "this descriptor can reach no rule, so it limits nothing".to_owned(),
            };
            self.warn(span, cause, "give it a rule's keys and values, from the top down");
        }
        for rule in &reached {
            for (field, value) in self.fields_with_values(template, rule) {
                let field = requests.field(field);
                let spelt = field.spell(value.as_bytes());
                if *spelt != *value.as_bytes() {
                    let cause = format!(
                        "no request reaches {}, since its {field} is spelt otherwise",
                        in_words(rule)
                    );
                    self.warn(
                        span,
                        cause,
                        format!("write the value as {}", quoted(&notation::write_text(&spelt))),
                    );
                }
            }
        }
        let limits = reached.iter().flat_map(|&rule| rule.all_limits());
        let mut seen = HashSet::new();
        let counters = limits.filter_map(|limit| limit.count_by.as_deref());
        let shared: Vec<_> = counters.filter(|&it| seen.insert((&it.name, &it.keys))).collect();
        // Two descriptors with costs of their own may be meant to add up.
        if !shared.is_empty() && template.cost.is_none() {
            self.shared.insert(&template.text, shared);
        }
        self.reached.insert(&template.text, reached);
    }

    fn check_route(&mut self, requests: &'a Requests, route: &'a Route, spec: &RouteSpec) {
        // After an exempt route, one that refuses the same path catches its other spellings.
        let hides = |earlier: &&Route| {
            !(earlier.action == Action::Exempt && !earlier.paths.is_empty() && route.action == Action::Refuse)
        };
        if let Some(earlier) = requests.route_that_hides(route).filter(hides) {
            let cause = format!("this route is never reached: {} comes first", quoted(&earlier.name));
            self.warn(spec.span, cause, format!("move it above the route at {}", earlier.location));
        }
        for method in spec.method.iter().filter(|method| !method.contains('*')) {
            if !USUAL_METHODS.iter().any(|usual| method.eq_ignore_ascii_case(usual)) {
                let cause = format!("{} is no usual HTTP method", quoted(method));
                self.warn(method.span, cause, "correct it, unless your clients do send it");
            }
        }
        let other_patterns = spec.when.iter().flat_map(|(_, patterns)| patterns);
        self.warnings.extend(spec.path.iter().filter_map(literal_values::path_warning));
        self.warnings.extend(other_patterns.filter_map(literal_values::pattern_warning));
        for (template, own) in route.templates.iter().zip(&spec.templates) {
            self.check_template(requests, template, own.span);
            self.check_cost(
                requests,
                Some(route),
                template,
                span_of(&own.cost).or(span_of(&spec.cost)).or(span_of(&own.estimate)),
            );
        }
        for template in requests.templates.iter().filter(|template| template.cost.is_none()) {
            self.check_cost(requests, Some(route), template, span_of(&spec.cost));
        }
        self.check_repeats(&requests.templates, &route.templates, &spec.templates);
    }

    fn check_cost(
        &mut self,
        requests: &Requests,
        route: Option<&Route>,
        template: &RequestTemplate,
        span: Option<Span>,
    ) {
        let Some(span) = span.filter(|_| self.steps <= MAX_STEPS) else { return };
        self.steps += self.reached_by(template).len();
        let is_on_route = |rule: &Rule| {
            let mut values = self.fields_with_values(template, rule);
            route.is_none_or(|route| values.all(|(field, value)| allows(requests, route, field, value)))
        };
        let known = template.cost_on(route).filter(|cost| !cost.is_from_response());
        if known.is_none() && template.cost_on(route).is_some() {
            let rule_with = |applies: fn(&RuleLimit) -> bool| {
                let mut reached = self.reached_by(template).iter();
                reached
                    .find(|rule| rule.all_limits().any(applies) && is_on_route(rule))
                    .map(|rule| in_words(rule))
            };
            if let Some(rule) = rule_with(|it| it.limit.is_some() && !it.postpaid && !it.reserves()) {
                let cause = format!(
                    "this cost is known only after the response, but a limit of {rule} is charged before it"
                );
                let remedy = "give that limit `reserve: true` or `postpaid: true`, or its descriptor a `cost` of its own";
                return self.errors.push(span.fault(cause, remedy));
            }
            if let Some(rule) = rule_with(|it| it.reserves()).filter(|_| template.estimate.is_none()) {
                let cause = format!("with no `estimate`, a request reserves only 1 on {rule}");
                return self.warn(
                    span,
                    cause,
                    "give the descriptor an `estimate` of the most that a request costs",
                );
            }
        }
        let Some(hits @ 2..) = known.or(template.estimate.as_ref()).and_then(Cost::fixed) else { return };
        let too_small = self.reached_by(template).iter().find_map(|&rule| {
            rule.limit_too_small_for(hits).filter(|_| is_on_route(rule)).map(|limit| (rule, limit))
        });
        let Some((rule, (plan, rule_limit))) = too_small else { return };
        let name = Some(&rule_limit.name).filter(|name| !name.is_empty());
        let cause = format!(
            "{} of {hits} can never fit {}{} of {}, which holds {}",
            if known.is_some() { "a cost" } else { "an estimate" },
            name.map_or("a limit".to_owned(), |name| format!("the limit {}", quoted(name))),
            plan.map(|plan| format!(" in the plan {}", quoted(plan))).unwrap_or_default(),
            in_words(rule),
            rule_limit.limit.as_ref().map_or(0, |limit| limit.hits(limit.reach())),
        );
        self.warn(span, cause, "lower it, or raise that limit or its `burst`");
    }

    fn check_repeats(&mut self, before: &[RequestTemplate], own: &[RequestTemplate], specs: &[TemplateSpec]) {
        for (place, (template, spec)) in own.iter().zip(specs).enumerate() {
            let span = span_of(&spec.descriptor).unwrap_or(spec.span);
            let mut earlier = before.iter().chain(&own[..place]);
            if earlier.clone().any(|other| other.entries == template.entries) {
                let cause = "a request has this descriptor already, so it is charged for both";
                let remedy = "remove it; a route's `cost` applies to the domain's descriptors too";
                self.warn(span, cause, remedy);
            } else if let Some((other, name)) =
                earlier.find_map(|other| Some((other, self.shared_counter(template, other)?)))
            {
                let cause = format!(
                    "a request that also gets {} charges the limit {} twice",
                    quoted(&other.text),
                    quoted(name)
                );
                self.warn(span, cause, "keep the two apart with `unless`");
            }
        }
    }

    /// The name of a limit with `count_by`, if one request can charge the same counter of it through both templates.
    fn shared_counter(&mut self, one: &RequestTemplate, other: &RequestTemplate) -> Option<&'a str> {
        if self.steps > MAX_STEPS {
            return None;
        }
        let (of_one, of_other) = (self.shared.get(&*one.text)?, self.shared.get(&*other.text)?);
        self.steps += of_one.len() * of_other.len();
        if self.steps > MAX_STEPS || one.excludes(other) {
            return None;
        }
        let is_same = |a: &CountBy, b: &CountBy| {
            let entries = a.keys.iter().map(|(_, place)| one.entries.get(*place));
            a.name == b.name && entries.eq(b.keys.iter().map(|(_, place)| other.entries.get(*place)))
        };
        let found = of_one.iter().copied().find(|a| of_other.iter().any(|b| is_same(a, b)))?;
        Some(&found.name)
    }

    /// Each field that is a whole value of the template, with what the rule that it reaches asks of that value.
    fn fields_with_values<'r>(
        &self,
        template: &'r RequestTemplate,
        rule: &'r Rule,
    ) -> impl Iterator<Item = (FieldId, &'r str)> + use<'r, 'a>
    where
        'a: 'r,
    {
        let domain = self.domain;
        let upwards = iter::successors(Some(rule), move |rule| domain.parent_of(rule));
        template.entries.iter().rev().zip(upwards).filter_map(|((_, value), rule)| {
            match (&value[..], &rule.matcher) {
                ([Piece::Field(field)], Matcher::Exact(text) | Matcher::Pattern(text)) => {
                    Some((*field, &**text))
                }
                _ => None,
            }
        })
    }
}

/// Whether a request on this route can have a value of this field that a rule's value or pattern matches.
fn allows(requests: &Requests, route: &Route, field: FieldId, value: &str) -> bool {
    if requests.field(field).is_path() {
        let path = value.split('?').next().unwrap_or_default().as_bytes();
        return route.paths.is_empty() || route.paths.iter().any(|pattern| pattern.overlaps(path));
    }
    let mut conditions = route.conditions.iter().filter(|condition| condition.field == field);
    conditions.all(|it| it.patterns.iter().any(|pattern| wildcard::overlap(pattern, value.as_bytes())))
}

/// A value that is a field's name. `user` is left out, since it is a likely value too.
fn forgotten_braces(template: &RequestTemplate) -> Option<&str> {
    let mut constants = template.entries.iter().filter_map(|(_, value)| match &value[..] {
        [Piece::Text(text)] => str::from_utf8(text).ok(),
        _ => None,
    });
    constants.find(|word| *word != "user" && Field::named(word).is_ok())
}

fn needs_second_call(limit: &RuleLimit) -> Option<&'static str> {
    if limit.limit.as_ref().is_some_and(Limit::is_concurrency) {
        return Some("limits `concurrency` and needs a release after the response");
    }
    if limit.reserves() {
        return Some("has `reserve` and needs a settlement after the response");
    }
    limit.postpaid.then_some("is `postpaid` and needs a report after the response")
}

fn in_words(rule: &Rule) -> String {
    format!("the rule {} at {}", quoted(&rule.path), rule.location)
}
