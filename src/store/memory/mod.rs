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

use std::{
    mem, slice,
    sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed},
};

use futures_util::future::{self, BoxFuture, Either};

#[cfg(feature = "server")]
pub use self::state_dir::SavedStore;
#[cfg(feature = "server")]
pub use self::state_dir::StateDirError;
use self::{
    occupancy::{Footprint, Occupancy},
    restriction_table::RestrictionTable,
    slot::Slot,
    table::{SHARDS, Shard, Table},
};
use super::{Settling, Store, StoreStatus, Timing, Unavailable, interface::Checking};
use crate::engine::{
    algorithm::{FixedWindow, Limit, State},
    budget::MemoryBudget,
    checks::{
        Basis, CheckResult, Checks, Counter, Few, Key, LeaseToken, LimitRequest, LoadedCounter, Owner,
        Secret, Settlement, check_and_charge_into,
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
    /// By shard, the second in which a call last swept it.
    swept_in: Box<[AtomicU32]>,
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
            swept_in: (0..SHARDS).map(|_| 0.into()).collect(),
        }
    }

    pub fn budget(&self) -> &MemoryBudget {
        self.occupancy.budget()
    }

    /// How many counters it holds, a long log counting as several.
    pub fn counters(&self) -> usize {
        self.occupancy.total()
    }

    /// Checks and charges a call at `now`, which the store's own clock has just shown. `checked` is empty.
    #[inline(always)]
    pub fn check_and_charge_now(&self, checked: &mut CheckResult, checks: &Checks<'_>, now: Moment) {
        if self.time.has_stepped(now) {
            self.follow_steps(checks, || self.time.stepped());
        }
        self.check_and_charge_into(checked, checks, now);
    }

    /// Checks and charges a call at a recorded time. While that steps back, counters stand still.
    pub fn check_and_charge_at(&self, checks: &Checks<'_>, now: Moment) -> CheckResult {
        let mut checked = CheckResult::empty();
        self.check_and_charge_into(&mut checked, checks, now);
        checked
    }

    fn check_and_charge_into(&self, checked: &mut CheckResult, checks: &Checks<'_>, now: Moment) {
        self.decide_under_lock(
            checked,
            checks,
            now,
            #[inline(always)]
            |checked, count, loaded| {
                self.refuse_credit_without_room(checks, loaded);
                check_and_charge_into(checked, checks, count, loaded);
            },
        );
        self.make_room(&checks.counters, now);
    }

    /// Refuses a caller's first hit on credit if its count could be evicted, which would give back what was spent.
    #[inline(always)]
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
    #[cfg(feature = "remote-store")]
    pub(super) fn with_counters(
        &self,
        checks: &Checks<'_>,
        now: Moment,
        decide: impl FnOnce(&mut [LoadedCounter]) -> CheckResult,
    ) -> CheckResult {
        let mut checked = CheckResult::empty();
        self.decide_under_lock(&mut checked, checks, now, |checked, _, loaded| *checked = decide(loaded));
        self.make_room(&checks.counters, now);
        checked
    }

    /// `decide` gets the result to fill, the number of checks, and the counters.
    #[inline(always)]
    fn decide_under_lock(
        &self,
        checked: &mut CheckResult,
        checks: &Checks<'_>,
        now: Moment,
        decide: impl FnOnce(&mut CheckResult, usize, &mut [LoadedCounter]),
    ) {
        // Most calls have one counter, and need none of the lists below.
        if let ([counter], [_]) = (&*checks.counters, &**checks) {
            let mut shard = self.table.shard(Table::index_of(counter.key)).write();
            let (mut current, old) = load(&mut shard, checks, counter, now);
            self.decide_with_restrictions(checked, checks, 1, slice::from_mut(&mut current), decide);
            return self.store(&mut shard, checks, counter, &mut current, old, checked);
        }
        // Counters come sorted, so all calls take their locks in one order and cannot deadlock.
        let mut locks = Few::new();
        let mut found = Few::new();
        let mut last_locked = None;
        for counter in &checks.counters {
            let shard = Table::index_of(counter.key);
            if last_locked.replace(shard) != Some(shard) {
                locks.push(self.table.shard(shard).write());
            }
            found.push((locks.len() - 1, None));
        }
        // In a loop with no lock in it, the counters' cache misses overlap.
        let mut loaded = Few::new();
        for (counter, (lock, old)) in checks.counters.iter().zip(&mut found) {
            let current;
            (current, *old) = load(&mut locks[*lock], checks, counter, now);
            loaded.push(current);
        }
        self.decide_with_restrictions(checked, checks, checks.len(), &mut loaded, decide);
        for ((counter, current), &(lock, old)) in checks.counters.iter().zip(&mut loaded).zip(&found) {
            self.store(&mut locks[lock], checks, counter, current, old, checked);
        }
    }

    #[inline(always)]
    fn decide_with_restrictions(
        &self,
        checked: &mut CheckResult,
        checks: &Checks<'_>,
        count: usize,
        loaded: &mut [LoadedCounter],
        decide: impl FnOnce(&mut CheckResult, usize, &mut [LoadedCounter]),
    ) {
        if checks.has_restrictions {
            self.load_restrictions(checks, loaded);
        }
        decide(checked, count, loaded);
        if checks.has_restrictions {
            self.store_restrictions(checks, loaded);
        }
    }

    /// Puts a counter back after a call. `old` describes what the shard held.
    #[inline(always)]
    fn store(
        &self,
        shard: &mut Shard,
        checks: &Checks<'_>,
        counter: &Counter,
        current: &mut LoadedCounter,
        old: Option<Footprint>,
        checked: &CheckResult,
    ) {
        let request = checks.request_on(counter);
        let fullness = fullness(current, checked.outcomes[counter.check].used, request, old.is_some());
        if !current.charged && !current.changed {
            match table::find(shard, counter.key) {
                Some(slot) if slot.is_taken() => {}
                Some(slot) => return slot.fullness = fullness,
                None => return,
            }
        }
        self.keep_to_its_share(&mut current.state);
        let state = mem::replace(&mut current.state, State::FixedWindow(FixedWindow::default()));
        self.write(shard, counter.key, old, slot_for(state, request.limit, request.owner, fullness));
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
            let mut old = mem::take(state);
            state.reservations = mem::take(&mut old.reservations);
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
    #[inline(always)]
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
        if let Some(time) = timing.recorded {
            return Either::Left(future::ok(self.check_and_charge_at(checks, time)));
        }
        let mut checked = CheckResult::empty();
        self.check_and_charge_now(&mut checked, checks, self.time.now());
        Either::Left(future::ok(checked))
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
    #[inline]
    fn footprint(&self) -> Footprint {
        Footprint { owner: self.owner, weight: self.weight(), is_log: self.log_entries() > 0 }
    }
}

