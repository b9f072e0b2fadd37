//! Counters in this process's memory.

mod clock_steps;
mod occupancy;
mod reclaim;
mod reservations;
mod restriction_table;
mod slot;
#[cfg(feature = "server")]
mod snapshot;
#[cfg(feature = "server")]
mod state_dir;
mod table;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use futures_util::future::{self, BoxFuture, Either};

#[cfg(feature = "server")]
pub use self::state_dir::SavedStore;
#[cfg(feature = "server")]
pub use self::state_dir::StateDirError;
use self::{
    occupancy::{Footprint, Occupancy},
    restriction_table::RestrictionTable,
    slot::Slot,
    table::{Shard, Table},
};
use super::{Settling, Store, StoreStatus, Timing, Unavailable, interface::Checking};
use crate::engine::{
    algorithm::{FixedWindow, Limit, State},
    budget::MemoryBudget,
    checks::{
        Basis, CheckResult, Checks, Counter, Few, Key, LeaseToken, LimitRequest, LoadedCounter, Owner,
        Secret, Settlement, check_and_charge,
    },
    clock::{Moment, TimeSource},
};

pub struct MemoryStore {
    secret: Secret,
    time: TimeSource,
    table: Table,
    restrictions: RestrictionTable,
    occupancy: Occupancy,
    evictions: AtomicU64,
    /// Since the last snapshot.
    changed: AtomicBool,
}

impl MemoryStore {
    /// It holds as many counters as both `max_counters` and the budget allow.
    pub fn new(secret: Secret, max_counters: usize, budget: &MemoryBudget, time: TimeSource) -> Self {
        Self {
            secret,
            time,
            table: Table::new(),
            restrictions: RestrictionTable::new(budget, max_counters),
            occupancy: Occupancy::new(budget, max_counters),
            evictions: 0.into(),
            changed: false.into(),
        }
    }

    pub fn budget(&self) -> &MemoryBudget {
        self.occupancy.budget()
    }

    /// How many counters it holds, a long log counting as several.
    pub fn counters(&self) -> usize {
        self.occupancy.total()
    }

    /// Checks and charges a call at `now`, which the store's own clock has just shown.
    #[inline]
    pub fn check_and_charge_now(&self, checks: &Checks<'_>, now: Moment) -> CheckResult {
        if self.time.has_stepped(now) {
            self.follow_steps(checks, || self.time.stepped());
        }
        self.check_and_charge_at(checks, now)
    }

    /// Checks and charges a call at a recorded time. While that steps back, counters stand still.
    pub fn check_and_charge_at(&self, checks: &Checks<'_>, now: Moment) -> CheckResult {
        self.with_counters(checks, now, |loaded| {
            self.refuse_credit_without_room(checks, loaded);
            check_and_charge(checks, loaded)
        })
    }

    /// Refuses a caller's first hit on credit if its count could be evicted, which would give back what was spent.
    #[inline]
    fn refuse_credit_without_room(&self, checks: &Checks<'_>, loaded: &mut [LoadedCounter]) {
        for (counter, current) in checks.counters.iter().zip(loaded) {
            let request = checks.request_on(counter);
            if request.limit.period.is_lifetime()
                && current.state.is_empty()
                && !self.occupancy.can_pin(request.owner)
            {
                current.basis = Basis::Assumed { fits: false };
            }
        }
    }

    /// Lets `decide` work on the call's counters while they are locked, and stores what it makes of them.
    #[inline]
    pub(super) fn with_counters(
        &self,
        checks: &Checks<'_>,
        now: Moment,
        decide: impl FnOnce(&mut [LoadedCounter]) -> CheckResult,
    ) -> CheckResult {
        let checked = self.decide_under_lock(checks, now, decide);
        self.make_room(&checks.counters, now);
        checked
    }

