//! Reads the `tests` of a file.

use std::time::Duration;

use super::{
    ReadTotals,
    fields::{DOCUMENT, Shape},
    node::{Value, YamlNode},
    reader::{SpecReader, text_map},
    request_reader::{QUOTE_IT, refuse_cut_descriptor},
    test_fields::{CALL, CallSpec, MAX_REPEAT, TEST},
};
use crate::engine::{
    clock,
    clock::Moment,
    descriptor::{Request, notation},
    duration,
    requests::{Field, FieldError, HEADER_PREFIX, HttpRequest, RESPONSE_PREFIX, key},
    rules::{
        ExpectedCall, TestCase, TestOverride, TestVerdict,
        problem::{Fault, Report, Source, choose_from, quoted},
        requests::field_fault,
        spec::Text,
    },
};

/// 2026-01-01T00:00:00Z, where a minute, an hour, a day, a month and a year all begin.
const START: Moment = Moment::from_seconds(1_767_225_600);

/// The client of a request that names none, since a real request always has one.
const CLIENT_IP: &str = "192.0.2.1";

pub fn read_tests(name: &str, bytes: &[u8], totals: &mut ReadTotals, report: &mut Report) -> Vec<TestCase> {
    let Some(source) = super::open(name, bytes, report) else { return Vec::new() };
    let documents = super::parse(&source, totals, report);
    let mut reader = TestReader { source: &source, report };
    let with_tests = documents.iter().filter(|document| !super::manifest::is_manifest(document));
    with_tests.filter_map(|document| reader.document(document)).flatten().collect()
}

/// Each method gives `None` once it has reported a mistake.
struct TestReader<'a> {
    source: &'a Source,
    report: &'a mut Report,
}

impl TestReader<'_> {
    fn document(&mut self, node: &YamlNode) -> Option<Vec<TestCase>> {
        self.check(known_fields(&DOCUMENT, node))?;
        node.get("tests")?;
        let domain = node.get("domain").and_then(YamlNode::text).filter(|domain| !domain.trim().is_empty());
        let missing =
            || node.span.fault("these tests have no `domain`", "add `domain:` with that of the rules");
        let domain = self.check(domain.ok_or_else(missing))?;
        let tests = self.check(items(node, "tests", TEST.example))?;
        Some(tests.iter().filter_map(|test| self.test(domain, test)).collect())
    }

    fn test(&mut self, domain: &str, node: &YamlNode) -> Option<TestCase> {
        let name = self.fields(&TEST, node)?.name;
        let missing = || node.span.fault("this test has no `name`", "say in it what the test shows");
        let name = self.check(name.ok_or_else(missing))?.value;
        let mut calls: Vec<ExpectedCall> = Vec::new();
        for node in self.check(items(node, "calls", CALL.example))? {
            let previous = calls.last().map(|call| call.time.plus(call.every * (call.repeat - 1)));
            let call = self.fields(&CALL, node).map(|spec| call(self.source, domain, node, spec, previous));
            calls.extend(call.and_then(|call| self.check(call)));
        }
        let mut overrides = Vec::new();
        if node.get("overrides").is_some() {
            for node in self.check(items(node, "overrides", "{match: org=acme, plan: pro}"))? {
                overrides.extend(self.check(test_override(self.source, domain, node)));
            }
        }
        Some(TestCase { name, overrides, calls })
    }

    fn fields<S: Default>(&mut self, shape: &Shape<S>, node: &YamlNode) -> Option<S> {
        self.check(known_fields(shape, node))?;
        SpecReader::new(self.source, self.report).map(shape, node.clone(), |_| S::default())
    }

    fn check<T>(&mut self, outcome: Result<T, Fault>) -> Option<T> {
        outcome.map_err(|fault| self.report.errors.add(self.source, fault)).ok()
    }
}

