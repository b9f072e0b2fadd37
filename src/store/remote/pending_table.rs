//! The counters that have pending hits.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use tokio::time::Instant;

use super::{
    interface::{OwnedCounter, StoreKey},
    pending::{LOG_ENTRIES, PendingHits},
    table::{CounterTable, Entry, Insertion, SHARDS},
};
use crate::{
    engine::{
        budget::MemoryBudget,
        checks::{Key, Owner},
    },
    store::RemoteStats,
};

pub struct PendingCounter<K> {
    pub counter: OwnedCounter<K>,
    pub hits: PendingHits,
    /// Since when it has had something to tell the store, or to ask it.
    pub due_since: Option<Instant>,
    /// The write-back leaves it alone until then.
    pub next_visit: Instant,
    pub last_used: Instant,
    /// Whether an earlier process left hits in it, and so they are older than `due_since` says.
    pub is_loaded: bool,
}

impl<K: StoreKey> Entry for PendingCounter<K> {
    fn owner(&self) -> Owner {
        self.counter.owner
    }

    fn more_bytes(&self) -> usize {
        self.counter.more_bytes(2 * LOG_ENTRIES)
    }

    fn worth(&self) -> f64 {
        self.hits.worth(&self.counter.limit)
    }
}

pub struct PendingTable<K> {
    table: CounterTable<PendingCounter<K>>,
    stats: Arc<RemoteStats>,
}

impl<K: StoreKey> PendingTable<K> {
    pub fn new(budget: &MemoryBudget, max_counters: usize, stats: Arc<RemoteStats>) -> Self {
        Self { table: CounterTable::new(budget.account("pending_hits", max_counters)), stats }
    }

    pub fn get<T>(&self, id: Key, read: impl FnOnce(&mut PendingCounter<K>) -> T) -> Option<T> {
        self.table.get(id, read)
    }

    pub fn get_or_insert<T>(
        &self,
        id: Key,
        counter: impl FnOnce() -> OwnedCounter<K>,
        change: impl FnOnce(&mut PendingCounter<K>) -> T,
    ) -> T {
        let new = || {
            self.stats.pending_counters.fetch_add(1, Relaxed);
            let counter = counter();
            let now = Instant::now();
            let hits = PendingHits::new(&counter.limit);
            PendingCounter {
                counter,
                hits,
                due_since: None,
                next_visit: now,
                last_used: now,
                is_loaded: false,
            }
        };
        let (changed, insertion) = self.table.get_or_insert(id, new, change);
        if let Some(Insertion::PushedOut(dropped)) = insertion {
            self.stats.pending_counters.fetch_sub(1, Relaxed);
            self.stats.dropped_counters.fetch_add(dropped.hits.has_unsent().into(), Relaxed);
        }
        changed
    }

    pub fn remove_if(&self, id: Key, is_done: impl FnOnce(&PendingCounter<K>) -> bool) {
        if self.table.remove_if(id, is_done) {
            self.stats.pending_counters.fetch_sub(1, Relaxed);
        }
    }

    pub fn is_written(&self) -> bool {
        !self.any(|hits| !hits.are_written())
    }

    pub fn is_sending(&self) -> bool {
        self.any(PendingHits::is_sending)
    }

    fn any(&self, is_so: impl Fn(&PendingHits) -> bool) -> bool {
        (0..SHARDS).any(|shard| self.table.read(shard, 0, |entries| entries.map(|it| &it.hits).any(&is_so)))
    }

    #[cfg(feature = "server")]
    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// What `pick` makes of the counters of one shard.
    pub fn pick<T>(&self, shard: usize, pick: impl FnMut(&PendingCounter<K>) -> Option<T>) -> Vec<T> {
        self.table.read(shard, 0, |entries| entries.filter_map(pick).collect())
    }
}
