//! What a request costs: a number, or a sum over its fields and those of its response.
//!
//! A client or an upstream writes those values, so one that is missing or makes no sense never makes a request free.

use std::fmt;

use super::{FieldId, Source, values::FieldValues};
use crate::engine::algorithm::MAX_HITS;

/// What a field counts as where the request should have given it and has not. It is a usual `max_tokens`.
const ASSUMED_VALUE: f64 = 4_096.0;

/// An assumed value takes at most one such part of a limit, so that the request can still fit.
const ASSUMED_PARTS: u64 = 10;

#[derive(Debug)]
pub enum Cost {
    Fixed(u64),
    Sum(Vec<Term>),
}

#[derive(Debug)]
pub struct Term {
    pub field: FieldId,
    pub source: Source,
    /// Finite, and not negative.
    pub weight: f64,
    /// The field's, to show.
    pub name: String,
}

/// What a request is charged when it has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FinalCost {
    Known(u64),
    /// What it was charged at its start stands.
    Unknown,
}

impl Cost {
    pub fn fixed(&self) -> Option<u64> {
        if let Self::Fixed(cost) = self { Some(*cost) } else { None }
    }

    pub fn is_from_response(&self) -> bool {
        matches!(self, Self::Sum(terms) if terms.iter().any(|term| term.source == Source::Response))
    }

    /// A rough size, by which routes are compared.
    pub(super) fn rank(&self) -> u64 {
        match self {
            Self::Fixed(cost) => *cost,
            Self::Sum(terms) => round_up(ASSUMED_VALUE * dearest(terms.iter())),
        }
    }

    /// A cost that is known beforehand. `None` if the request has none of its fields, and they are not the body's,
    /// which may just not have been read. `capacity` is that of the smallest limit that will be charged.
    pub(super) fn of_request(&self, values: &FieldValues<'_, '_>, capacity: impl Fn() -> u64) -> Option<u64> {
        let terms = match self {
            Self::Fixed(cost) => return Some(*cost),
            Self::Sum(terms) => terms,
        };
        let sum = sum(terms, values);
        let in_body = || terms.iter().filter(|term| term.source == Source::Body);
        if values.has_unreadable_body && in_body().next().is_some() {
            return Some(sum.saturating_add(assumed(in_body(), capacity())));
        }
        if in_body().next().is_none() && terms.iter().all(|term| term.read(values) == Amount::Missing) {
            return None;
        }
        let is_sound = sum > 0 && terms.iter().all(|term| term.read(values) != Amount::Garbled);
        Some(if is_sound { sum } else { sum.max(round_up(dearest(terms.iter()))).max(1) })
    }

    /// As an estimate. The request must give at least 1 for some field, and for one of the body if there are such.
    /// A small value in one field must not hide another that we cannot read, since the upstream may.
    pub(super) fn as_estimate(&self, values: &FieldValues<'_, '_>, capacity: impl Fn() -> u64) -> u64 {
        let terms = match self {
            Self::Fixed(estimate) => return (*estimate).max(1),
            Self::Sum(terms) => terms,
        };
        let needs_body = terms.iter().any(|term| term.source == Source::Body);
        let telling = || terms.iter().filter(|term| !needs_body || term.source == Source::Body);
        let is_given = telling().any(|term| matches!(term.read(values), Amount::Given(1.0..)));
        let is_garbled = telling().any(|term| term.read(values) == Amount::Garbled);
        let missing = if is_given && !is_garbled { 0 } else { assumed(telling(), capacity()) };
        sum(terms, values).saturating_add(missing).max(1)
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(cost) => write!(f, "{cost}"),
            Self::Sum(terms) => {
                let terms: Vec<_> =
                    terms.iter().map(|term| format!("{} × {}", term.weight, term.name)).collect();
                f.write_str(&terms.join(" + "))
            }
        }
    }
}

impl FinalCost {
    /// `estimate` gives what the request was charged at its start.
    pub(super) fn of(cost: Option<&Cost>, values: &FieldValues<'_, '_>, estimate: impl Fn() -> u64) -> Self {
        let terms = if let Some(Cost::Sum(terms)) = cost { &terms[..] } else { &[] };
        let of_response =
            || terms.iter().filter(|term| term.source == Source::Response).map(|it| it.read(values));
        if !of_response().any(|amount| matches!(amount, Amount::Given(_))) {
            return match values.request.status() {
                Some(400..) => Self::Known(0),
                _ if cost.is_some_and(|cost| !cost.is_from_response()) => Self::Known(estimate()),
                _ => Self::Unknown,
            };
        }
        // A stream gives the prompt's tokens first, so a client who left early would pay for those alone.
        let is_partial = terms.iter().any(|term| term.read(values) == Amount::Garbled)
            || values.request.was_cut_short() && of_response().any(|amount| amount == Amount::Missing);
        let sum = sum(terms, values);
        if is_partial && sum < estimate() { Self::Unknown } else { Self::Known(sum) }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Amount {
    Missing,
    /// It is negative, or no number.
    Garbled,
    Given(f64),
}

impl Term {
    fn read(&self, values: &FieldValues<'_, '_>) -> Amount {
        let Some(text) = values.get(self.field).map(<[u8]>::trim_ascii) else { return Amount::Missing };
        // The parser also takes words, such as `inf`.
        let digits = str::from_utf8(text).ok().filter(|text| text.bytes().any(|byte| byte.is_ascii_digit()));
        match digits.and_then(|digits| digits.parse::<f64>().ok()) {
            Some(number @ 0.0..) => Amount::Given(number.min(f64::MAX)),
            _ => Amount::Garbled,
        }
    }
}

fn sum(terms: &[Term], values: &FieldValues<'_, '_>) -> u64 {
    let part =
        |term: &Term| if let Amount::Given(number) = term.read(values) { number * term.weight } else { 0.0 };
    round_up(terms.iter().map(part).sum())
}

/// What stands in for these fields. It is never less than a value of 1 would be.
fn assumed<'a>(terms: impl Iterator<Item = &'a Term>, capacity: u64) -> u64 {
    let weight = dearest(terms);
    round_up(ASSUMED_VALUE * weight).min(capacity / ASSUMED_PARTS).max(round_up(weight)).max(1)
}

fn dearest<'a>(terms: impl Iterator<Item = &'a Term>) -> f64 {
    terms.map(|term| term.weight).fold(0.0, f64::max)
}

/// A weight such as 0.1 is not exact in binary, and that error alone must not cost another hit.
fn round_up(sum: f64) -> u64 {
    const ERROR: f64 = 16.0 * f64::EPSILON;
    let whole = if (sum - sum.round()).abs() <= sum * ERROR { sum.round() } else { sum.ceil() };
    (whole as u64).min(MAX_HITS)
}
