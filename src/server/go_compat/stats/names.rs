//! The Go service's names for limits: `domain.key_value.key`.

use std::{borrow::Cow, iter, sync::LazyLock};

use regex::{Captures, Regex};
use smallvec::SmallVec;

use crate::engine::{
    descriptor::Part,
    rules::{Match, Matcher, Rule, RuleSet},
};

/// Stands for the values that are past the cap, or too long.
pub(super) const OVERFLOW: &str = "overflow";

pub(super) const RESPONSE_TIME: &str = "ratelimit_server.ShouldRateLimit.response_time";

/// Of a name with text from a call.
const MAX_NAME_BYTES: usize = 512;

/// A level's key, and the value that follows it.
type NameLevel<'a> = (&'a [u8], Option<&'a [u8]>);

/// A rule's name as it is, before it is made fit for a metric.
pub fn full_key(rules: &RuleSet, rule: &Rule) -> String {
    let levels = ancestors(rules, rule).into_iter().map(name_level);
    NameBuilder { replace_dots: false }.join(rule.domain.as_bytes(), levels)
}

pub(super) struct NameBuilder {
    pub replace_dots: bool,
}

impl NameBuilder {
    /// Also tells whether the rule asks for callers' values; the name then has [`OVERFLOW`] for them.
    pub fn of_rule(&self, rules: &RuleSet, rule: &Rule) -> (String, bool) {
        let ancestors = ancestors(rules, rule);
        let levels = ancestors.iter().map(|level| {
            if shows_caller(level, rule) {
                (level.key.as_bytes(), Some(OVERFLOW.as_bytes()))
            } else {
                name_level(level)
            }
        });
        let name = clean(self.join(rule.domain.as_bytes(), levels));
        (name, ancestors.iter().any(|level| shows_caller(level, rule)))
    }

    /// `None` if it would be too long.
    pub fn of_caller(&self, rules: &RuleSet, found: &Match<'_>) -> Option<String> {
        let ancestors = ancestors(rules, found.rule);
        // Only in this case does the Go service write `key_` for an empty value.
        let shows_empty = found.rule.detailed_metric && !ancestors.iter().any(|level| level.share_threshold);
        let levels = ancestors.iter().zip(found.subject.iter()).map(|(level, part)| {
            let value = Some(&*part.value).filter(|value| shows_empty || !value.is_empty());
            if shows_caller(level, found.rule) { (part.key, value) } else { name_level(level) }
        });
        self.join_bounded(found.rule.domain.as_bytes(), levels)
    }

    /// For what matched no rule, so that nothing asked for its values. `None` if it would be too long.
    pub fn of_keys(&self, domain: &[u8], subject: &[Part<'_>]) -> Option<String> {
        self.join_bounded(domain, subject.iter().map(|part| (part.key, None)))
    }

    fn join_bounded<'a>(
        &self,
        domain: &[u8],
        levels: impl Iterator<Item = NameLevel<'a>> + Clone,
    ) -> Option<String> {
        let bytes: usize =
            levels.clone().map(|(key, value)| key.len() + value.map_or(0, <[u8]>::len) + 2).sum();
        (domain.len() + bytes <= MAX_NAME_BYTES)
            .then(|| clean(self.join(domain, levels)))
            .filter(|name| name.len() <= MAX_NAME_BYTES)
    }

    fn join<'a>(&self, domain: &[u8], levels: impl Iterator<Item = NameLevel<'a>>) -> String {
        let mut name = String::from_utf8_lossy(domain).into_owned();
        for (key, value) in levels {
            for (separator, text) in iter::once(('.', key)).chain(value.map(|value| ('_', value))) {
                let text = String::from_utf8_lossy(text);
                name.push(separator);
                name.push_str(&if self.replace_dots { text.replace('.', "_").into() } else { text });
            }
        }
        name
    }
}

/// From the root down to `rule`.
fn ancestors<'a>(rules: &'a RuleSet, rule: &'a Rule) -> SmallVec<[&'a Rule; 4]> {
    let mut ancestors: SmallVec<_> =
        iter::successors(Some(rule), |rule| rules.rules().get(rule.parent()?)).collect();
    ancestors.reverse();
    ancestors
}

fn name_level(level: &Rule) -> NameLevel<'_> {
    (level.key.as_bytes(), Some(level.matcher.text().as_bytes()).filter(|text| !text.is_empty()))
}

fn shows_caller(level: &Rule, last: &Rule) -> bool {
    (level.value_to_metric || last.detailed_metric)
        && !level.share_threshold
        && !matches!(level.matcher, Matcher::Exact(_))
}

/// Replaces what would end a name or a line, and the dots of an IPv4 address.
pub(super) fn clean(name: String) -> String {
    static UNFIT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[:|\p{Cc}\u{2028}\u{2029}]").expect("the pattern is valid")
    });
    let replace = |found: &Captures<'_>| found[0].replace(|letter: char| !letter.is_ascii_digit(), "_");
    match UNFIT.replace_all(&name, replace) {
        Cow::Owned(cleaned) => cleaned,
        Cow::Borrowed(_) => name,
    }
}
