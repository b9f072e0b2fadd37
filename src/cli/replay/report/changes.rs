//! The part of the report that `--against` adds.

use std::{cmp::Reverse, path::Path, sync::Arc};

use serde::Serialize;

use crate::{
    cli::replay::{
        against::{ChangedRequests, VerdictChanges},
        callers::CallerName,
    },
    engine::rules::RuleSet,
};

const MAX_CALLERS: usize = 10;

pub struct OldResults<'a> {
    pub path: &'a Path,
    pub rules: Arc<RuleSet>,
    pub changes: VerdictChanges,
}

#[derive(Serialize)]
pub struct ChangeReport {
    pub old_rules: String,
    pub refused_before: u64,
    pub newly_refused: u64,
    pub newly_admitted: u64,
    pub newly_refused_by_rule: Vec<RuleChangeReport>,
    pub newly_admitted_by_rule: Vec<RuleChangeReport>,
}

#[derive(Serialize)]
pub struct RuleChangeReport {
    pub rule: String,
    defined_at: String,
    pub requests: u64,
    pub callers: usize,
    pub top_callers: Vec<CallerChangeReport>,
}

#[derive(Serialize)]
pub struct CallerChangeReport {
    #[serde(flatten)]
    pub name: CallerName,
    pub requests: u64,
}

impl ChangeReport {
    pub fn new(old: &OldResults<'_>, new_rules: &RuleSet) -> Self {
        let VerdictChanges { refused_before, newly_refused, newly_admitted } = &old.changes;
        Self {
            old_rules: old.path.display().to_string(),
            refused_before: *refused_before,
            newly_refused: newly_refused.total,
            newly_admitted: newly_admitted.total,
            newly_refused_by_rule: by_rule(newly_refused, new_rules),
            newly_admitted_by_rule: by_rule(newly_admitted, &old.rules),
        }
    }
}

fn by_rule(changed: &ChangedRequests, rules: &RuleSet) -> Vec<RuleChangeReport> {
    let reports = changed.by_rule.iter().map(|(&index, (requests, callers))| {
        let rule = &rules.rules()[index];
        let top = callers.most_refused(MAX_CALLERS);
        RuleChangeReport {
            rule: rule.path.clone(),
            defined_at: rule.location.to_string(),
            requests: *requests,
            callers: callers.all(),
            top_callers: top
                .map(|(name, counts)| CallerChangeReport { name, requests: counts.refused })
                .collect(),
        }
    });
    let mut reports: Vec<_> = reports.collect();
    reports.sort_by_key(|report| Reverse(report.requests));
    reports
}
