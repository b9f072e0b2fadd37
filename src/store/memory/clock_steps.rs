//! Keeping counts right when the clock steps and is corrected.
//!
//! Before a call on a stepped clock can end a counter, a copy is set aside. The copy lies in the same table under
//! a key of its own, so it is saved, swept and budgeted like any counter. When the clock comes back, so does the copy.

use super::{
    MemoryStore,
    slot::Slot,
    slot_for, table,
    table::{Shard, Table},
};
use crate::engine::{
    algorithm::{Limit, State},
    checks::{Checks, Counter, Key, LimitRequest},
    clock::{Moment, SMALLEST_STEP, Stepped},
};

/// Where a counter's copy lies. Its first word picks the same shard.
pub(super) fn key_of_copy(Key([first, second, third]): Key) -> Key {
    Key([first, !second, third])
}

impl MemoryStore {
    /// Makes a call's counters fit a clock that has stepped. `clock` is read under each lock, since a counter
    /// that another call has just charged would seem to lie ahead of an older reading.
    #[cold]
    pub(in crate::store) fn follow_steps(&self, checks: &Checks<'_>, clock: impl Fn() -> Stepped) {
        for (index, counter) in checks.counters.iter().enumerate() {
            let mut shard = self.table.shard(Table::index_of(counter.key)).write();
            let time = clock();
            self.repair_count(&mut shard, counter.key, checks.request_on(counter), time);
            if checks.has_restrictions {
                self.repair_restrictions(checks, index, counter, time);
            }
        }
    }

    fn repair_count(&self, shard: &mut Shard, key: Key, request: &LimitRequest<'_>, time: Stepped) {
        let Stepped { now, settled, is_recent } = time;
        let limit = request.limit;
        let copy_key = key_of_copy(key);
        let since = |slot: &mut Slot| slot.charged_since(limit);
        let live_since = table::find(shard, key).map(since);
        let copy_since = table::find(shard, copy_key).map(since);
        let has_come = |time: &Moment| *time <= now.plus(SMALLEST_STEP);
        let state_of = |shard: &mut Shard, key| table::find(shard, key).map(|slot| slot.state());

        if live_since.is_some_and(|since| !has_come(&since)) {
            // The clock has gone back. If it was ahead, the copy has the count from before; if not, it may return.
            let Some(mut state) = state_of(shard, key) else { return };
            if copy_since.is_none() {
                self.put(shard, copy_key, request, Some(state.clone()));
            }
            state.bring_back(limit, now);
            if let Some(copy) = copy_since.filter(has_come).and_then(|_| state_of(shard, copy_key)) {
                state = joined(limit, copy, state, now);
                self.put(shard, copy_key, request, None);
            }
            self.put(shard, key, request, Some(state));
        } else if is_recent && copy_since.filter(has_come) > live_since {
            // The clock was behind, and has returned to the copy's time.
            let Some(copy) = state_of(shard, copy_key) else { return };
            let live = state_of(shard, key).unwrap_or_else(|| State::empty(limit.algorithm));
            self.put(shard, key, request, Some(fuller(limit, copy, live, now)));
            self.put(shard, copy_key, request, None);
        } else if now.since(settled) > SMALLEST_STEP && copy_since.is_none() && live_since <= Some(settled) {
            // The clock may be ahead, and the counter is from before that.
            let is_at_risk = |state: &State| match state {
                State::FixedWindow(window) => limit.period.end_of(window.end) <= now,
                _ => true,
            };
            let copy = state_of(shard, key).filter(is_at_risk);
            self.put(shard, copy_key, request, copy);
        }
    }

    /// Stores or removes a state, which is as full as it was.
    fn put(&self, shard: &mut Shard, key: Key, request: &LimitRequest<'_>, state: Option<State>) {
        let old = table::find(shard, key).map(|slot| (slot.footprint(), slot.fullness));
        let fullness = old.map_or(Slot::EXHAUSTED, |(_, fullness)| fullness);
        let new = state.and_then(|state| slot_for(state, request.limit, request.owner, fullness));
        if old.is_some() || new.is_some() {
            self.write(shard, key, old.map(|(footprint, _)| footprint), new);
        }
    }

