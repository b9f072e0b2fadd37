//! Validates a domain's `requests`, and the templates that `forward_auth` shares with them.

use super::{
    problem::{Fault, Source, Span, choose_from, quoted},
    spec::{At, CostSpec, RequestsSpec, RouteSpec, TemplateSpec, refuse_beside, span_of},
};
use crate::engine::{
    algorithm::MAX_LIMIT,
    descriptor::{Template, notation},
    requests::{
        Action, Condition, Cost, Field, FieldError, FieldId, PathPattern, RequestTemplate, Requests, Route,
        Term,
    },
};

pub const MAX_ROUTES: usize = 10_000;
/// In the domain's list, and in each route's.
pub const MAX_TEMPLATES: usize = 64;
const MAX_FIELDS: usize = 128;
const MAX_WEIGHTS: usize = 16;
const MAX_PATTERNS: usize = 100_000;
/// Of a template or a pattern.
const MAX_TEXT_BYTES: usize = 4_096;

/// Starts the keys that mean something to us, such as that of a lease's token.
const RESERVED_PREFIX: &str = "ratelimitd.";

/// Returns every mistake that it finds.
pub fn validate(source: &Source, spec: &RequestsSpec) -> Result<Requests, Vec<Fault>> {
    if spec.templates.is_empty() && spec.routes.is_empty() {
        let remedy = r#"add one, as in `descriptors: ["remote_address={client_ip}"]`"#;
        return Err(vec![spec.span.fault("`requests` has no `descriptors` and no `routes`", remedy)]);
    }
    if let Some(extra) = spec.routes.get(MAX_ROUTES) {
        let cause = format!("a domain is limited to {MAX_ROUTES} routes");
        return Err(vec![extra.span.fault(cause, "join some, with a `*` or a list of paths")]);
    }
    let mut validator = Validator::default();
    let mut faults = Vec::new();
    let templates = validator.templates("`requests`", &spec.templates).map_err(|fault| faults.push(fault));
    let mut routes = Vec::with_capacity(spec.routes.len());
    for (number, route) in spec.routes.iter().enumerate() {
        match validator.route(source, number, route) {
            Ok(route) => routes.push(route),
            Err(fault) => faults.push(fault),
        }
    }
    match templates {
        Ok(templates) if faults.is_empty() => Ok(Requests::new(validator.fields, templates, routes)),
        _ => Err(faults),
    }
}

/// The `descriptors` of `forward_auth`.
pub fn validate_own_list(specs: &[TemplateSpec]) -> Result<Requests, Fault> {
    let mut validator = Validator { allows_log_fields: true, ..Validator::default() };
    let templates = validator.templates("`forward_auth`", specs)?;
    Ok(Requests::of_forward_auth(validator.fields, templates))
}

#[derive(Default)]
struct Validator {
    /// Those that have been named so far.
    fields: Vec<Field>,
    patterns: usize,
    allows_log_fields: bool,
}

impl Validator {
    fn field(&mut self, name: &str, span: Span) -> Result<FieldId, Fault> {
        self.register(Field::named(name), name, span)
    }

    fn register(
        &mut self,
        named: Result<Field, FieldError>,
        name: &str,
        span: Span,
    ) -> Result<FieldId, Fault> {
        let field = match named {
            Ok(field) if field.is_only_in_logs() && !self.allows_log_fields => Err(FieldError::Unknown),
            named => named,
        };
        let field = field.map_err(|error| field_fault(name, &error, span))?;
        if let Some(known) = self.fields.iter().position(|known| *known == field) {
            return Ok(FieldId(known));
        }
        if self.fields.len() == MAX_FIELDS {
            return Err(span.fault(format!("a domain is limited to {MAX_FIELDS} fields"), "use fewer"));
        }
        self.fields.push(field);
        Ok(FieldId(self.fields.len() - 1))
    }

