//! Counters' restrictions. They lie apart from the slots, so that they are never evicted and a slot stays small.
//! Instead, a rule that has used up its room in the memory budget gets no new ones.

use std::{collections::hash_map::Entry, mem, sync::Arc};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::table::{SHARDS, Table};
use crate::engine::{
    budget::{Account, MemoryBudget, Size},
    checks::{Key, LoadedRestrictions, NoRoom, Owner, Restrictions},
    clock::Moment,
    stats::ReservationStats,
};

/// A small `max_counters` must not make this state easy to crowd out.
const MIN_CAP: usize = 65_536;

const LOCKOUTS: usize = 0;
const LEASES: usize = 1;
const CALLERS: usize = 2;
const RESERVATIONS: usize = 3;
const PARTS: usize = 4;

/// An entry with its share of its table's spare room.
const ENTRY_BYTES: usize = size_of::<(Key, Held)>() * 5 / 2;
/// By part: what a counter takes for having any, and for each one.
const BYTES: [(usize, usize); PARTS] =
    [(ENTRY_BYTES, 0), (ENTRY_BYTES + 192, 160), (ENTRY_BYTES + 320, 64), (ENTRY_BYTES + 736, 128)];

/// A caller who holds slots or reservations already gets more, until only this part of the budget is free.
const LAST_SHARE: usize = 16;

/// Whoever uses a shard first locks the same shard of the slots' table.
pub(super) struct RestrictionTable {
    shards: Box<[Mutex<HashMap<Key, Held>>]>,
    /// By part.
    accounts: [Arc<Account>; PARTS],
    cap: usize,
    pub reservation_stats: Arc<ReservationStats>,
}

#[derive(Default)]
struct Held {
    /// Empty while a call has it.
    state: Restrictions,
    /// What the accounts were last told: whose it is, and how many it has of each part.
    owner: Owner,
    counts: [u32; PARTS],
}

impl RestrictionTable {
    pub fn new(budget: &MemoryBudget, max_counters: usize) -> Self {
        Self::with_cap(budget, max_counters.max(MIN_CAP))
    }

    fn with_cap(budget: &MemoryBudget, cap: usize) -> Self {
        let shards = (0..SHARDS).map(|_| Mutex::default()).collect();
        let accounts =
            ["lockouts", "leases", "fair_shares", "reservations"].map(|kind| budget.account(kind, cap));
        Self { shards, accounts, cap, reservation_stats: Arc::default() }
    }

    /// Shows `read` each state of one shard.
    #[cfg(feature = "server")]
    pub fn for_each_in(&self, shard: usize, mut read: impl FnMut(Key, &Restrictions)) {
        for (key, held) in &*self.shards[shard].lock() {
            read(*key, &held.state);
        }
    }

    /// Lets `change` work on a state outside of any call, whether there is room or not.
    pub fn update<T>(&self, key: Key, change: impl FnOnce(&mut Restrictions) -> T) -> T {
        self.with_entry(key, |held| (held.owner, change(&mut held.state)))
    }

    /// Lends a state to a call, which must [`Self::store`] it again.
    pub fn load(&self, key: Key, owner: Owner) -> LoadedRestrictions {
        let mut shard = self.shards[Table::index_of(key)].lock();
        let state = shard.get_mut(&key).map(|held| mem::take(&mut held.state)).unwrap_or_default();
        let is_full = |part: usize| !self.accounts[part].has_room(owner, size(part, 1));
        let budget = self.accounts[LEASES].budget();
        let is_nearly_spent = || budget.free() < budget.size() / LAST_SHARE;
        let for_callers = is_full(CALLERS);
        let reserved = self.accounts[RESERVATIONS].held_by(owner);
        let no_room = NoRoom {
            for_reservations: (state.reservations.is_empty() || is_nearly_spent()) && is_full(RESERVATIONS),
            for_copies: reserved.items > self.cap / 2 || reserved.bytes > budget.free() / 4,
            for_lockout: state.lockout.offences == 0 && is_full(LOCKOUTS),
            for_leases: (state.leases.slots() == 0 || is_nearly_spent()) && is_full(LEASES),
            for_callers,
            for_shares: state.shares.is_none() && for_callers,
        };
        LoadedRestrictions { state, no_room, ..LoadedRestrictions::default() }
    }

    /// Takes a state back from a call, without the new parts that there was no room for.
    pub fn store(&self, key: Key, owner: Owner, loaded: LoadedRestrictions) {
        let LoadedRestrictions { mut state, no_room, .. } = loaded;
        if no_room.for_lockout {
            state.lockout = Default::default();
        }
        state.shares.take_if(|shares| no_room.for_shares || shares.size() == 0);
        self.with_entry(key, |held| {
            if no_room.for_leases && held.counts[LEASES] == 0 {
                state.leases = Default::default();
            }
            held.state = state;
            (owner, ())
        });
    }

