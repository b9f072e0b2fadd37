//! Reads nodes into specs, by the tables of fields. It frees each item of a list once it has read it, so that a
//! large file is never held in both forms.

use std::{mem, rc::Rc};

use super::{
    fields::{DESCRIPTOR, DOCUMENT, FieldSlot, LIMIT, REPLACES, Shape, SpecField},
    metadata,
    node::{Pair, Value, YamlNode},
    request_fields::{FORWARD_AUTH, REQUESTS, ROUTE},
    request_reader, scalar,
};
use crate::engine::rules::{
    problem::{Fault, Report, Source, Span, choose_from, quoted},
    spec::{
        At, DomainSpec, ForwardAuthSpec, LimitSpec, PlanSpec, ReplacesSpec, RequestsSpec, RouteSpec,
        RuleSpec, TextMap,
    },
};

pub struct SpecReader<'a> {
    pub(super) source: &'a Source,
    report: &'a mut Report,
}

impl<'a> SpecReader<'a> {
    pub fn new(source: &'a Source, report: &'a mut Report) -> Self {
        Self { source, report }
    }

    pub fn document(&mut self, node: YamlNode) -> Option<DomainSpec> {
        if matches!(node.value, Value::Null) {
            return None;
        }
        self.map(&DOCUMENT, node, |span| DomainSpec { span, ..Default::default() })
    }

    /// `None` if one of the map's own fields is wrong: to validate the rest would only add errors
    /// that follow from this one.
    pub fn map<S>(&mut self, shape: &Shape<S>, mut node: YamlNode, new: fn(Span) -> S) -> Option<S> {
        let Value::Map(pairs) = &mut node.value else {
            let cause = format!("{} must be a map, not {}", shape.name, describe(&node));
            let remedy = format!("write its fields, as in `{}`", shape.example);
            self.report.errors.add(self.source, node.span.fault(cause, remedy));
            return None;
        };
        let mut spec = new(node.span);
        let mut is_sound = true;
        for pair in Rc::make_mut(pairs) {
            let outcome = match shape.field(&pair.key) {
                Some(field) if matches!(pair.node.value, Value::Null) && may_be_empty(field) => Ok(()),
                Some(field) => self.fill(field, pair, &mut spec),
                None => Err(unknown_field(shape, pair)),
            };
            if let Err(fault) = outcome {
                self.report.errors.add(self.source, fault);
                is_sound = false;
            }
        }
        is_sound.then_some(spec)
    }

    fn maps<S>(&mut self, shape: &Shape<S>, pair: &mut Pair, new: fn(Span) -> S) -> Result<Vec<S>, Fault> {
        let Value::List(nodes) = &mut pair.node.value else {
            let remedy = format!("start each item with a dash, as in `- {}`", shape.example);
            return Err(mismatch(&pair.key, &pair.node, "a list", &remedy));
        };
        let mut specs = Vec::with_capacity(nodes.len());
        specs.extend(Rc::make_mut(nodes).iter_mut().filter_map(|node| self.map(shape, mem::take(node), new)));
        Ok(specs)
    }

