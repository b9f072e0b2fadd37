//! What refused a call.

use std::ptr;

use serde::{Deserialize, Serialize};

use crate::engine::{
    algorithm::Limit,
    rules::{LimitView, Rule, RuleLimit},
};

pub struct Cause<'a> {
    pub rule: Option<&'a Rule>,
    /// `None` if the descriptor brought the limit itself.
    pub rule_limit: Option<&'a RuleLimit>,
    /// With the numbers that overrides gave it. `None` if an override blocks the caller.
    pub limit: Option<&'a Limit>,
}

impl Cause<'_> {
    pub(super) fn group(&self) -> u64 {
        self.rule.map_or(0, |rule| ptr::from_ref(rule).addr() as u64)
    }

    /// Tells causes apart without reading their texts.
    fn tag(&self) -> (usize, Option<u64>) {
        (
            self.rule_limit.map_or(0, |rule_limit| ptr::from_ref(rule_limit).addr()),
            self.limit.map(|limit| limit.rate),
        )
    }
}

/// A copy that outlives the rules. Its texts keep their room from one cause to the next.
#[derive(Default)]
pub struct KeptCause {
    tag: (usize, Option<u64>),
    /// Empty if there is none.
    pub rule: String,
    name: String,
    limit: Option<Limit>,
    dry_run: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RefusingLimit {
    /// Empty if it has none.
    pub name: String,
    pub description: String,
}

impl KeptCause {
    pub(super) fn update(&mut self, cause: &Cause<'_>, is_new_caller: bool) {
        if is_new_caller || self.tag != cause.tag() {
            self.rule.clear();
            self.rule.push_str(cause.rule.map_or("", |rule| &rule.path));
            self.name.clear();
            self.name.push_str(cause.rule_limit.map_or("", |rule_limit| &rule_limit.name));
            self.dry_run = cause.rule_limit.is_some_and(|rule_limit| rule_limit.dry_run);
            (self.tag, self.limit) = (cause.tag(), cause.limit.cloned());
        }
    }

    pub(super) fn limit(&self) -> Option<RefusingLimit> {
        let mut description = LimitView::of(Some(self.limit.as_ref()?)).description;
        description.extend(self.dry_run.then_some(", dry run"));
        if !self.name.is_empty() {
            description.insert_str(0, &format!("{}: ", self.name));
        }
        Some(RefusingLimit { name: self.name.clone(), description })
    }
}
