//! What a writer expects to find, so that it does not undo a write that it has not seen.

use crate::engine::{
    clock::Moment,
    overrides::{OverrideCause, OverrideChange, OverrideTable},
};

/// HTTP's headers of these names. The default always holds.
#[derive(Clone, Default, PartialEq)]
pub struct Precondition {
    pub if_match: Option<Versions>,
    pub if_none_match: Option<Versions>,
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

    /// Fails unless it holds for each override that is to change. One that has ended is no longer there.
    pub fn check(
        &self,
        table: &OverrideTable,
        changes: &[OverrideChange],
        now: Moment,
    ) -> Result<(), OverrideCause> {
        for (id, _) in changes {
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