    fn fill<S>(&mut self, field: &SpecField<S>, pair: &mut Pair, spec: &mut S) -> Result<(), Fault> {
        let name = field.name;
        let node = &pair.node;
        let new_limit = |span| LimitSpec { span, ..Default::default() };
        match field.slot {
            FieldSlot::Text(slot) | FieldSlot::Word(slot, _) => {
                *slot(spec) = Some(text(name, node)?).filter(|text| !text.is_empty());
            }
            FieldSlot::Texts(slot) => *slot(spec) = texts(name, node)?,
            FieldSlot::TextMap(slot) => *slot(spec) = text_map(name, node)?,
            FieldSlot::Keys(slot) => {
                let is_empty = matches!(&node.value, Value::List(nodes) if nodes.is_empty());
                let value = if is_empty { Vec::new() } else { texts(name, node)? };
                *slot(spec) = Some(At { value, span: node.span });
            }
            FieldSlot::Number(slot, _) => *slot(spec) = Some(self.number(name, node)?),
            FieldSlot::Numbers(slot, _) => {
                let nodes =
                    if let Value::List(nodes) = &node.value { nodes } else { std::slice::from_ref(node) };
                *slot(spec) = nodes.iter().map(|node| self.number(name, node)).collect::<Result<_, _>>()?;
            }
            FieldSlot::Flag(slot) => {
                let is_on = parsed(node, scalar::boolean);
                let is_on = is_on.ok_or_else(|| mismatch(name, node, "a boolean", "write true or false"))?;
                *slot(spec) = is_on.then_some(pair.key_span);
            }
            FieldSlot::Metadata(slot) => {
                let Value::Map(pairs) = &node.value else {
                    return Err(mismatch(name, node, "a map", "write it as `{plan: gold}`"));
                };
                *slot(spec) = (!pairs.is_empty()).then(|| metadata::to_metadata(pairs));
            }
            FieldSlot::Rules(slot) => {
                *slot(spec) = self.maps(&DESCRIPTOR, pair, |span| RuleSpec { span, ..Default::default() })?;
            }
            FieldSlot::Limit(_) if matches!(node.value, Value::List(_)) => {
                return Err(mismatch(name, node, "a map", "for a list of limits, write `rate_limits`"));
            }
            FieldSlot::Limit(slot) => {
                let limit = self.map(&LIMIT, mem::take(&mut pair.node), new_limit);
                set_limits(slot(spec), limit.map(|limit| vec![limit]).unwrap_or_default(), pair)?;
            }
            FieldSlot::Limits(slot) => set_limits(slot(spec), self.maps(&LIMIT, pair, new_limit)?, pair)?,
            FieldSlot::Plans(slot) => *slot(spec) = self.plans(&mut pair.node, new_limit)?,
            FieldSlot::Replaces(slot) => {
                *slot(spec) = self.maps(&REPLACES, pair, |span| ReplacesSpec { span, name: None })?;
            }
            FieldSlot::ForwardAuth(slot) => {
                *slot(spec) = self.map(&FORWARD_AUTH, mem::take(&mut pair.node), |span| ForwardAuthSpec {
                    span,
                    ..Default::default()
                });
            }
            FieldSlot::Requests(slot) => {
                let errors = self.report.errors.count();
                let requests = self.map(&REQUESTS, mem::take(&mut pair.node), |span| RequestsSpec {
                    span,
                    ..Default::default()
                });
                // Without the items that were wrong, it could seem to be empty.
                *slot(spec) = requests.filter(|_| self.report.errors.count() == errors);
            }
            FieldSlot::Routes(slot) => {
                *slot(spec) = self.maps(&ROUTE, pair, |span| RouteSpec { span, ..Default::default() })?;
            }
            FieldSlot::Templates(slot) => *slot(spec) = self.templates(node)?,
            FieldSlot::PlainTemplates(slot) => {
                *slot(spec) = texts(name, node)?.into_iter().map(Into::into).collect();
            }
            FieldSlot::Name(slot) => *slot(spec) = Some(request_reader::name(pair)?),
            FieldSlot::Patterns(slot) => *slot(spec) = request_reader::patterns(pair)?,
            FieldSlot::When(slot) => *slot(spec) = request_reader::when(node)?,
            FieldSlot::Cost(slot) => *slot(spec) = Some(self.cost(name, node)?),
            FieldSlot::Ignored => {}
        }
        Ok(())
    }

    fn plans(
        &mut self,
        node: &mut YamlNode,
        new_limit: fn(Span) -> LimitSpec,
    ) -> Result<Vec<PlanSpec>, Fault> {
        let Value::Map(pairs) = &mut node.value else {
            let remedy = format!("name each plan, as in `pro: [{}]`", LIMIT.example);
            return Err(mismatch("plans", node, "a map", &remedy));
        };
        let plans = Rc::make_mut(pairs).iter_mut().map(|pair| {
            let name = pair.name();
            Ok(PlanSpec { name, limits: self.maps(&LIMIT, pair, new_limit)? })
        });
        plans.collect()
    }

    pub(super) fn number(&mut self, name: &str, node: &YamlNode) -> Result<At<u64>, Fault> {
        let value = parsed(node, scalar::whole_number).ok_or_else(|| {
            let is_fraction = parsed(node, |text| text.parse().ok()).is_some_and(|it: f64| it.fract() > 0.0);
            let remedy = match name {
                "requests_per_unit" if is_fraction => "use a longer period: 0.5 a second is 30 a minute",
                "notify_at" => "write whole percentages, as in `notify_at: [80, 100]`",
                _ => "write it in digits alone, as in 1000 or 1_000",
            };
            mismatch(name, node, "a whole number, 0 or more", remedy)
        })?;
        if parsed(node, |text| Some(scalar::is_octal(text))) == Some(true) {
            let cause = format!("a leading zero makes `{name}` octal, so it is {value}");
            self.report.warnings.add(self.source, node.span.fault(cause, "write it without the zero"));
        }
        Ok(At { value, span: node.span })
    }
}

