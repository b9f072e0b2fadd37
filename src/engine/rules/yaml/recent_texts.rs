//! Shares the texts that a file repeats, such as the names of fields.

use std::{hash::BuildHasher, rc::Rc};

use foldhash::fast::FixedState;

const SLOTS: usize = 1_024;

/// The last text with each hash, so that it does not grow with those that come only once.
pub struct RecentTexts(Vec<Option<Rc<str>>>);

impl Default for RecentTexts {
    fn default() -> Self {
        Self(vec![None; SLOTS])
    }
}

impl RecentTexts {
    pub fn share(&mut self, text: &str) -> Rc<str> {
        match &mut self.0[FixedState::default().hash_one(text) as usize % SLOTS] {
            Some(known) if **known == *text => known.clone(),
            slot => slot.insert(text.into()).clone(),
        }
    }
}
