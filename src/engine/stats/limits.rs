//! The figures of each limit. Their labels come from the rules, never from callers.

use std::{
    borrow::Borrow,
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64},
    },
};

use parking_lot::Mutex;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LimitLabels {
    pub domain: Arc<str>,
    pub rule: String,
    pub limit: String,
    pub dry_run: bool,
}

#[derive(Debug, Default)]
pub struct LimitStats {
    pub labels: LimitLabels,
    pub allowed: AtomicU64,
    pub near_limit: AtomicU64,
    pub refused: AtomicU64,
    pub shadowed: AtomicU64,
    pub overdrawn: AtomicU64,
    pub deadline_refusals: AtomicU64,
    pub lockouts: AtomicU64,
    pub over_share: AtomicU64,
    pub warned_of_peek: AtomicBool,
    pub warned_of_quota: AtomicBool,
}

/// By domain.
#[derive(Default)]
pub struct LimitRegistry(Mutex<BTreeMap<Arc<str>, OfDomain>>);

#[derive(Default)]
struct OfDomain(BTreeSet<ByLabels>);

impl LimitRegistry {
    /// The figures under these labels, which carry on through a reload.
    pub fn stats(&self, labels: LimitLabels) -> Arc<LimitStats> {
        let mut domains = self.0.lock();
        let all = domains.entry(labels.domain.clone()).or_default();
        if let Some(ByLabels(known)) = all.0.get(&labels) {
            return known.clone();
        }
        let fresh = Arc::new(LimitStats { labels, ..Default::default() });
        all.0.insert(ByLabels(fresh.clone()));
        fresh
    }

    /// The figures of every limit that some rule set still has, in the order of their labels.
    pub fn live(&self) -> Vec<Arc<LimitStats>> {
        let mut domains = self.0.lock();
        domains.retain(|_, all| all.keep_used());
        domains.values().flat_map(|all| &all.0).map(|ByLabels(stats)| stats.clone()).collect()
    }

    /// Lets go of a domain's figures that no rule set has any more.
    pub fn forget_unused(&self, domain: &str) {
        let mut domains = self.0.lock();
        if domains.get_mut(domain).is_some_and(|all| !all.keep_used()) {
            domains.remove(domain);
        }
    }
}

impl OfDomain {
    /// Returns whether any are left.
    fn keep_used(&mut self) -> bool {
        self.0.retain(|ByLabels(stats)| Arc::strong_count(stats) > 1);
        !self.0.is_empty()
    }
}

/// Compares as its labels do, which a map would have to keep a second time.
struct ByLabels(Arc<LimitStats>);

impl Borrow<LimitLabels> for ByLabels {
    fn borrow(&self) -> &LimitLabels {
        &self.0.labels
    }
}

impl Ord for ByLabels {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.labels.cmp(&other.0.labels)
    }
}

impl PartialOrd for ByLabels {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByLabels {
    fn eq(&self, other: &Self) -> bool {
        self.0.labels == other.0.labels
    }
}

impl Eq for ByLabels {}