    /// A lockout that a step would end is set aside like a count, and nothing lasts longer than its rule says.
    fn repair_restrictions(&self, checks: &Checks<'_>, index: usize, counter: &Counter, time: Stepped) {
        let Stepped { now, settled, is_recent } = time;
        let limit = checks.limit_on(index);
        let mut lockout = self.restrictions.update(counter.key, |state| {
            state.leases.end_by(now.plus(limit.lease + SMALLEST_STEP));
            state.shares.take_if(|shares| shares.end > limit.period.window_end(now.plus(SMALLEST_STEP)));
            state.lockout
        });
        let Some(policy) = checks.checks_on(index).find_map(|check| check.request.lockout) else { return };
        self.restrictions.update(key_of_copy(counter.key), |copy| {
            let is_ahead = lockout.is_ahead(policy, now);
            let is_at_risk = now.since(settled) > SMALLEST_STEP && !lockout.is_ahead(policy, settled);
            if (is_ahead || is_at_risk) && copy.lockout.offences == 0 {
                copy.lockout = lockout;
            }
            if is_ahead {
                lockout.bring_back(policy, now);
            }
            if is_recent && copy.lockout.is_locked(now) && !copy.lockout.is_ahead(policy, now) {
                lockout.merge(copy.lockout);
            }
        });
        self.restrictions.update(counter.key, |state| state.lockout = lockout);
    }
}

/// The count from before a step together with the one from during it. A window that the step began has only new
/// hits. Any other state has kept what was left of the old ones.
fn joined(limit: &Limit, mut before: State, during: State, now: Moment) -> State {
    if during.window(limit).is_none() {
        return fuller(limit, before, during, now);
    }
    before.advance(limit, now);
    let [current, previous] = before.amounts();
    before.set_amounts(limit, [current + during.amounts()[0], previous], now);
    before
}

fn fuller(limit: &Limit, mut first: State, mut second: State, now: Moment) -> State {
    first.advance(limit, now);
    second.advance(limit, now);
    if first.used(limit, now) >= second.used(limit, now) { first } else { second }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        engine::{algorithm::Algorithm, clock::MICROS_PER_SECOND},
        store::{
            Store,
            testing::{Hit, START, TestCall, hourly, store_of},
        },
    };

    const HOUR: u64 = 3_600 * MICROS_PER_SECOND;

    /// Charges hits on a clock that has just stepped, after a sweep. Returns how many are then in use.
    fn charge(store: &MemoryStore, limit: &Limit, hits: i64, now: Moment, settled: Moment) -> u64 {
        store.sweep_at(settled);
        let call = TestCall::new(&[Hit::new(limit, "ada", hits)]);
        let checks = call.plan(store.secret(), None);
        store.follow_steps(&checks, || Stepped { now, settled, is_recent: true });
        store.check_and_charge_at(&checks, now).outcomes[0].used
    }

    #[test]
    fn a_count_outlives_a_step_either_way_and_then_ends_on_time() {
        for algorithm in Algorithm::ALL {
            for wrong in [START.plus(2 * HOUR), START.plus(800 * HOUR), START.minus(2 * HOUR)] {
                let store = store_of(100);
                let limit = hourly(algorithm, 10);
                let context = format!("{algorithm:?} at {wrong:?}");
                assert_eq!(store.hit(&limit, "ada", 7, START).used, 7);
                let settled = wrong.min(START);
                charge(&store, &limit, 1, wrong, settled);
                charge(&store, &limit, 1, wrong, settled);
                for _ in 0..2 {
                    let used = charge(&store, &limit, 0, START, settled);
                    assert!((7..=9).contains(&used), "{context}: {used}");
                }
                assert_eq!(store.hit(&limit, "ada", 0, START.plus(2 * HOUR)).used, 0, "{context}");
            }
        }
    }

    #[test]
    fn a_window_that_a_step_began_is_added_to_the_true_one() {
        let store = store_of(100);
        let limit = hourly(Algorithm::FixedWindow, 10);
        store.hit(&limit, "ada", 7, START);
        assert_eq!(charge(&store, &limit, 2, START.plus(2 * HOUR), START), 2);
        assert_eq!(charge(&store, &limit, 0, START, START), 9);
        assert_eq!(store.counters(), 1);
    }
}
