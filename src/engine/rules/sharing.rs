//! Keeps one copy of settings that many rules repeat, which saves memory and cache misses.

use std::{collections::HashMap, hash::BuildHasher, sync::Arc};

use foldhash::quality::FixedState;

use super::{LimitSettings, rule::RuleSettings};

pub trait Shareable: PartialEq {
    /// A hash of the fields that most often differ. `None` if no other can be equal.
    fn fingerprint(&self) -> Option<u64>;
}

/// The last value with each fingerprint, so that many which differ in other fields cost no search.
pub struct Shared<T>(HashMap<u64, Arc<T>>);

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Shareable> Shared<T> {
    pub fn share(&mut self, value: T) -> Arc<T> {
        let Some(fingerprint) = value.fingerprint() else { return value.into() };
        if let Some(known) = self.0.get(&fingerprint).filter(|known| ***known == value) {
            return known.clone();
        }
        self.0.entry(fingerprint).insert_entry(value.into()).get().clone()
    }
}

impl Shareable for RuleSettings {
    fn fingerprint(&self) -> Option<u64> {
        let flags =
            [self.exempt, self.shadow_mode, self.quota_mode, self.share_threshold, self.detailed_metric];
        let metadata = self.metadata.as_ref().map(|metadata| format!("{metadata:?}"));
        // The limits of plans have indexes of their own.
        self.plans
            .is_empty()
            .then(|| FixedState::default().hash_one((&self.domain, &self.key, flags, metadata)))
    }
}

impl Shareable for LimitSettings {
    fn fingerprint(&self) -> Option<u64> {
        let counter =
            self.limit.as_ref().map(|it| (it.algorithm, it.period.micros(), it.period.timezone_name()));
        let size = (self.size.requests_per_unit, self.size.burst);
        Some(FixedState::default().hash_one((&self.name, counter, size, self.dry_run)))
    }
}
