//! Searching the overrides by what someone remembers of one.

use crate::engine::overrides::{ActiveOverride, Conditions};

pub struct Search {
    /// In lower case.
    words: Vec<String>,
    /// The whole text, if it reads as entries.
    entries: Option<Conditions>,
}

impl Search {
    pub fn new(text: &str) -> Self {
        let words = text.split_whitespace().map(str::to_lowercase).collect();
        Self { words, entries: Conditions::read(text).ok() }
    }

    /// Whether the override's `match` has the entries, or its texts have every word.
    pub fn finds(&self, active: &ActiveOverride) -> bool {
        let definition = &active.definition;
        if self.entries.as_ref().is_some_and(|entries| definition.conditions.include(entries)) {
            return true;
        }
        let fields = &definition.fields;
        // Entries are compared whole, or `customer=c1` would be lost among `customer=c10` and its like.
        let entries = if self.entries.is_some() { &None } else { &fields.entries };
        let optional = [entries, &fields.rule, &fields.limit, &fields.plan, &fields.reason];
        let texts = [&active.id, &fields.domain].into_iter().chain(optional.into_iter().flatten());
        self.words.iter().all(|word| texts.clone().any(|text| text.to_lowercase().contains(word)))
    }
}
