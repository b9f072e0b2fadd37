//! The counters that have pending hits, in bounded memory.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use indexmap::IndexMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::{interface::OwnedCounter, pending::PendingHits};
use crate::{engine::checks::Key, store::RemoteStats};

pub const SHARDS: usize = 64;
const MIN_PER_SHARD: usize = 64;
const EVICTION_SAMPLE: usize = 8;

pub struct PendingCounter<K> {
    pub counter: OwnedCounter<K>,
    pub hits: PendingHits,
    /// Since when it has had something to tell the store, or to ask it.
    pub due_since: Option<Instant>,
    /// The write-back leaves it alone until then.
    pub next_visit: Instant,
    pub last_used: Instant,
}

type PendingShard<K> = IndexMap<Key, Box<PendingCounter<K>>, foldhash::fast::FixedState>;

/// Whoever also needs the counter's shard in the memory store locks that first.
pub struct PendingTable<K> {
    shards: Box<[Mutex<PendingShard<K>>]>,
    max_per_shard: usize,
    stats: Arc<RemoteStats>,
}

impl<K> PendingTable<K> {
    pub fn new(capacity: usize, stats: Arc<RemoteStats>) -> Self {
        let shards = (0..SHARDS).map(|_| Mutex::default()).collect();
        Self { shards, max_per_shard: (capacity / SHARDS).max(MIN_PER_SHARD), stats }
    }

    fn shard(&self, index: usize) -> MutexGuard<'_, PendingShard<K>> {
        self.shards[index].lock()
    }

    pub fn get<T>(&self, id: Key, read: impl FnOnce(&mut PendingCounter<K>) -> T) -> Option<T> {
        // While the store is healthy the table is empty, and calls take no lock here.
        if self.stats.pending_counters.load(Relaxed) == 0 {
            return None;
        }
        self.shard(id.stripe(SHARDS)).get_mut(&id).map(|entry| read(entry))
    }

    pub fn get_or_insert<T>(
        &self,
        id: Key,
        counter: impl FnOnce() -> OwnedCounter<K>,
        change: impl FnOnce(&mut PendingCounter<K>) -> T,
    ) -> T {
        let mut shard = self.shard(id.stripe(SHARDS));
        if shard.len() >= self.max_per_shard && !shard.contains_key(&id) {
            self.evict(&mut shard);
        }
        change(shard.entry(id).or_insert_with(|| {
            self.stats.pending_counters.fetch_add(1, Relaxed);
            let counter = counter();
            let now = Instant::now();
            let hits = PendingHits::new(&counter.limit);
            Box::new(PendingCounter { counter, hits, due_since: None, next_visit: now, last_used: now })
        }))
    }

    /// The counter that holds least of its limit goes, so that a flood of fresh keys pushes out no heavy caller.
    fn evict(&self, shard: &mut PendingShard<K>) {
        let worth = |index: &usize| shard[*index].hits.worth(&shard[*index].counter.limit);
        let sample = (0..EVICTION_SAMPLE).map(|_| fastrand::usize(..shard.len()));
        let least = sample.min_by(|a, b| worth(a).total_cmp(&worth(b)));
        if let Some((_, evicted)) = least.and_then(|index| shard.swap_remove_index(index)) {
            self.stats.pending_counters.fetch_sub(1, Relaxed);
            self.stats.dropped_counters.fetch_add(evicted.hits.has_unsent().into(), Relaxed);
        }
    }

    pub fn remove_if(&self, id: Key, is_done: impl FnOnce(&PendingCounter<K>) -> bool) {
        let mut shard = self.shard(id.stripe(SHARDS));
        if shard.get(&id).is_some_and(|entry| is_done(entry)) {
            shard.swap_remove(&id);
            self.stats.pending_counters.fetch_sub(1, Relaxed);
        }
    }

    pub fn is_written(&self) -> bool {
        (0..SHARDS).all(|shard| self.shard(shard).values().all(|entry| entry.hits.are_written()))
    }

    /// The counters of one shard whose next visit is no later than `by`.
    pub fn to_visit(&self, shard: usize, by: Instant) -> Vec<OwnedCounter<K>>
    where
        K: Clone,
    {
        let shard = self.shard(shard);
        shard.values().filter(|entry| entry.next_visit <= by).map(|entry| entry.counter.clone()).collect()
    }
}
