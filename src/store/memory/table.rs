//! The sharded table. A call must hold several shards at once, which only dashmap's raw tables
//! allow; and since keys are hashes already, their bits pick the shard and the bucket directly.

use dashmap::{DashMap, RwLock, SharedValue};
use hashbrown::raw::RawTable;

use super::slot::Slot;
use crate::engine::checks::Key;

/// Enough that growing or sweeping one shard holds its lock for well under a millisecond.
pub(super) const SHARDS: usize = 1024;

pub(super) type Shard = RawTable<(Key, SharedValue<Slot>)>;

pub(super) struct Table(DashMap<Key, Slot>);

impl Table {
    pub fn new() -> Self {
        Self(DashMap::with_shard_amount(SHARDS))
    }

    /// Keys in sorted order have their shards in sorted order. The curve (4x − x²) / 3 gives the last
    /// shard twice the keys of the first, so shards double one after another. Equal ones would all
    /// do so at once, which stalls calls and leaves the whole table half empty.
    #[inline]
    pub fn index_of(key: Key) -> usize {
        const ONE: u64 = 1 << 24;
        let x = u64::from(key.0[0] >> 8);
        (x * (4 * ONE - x) * SHARDS as u64 / (3 * ONE * ONE)) as usize
    }

    #[inline]
    pub fn shard(&self, index: usize) -> &RwLock<Shard> {
        &self.0.shards()[index]
    }
}

fn hash(key: Key) -> u64 {
    u64::from(key.0[1]) << 32 | u64::from(key.0[2])
}

#[inline(always)]
pub(super) fn find(shard: &mut Shard, key: Key) -> Option<&mut Slot> {
    shard.get_mut(hash(key), |entry| entry.0 == key).map(|entry| entry.1.get_mut())
}

/// The key must not be there yet.
pub(super) fn insert(shard: &mut Shard, key: Key, slot: Slot) {
    // Removals leave marks that use up spare room, and hashbrown would then double a table that is half full.
    if shard.len() == shard.capacity() && shard.len() < shard.buckets() / 8 * 5 {
        let mut clean = Shard::with_capacity(shard.len() + shard.len() / 3 + 1);
        for entry in shard.drain() {
            clean.insert(hash(entry.0), entry, |entry| hash(entry.0));
        }
        *shard = clean;
    }
    shard.insert(hash(key), (key, SharedValue::new(slot)), |entry| hash(entry.0));
}

pub(super) fn remove(shard: &mut Shard, key: Key) -> Option<Slot> {
    shard.remove_entry(hash(key), |entry| entry.0 == key).map(|entry| entry.1.into_inner())
}

/// Every counter of the shard once, from any starting point.
#[expect(unsafe_code, reason = "hashbrown has no safe way to start at any bucket")]
pub(super) fn slots(shard: &Shard, start: usize) -> impl Iterator<Item = (Key, &Slot)> {
    let buckets = if shard.is_empty() { 0 } else { shard.buckets() };
    (0..buckets).filter_map(move |step| {
        let index = start.wrapping_add(step) & (buckets - 1);
        // SAFETY: `index` is below `buckets()`, a power of two; only a full bucket is read; and
        // the reference lives no longer than the borrow of the shard.
        let entry = unsafe { shard.is_bucket_full(index).then(|| shard.bucket(index).as_ref()) }?;
        Some((entry.0, entry.1.get()))
    })
}

/// Gives memory back once most of a shard's counters are gone.
pub(super) fn shrink(shard: &mut Shard) {
    if shard.len() < shard.buckets() / 4 {
        shard.shrink_to(shard.len() + shard.len() / 2, |entry| hash(entry.0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_follow_the_order_of_keys_and_the_last_gets_twice_the_first() {
        let indices: Vec<_> = (0..=u32::MAX)
            .step_by(4_099)
            .chain([u32::MAX])
            .map(|start| Table::index_of(Key([start, 0, 0])))
            .collect();
        assert!(indices.is_sorted());
        let shares: Vec<_> = indices.chunk_by(|a, b| a == b).map(<[_]>::len).collect();
        assert_eq!((shares.len(), indices.last()), (SHARDS, Some(&(SHARDS - 1))));
        assert!((1.95..2.05).contains(&(shares[SHARDS - 1] as f64 / shares[0] as f64)));
    }
}
