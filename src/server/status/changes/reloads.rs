//! How the latest attempt to load rules went, and what the latest reloads changed.

use std::collections::{BTreeMap, HashSet, VecDeque};

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::{Change, ChangeSource, RuleDiff, rules_hash};
use crate::engine::{
    clock,
    rules::{Broken, Problems, RuleSet, quoted},
};

const MAX_RELOADS: usize = 100;
const MAX_ERRORS_SHOWN: usize = 5;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LastReload {
    /// When the rules in force were loaded.
    pub loaded_at: Option<Timestamp>,
    /// When newer ones were refused, and why.
    pub failed_at: Option<Timestamp>,
    pub errors: Vec<String>,
    /// About the rules in force.
    pub warnings: Vec<String>,
    /// Those of them that are about one domain.
    #[serde(skip)]
    pub warnings_by_domain: BTreeMap<String, Vec<String>>,
    /// In the order of their names. `errors` has their errors too.
    #[serde(default)]
    pub broken: Vec<BrokenDomain>,
}

/// A domain whose newest rules were refused.
#[derive(Clone, Serialize, Deserialize)]
pub struct BrokenDomain {
    pub domain: String,
    /// When these errors were first found.
    pub since: Timestamp,
    pub errors: Vec<String>,
    /// Whether its last good rules are in force.
    pub has_rules: bool,
    /// Whether a replica that started now would fail for it.
    pub prevents_start: bool,
}

pub struct ReloadLog(Mutex<Reloads>);

struct Reloads {
    last: LastReload,
    rules_hash: String,
    /// The newest first.
    changes: VecDeque<Change>,
    /// Likewise. They are kept apart, so that many failures push out no change.
    failures: VecDeque<Change>,
}

impl Default for ReloadLog {
    fn default() -> Self {
        let rules_hash = rules_hash(&RuleSet::default());
        Self(Mutex::new(Reloads {
            last: LastReload::default(),
            rules_hash,
            changes: VecDeque::new(),
            failures: VecDeque::new(),
        }))
    }
}

impl ReloadLog {
    fn lock(&self) -> MutexGuard<'_, Reloads> {
        self.0.lock()
    }

    pub fn last(&self) -> LastReload {
        self.lock().last.clone()
    }

    /// Of the rules in force.
    pub fn rules_hash(&self) -> String {
        self.lock().rules_hash.clone()
    }

    /// The newest first. They name no replica.
    pub fn changes(&self, most: usize) -> Vec<Change> {
        self.lock().changes.iter().take(most).cloned().collect()
    }

    /// The reloads that failed, likewise.
    pub fn failures(&self, most: usize) -> Vec<Change> {
        self.lock().failures.iter().take(most).cloned().collect()
    }

    /// The first rules are no change, and neither are rules that mean the same as those before.
    pub fn succeeded(&self, rules_hash: &str, diff: &RuleDiff) {
        let mut reloads = self.lock();
        let time = clock::wall().to_timestamp();
        let previous_hash = std::mem::replace(&mut reloads.rules_hash, rules_hash.to_owned());
        if reloads.last.loaded_at.is_some() && previous_hash != rules_hash {
            let RuleDiff { added, changed, removed, more, .. } = *diff;
            let rules_hash = rules_hash.to_owned();
            let replicas = Vec::new();
            reloads.changes.truncate(MAX_RELOADS - 1);
            reloads.changes.push_front(Change {
                time,
                source: ChangeSource::Reload { rules_hash, previous_hash, added, changed, removed, replicas },
                summary: diff.summary(),
                details: diff.lines.iter().map(|line| line.text.clone()).collect(),
                more,
                rules: diff.lines.iter().filter_map(|line| line.rule.clone()).collect(),
                by_domain: diff.by_domain.clone(),
            });
        }
        reloads.last.loaded_at = Some(time);
    }

    /// Notes the warnings about the rules in force, each with its domain if it has one.
    pub fn warned(&self, warnings: Vec<(Option<&str>, String)>) {
        let last = &mut self.lock().last;
        last.warnings_by_domain.clear();
        for (domain, line) in warnings.iter().filter_map(|(domain, line)| Some(((*domain)?, line))) {
            last.warnings_by_domain.entry(domain.to_owned()).or_default().push(line.clone());
        }
        last.warnings = warnings.into_iter().map(|(_, line)| line).collect();
    }

    /// Notes which domains are broken now, and returns those whose errors are news.
    pub fn broke<'a>(&self, broken: &'a [Broken]) -> Vec<&'a Broken> {
        let mut reloads = self.lock();
        let time = clock::wall().to_timestamp();
        let before = std::mem::take(&mut reloads.last.broken);
        let mut news = Vec::new();
        for entry @ &Broken { has_rules, prevents_start, .. } in broken {
            let domain = entry.domain.to_string();
            let errors: Vec<_> = entry.errors.lines().collect();
            let place = before.binary_search_by(|old| old.domain.cmp(&domain)).ok();
            let known = place.map(|place| &before[place]).filter(|old| old.errors == errors);
            if known.is_none() {
                let state = if has_rules { "stays on its last good rules" } else { "has no rules in force" };
                reloads.add_failure(
                    time,
                    Some(domain.clone()),
                    format!("{} {state}", quoted(&domain)),
                    &errors,
                );
                news.push(entry);
            }
            let since = known.map_or(time, |old| old.since);
            reloads.last.broken.push(BrokenDomain { domain, since, errors, has_rules, prevents_start });
        }
        let last = &mut reloads.last;
        let mut seen = HashSet::new();
        last.failed_at = last.broken.iter().map(|it| it.since).max();
        last.errors =
            last.broken.iter().flat_map(|it| &it.errors).filter(|it| seen.insert(*it)).cloned().collect();
        news
    }

    /// Notes that all rules were refused. Trying the same broken rules again is no further change.
    pub fn failed(&self, problems: &Problems) {
        let mut reloads = self.lock();
        let time = clock::wall().to_timestamp();
        let errors: Vec<_> = problems.lines().collect();
        if errors != reloads.last.errors {
            reloads.add_failure(time, None, "the rules in force are kept".to_owned(), &errors);
        }
        reloads.last.failed_at = Some(time);
        reloads.last.errors = errors;
    }
}

impl Reloads {
    fn add_failure(&mut self, time: Timestamp, domain: Option<String>, summary: String, errors: &[String]) {
        let details: Vec<_> = errors.iter().take(MAX_ERRORS_SHOWN).cloned().collect();
        self.failures.truncate(MAX_RELOADS - 1);
        self.failures.push_front(Change {
            time,
            source: ChangeSource::FailedReload { domain, replicas: Vec::new() },
            summary,
            more: errors.len() - details.len(),
            details,
            rules: Vec::new(),
            by_domain: BTreeMap::new(),
        });
    }
}