    /// `key` is `cost` or `estimate`.
    fn cost(&mut self, key: &str, spec: Option<&At<CostSpec>>) -> Result<Option<Cost>, Fault> {
        let Some(spec) = spec else { return Ok(None) };
        let out_of_range = |what: &str, span: Span| {
            span.fault(format!("{what} is out of range"), format!("use a number from 0 to {MAX_LIMIT}"))
        };
        let weights = match &spec.value {
            CostSpec::Fixed(cost @ ..=MAX_LIMIT) => return Ok(Some(Cost::Fixed(*cost))),
            CostSpec::Fixed(_) => return Err(out_of_range(&format!("`{key}`"), spec.span)),
            CostSpec::Sum(weights) => weights,
        };
        if !(1..=MAX_WEIGHTS).contains(&weights.len()) {
            let cause = format!("`{key}` must have from 1 to {MAX_WEIGHTS} fields");
            return Err(spec.span.fault(cause, "write a number, or a map such as {body.max_tokens: 10}"));
        }
        let mut terms = Vec::with_capacity(weights.len());
        for (name, weight) in weights {
            if !(0.0..=MAX_LIMIT as f64).contains(&weight.value) {
                return Err(out_of_range("this weight", weight.span));
            }
            let named = if key == "cost" { Field::of_cost(name) } else { Field::named(name) };
            let id = self.register(named, name, name.span)?;
            let field = &self.fields[id.0];
            terms.push(Term {
                field: id,
                source: field.source(),
                weight: weight.value,
                name: field.name().into(),
            });
        }
        // The order of a map's keys means nothing.
        terms.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Some(Cost::Sum(terms)))
    }

    fn templates(&mut self, owner: &str, specs: &[TemplateSpec]) -> Result<Vec<RequestTemplate>, Fault> {
        if let Some(extra) = specs.get(MAX_TEMPLATES) {
            let cause = format!("{owner} is limited to {MAX_TEMPLATES} descriptors");
            return Err(extra.span.fault(cause, "remove some"));
        }
        specs.iter().map(|spec| self.template(spec)).collect()
    }

    fn template(&mut self, spec: &TemplateSpec) -> Result<RequestTemplate, Fault> {
        let Some(written) = &spec.descriptor else {
            let remedy = r#"add it, as in `{descriptor: "remote_address={client_ip}", cost: 2}`"#;
            return Err(spec.span.fault("this item has no `descriptor`", remedy));
        };
        check_length(written)?;
        // Outside quotes, YAML ends an item of a list in brackets at a comma or a brace.
        let template: Template =
            written.parse().map_err(|cause| written.span.fault(cause, "put each descriptor in quotes"))?;
        let entries = template.resolve(|name| self.field(name, written.span))?;
        if entries.iter().any(|(key, _)| key.starts_with(RESERVED_PREFIX.as_bytes())) {
            let cause = format!("keys that start with `{RESERVED_PREFIX}` are reserved");
            return Err(written.span.fault(cause, "choose another key"));
        }
        let mut text = written.value.clone();
        let mut unless = Vec::new();
        for name in &spec.unless {
            // Braces are easily copied from the template.
            let field = self.field(name.trim().trim_start_matches('{').trim_end_matches('}'), name.span)?;
            text += &format!(" unless {}", self.fields[field.0]);
            unless.push(field);
        }
        let cost = self.cost("cost", spec.cost.as_ref())?;
        let estimate = self.cost("estimate", spec.estimate.as_ref())?;
        if let Some(span) = span_of(&spec.estimate)
            && cost.as_ref().is_some_and(|cost| !cost.is_from_response())
        {
            let cause = "this `cost` is known beforehand, so it needs no `estimate`";
            return Err(span.fault(cause, "remove it, or take the cost from the response"));
        }
        text.extend(cost.iter().map(|cost| format!(" at cost {cost}")));
        text.extend(estimate.iter().map(|estimate| format!(" with estimate {estimate}")));
        let template = RequestTemplate { text, entries, unless, cost, estimate };
        if let Some(field) = template.fields().find(|field| template.unless.contains(field)) {
            let cause = format!("this descriptor needs `{}`, which `unless` rules out", self.fields[field.0]);
            return Err(written.span.fault(cause, "name another field in `unless`, or remove it"));
        }
        Ok(template)
    }

    fn route(&mut self, source: &Source, number: usize, spec: &RouteSpec) -> Result<Route, Fault> {
        let action = action(spec)?;
        let mut words = Vec::new();
        let mut conditions = Vec::new();
        for (name, patterns) in [("method", &spec.method), ("host", &spec.host)] {
            if let Some(first) = patterns.first() {
                conditions.push(self.condition(name, first.span, patterns)?);
            }
        }
        for (name, patterns) in &spec.when {
            let condition = self.condition(name, name.span, patterns)?;
            let field = &self.fields[condition.field.0];
            if field.is_path() || matches!(field.name(), "method" | "host") {
                let own = if field.is_path() { "path" } else { field.name() };
                let cause = format!("`when` is for fields other than the route's own `{own}`");
                return Err(name.span.fault(cause, format!("write `{own}` beside `when`")));
            }
            conditions.push(condition);
        }
        for Condition { field, patterns } in &conditions {
            let patterns: Vec<_> = patterns.iter().map(|pattern| notation::write_text(pattern)).collect();
            words.push(format!("{} {}", self.fields[field.0], patterns.join(" or ")));
        }
        // The order of a map's keys means nothing, so it must not change the name.
        let own_conditions = conditions.len() - spec.when.len();
        words[own_conditions..].sort_unstable();

        self.count_patterns(&spec.path)?;
        let paths = spec.path.iter().map(path_pattern).collect::<Result<Vec<_>, _>>()?;
        if !paths.is_empty() {
            let written: Vec<_> =
                paths.iter().map(|path| notation::write_text(path.written.as_bytes())).collect();
            words.insert(own_conditions, format!("path {}", written.join(" or ")));
        }
        Ok(Route {
            number,
            name: if words.is_empty() { "any request".to_owned() } else { words.join(", ") },
            location: source.locate(spec.span),
            paths,
            conditions,
            action,
            cost: self.cost("cost", spec.cost.as_ref())?,
            templates: self.templates("a route", &spec.templates)?,
            domain: spec.domain.as_ref().map(|name| name.value.clone()),
        })
    }

    fn condition(&mut self, name: &str, span: Span, patterns: &[At<String>]) -> Result<Condition, Fault> {
        let id = self.field(name, span)?;
        self.count_patterns(patterns)?;
        let field = &self.fields[id.0];
        let spelt = patterns.iter().map(|pattern| {
            check_own_pattern(field.name(), pattern)?;
            Ok(field.spell(pattern.as_bytes()).into())
        });
        Ok(Condition { field: id, patterns: spelt.collect::<Result<_, Fault>>()? })
    }

    fn count_patterns(&mut self, patterns: &[At<String>]) -> Result<(), Fault> {
        for pattern in patterns {
            check_length(pattern)?;
            self.patterns += 1;
            if self.patterns == MAX_PATTERNS + 1 {
                let cause = format!("a domain's routes are limited to {MAX_PATTERNS} patterns");
                return Err(pattern.span.fault(cause, "join some with a `*`"));
            }
        }
        Ok(())
    }
}

