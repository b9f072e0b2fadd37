//! What reloads, writes of overrides and resets have changed, in words.

mod confined;
mod diff;
mod meaning;
mod overrides;
mod reloads;
mod resets;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::confined::DomainPart;
pub use self::{
    diff::RuleDiff,
    meaning::rules_hash,
    reloads::{LastReload, ReloadLog},
    resets::{Reset, ResetLog},
};
use crate::engine::overrides::OverrideFields;

/// A stored format, as a part of a replica's summary.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    pub time: Timestamp,
    #[serde(flatten)]
    pub source: ChangeSource,
    pub summary: String,
    pub details: Vec<String>,
    /// How many lines `details` leaves out.
    pub more: usize,
    /// Those that `details` speaks of.
    pub rules: Vec<RuleName>,
    /// Of a reload or a reset, by the domain as it is written. Only other replicas are told.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    by_domain: BTreeMap<String, DomainPart>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ChangeSource {
    Reload {
        rules_hash: String,
        previous_hash: String,
        added: usize,
        changed: usize,
        removed: usize,
        replicas: Vec<String>,
    },
    /// Its errors are the details.
    FailedReload {
        /// `None` if all rules were refused.
        #[serde(default)]
        domain: Option<String>,
        replicas: Vec<String>,
    },
    Reset {
        token: Option<String>,
        reason: Option<String>,
    },
    Override {
        id: String,
        token: Option<String>,
        reason: Option<String>,
        old: Option<Box<OverrideFields>>,
        new: Option<Box<OverrideFields>>,
    },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RuleName {
    pub domain: String,
    pub rule: String,
}
