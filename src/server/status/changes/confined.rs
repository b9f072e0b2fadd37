//! What is left of a change, and of the last reload, for a token that is confined to domains.

use std::{
    collections::{BTreeMap, HashSet},
    mem,
};

use serde::{Deserialize, Serialize};

use super::{Change, ChangeSource, LastReload, RuleDiff};
use crate::engine::confinement::Confinement;

const ALL_REFUSED: &str = "no domain's new rules were loaded; a token that is not confined shows why";

/// One domain's part in a change. A stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DomainPart {
    pub added: usize,
    pub changed: usize,
    pub removed: usize,
    /// How many lines there are about it, and the places of those that are in the details.
    pub lines: usize,
    pub details: Vec<usize>,
}

impl Change {
    /// As the API shows it. `None` if it is about no allowed domain. Writes of overrides come confined already.
    pub fn within(mut self, confinement: &Confinement) -> Option<Self> {
        let mut parts = mem::take(&mut self.by_domain);
        if !confinement.is_confined() {
            return Some(self);
        }
        parts.retain(|domain, _| confinement.allows_written(domain));
        self.rules.retain(|rule| confinement.allows_written(&rule.domain));
        match &mut self.source {
            ChangeSource::Reload { .. } | ChangeSource::Reset { .. } if parts.is_empty() => return None,
            ChangeSource::Reload { added, changed, removed, .. } => {
                let sum = |count: fn(&DomainPart) -> usize| parts.values().map(count).sum::<usize>();
                (*added, *changed, *removed) =
                    (sum(|it| it.added), sum(|it| it.changed), sum(|it| it.removed));
                self.summary = RuleDiff::summary_of(*added, *changed, *removed);
                let is_allowed = |place: &usize| parts.values().any(|part| part.details.contains(place));
                let lines = mem::take(&mut self.details).into_iter().enumerate();
                self.details = lines.filter(|(place, _)| is_allowed(place)).map(|(_, line)| line).collect();
                self.more = sum(|it| it.lines).saturating_sub(self.details.len());
            }
            ChangeSource::FailedReload { domain: Some(domain), .. } if !confinement.allows(&*domain) => {
                return None;
            }
            ChangeSource::FailedReload { domain: None, .. } => {
                self.details = vec![ALL_REFUSED.to_owned()];
                self.more = 0;
            }
            ChangeSource::FailedReload { .. }
            | ChangeSource::Reset { .. }
            | ChangeSource::Override { .. } => {}
        }
        Some(self)
    }
}

impl LastReload {
    /// Other replicas do not say whose a warning is, so `ours`, this replica's last reload, tells.
    pub fn within(self, confinement: &Confinement, ours: &Self) -> Self {
        if !confinement.is_confined() {
            return self;
        }
        let Self { loaded_at, failed_at, errors, mut warnings, warnings_by_domain: _, mut broken } = self;
        let of_domains: HashSet<_> = broken.iter().flat_map(|it| &it.errors).collect();
        let all_failed_at = failed_at.filter(|_| errors.iter().any(|line| !of_domains.contains(line)));
        broken.retain(|it| confinement.allows(&it.domain));
        let own_errors = broken.iter().flat_map(|it| it.errors.clone());
        let errors = all_failed_at.map(|_| ALL_REFUSED.to_owned()).into_iter().chain(own_errors).collect();
        let failed_at = all_failed_at.or(broken.iter().map(|it| it.since).max());

        let allowed = ours.warnings_by_domain.iter().filter(|(domain, _)| confinement.allows(domain));
        let allowed: HashSet<_> = allowed.flat_map(|(_, lines)| lines).collect();
        warnings.retain(|line| allowed.contains(line));
        Self { loaded_at, failed_at, errors, warnings, warnings_by_domain: BTreeMap::new(), broken }
    }
}