    fn decide_under_lock(
        &self,
        checks: &Checks<'_>,
        now: Moment,
        decide: impl FnOnce(&mut [LoadedCounter]) -> CheckResult,
    ) -> CheckResult {
        // Counters come sorted, so all calls take their locks in one order and cannot deadlock.
        let count = checks.counters.len();
        let mut locks = Few::with_capacity(count);
        let mut found = Few::with_capacity(count);
        let mut last_locked = None;
        for counter in &checks.counters {
            let shard = Table::index_of(counter.key);
            if last_locked.replace(shard) != Some(shard) {
                locks.push(self.table.shard(shard).write());
            }
            found.push((locks.len() - 1, None));
        }
        // In a short loop with no lock in it, the counters' cache misses overlap.
        for (counter, (lock, old)) in checks.counters.iter().zip(&mut found) {
            *old = table::find(&mut locks[*lock], counter.key).as_deref().map(Slot::footprint);
        }
        let mut loaded = Few::with_capacity(count);
        for (counter, &(lock, old)) in checks.counters.iter().zip(&found) {
            let slot = old.and_then(|_| table::find(&mut locks[lock], counter.key));
            let empty = || State::empty(checks.request_on(counter).limit.algorithm);
            loaded.push(LoadedCounter::new(slot.map_or_else(empty, Slot::take_state), now));
        }

        if checks.has_restrictions {
            self.load_restrictions(checks, &mut loaded);
        }
        let checked = decide(&mut loaded);
        if checks.has_restrictions {
            self.store_restrictions(checks, &mut loaded);
        }

        for ((counter, mut current), &(lock, old)) in checks.counters.iter().zip(loaded.drain(..)).zip(&found)
        {
            let shard = &mut locks[lock];
            let request = checks.request_on(counter);
            let fullness = fullness(&current, checked.outcomes[counter.check].used, request, old.is_some());
            if !current.charged && !current.changed {
                match table::find(shard, counter.key) {
                    Some(slot) if slot.is_taken() => {}
                    Some(slot) => {
                        slot.fullness = fullness;
                        continue;
                    }
                    None => continue,
                }
            }
            self.keep_to_its_share(&mut current.state);
            self.write(
                shard,
                counter.key,
                old,
                slot_for(current.state, request.limit, request.owner, fullness),
            );
        }
        checked
    }

    fn load_restrictions(&self, checks: &Checks<'_>, loaded: &mut [LoadedCounter]) {
        for (index, (counter, current)) in checks.counters.iter().zip(loaded).enumerate() {
            current.restrictions = checks
                .restriction_needs(index)
                .map(|_| self.restrictions.load(counter.key, checks.request_on(counter).owner).into());
        }
    }

    fn store_restrictions(&self, checks: &Checks<'_>, loaded: &mut [LoadedCounter]) {
        self.changed.store(true, Relaxed);
        for (counter, current) in checks.counters.iter().zip(loaded) {
            if let Some(restrictions) = current.restrictions.take() {
                self.restrictions.store(counter.key, checks.request_on(counter).owner, *restrictions);
            }
        }
    }

    /// Whether it freed a slot that was still taken at `now`.
    pub fn release_at(&self, token: &LeaseToken, now: Moment) -> bool {
        let mut freed = false;
        for counter in &token.counters {
            let key = self.secret.key_of_name(counter.name.as_bytes());
            let _lock = self.table.shard(Table::index_of(key)).write();
            if let Some(lease) = self.restrictions.update(key, |state| state.leases.release(token.id)) {
                freed |= lease.expiry > now;
                self.changed.store(true, Relaxed);
            }
        }
        freed
    }

    /// Whether it held anything that mattered at `now`.
    fn reset_restrictions(&self, key: Key, limit: &Limit, now: Moment) -> bool {
        let _lock = self.table.shard(Table::index_of(key)).write();
        self.restrictions.update(key, |state| {
            state.advance(now);
            let mut old = std::mem::take(state);
            state.reservations = std::mem::take(&mut old.reservations);
            state.reservations.reset(limit);
            !old.is_empty()
        })
    }

    /// Lets `change` work on one counter while it is locked.
    pub(super) fn update(
        &self,
        key: Key,
        limit: &Limit,
        owner: Owner,
        now: Moment,
        change: impl FnOnce(&mut State),
    ) {
        let mut shard = self.table.shard(Table::index_of(key)).write();
        let slot = table::find(&mut shard, key);
        let old = slot.as_deref().map(Slot::footprint);
        let fullness = slot.as_deref().map_or(0, |slot| slot.fullness);
        let mut state = slot.map_or_else(|| State::empty(limit.algorithm), Slot::take_state);
        change(&mut state);
        self.keep_to_its_share(&mut state);
        self.write(&mut shard, key, old, slot_for(state, limit, owner, fullness));
        drop(shard);
        self.make_room(&[Counter { key, check: 0, hits: 0 }], now);
    }

    /// Whether it has this counter, with hits that still matter.
    #[cfg(feature = "remote-store")]
    pub(super) fn holds(&self, key: Key, now: Moment) -> bool {
        table::find(&mut self.table.shard(Table::index_of(key)).write(), key)
            .is_some_and(|slot| !slot.has_expired(now))
    }

    /// Empties the call's counters, and returns how many of them held hits at `now`.
    pub(super) fn reset_at(&self, checks: &Checks<'_>, now: Moment) -> usize {
        let reset = |key, counter: &Counter| {
            let limit = checks.request_on(counter).limit;
            self.take(key).is_some_and(|slot| !slot.has_expired(now))
                | self.reset_restrictions(key, limit, now)
        };
        for counter in &checks.counters {
            reset(clock_steps::key_of_copy(counter.key), counter);
        }
        let held_hits = checks.counters.iter().filter(|counter| reset(counter.key, counter)).count();
        self.changed.store(true, Relaxed);
        held_hits
    }

