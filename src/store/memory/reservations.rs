//! Settling reservations in memory.

use super::MemoryStore;
use crate::engine::{
    algorithm::{Limit, Reservations, Settled, State},
    checks::{Checks, Key, Owner, Settlement},
    clock::Moment,
};

impl MemoryStore {
    /// `None` if the reservation is not open at `now`.
    pub fn settle_at(&self, checks: &Checks<'_>, settlement: Settlement, now: Moment) -> Option<Settled> {
        let check = &checks[settlement.check];
        let key = checks.counters[check.counter].key;
        let limit = check.request.limit;
        let settled = self.with_reservations(key, limit, check.request.owner, now, |reservations, state| {
            reservations.settle(settlement.id, settlement.cost, limit, state, now)
        });
        self.restrictions.reservation_stats.count(settlement, settled.is_some());
        settled
    }

    /// Lets `settle` work on a counter and its reservations while they are locked.
    pub(in crate::store) fn with_reservations(
        &self,
        key: Key,
        limit: &Limit,
        owner: Owner,
        now: Moment,
        settle: impl FnOnce(&mut Reservations, &mut State) -> Option<Settled>,
    ) -> Option<Settled> {
        let mut settled = None;
        self.update(key, limit, owner, now, |state| {
            settled = self.restrictions.update(key, |held| settle(&mut held.reservations, state));
        });
        settled
    }
}
