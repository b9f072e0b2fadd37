//! Counters' restrictions. They lie apart from the slots, so that they are never evicted and a slot stays small.
//! Each part has a cap of its own instead.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};

use super::table::{SHARDS, Table};
use crate::engine::{
    checks::{Key, LoadedRestrictions, NoRoom, Restrictions},
    clock::Moment,
};

/// A small `max_counters` must not make this state easy to crowd out.
const MIN_CAP: usize = 65_536;

const LOCKOUTS: usize = 0;
const LEASES: usize = 1;
const CALLERS: usize = 2;
const PARTS: usize = 3;

/// Whoever takes a state out, or needs to see all of them, first locks the same shard of the slots' table.
pub(super) struct RestrictionTable {
    shards: Box<[Mutex<HashMap<Key, Restrictions>>]>,
    /// By part, as [`sizes`] counts.
    held: [AtomicUsize; PARTS],
    cap: usize,
}

impl RestrictionTable {
    pub fn new(max_counters: usize) -> Self {
        let shards = (0..SHARDS).map(|_| Mutex::default()).collect();
        Self { shards, held: Default::default(), cap: max_counters.max(MIN_CAP) }
    }

    pub fn shard(&self, index: usize) -> MutexGuard<'_, HashMap<Key, Restrictions>> {
        self.shards[index].lock()
    }

    pub fn take(&self, key: Key) -> Option<Restrictions> {
        self.shard(Table::index_of(key)).remove(&key).inspect(|state| self.count(sizes(state), [0; PARTS]))
    }

    /// Takes a state out for a call, which must [`Self::store`] it again.
    pub fn load(&self, key: Key) -> LoadedRestrictions {
        let state = self.take(key).unwrap_or_default();
        let is_full = |part: usize| self.held[part].load(Relaxed) + sizes(&state)[part] >= self.cap;
        let no_room = NoRoom {
            for_lockout: state.lockout.offences == 0 && is_full(LOCKOUTS),
            for_leases: state.leases.slots() == 0 && is_full(LEASES),
            for_callers: is_full(CALLERS),
            for_shares: state.shares.is_none() && is_full(CALLERS),
        };
        LoadedRestrictions { state, no_room, ..LoadedRestrictions::default() }
    }

    /// Leaves out the parts that there was no room for.
    pub fn store(&self, key: Key, LoadedRestrictions { mut state, no_room, .. }: LoadedRestrictions) {
        if no_room.for_lockout {
            state.lockout = Default::default();
        }
        if no_room.for_leases {
            state.leases = Default::default();
        }
        state.shares.take_if(|shares| no_room.for_shares || shares.size() == 0);
        self.put(key, state);
    }

    /// The key must not be there.
    pub fn put(&self, key: Key, state: Restrictions) {
        if !state.is_empty() {
            self.count([0; PARTS], sizes(&state));
            self.shard(Table::index_of(key)).insert(key, state);
        }
    }

    /// Near the cap, offences whose lockout is over are forgotten early, to leave room for new lockouts.
    pub fn sweep_shard(&self, index: usize, now: Moment) {
        let mut shard = self.shard(index);
        let is_crowded = self.held[LOCKOUTS].load(Relaxed) > self.cap / 8 * 7;
        shard.retain(|_, state| {
            let before = sizes(state);
            state.advance(now);
            if is_crowded && !state.lockout.is_locked(now) {
                state.lockout = Default::default();
            }
            self.count(before, sizes(state));
            !state.is_empty()
        });
        let needed = 2 * shard.len();
        if needed < shard.capacity() / 2 {
            shard.shrink_to(needed);
        }
    }

    fn count(&self, old: [usize; PARTS], new: [usize; PARTS]) {
        for (held, (old, new)) in self.held.iter().zip(old.into_iter().zip(new)) {
            if old != new {
                held.fetch_add(new.wrapping_sub(old), Relaxed);
            }
        }
    }
}

fn sizes(state: &Restrictions) -> [usize; PARTS] {
    [
        usize::from(state.lockout.offences > 0),
        state.leases.iter().len(),
        state.shares.as_ref().map_or(0, |shares| shares.size()),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::algorithm::LockoutPolicy;

    #[test]
    fn at_the_cap_only_offences_whose_lockout_is_over_give_way() {
        let table = RestrictionTable { cap: 8, ..RestrictionTable::new(0) };
        for number in 0..8 {
            let policy =
                LockoutPolicy { durations: vec![if number < 4 { 10 } else { 1_000 }], forgive_after: 1_000 };
            let mut state = Restrictions::default();
            state.lockout.offend(&policy, Moment(0));
            table.put(Key([0, 0, number]), state);
        }
        let newcomer_has_room = || !table.load(Key([0, 0, 99])).no_room.for_lockout;
        assert!(!newcomer_has_room());
        table.sweep_shard(0, Moment(500));
        assert!(newcomer_has_room());
        let kept: Vec<_> = (0..8).filter(|&number| table.take(Key([0, 0, number])).is_some()).collect();
        assert_eq!(kept, [4, 5, 6, 7]);
    }
}