/// The reader of rules would say where in a rule the field belongs.
fn known_fields<S>(shape: &Shape<S>, node: &YamlNode) -> Result<(), Fault> {
    let Value::Map(pairs) = &node.value else { return Ok(()) };
    let Some(pair) = pairs.iter().find(|pair| shape.field(&pair.key).is_none()) else { return Ok(()) };
    let choices: Vec<_> = shape.fields.iter().map(|field| field.name).collect();
    let remedy = if pair.key.contains('=') { QUOTE_IT.to_owned() } else { choose_from(&pair.key, &choices) };
    Err(pair.key_span.fault(format!("unknown field {} in {}", quoted(&pair.key), shape.name), remedy))
}

fn items<'a>(parent: &'a YamlNode, name: &str, example: &str) -> Result<&'a [YamlNode], Fault> {
    match parent.get(name) {
        Some(YamlNode { value: Value::List(nodes), .. }) if !nodes.is_empty() => Ok(nodes),
        other => {
            let remedy = format!("start each item with a dash, as in `- {example}`");
            Err(other
                .unwrap_or(parent)
                .span
                .fault(format!("`{name}` must be a list that is not empty"), remedy))
        }
    }
}

fn call(
    source: &Source,
    domain: &str,
    node: &YamlNode,
    spec: CallSpec,
    previous: Option<Moment>,
) -> Result<ExpectedCall, Fault> {
    let mut request = what_is_sent(source, domain, node, &spec)?;
    request.descriptors.iter_mut().for_each(|it| it.hits_addend = spec.hits.map(|hits| hits.value));

    let repeat = match spec.repeat {
        Some(repeat) if !(1..=MAX_REPEAT).contains(&repeat.value) => {
            return Err(repeat.span.fault("`repeat` is out of range", format!("use 1 to {MAX_REPEAT}")));
        }
        repeat => repeat.map_or(1, |repeat| repeat.value),
    };
    let time = time(&spec, previous)?;
    let every = duration(&spec.every)?.map_or(0, clock::micros);
    let end = every.checked_mul(repeat - 1).and_then(|length| time.0.checked_add(length));
    let end = end.and_then(|end| jiff::Timestamp::from_microsecond(end.try_into().ok()?).ok());
    if end.and_then(Moment::from_timestamp).is_none() {
        return Err(node.span.fault("this call comes after the year 2199", "shorten `after` or `every`"));
    }
    Ok(ExpectedCall {
        location: source.locate(node.span),
        request,
        settle: spec.settle.map(|cost| cost.value),
        time,
        repeat,
        every,
        verdict: verdict(&spec.expect, node)?,
        delay: duration(&spec.delay)?,
        rule: spec.rule.map(|rule| rule.value),
        remaining: spec.remaining.map(|remaining| remaining.value),
    })
}

