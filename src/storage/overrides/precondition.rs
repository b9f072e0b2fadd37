//! What a writer expects to find, so that it does not undo a write that it has not seen.

use crate::engine::{
    clock::Moment,
    confinement::Confinement,
    overrides::{OverrideCause, OverrideChange, OverrideTable, record::is_removal},
};

/// The default always holds. The versions are those of HTTP's headers of these names.
#[derive(Clone, Default, PartialEq)]
pub struct Precondition {
    pub if_match: Option<Versions>,
    pub if_none_match: Option<Versions>,
    /// It must allow the domain of each override that is replaced or removed.
    pub confinement: Confinement,
}

/// An override's version is when it was written.
#[derive(Clone, PartialEq)]
pub enum Versions {
    Any,
    Listed(Vec<Moment>),
}

impl Precondition {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether this id is free, or is that of an override in an allowed domain. One that a later release wrote is
    /// in none.
    pub fn may_replace(confinement: &Confinement, table: &OverrideTable, id: &str) -> bool {
        let is_free = || table.record(id).is_none_or(|record| is_removal(&record.value));
        !confinement.is_confined()
            || table
                .get(id)
                .map_or_else(is_free, |active| confinement.allows(&active.definition.fields.domain))
    }

    /// Fails unless it holds for each override that is to change. One that has ended is no longer there.
    pub fn check(
        &self,
        table: &OverrideTable,
        changes: &[OverrideChange],
        now: Moment,
    ) -> Result<(), OverrideCause> {
        for (id, _) in changes {
            if !Self::may_replace(&self.confinement, table, id) {
                return Err(OverrideCause::Taken(id.clone()));
            }
            let current = table.get(id).filter(|active| !active.definition.has_ended(now));
            let is_among = |versions: &Versions| match (&current, versions) {
                (None, _) => false,
                (Some(_), Versions::Any) => true,
                (Some(current), Versions::Listed(listed)) => listed.contains(&current.written),
            };
            if !self.if_match.as_ref().is_none_or(is_among)
                || self.if_none_match.as_ref().is_some_and(is_among)
            {
                return Err(OverrideCause::Changed);
            }
        }
        Ok(())
    }
}
