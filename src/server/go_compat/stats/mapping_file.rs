//! Reads statsd_exporter's mapping file, and finds the rule for a name. Other fields are ignored, as they are there.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, ensure};
use regex::{Captures, Regex};
use serde::Deserialize;

pub struct MappingFile {
    /// In the order in which they are tried.
    rules: Vec<MappingRule>,
    defaults: MappingFields,
}

pub struct MappingRule {
    pattern: Regex,
    kind: Option<MetricKind>,
    /// `None` drops the figure. Here and in the labels, `$1` is the pattern's first group.
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub help: String,
    pub scale: f64,
    /// `None` for a summary, and empty for a histogram with the usual buckets.
    pub buckets: Option<Vec<f64>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MetricKind {
    Counter,
    Gauge,
    #[serde(alias = "timer")]
    Observer,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MappingDocument {
    defaults: Option<MappingFields>,
    mappings: Option<Vec<MappingFields>>,
}

/// Those of a mapping, and of the defaults.
#[derive(Default, Deserialize)]
#[serde(default)]
struct MappingFields {
    #[serde(rename = "match")]
    pattern: String,
    match_type: Option<MatchType>,
    match_metric_type: Option<MetricKind>,
    action: Option<MappingAction>,
    name: String,
    labels: Option<BTreeMap<String, String>>,
    help: String,
    scale: Option<f64>,
    observer_type: Option<ObserverType>,
    timer_type: Option<ObserverType>,
    histogram_options: Option<HistogramOptions>,
    buckets: Option<Vec<f64>>,
    glob_disable_ordering: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum MatchType {
    Glob,
    Regex,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum MappingAction {
    Map,
    Drop,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ObserverType {
    Histogram,
    Summary,
}

#[derive(Deserialize)]
struct HistogramOptions {
    buckets: Option<Vec<f64>>,
}

impl MappingFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path)?;
        let mut tree: serde_yaml::Value = serde_yaml::from_str(text.trim_start_matches('\u{feff}'))?;
        tree.apply_merge()?;
        // From text again, since only then may a label's value be written as a number.
        let document: Option<MappingDocument> = serde_yaml::from_str(&serde_yaml::to_string(&tree)?)?;
        let MappingDocument { defaults, mappings } = document.unwrap_or_default();
        let defaults = defaults.unwrap_or_default();
        let mut mappings = mappings.unwrap_or_default();
        defaults.check_buckets()?;
        // Globs come before regexes. Without ordering, a word comes before a `*`.
        mappings.sort_by_cached_key(|fields| {
            let is_regex = fields.is_regex(&defaults);
            let stars = fields.pattern.split('.').map(|part| part == "*");
            (is_regex, stars.filter(|_| defaults.glob_disable_ordering && !is_regex).collect::<Vec<_>>())
        });
        let rule = |fields: &MappingFields| {
            fields.rule(&defaults).with_context(|| format!("in the mapping for {:?}", fields.pattern))
        };
        Ok(Self { rules: mappings.iter().map(rule).collect::<Result<_>>()?, defaults })
    }

    pub fn find<'a>(&self, name: &'a str, kind: MetricKind) -> Option<(&MappingRule, Captures<'a>)> {
        let applies =
            |rule: &&MappingRule| rule.kind.is_none_or(|it| it == kind) && rule.pattern.is_match(name);
        let rule = self.rules.iter().find(applies)?;
        Some((rule, rule.pattern.captures(name)?))
    }

    /// Like [`MappingRule::buckets`].
    pub fn unmapped_buckets(&self) -> Option<&[f64]> {
        self.defaults.histogram(&self.defaults)
    }
}

impl MappingFields {
    fn rule(&self, defaults: &Self) -> Result<MappingRule> {
        let drops = self.action == Some(MappingAction::Drop);
        ensure!(!self.pattern.is_empty() && (drops || !self.name.is_empty()), "it needs `match` and `name`");
        let labels = self.labels.clone().unwrap_or_default();
        for label in labels.keys() {
            let is_word = label.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
            let begins_well =
                label.starts_with(|first: char| !first.is_ascii_digit()) && !label.starts_with("__");
            ensure!(is_word && begins_well && label != "le", "{label:?} cannot be a label's name");
        }
        let scale = self.scale.unwrap_or(1.0);
        ensure!(scale.is_finite() && scale >= 0.0, "`scale` cannot be {scale}");
        self.check_buckets()?;
        let pattern = if self.is_regex(defaults) {
            Regex::new(&self.pattern)
        } else {
            Regex::new(&format!("^{}$", regex::escape(&self.pattern).replace(r"\*", "([^.]*)")))
        };
        Ok(MappingRule {
            pattern: pattern?,
            kind: self.match_metric_type,
            name: (!drops).then(|| self.name.clone()),
            labels,
            help: self.help.clone(),
            scale,
            buckets: self.histogram(defaults).map(Vec::from),
        })
    }

    fn is_regex(&self, defaults: &Self) -> bool {
        self.match_type.or(defaults.match_type) == Some(MatchType::Regex)
    }

    fn histogram<'a>(&'a self, defaults: &'a Self) -> Option<&'a [f64]> {
        let kind = [self, defaults].iter().find_map(|fields| fields.observer_type.or(fields.timer_type));
        let buckets = self.configured_buckets().or(defaults.configured_buckets());
        (kind == Some(ObserverType::Histogram)).then(|| buckets.unwrap_or_default())
    }

    fn configured_buckets(&self) -> Option<&[f64]> {
        let options = self.histogram_options.as_ref().and_then(|options| options.buckets.as_deref());
        options.or(self.buckets.as_deref()).filter(|buckets| !buckets.is_empty())
    }

    fn check_buckets(&self) -> Result<()> {
        ensure!(
            self.configured_buckets().unwrap_or_default().is_sorted_by(|a, b| a < b),
            "`buckets` must increase"
        );
        Ok(())
    }
}
