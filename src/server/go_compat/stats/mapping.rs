//! From a figure's StatsD name to its name and labels in Prometheus.

use std::{borrow::Cow, fmt::Write};

use tracing::warn;

use super::{
    hits::{REFUNDS, STATS},
    mapping_file::{MappingFile, MetricKind},
    names::RESPONSE_TIME,
};
use crate::server::settings::TelemetrySettings;

const HELP: &str = "As envoyproxy/ratelimit counts it.";
const DEFAULT_BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

pub enum Mapping {
    /// The Go service's own.
    BuiltIn {
        in_milliseconds: bool,
    },
    File(MappingFile),
}

/// What a figure is in Prometheus.
pub struct MappedMetric<'a> {
    pub name: String,
    /// As they stand between the braces.
    pub labels: String,
    pub help: &'a str,
    /// What the figure is multiplied by. A time is in milliseconds before that.
    pub scale: f64,
    /// A time without them is a summary.
    pub buckets: Option<&'a [f64]>,
}

impl Mapping {
    /// Like the Go service, we go on limiting if the file is of no use.
    pub fn new(settings: &TelemetrySettings) -> Self {
        let file = settings.compat_mapping.as_ref().and_then(|path| {
            let complain = |error: &anyhow::Error| {
                let file = path.display();
                let error = format!("{error:#}");
                warn!(%file, error, "cannot use the mapping file, so metrics have their default names");
            };
            MappingFile::read(path).inspect_err(complain).ok()
        });
        file.map_or(Self::BuiltIn { in_milliseconds: settings.compat_milliseconds }, Self::File)
    }

    /// `None` if it is dropped.
    pub fn apply(&self, name: &str, kind: MetricKind) -> Option<MappedMetric<'_>> {
        let file = match *self {
            Self::BuiltIn { in_milliseconds } => return Some(built_in(name, in_milliseconds)),
            Self::File(ref file) => file,
        };
        let Some((rule, groups)) = file.find(name, kind) else {
            return Some(MappedMetric { buckets: buckets(file.unmapped_buckets()), ..metric(name, []) });
        };
        let expand = |template: &str| {
            let mut text = String::new();
            groups.expand(template, &mut text);
            text
        };
        let labels = rule.labels.iter().map(|(label, template)| (&**label, expand(template).into()));
        let mapped = MappedMetric {
            help: if rule.help.is_empty() { HELP } else { &rule.help },
            scale: rule.scale,
            buckets: buckets(rule.buckets.as_deref()),
            ..metric(&expand(rule.name.as_ref()?), labels)
        };
        // A second family under one of our own names would spoil the whole page.
        let is_ours = ["ratelimitd_", "process_"].iter().any(|start| mapped.name.starts_with(start));
        (!is_ours && !mapped.name.is_empty()).then_some(mapped)
    }
}

fn buckets(configured: Option<&[f64]>) -> Option<&[f64]> {
    configured.map(|configured| if configured.is_empty() { &DEFAULT_BUCKETS } else { configured })
}

fn built_in(name: &str, in_milliseconds: bool) -> MappedMetric<'static> {
    let method = [("grpc_method", "ShouldRateLimit".into())];
    let of_limit = name.strip_prefix("ratelimit.service.rate_limit.").and_then(|rest| rest.rsplit_once('.'));
    if let Some((limit, stat)) = of_limit.filter(|(_, stat)| STATS.contains(stat) && *stat != REFUNDS) {
        let levels = ["domain", "key1", "key2"].into_iter().zip(limit.split('.').map(Cow::from));
        metric(&format!("ratelimit_service_rate_limit_{stat}"), levels)
    } else if let Some(error) = name.strip_prefix("ratelimit.service.call.should_rate_limit.") {
        metric("ratelimit_service_should_rate_limit_error", [("err_type", error.into())])
    } else if name == RESPONSE_TIME {
        let scale = if in_milliseconds { 1.0 } else { 0.001 };
        let buckets = Some(&DEFAULT_BUCKETS[..]);
        MappedMetric { scale, buckets, ..metric("ratelimit_service_response_time_seconds", method) }
    } else if name.starts_with("ratelimit_server.") {
        metric("ratelimit_service_total_requests", method)
    } else {
        metric(name, [])
    }
}

/// An empty label is the same series as none, so it is left out.
fn metric<'a>(
    name: &str,
    labels: impl IntoIterator<Item = (&'a str, Cow<'a, str>)>,
) -> MappedMetric<'static> {
    let mut written = String::new();
    for (label, value) in labels.into_iter().filter(|(_, value)| !value.is_empty()) {
        let comma = if written.is_empty() { "" } else { "," };
        let _ = write!(written, "{comma}{label}=\"{}\"", escape(&value).replace('"', "\\\""));
    }
    MappedMetric { name: metric_name(name), labels: written, help: HELP, scale: 1.0, buckets: None }
}

pub fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('\n', r"\n")
}

/// As statsd_exporter makes one: each other character becomes `_`, and so does a run of dashes.
fn metric_name(text: &str) -> String {
    let mut name =
        String::from(if text.starts_with(|first: char| first.is_ascii_digit()) { "_" } else { "" });
    let mut previous = None;
    for letter in text.chars() {
        if previous.replace(letter) != Some('-') || letter != '-' {
            name.push(if letter.is_ascii_alphanumeric() { letter } else { '_' });
        }
    }
    name
}
