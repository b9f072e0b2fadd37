//! Which reservations a call makes, and which it settles.
//!
//! Each descriptor has its own on each counter, under an id that is a hash of the call's lease and the descriptor.
//! The store keeps the estimate under that id. So a token settles only what its own call reserved, and states
//! nothing that a store would have to believe.

use std::collections::BTreeMap;

use super::{Check, CheckResult, Checks, key::reservation_id};
use crate::engine::{
    algorithm::{CountRejected, LeaseId, Reservation},
    clock::Moment,
};

/// What a call asks of one reservation.
#[derive(Clone, Copy, Debug)]
pub struct Settlement {
    /// The place of its check.
    pub check: usize,
    pub id: LeaseId,
    /// Without one, the estimate stands.
    pub cost: Option<u64>,
    /// Whether it was reserved without the remote store, which may hear of it only later.
    pub is_degraded: bool,
    /// Whether a record of usage depends on the answer, which must then outlive a broken connection.
    pub is_metered: bool,
}

impl Checks<'_> {
    /// Whether any limit on this counter has `reserve`.
    pub fn reserves_on(&self, counter: usize) -> bool {
        self.checks_on(counter).any(|check| check.request.limit.reserves())
    }

    /// What the call reserves on a counter, if it is charged.
    pub fn reservations_on(&self, counter: usize, now: Moment) -> Vec<Reservation> {
        let Some(lease) = self.lease_id.filter(|_| self.counters[counter].hits > 0) else {
            return Vec::new();
        };
        let reservation = |(place, id): (usize, LeaseId)| {
            let request = &self[place].request;
            (request.hits > 0).then(|| Reservation::new(id, request.hits.unsigned_abs(), request.limit, now))
        };
        self.reservation_ids(counter, |_| lease).filter_map(reservation).collect()
    }

    /// Reserves whatever the verdict is, for a request that will run all the same.
    pub fn always_reserve(&mut self) {
        for check in self.iter_mut().filter(|check| check.request.limit.reserves()) {
            check.request.count_rejected = CountRejected::Always;
        }
    }

    /// Whether the call, as it was decided, has reserved anything.
    pub fn has_reserved(&self, checked: &CheckResult) -> bool {
        let reserves = |check: &Check<'_>| check.request.limit.reserves() && check.request.hits > 0;
        self.iter().any(|check| reserves(check) && checked.charged[check.counter])
    }

    /// Each check on a counter that has `reserve`, by its place, with the id of its reservation. A descriptor that
    /// is in a call twice has two.
    pub fn reservation_ids(
        &self,
        counter: usize,
        lease_of: impl Fn(&Check<'_>) -> LeaseId,
    ) -> impl Iterator<Item = (usize, LeaseId)> {
        let mut repeats = BTreeMap::<LeaseId, u32>::new();
        self.places_on(counter).filter(|&place| self[place].request.limit.reserves()).map(move |place| {
            let check = &self[place];
            let id = |repeat| reservation_id(lease_of(check), check.request.subject, repeat);
            let first = id(0);
            let repeat = *repeats.entry(first).and_modify(|count| *count += 1).or_default();
            (place, if repeat == 0 { first } else { id(repeat) })
        })
    }
}
