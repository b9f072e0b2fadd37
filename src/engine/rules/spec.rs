//! Rules as a source states them, before validation. Absent, empty and `false` are all `None`.

use std::{
    ops::{Deref, DerefMut},
    sync::LazyLock,
};

use super::{
    Metadata,
    problem::{Fault, Span, quoted},
};
use crate::engine::{
    algorithm::Period,
    clock::{self, MICROS_PER_SECOND},
    duration,
};

/// A value, and where it was written.
#[derive(Clone, Copy, Debug)]
pub struct At<T> {
    pub value: T,
    pub span: Span,
}

/// For a source that has no lines.
impl<T> From<T> for At<T> {
    fn from(value: T) -> Self {
        Self { value, span: Span::default() }
    }
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

pub type Text = Option<At<String>>;
/// Unlike other lists, it may be present and empty.
pub type Keys = Option<At<Vec<At<String>>>>;
pub type Patterns = Vec<At<String>>;
/// Each field with its patterns.
pub type PatternMap = Vec<(At<String>, Patterns)>;
/// Each name with its value.
pub type TextMap = Vec<(At<String>, String)>;
pub type Number = Option<At<u64>>;
/// Where it was switched on.
pub type Flag = Option<Span>;

pub fn span_of<T>(field: &Option<At<T>>) -> Option<Span> {
    field.as_ref().map(|field| field.span)
}

pub fn refuse_beside(flag: &str, is_on: Option<Span>, others: &[(&str, Option<Span>)]) -> Result<(), Fault> {
    match others.iter().find_map(|(other, span)| Some((other, is_on.and(*span)?))) {
        Some((other, span)) => {
            Err(span.fault(format!("`{other}` does not go with `{flag}`"), "remove one of them"))
        }
        None => Ok(()),
    }
}

/// Reads a duration above 0, in microseconds.
pub fn positive_duration(field: &str, text: &At<String>) -> Result<u64, Fault> {
    let micros = duration::parse(text).map(clock::micros);
    micros.filter(|micros| (1..=Period::MAX_SECONDS * MICROS_PER_SECOND).contains(micros)).ok_or_else(|| {
        let remedy =
            "give a duration with its unit, above 0 and 10 years at most, such as 30s, 10m, 1h or 7d";
        text.span.fault(format!("`{field}` cannot be {}", quoted(text)), remedy)
    })
}

#[derive(Default)]
pub struct DomainSpec {
    pub span: Span,
    pub domain: Text,
    pub rules: Vec<RuleSpec>,
    pub requests: Option<RequestsSpec>,
    pub forward_auth: Option<ForwardAuthSpec>,
}

#[derive(Default)]
pub struct RequestsSpec {
    pub span: Span,
    pub templates: Vec<TemplateSpec>,
    pub routes: Vec<RouteSpec>,
}

#[derive(Default)]
pub struct RouteSpec {
    pub span: Span,
    pub host: Patterns,
    pub path: Patterns,
    pub method: Patterns,
    pub when: PatternMap,
    pub exempt: Flag,
    pub refuse: Flag,
    pub cost: Option<At<CostSpec>>,
    pub templates: Vec<TemplateSpec>,
    pub domain: Text,
}

#[derive(Default)]
pub struct TemplateSpec {
    pub span: Span,
    pub descriptor: Text,
    pub unless: Vec<At<String>>,
    pub cost: Option<At<CostSpec>>,
    pub estimate: Option<At<CostSpec>>,
}

pub enum CostSpec {
    Fixed(u64),
    /// Each field with its weight.
    Sum(Vec<(At<String>, At<f64>)>),
}

/// One that is written as a text, and not as a map.
impl From<At<String>> for TemplateSpec {
    fn from(text: At<String>) -> Self {
        Self { span: text.span, descriptor: Some(text), ..Self::default() }
    }
}

#[derive(Default)]
pub struct ForwardAuthSpec {
    pub span: Span,
    pub templates: Vec<TemplateSpec>,
    pub deny_status: Number,
    pub trusted_hops: Number,
}

#[derive(Default)]
pub struct RuleSpec {
    pub span: Span,
    pub key: Text,
    pub value: Text,
    pub limits: Vec<LimitSpec>,
    pub rules: Vec<RuleSpec>,
    pub extras: Option<Box<RuleExtras>>,
}

#[derive(Default)]
pub struct RuleExtras {
    pub regex: Text,
    pub cidr: Vec<At<String>>,
    pub share_threshold: Flag,
    pub ipv4_prefix: Number,
    pub ipv6_prefix: Number,
    pub plans: Vec<PlanSpec>,
    pub exempt: Flag,
    pub shadow_mode: Flag,
    pub quota_mode: Flag,
    pub detailed_metric: Flag,
    pub value_to_metric: Flag,
    pub metadata: Option<Metadata>,
}

pub struct PlanSpec {
    pub name: At<String>,
    pub limits: Vec<LimitSpec>,
}

#[derive(Default)]
pub struct LimitSpec {
    pub span: Span,
    pub requests_per_unit: Number,
    pub unit: Text,
    pub name: Text,
    pub algorithm: Text,
    pub burst: Number,
    /// Whether the source has no `timezone`, so that advice to set it would be useless.
    pub lacks_timezone_field: bool,
    pub extras: Option<Box<LimitExtras>>,
}

#[derive(Default)]
pub struct LimitExtras {
    pub unit_multiplier: Number,
    pub unlimited: Flag,
    pub replaces: Vec<ReplacesSpec>,
    pub max_delay: Text,
    pub soft_percent: Number,
    pub timezone: Text,
    pub count_rejected: Text,
    pub postpaid: Flag,
    pub reserve: Flag,
    pub dry_run: Flag,
    pub on_reject: Text,
    pub metered: Flag,
    pub notify_at: Vec<At<u64>>,
    pub count_by: Keys,
    pub lockout: Vec<At<String>>,
    pub forgive_after: Text,
    pub max_in_flight: Number,
    pub lease: Text,
    pub fair_by: Text,
}

/// All of a file's specs are held at once, so the fields that few have take no room until one is written.
/// They are reached as the spec's own.
macro_rules! has_extras {
    ($spec:ty, $extras:ty) => {
        impl Deref for $spec {
            type Target = $extras;

            fn deref(&self) -> &$extras {
                static ABSENT: LazyLock<$extras> = LazyLock::new(Default::default);
                self.extras.as_deref().unwrap_or_else(|| &ABSENT)
            }
        }

        impl DerefMut for $spec {
            fn deref_mut(&mut self) -> &mut $extras {
                self.extras.get_or_insert_default()
            }
        }
    };
}

has_extras!(RuleSpec, RuleExtras);
has_extras!(LimitSpec, LimitExtras);

#[derive(Default)]
pub struct ReplacesSpec {
    pub span: Span,
    pub name: Text,
}
