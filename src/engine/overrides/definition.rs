//! An override as its writer states it, checked as far as that needs no rules.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{check_id, condition::Conditions};
use crate::engine::{
    algorithm::{Limit, MAX_LIMIT},
    clock::Moment,
    rules::{choose_from, quoted},
};

pub const MAX_JSON_BYTES: usize = 4_096;

const FIELDS: [&str; 14] = [
    "domain",
    "match",
    "rule",
    "limit",
    "plan",
    "anchor",
    "requests_per_unit",
    "burst",
    "max_in_flight",
    "add",
    "folded",
    "mode",
    "until",
    "reason",
];

/// What the admin API adds when it shows one, so that what was read can be written back.
const SHOWN_ONLY: [&str; 5] = ["id", "written", "no_effect", "warning", "effect"];

/// A change of limits for some callers or rules, in the JSON that the service's admin API takes.
///
/// ```
/// use ratelimitd::{Descriptor, Limiter, Override, Rules};
///
/// let limiter = Limiter::new(Rules::from_yaml("{domain: shop}")?);
/// let block = Override::from_json(r#"{"domain": "shop", "match": "user=eve", "mode": "block"}"#)?;
/// limiter.set_override("eve", block)?;
/// assert!(!limiter.check("shop", &[Descriptor::new([("user", "eve")])]).admitted);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Override {
    pub(crate) fields: OverrideFields,
    pub(crate) conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OverrideFields {
    pub domain: String,
    #[serde(rename = "match", skip_serializing_if = "Option::is_none")]
    pub entries: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub anchor: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests_per_unit: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub burst: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_in_flight: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub add: Option<u64>,
    /// The `add` of several grants, by their ids.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folded: Option<BTreeMap<String, u64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<OverrideMode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OverrideMode {
    Block,
    Shadow,
    Off,
}

/// Why an override was not written.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct OverrideError(pub(crate) OverrideCause);

#[derive(Debug, thiserror::Error)]
pub enum OverrideCause {
    #[error("{0:#}")]
    Invalid(anyhow::Error),
    #[error(
        "the number of overrides is limited to {0}; remove some, or fold old grants with `ratelimitd overrides fold`"
    )]
    TooMany(usize),
    #[error("the override is not as `If-Match` or `If-None-Match` expects; read it again")]
    Changed,
    #[error("the id `{0}` is taken in a domain that this token may not change; choose another")]
    Taken(String),
    /// It would change a grant in a way that is unlikely to be meant.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}, so the change may not be stored; send it again")]
    Unavailable(anyhow::Error),
    #[error("the change may not be stored: {0:#}")]
    File(anyhow::Error),
}

impl OverrideMode {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Block => "block",
            Self::Shadow => "shadow",
            Self::Off => "off",
        }
    }
}

impl Override {
    /// Reads one JSON object. Whether the rules have what it names is checked when it is set.
    pub fn from_json(text: &str) -> Result<Self, OverrideError> {
        let read = Self::object_in(text.as_bytes()).and_then(Self::from_object);
        read.map_err(|error| OverrideError(OverrideCause::Invalid(error)))
    }

    pub(crate) fn object_in(text: &[u8]) -> anyhow::Result<Map<String, Value>> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        serde_json::from_slice(text).context("an override must be a JSON object")
    }

    pub(crate) fn from_object(mut object: Map<String, Value>) -> anyhow::Result<Self> {
        const TIME: &str = "a time with its offset, such as \"2027-01-01T00:00:00Z\"";
        const NUMBER: &str = "a whole number, 0 or more";
        let is_known = |name: &str| FIELDS.contains(&name) || SHOWN_ONLY.contains(&name);
        if let Some(name) = object.keys().find(|name| !is_known(name)) {
            bail!("unknown field {}; {}", quoted(name), choose_from(name, &FIELDS));
        }
        let object = &mut object;
        Self::new(OverrideFields {
            domain: take(object, "domain", "text")?.context("an override needs a `domain`")?,
            entries: take(object, "match", "text, such as \"customer=c1\"")?,
            rule: take(object, "rule", "text")?,
            limit: take(object, "limit", "a limit's name")?,
            plan: take(object, "plan", "text")?,
            anchor: take(object, "anchor", TIME)?,
            requests_per_unit: take(object, "requests_per_unit", NUMBER)?,
            burst: take(object, "burst", NUMBER)?,
            max_in_flight: take(object, "max_in_flight", NUMBER)?,
            add: take(object, "add", NUMBER)?,
            folded: take(object, "folded", "a map from the ids of grants to their `add`")?,
            mode: take(object, "mode", "\"block\", \"shadow\" or \"off\"")?,
            until: take(object, "until", TIME)?,
            reason: take(object, "reason", "text")?,
        })
    }

    pub(crate) fn new(fields: OverrideFields) -> anyhow::Result<Self> {
        let OverrideFields { entries, rule, limit, plan, anchor, until, .. } = &fields;
        for (name, text) in [("match", entries), ("rule", rule), ("limit", limit), ("plan", plan)] {
            ensure!(text.as_ref().is_none_or(|text| !text.is_empty()), "`{name}` is empty");
        }
        ensure!(
            entries.is_some() || rule.is_some() || limit.is_some(),
            "an override needs `match`, `rule` or `limit`, to say where it applies"
        );
        ensure!(
            fields.effects().next().is_some(),
            "this override changes nothing; give it a `plan`, an `anchor`, a number or a `mode`"
        );
        check_grants(&fields)?;
        for (name, time) in [("anchor", anchor), ("until", until)] {
            let in_range = time.is_none_or(|time| Moment::from_timestamp(time).is_some());
            ensure!(in_range, "`{name}` must be in the years 1970 to 2199");
        }
        ensure!(fields.json().len() <= MAX_JSON_BYTES, "an override is limited to {MAX_JSON_BYTES} bytes");
        let conditions = entries.as_deref().map(Conditions::read).transpose().context("in `match`")?;
        Ok(Self { conditions: conditions.unwrap_or_default(), fields })
    }

    pub(crate) fn until(&self) -> Option<Moment> {
        self.fields.until.and_then(Moment::from_timestamp)
    }

    pub(crate) fn has_ended(&self, now: Moment) -> bool {
        self.until().is_some_and(|until| until <= now)
    }

    pub(super) fn applies_as(&self, other: &Self) -> bool {
        let [ours, theirs] = [&self.fields, &other.fields].map(|it| (&it.domain, &it.rule, &it.limit));
        ours == theirs && self.conditions == other.conditions
    }
}