    /// Frees what has ended. If a rule is short of room, so are its offences whose lockout is over.
    pub fn sweep_shard(&self, index: usize, now: Moment) {
        let mut shard = self.shards[index].lock();
        shard.retain(|_, held| {
            held.state.advance(now);
            let lockout = &mut held.state.lockout;
            if lockout.offences > 0 && !lockout.is_locked(now) && self.is_short_of_lockouts(held.owner) {
                *lockout = Default::default();
            }
            self.recount(held, held.owner);
            !held.state.is_empty()
        });
        let needed = shard.len() + shard.len() / 2;
        if needed < shard.capacity() / 2 {
            shard.shrink_to(needed);
        }
    }

    /// Whether a rule has no room for an eighth more lockouts than it holds.
    fn is_short_of_lockouts(&self, owner: Owner) -> bool {
        let account = &self.accounts[LOCKOUTS];
        let held = account.held_by(owner);
        let is_near_cap = account.held().items > self.cap / 8 * 7 && held.items > self.cap / 8;
        is_near_cap || !account.has_room(owner, Size { items: 0, bytes: held.bytes / 8 })
    }

    /// `change` gives the owner that the entry has afterwards. An entry that is left empty is not kept.
    fn with_entry<T>(&self, key: Key, change: impl FnOnce(&mut Held) -> (Owner, T)) -> T {
        let apply = |held: &mut Held| {
            let (owner, result) = change(held);
            self.recount(held, owner);
            result
        };
        let mut shard = self.shards[Table::index_of(key)].lock();
        match shard.entry(key) {
            Entry::Occupied(mut entry) => {
                let result = apply(entry.get_mut());
                if entry.get().state.is_empty() {
                    entry.remove();
                }
                result
            }
            Entry::Vacant(place) => {
                let mut held = Held::default();
                let result = apply(&mut held);
                if !held.state.is_empty() {
                    place.insert(held);
                }
                result
            }
        }
    }

    /// Tells the accounts what an entry holds now, and whose it is.
    fn recount(&self, held: &mut Held, owner: Owner) {
        let state = &mut held.state;
        self.reservation_stats.count_unsettled(state.reservations.take_expired());
        let counts = [
            usize::from(state.lockout.offences > 0),
            state.leases.iter().len(),
            state.shares.as_ref().map_or(0, |shares| shares.size()),
            state.reservations.iter().len(),
        ];
        let counts = counts.map(|count| u32::try_from(count).unwrap_or(u32::MAX));
        for (part, account) in self.accounts.iter().enumerate() {
            let old = size(part, held.counts[part]);
            let new = size(part, counts[part]);
            if owner == held.owner {
                account.replace(owner, old, new);
            } else {
                account.replace(held.owner, old, Size::default());
                account.replace(owner, Size::default(), new);
            }
        }
        held.owner = owner;
        held.counts = counts;
    }
}

fn size(part: usize, count: u32) -> Size {
    let items = count as usize;
    let (for_any, for_each) = BYTES[part];
    Size { items, bytes: if items == 0 { 0 } else { for_any + items * for_each } }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::algorithm::{Lease, LeaseId, LockoutPolicy};

    const FLOODED: Owner = Owner(1);
    const IDLE: Owner = Owner(2);

    /// Whether the caller was given another lease.
    fn take_lease(table: &RestrictionTable, owner: Owner, caller: u32) -> bool {
        let key = Key([0, owner.0.into(), caller]);
        let mut loaded = table.load(key, owner);
        let has_room = !loaded.no_room.for_leases;
        if has_room {
            let id = LeaseId(fastrand::u128(..).to_le_bytes());
            loaded.state.leases.take(Lease { id, slots: 1, expiry: Moment(100) });
        }
        table.store(key, owner, loaded);
        has_room
    }

    #[test]
    fn a_flood_of_leases_stops_within_the_budget_and_takes_no_slot_from_anyone() {
        let budget = MemoryBudget::of(1 << 20);
        let table = RestrictionTable::new(&budget, 0);
        let callers = (0..).take_while(|&caller| take_lease(&table, FLOODED, caller)).count();
        let further = (0..).take_while(|_| take_lease(&table, FLOODED, 0)).count();
        assert!(callers > 500 && further > 500 && budget.free() > 1 << 15, "{callers} {further}");
        assert_eq!(table.accounts[LEASES].held().items, callers + further);
        assert!((0..10).all(|caller| take_lease(&table, IDLE, caller)));

        table.sweep_shard(0, Moment(100));
        assert_eq!(budget.free(), 1 << 20);
    }

    #[test]
    fn at_the_cap_only_offences_whose_lockout_is_over_give_way() {
        let table = RestrictionTable::with_cap(&MemoryBudget::default(), 8);
        for number in 0..8 {
            let policy =
                LockoutPolicy { durations: vec![if number < 4 { 10 } else { 1_000 }], forgive_after: 1_000 };
            table.update(Key([0, 0, number]), |state| state.lockout.offend(&policy, Moment(0)));
        }
        let newcomer_has_room = |owner| !table.load(Key([0, 0, 99]), owner).no_room.for_lockout;
        assert!(!newcomer_has_room(Owner::default()) && newcomer_has_room(IDLE));
        table.sweep_shard(0, Moment(500));
        assert!(newcomer_has_room(Owner::default()));
        assert!((4..8).all(|number| table.update(Key([0, 0, number]), |state| state.lockout.offences == 1)));
    }
}