fn action(spec: &RouteSpec) -> Result<Action, Fault> {
    let charges = [
        ("cost", span_of(&spec.cost)),
        ("descriptors", spec.templates.first().map(|it| it.span)),
        ("domain", span_of(&spec.domain)),
    ];
    refuse_beside("exempt", spec.exempt, &[("refuse", spec.refuse)])?;
    refuse_beside("exempt", spec.exempt, &charges)?;
    refuse_beside("refuse", spec.refuse, &charges)?;
    Ok(match (spec.exempt, spec.refuse) {
        (Some(_), _) => Action::Exempt,
        (_, Some(_)) => Action::Refuse,
        _ => Action::Limit,
    })
}

fn check_length(text: &At<String>) -> Result<(), Fault> {
    if text.len() > MAX_TEXT_BYTES {
        let cause = format!("a descriptor or a pattern is limited to {MAX_TEXT_BYTES} bytes");
        return Err(text.span.fault(cause, "shorten it"));
    }
    Ok(())
}

fn path_pattern(written: &At<String>) -> Result<PathPattern, Fault> {
    let refuse =
        |fact, remedy| Err(written.span.fault(format!("the path {} {fact}", quoted(written)), remedy));
    if !written.starts_with(['/', '*']) {
        return refuse("starts with neither / nor *", "write it as /login or /api/*; only `*` is special");
    }
    if written.contains(['?', '#']) {
        return refuse(
            "has a query",
            "leave that out, and match a parameter with `when: {query.NAME: VALUE}`",
        );
    }
    if written.contains(", ") || written.contains(" /") {
        return refuse("looks like several", "write them as a list, as in [/login, /signup]");
    }
    Ok(PathPattern::new(written))
}

/// Refuses a method or a host that no request has, since its route would never apply.
fn check_own_pattern(field: &str, pattern: &At<String>) -> Result<(), Fault> {
    let is_method = |it: char| it.is_ascii_alphanumeric() || "-_*".contains(it);
    let is_host = |it: char| it.is_ascii_alphanumeric() || "-_*.".contains(it);
    let is_ipv6 = pattern.starts_with('[') && pattern.ends_with(']');
    let remedy = match field {
        "method" if !pattern.chars().all(is_method) => "write it as POST, and several as [GET, HEAD]",
        "host" if !pattern.chars().all(is_host) && !is_ipv6 => {
            "write it in ASCII with no scheme or port, as shop.example.com, and several as a list"
        }
        _ => return Ok(()),
    };
    Err(pattern.span.fault(format!("{} is not a {field}", quoted(pattern)), remedy))
}

pub fn field_fault(name: &str, error: &FieldError, span: Span) -> Fault {
    let (kind, part) = name.split_once('.').unwrap_or_default();
    match error {
        FieldError::BadHeader => span
            .fault(format!("{} is no header's name", quoted(part)), format!("write it as {{{kind}.x-user}}")),
        FieldError::BadName => span.fault(
            format!("{} is no field's name", quoted(name)),
            format!("put a name with no spaces or commas after `{kind}.`"),
        ),
        FieldError::OfResponse => span.fault(
            format!("{} is known only after the response", quoted(name)),
            "use a field of the request; only a `cost` can have one of the response",
        ),
        FieldError::UnknownOfResponse => span.fault(
            format!("a response has no field {}", quoted(name)),
            "use response.status, response.header.NAME or response.body.PATH",
        ),
        FieldError::Unknown if name == "remote_address" => {
            span.fault("a request has no field `remote_address`", "the client's address is `client_ip`")
        }
        FieldError::Unknown => {
            let with_names = ["header.NAME", "query.NAME", "address.HEADER", "jwt.CLAIM", "body.PATH"];
            let choices = [&Field::standard_names()[..], &with_names].concat();
            span.fault(format!("a request has no field {}", quoted(name)), choose_from(name, &choices))
        }
    }
}