    fn take(&self, key: Key) -> Option<Slot> {
        let mut shard = self.table.shard(Table::index_of(key)).write();
        table::remove(&mut shard, key).inspect(|slot| self.occupancy.replace(Some(slot.footprint()), None))
    }

    /// `old` describes what the shard holds under this key.
    fn write(&self, shard: &mut Shard, key: Key, old: Option<Footprint>, mut new: Option<Slot>) {
        if let Some(slot) = &mut new {
            slot.owner = self.occupancy.admit(slot.owner, old);
        }
        // Reading first keeps the cache line shared between cores.
        if !self.changed.load(Relaxed) {
            self.changed.store(true, Relaxed);
        }
        self.occupancy.replace(old, new.as_ref().map(Slot::footprint));
        match (table::find(shard, key), new) {
            (Some(slot), Some(new)) => *slot = new,
            (None, Some(new)) => table::insert(shard, key, new),
            (_, None) => drop(table::remove(shard, key)),
        }
    }
}

impl Store for MemoryStore {
    fn secret(&self) -> &Secret {
        &self.secret
    }

    #[inline]
    fn check_and_charge<'a>(&'a self, checks: &'a Checks<'_>, timing: Timing) -> Checking<'a> {
        Either::Left(future::ok(match timing.recorded {
            Some(time) => self.check_and_charge_at(checks, time),
            None => self.check_and_charge_now(checks, self.time.now()),
        }))
    }

    fn release<'a>(&'a self, token: &'a LeaseToken, timing: Timing) -> BoxFuture<'a, bool> {
        Box::pin(future::ready(self.release_at(token, timing.recorded.unwrap_or_else(|| self.time.now()))))
    }

    fn settle(
        &self,
        checks: &Checks<'_>,
        settlement: Settlement,
        timing: Timing,
    ) -> BoxFuture<'static, Settling> {
        let now = timing.recorded.unwrap_or_else(|| self.time.now());
        Box::pin(future::ready(Settling::Done(self.settle_at(checks, settlement, now))))
    }

    fn reset<'a>(&'a self, checks: &'a Checks<'_>) -> BoxFuture<'a, Result<usize, Unavailable>> {
        Box::pin(future::ok(self.reset_at(checks, self.time.now())))
    }

    fn raise<'a>(
        &'a self,
        checks: &'a Checks<'_>,
        counter: usize,
        window: FixedWindow,
    ) -> BoxFuture<'a, Result<(), Unavailable>> {
        let now = self.time.now();
        if self.time.has_stepped(now) {
            self.follow_steps(checks, || self.time.stepped());
        }
        let counter = &checks.counters[counter];
        let LimitRequest { limit, owner, .. } = *checks.request_on(counter);
        self.update(counter.key, limit, owner, now, |state| match state {
            State::FixedWindow(own) if now < limit.period.end_at(own.end, now) => {
                own.hits = own.hits.max(window.hits)
            }
            State::FixedWindow(own) if now < window.end => *own = window,
            _ => {}
        });
        Box::pin(future::ok(()))
    }

    fn sweep(&self, recorded: Option<Moment>) {
        match recorded {
            Some(time) => self.sweep_at(time),
            None => self.sweep_with_pauses(self.time.settled()),
        }
    }

    fn status(&self) -> StoreStatus {
        StoreStatus {
            kind: "memory",
            title: "memory",
            counters: self.counters(),
            max_counters: self.occupancy.max_counters,
            evictions: self.evictions.load(Relaxed),
            reservations: self.restrictions.reservation_stats.clone(),
            ..StoreStatus::default()
        }
    }
}

impl Slot {
    fn footprint(&self) -> Footprint {
        Footprint { owner: self.owner, weight: self.weight(), is_log: self.log_entries() > 0 }
    }
}

fn slot_for(state: State, limit: &Limit, owner: Owner, fullness: u8) -> Option<Slot> {
    let expiry = state.expiry(limit)?;
    Some(Slot::new(state, expiry, owner, fullness))
}

/// A key that its first call fills is not marked exhausted, or a flood of such keys would be
/// shielded from eviction like the callers whom the mark is for.
fn fullness(current: &LoadedCounter, used: u64, request: &LimitRequest<'_>, seen_before: bool) -> u8 {
    const FULL: u64 = Slot::EXHAUSTED as u64 - 1;
    if current.exhausted && seen_before {
        return Slot::EXHAUSTED;
    }
    (used.saturating_mul(FULL) / request.limit.capacity.max(1)).min(FULL) as u8
}
