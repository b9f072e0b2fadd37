//! What a writer expects to find, so that it does not undo a write that it has not seen.

use crate::engine::{
    clock::Moment,
    confinement::Confinement,
    overrides::{Override, OverrideCause, OverrideChange, OverrideTable, record::is_removal},
};

/// Without `if_match`, it expects to change no grant by mistake. The versions are those of HTTP's headers of these names.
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
    /// Whether these changes must be checked again if another write gets there first.
    pub fn is_strict_for(&self, changes: &[OverrideChange]) -> bool {
        *self != Self::default() || changes.iter().flat_map(|(_, new)| new).any(|new| new.fields.has_grants())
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
        for (id, new) in changes {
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
            if self.if_match.is_some() {
                continue;
            }
            if let (Some(current), Some(new)) = (&current, new) {
                current.check_replacement(new, now)?;
            } else if changes.len() == 1 {
                // An import may rightly bring both a fold and a later amount for one of its grants.
                self.check_folded(table, id, new.as_ref(), now)?;
            }
        }
        Ok(())
    }

    fn check_folded(
        &self,
        table: &OverrideTable,
        id: &str,
        new: Option<&Override>,
        now: Moment,
    ) -> Result<(), OverrideCause> {
        let own = table.get(id);
        let own = own.as_ref().map(|own| &own.definition);
        if new.is_none() && own.is_some_and(|own| own.has_ended(now) || own.fields.add.is_none()) {
            return Ok(());
        }
        let fold = table.fold_with(id, new.or(own));
        let fold = fold.filter(|fold| self.confinement.allows(&fold.definition.fields.domain));
        fold.map_or(Ok(()), |fold| fold.check_change_of_folded(id, new))
    }
}