/// A route's condition that was read as absent would make the route match more requests.
fn may_be_empty<S>(field: &SpecField<S>) -> bool {
    !matches!(field.slot, FieldSlot::Name(_) | FieldSlot::Patterns(_) | FieldSlot::When(_))
}

fn set_limits(slot: &mut Vec<LimitSpec>, limits: Vec<LimitSpec>, pair: &Pair) -> Result<(), Fault> {
    if slot.is_empty() {
        *slot = limits;
    } else if !limits.is_empty() {
        let cause = "a descriptor takes `rate_limit` or `rate_limits`, not both";
        return Err(pair.key_span.fault(cause, "list all of its limits under `rate_limits`"));
    }
    Ok(())
}

fn parsed<T>(node: &YamlNode, parse: fn(&str) -> Option<T>) -> Option<T> {
    match &node.value {
        Value::Scalar { text, .. } => parse(text.trim()),
        _ => None,
    }
}

pub fn text(name: &str, node: &YamlNode) -> Result<At<String>, Fault> {
    match &node.value {
        Value::Scalar { text, .. } => Ok(At { value: text.to_string(), span: node.span }),
        _ => Err(mismatch(name, node, "text", "give one value, in quotes if it starts with [ or {")),
    }
}

pub fn texts(name: &str, node: &YamlNode) -> Result<Vec<At<String>>, Fault> {
    match &node.value {
        // Read as absent, an empty list of trusted networks would match everyone.
        Value::List(nodes) if nodes.is_empty() => Err(node.span.fault(
            format!("`{name}` is an empty list"),
            if name == "cidr" { "fill it, or remove the descriptor" } else { "fill it, or remove it" },
        )),
        Value::List(nodes) => nodes.iter().map(|node| text(name, node)).collect(),
        _ => Ok(vec![text(name, node)?]),
    }
}

pub fn text_map(name: &str, node: &YamlNode) -> Result<TextMap, Fault> {
    let Value::Map(pairs) = &node.value else {
        return Err(mismatch(name, node, "a map", "write it as `{name: value}`"));
    };
    let read = |pair: &Pair| Ok((pair.name(), text(&pair.key, &pair.node)?.value));
    pairs.iter().map(read).collect()
}

fn describe(node: &YamlNode) -> String {
    match &node.value {
        Value::Null => "nothing".to_owned(),
        Value::Scalar { text, .. } => quoted(text),
        Value::List(_) => "a list".to_owned(),
        Value::Map(_) => "a map".to_owned(),
    }
}

pub fn mismatch(name: &str, node: &YamlNode, wanted: &str, remedy: &str) -> Fault {
    node.span.fault(format!("`{name}` must be {wanted}, not {}", describe(node)), remedy)
}

fn unknown_field<S>(shape: &Shape<S>, pair: &Pair) -> Fault {
    let name = &*pair.key;
    let homes = [
        (LIMIT.field(name).is_some(), "under a descriptor's `rate_limit`"),
        (DESCRIPTOR.field(name).is_some(), "beside a descriptor's `key`"),
        (DOCUMENT.field(name).is_some(), "at the top of the file"),
        (REQUESTS.field(name).is_some(), "under `requests`"),
        (ROUTE.field(name).is_some(), "in one of the `routes` of `requests`"),
    ];
    if let Some((_, home)) = homes.iter().find(|(is_home, _)| *is_home) {
        let cause = format!("`{name}` is not a field of {}", shape.name);
        return pair.key_span.fault(cause, format!("it belongs {home}; check the indentation"));
    }
    let choices: Vec<_> = shape.fields.iter().map(|field| field.name).collect();
    let remedy = match name.split_once(':') {
        Some((field, _)) if choices.contains(&field) => format!("put a space after `{field}:`"),
        _ if name.contains('=') => request_reader::QUOTE_IT.to_owned(),
        _ => choose_from(name, &choices),
    };
    pair.key_span.fault(format!("unknown field {} in {}", quoted(name), shape.name), remedy)
}