fn check_grants(fields: &OverrideFields) -> anyhow::Result<()> {
    ensure!(
        !fields.has_grants() || fields.limit.is_some(),
        "`add` needs a `limit`, to say which one it adds to"
    );
    let mut amounts = fields.add.iter().chain(fields.folded.iter().flat_map(BTreeMap::values));
    ensure!(
        amounts.all(|amount| *amount <= MAX_LIMIT),
        "`add` is out of range; use a number up to {MAX_LIMIT} (2^50)"
    );
    let Some(folded) = &fields.folded else { return Ok(()) };
    ensure!(
        fields.effects().count() == 1 && fields.until.is_none(),
        "`folded` does not go with `until`, or with another field that changes something"
    );
    folded.keys().try_for_each(|id| check_id(id)).context("in `folded`")
}

/// `null` is the same as absent.
fn take<T: DeserializeOwned>(
    object: &mut Map<String, Value>,
    name: &str,
    expected: &str,
) -> anyhow::Result<Option<T>> {
    let value = object.remove(name).unwrap_or_default();
    Option::deserialize(&value)
        .map_err(|_| anyhow!("`{name}` must be {expected}, not {}", quoted(&value.to_string())))
}

impl OverrideFields {
    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("text, numbers and times are valid JSON")
    }

    /// Only those that say where it applies.
    pub fn only_place(&self) -> Self {
        let Self { domain, entries, rule, limit, .. } = self;
        Self {
            domain: domain.clone(),
            entries: entries.clone(),
            rule: rule.clone(),
            limit: limit.clone(),
            ..Self::default()
        }
    }

    /// Whether it is a grant, or has some folded into it.
    pub fn has_grants(&self) -> bool {
        self.add.is_some() || self.folded.is_some()
    }

    /// Whether it changes something in another way than by adding to it.
    pub fn does_more_than_grant(&self) -> bool {
        !self.has_grants() || self.effects().count() > 1
    }

    /// The number that replaces this limit's own, if there is one.
    pub fn rate_for(&self, limit: &Limit) -> Option<u64> {
        if limit.is_concurrency() { self.max_in_flight } else { self.requests_per_unit }
    }

    /// The fields that change something, with their values.
    pub fn effects(&self) -> impl Iterator<Item = (&'static str, String)> {
        let number = |number: Option<u64>| number.map(|number| number.to_string());
        let in_words = |folded: &BTreeMap<String, u64>| {
            let sum: u128 = folded.values().copied().map(u128::from).sum();
            format!("{} grants that add {sum}", folded.len())
        };
        let effects = [
            ("mode", self.mode.map(|mode| mode.name().to_owned())),
            ("plan", self.plan.clone()),
            ("anchor", self.anchor.map(|anchor| anchor.to_string())),
            ("requests_per_unit", number(self.requests_per_unit)),
            ("burst", number(self.burst)),
            ("max_in_flight", number(self.max_in_flight)),
            ("add", number(self.add)),
            ("folded", self.folded.as_ref().map(in_words)),
        ];
        effects.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }

    /// Such as `plan pro, burst 20`.
    pub fn effects_in_words(&self) -> String {
        self.effects().map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>().join(", ")
    }
}
