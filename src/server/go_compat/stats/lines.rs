//! One StatsD or DogStatsD line.

use std::fmt::Display;

use regex::Captures;

use super::{Count, names::RESPONSE_TIME};
use crate::server::settings::{Rewrite, StatsdProtocol, Tag, TelemetrySettings};

pub struct Format {
    datadog: bool,
    /// Sorted.
    tags: Vec<Tag>,
    rewrites: Vec<Rewrite>,
}

impl Format {
    pub fn new(settings: &TelemetrySettings) -> Self {
        let clean =
            |text: &str| text.replace(|letter: char| ".:|".contains(letter) || letter.is_control(), "_");
        let given = settings.statsd_tags.iter().filter(|(_, value)| !value.is_empty());
        let mut tags: Vec<_> = given.map(|(key, value)| (clean(key), clean(value))).collect();
        tags.sort();
        let datadog = settings.statsd_protocol == StatsdProtocol::Dogstatsd;
        Self { datadog, tags, rewrites: settings.dogstatsd_rewrite.clone() }
    }

    pub fn counter(&self, count: &Count, increase: u64) -> String {
        // Each of these starts a tag, or ends a name, for some StatsD server.
        let unfit =
            |letter: char| count.from_callers && (",;#=[]".contains(letter) || letter.is_whitespace());
        self.line(&count.name.replace(unfit, "_"), format_args!("{increase}|c"))
    }

    pub fn response_time(&self, millis: usize, sample_rate: f64) -> String {
        let rate = if sample_rate < 1.0 { format!("|@{sample_rate}") } else { String::new() };
        self.line(RESPONSE_TIME, format_args!("{millis}|ms{rate}"))
    }

    fn line(&self, name: &str, value: impl Display) -> String {
        if !self.datadog {
            let tags: String = self.tags.iter().map(|(key, value)| format!(".__{key}={value}")).collect();
            return format!("{name}{tags}:{value}\n");
        }
        let mut tags: Vec<_> = self.tags.iter().map(|(key, value)| format!("{key}:{value}")).collect();
        let rewrite = self.rewrites.iter().find_map(|rule| Some((rule, rule.pattern.captures(name)?)));
        let renamed = rewrite.map(|(rule, groups)| {
            tags.extend(rule.tags.iter().map(|(key, value)| format!("{key}:{}", expand(value, &groups))));
            expand(&rule.name, &groups)
        });
        let marker = if tags.is_empty() { "" } else { "|#" };
        format!("{}:{value}{marker}{}\n", renamed.as_deref().unwrap_or(name), tags.join(","))
    }
}

fn expand(template: &str, groups: &Captures<'_>) -> String {
    let mut text = String::new();
    groups.expand(template, &mut text);
    text.replace(',', "_")
}
