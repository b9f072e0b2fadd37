//! How the latest attempt to load rules went, and what the latest reloads changed.

use std::collections::VecDeque;

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::{Change, ChangeSource, RuleDiff, rules_hash};
use crate::engine::{
    clock,
    rules::{Problems, RuleSet},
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
    pub fn succeeded(&self, rules_hash: &str, diff: &RuleDiff, warnings: Vec<String>) {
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
            });
        }
        reloads.last = LastReload { loaded_at: Some(time), warnings, ..LastReload::default() };
    }

    /// Trying the same broken rules again is no further change.
    pub fn failed(&self, problems: &Problems) {
        let mut reloads = self.lock();
        let time = clock::wall().to_timestamp();
        let errors: Vec<_> = problems.lines().collect();
        if errors != reloads.last.errors {
            let details: Vec<_> = errors.iter().take(MAX_ERRORS_SHOWN).cloned().collect();
            reloads.failures.truncate(MAX_RELOADS - 1);
            reloads.failures.push_front(Change {
                time,
                source: ChangeSource::FailedReload { replicas: Vec::new() },
                summary: "the rules in force are kept".to_owned(),
                more: errors.len() - details.len(),
                details,
                rules: Vec::new(),
            });
        }
        reloads.last.failed_at = Some(time);
        reloads.last.errors = errors;
    }
}
