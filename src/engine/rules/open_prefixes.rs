//! Finds patterns that an earlier sibling such as `/api/*` takes every value from.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{Matcher, Rule};

/// Domain, parent and key.
type SiblingsId = (Arc<str>, Option<usize>, String);

/// The patterns whose only `*` is at the end, by what comes before it. None starts with another, so
/// the one that a text starts with is the last that sorts before it.
#[derive(Default)]
pub struct OpenPrefixes(HashMap<SiblingsId, BTreeMap<String, usize>>);

impl OpenPrefixes {
    /// Returns the index of the rule that hides this one.
    pub fn add(&mut self, rule: &Rule) -> Option<usize> {
        let Matcher::Pattern(pattern) = &rule.matcher else { return None };
        let (start, rest) = pattern.split_once('*').map(|(start, rest)| (start.to_owned(), rest))?;
        let open = self.0.entry((rule.domain.clone(), rule.parent(), rule.key.clone())).or_default();
        if let Some((prefix, wider)) = open.range(..=start.clone()).next_back()
            && start.starts_with(prefix)
        {
            return Some(*wider);
        }
        if rest.is_empty() {
            while let Some(narrower) = open.range(start.clone()..).next().map(|(prefix, _)| prefix.clone())
                && narrower.starts_with(&start)
            {
                open.remove(&narrower);
            }
            open.insert(start, rule.index);
        }
        None
    }
}