/// A counter for a call to work on, and what the shard holds of it.
#[inline(always)]
fn load(
    shard: &mut Shard,
    checks: &Checks<'_>,
    counter: &Counter,
    now: Moment,
) -> (LoadedCounter, Option<Footprint>) {
    let (old, state) = match table::find(shard, counter.key) {
        Some(slot) => (Some(slot.footprint()), slot.take_state()),
        None => (None, State::empty(checks.request_on(counter).limit.algorithm)),
    };
    (LoadedCounter::new(state, now), old)
}

#[inline(always)]
fn slot_for(state: State, limit: &Limit, owner: Owner, fullness: u8) -> Option<Slot> {
    let expiry = state.expiry(limit)?;
    Some(Slot::new(state, expiry, owner, fullness))
}

/// A key that its first call fills is not marked exhausted, or a flood of such keys would be
/// shielded from eviction like the callers whom the mark is for.
#[inline]
fn fullness(current: &LoadedCounter, used: u64, request: &LimitRequest<'_>, seen_before: bool) -> u8 {
    const FULL: u64 = Slot::EXHAUSTED as u64 - 1;
    if current.exhausted && seen_before {
        return Slot::EXHAUSTED;
    }
    (used.saturating_mul(FULL) / request.limit.capacity.max(1)).min(FULL) as u8
}