/// The call's `descriptors`, or its `request`.
fn what_is_sent(source: &Source, domain: &str, node: &YamlNode, spec: &CallSpec) -> Result<Request, Fault> {
    match (spec.descriptors.first(), &spec.request) {
        (None, None) => {
            let remedy = "add one, such as `descriptors: user=ada` or `request: GET /`";
            Err(node.span.fault("this call has no `descriptors` and no `request`", remedy))
        }
        (Some(_), Some(line)) => {
            Err(line.span.fault("a call takes `descriptors` or `request`, not both", "remove one"))
        }
        (Some(first), None) => {
            if let Some((name, _)) = spec.headers.iter().chain(&spec.fields).chain(&spec.response).next() {
                return Err(name.span.fault(
                    "a header, a field or a response needs a `request`",
                    "add one in place of `descriptors`",
                ));
            }
            refuse_cut_descriptor(source, &spec.descriptors)?;
            let texts: Vec<_> = spec.descriptors.iter().map(|text| text.value.clone()).collect();
            notation::read_call(domain, &texts).map_err(|error| {
                first.span.fault("this call's descriptors cannot be read", error.to_string())
            })
        }
        (None, Some(line)) => {
            let remedy = "write a method and a path or a URL, such as POST /login";
            let not_a_request = || line.span.fault(format!("{} is not a request", quoted(line)), remedy);
            let mut request = HttpRequest::from_line(line.as_bytes()).ok_or_else(not_a_request)?;
            for (prefix, fields) in [(HEADER_PREFIX, &spec.headers), ("", &spec.fields)] {
                for (name, value) in fields {
                    let field = [prefix, name].concat();
                    request = request.with_field(&field, value.as_bytes()).map_err(|error| match error {
                        FieldError::Unknown if Field::named(&field).is_ok() => {
                            name.span.fault(format!("{} is a part of `request`", quoted(name)), remedy)
                        }
                        error => field_fault(&field, &error, name.span),
                    })?;
                }
            }
            if let Some(settle) = spec.settle {
                return Err(settle
                    .span
                    .fault("`settle` is for `descriptors`", "give a request its `response`"));
            }
            for (name, value) in &spec.response {
                let field = [RESPONSE_PREFIX, name.trim_start_matches(RESPONSE_PREFIX)].concat();
                if field != key::CODE_DETAILS {
                    Field::of_cost(&field).map_err(|error| field_fault(&field, &error, name.span))?;
                }
                request = request.with(&field, value);
            }
            let descriptors = vec![request.client_ip(CLIENT_IP).0];
            Ok(Request { domain: domain.to_owned().into(), descriptors, hits_addend: 0 })
        }
    }
}

/// Its fields are checked when the test runs, against the rules.
fn test_override(source: &Source, domain: &str, node: &YamlNode) -> Result<TestOverride, Fault> {
    let mut fields = serde_json::Map::from_iter([("domain".to_owned(), domain.into())]);
    for (name, value) in text_map("overrides", node)? {
        fields.insert(name.value, value.into());
    }
    Ok(TestOverride { location: source.locate(node.span), json: serde_json::Value::from(fields).to_string() })
}

fn time(spec: &CallSpec, previous: Option<Moment>) -> Result<Moment, Fault> {
    let Some(at) = &spec.at else {
        let after = duration(&spec.after)?.map_or(0, clock::micros);
        return Ok(Moment(previous.unwrap_or(START).0.saturating_add(after)));
    };
    if let Some(after) = &spec.after {
        return Err(after.span.fault("a call takes `at` or `after`, not both", "remove one"));
    }
    let remedy = "write a time from 1970 to 2199 with its zone, such as 2026-01-01T12:00:00Z; for a duration, use `after`";
    let time = at.parse().ok().and_then(Moment::from_timestamp);
    let time = time.ok_or_else(|| at.span.fault(format!("{} is not a time", quoted(at)), remedy))?;
    match previous.filter(|previous| time < *previous) {
        Some(previous) => {
            let cause = format!("time cannot go back, and the call before is at {}", previous.to_timestamp());
            Err(at.span.fault(cause, "put the calls in order, and give the first one an `at`"))
        }
        None => Ok(time),
    }
}

fn duration(text: &Text) -> Result<Option<Duration>, Fault> {
    let Some(text) = text else { return Ok(None) };
    let remedy = "write it with its unit, such as 250ms, 5s, 1h or 30d";
    duration::parse(text)
        .map(Some)
        .ok_or_else(|| text.span.fault(format!("{} is not a duration", quoted(text)), remedy))
}

fn verdict(text: &Text, node: &YamlNode) -> Result<TestVerdict, Fault> {
    let names = TestVerdict::ALL.map(TestVerdict::name);
    let Some(text) = text else {
        return Err(node.span.fault("this call has no `expect`", choose_from("", &names)));
    };
    let verdict = TestVerdict::ALL.into_iter().find(|verdict| verdict.name().eq_ignore_ascii_case(text));
    verdict.ok_or_else(|| {
        text.span.fault(format!("{} is not a verdict", quoted(text)), choose_from(text, &names))
    })
}
