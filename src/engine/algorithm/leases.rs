//! The slots that are taken on one counter of requests in flight.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, hash_map::Entry},
};

use foldhash::HashMap;

use crate::engine::clock::Moment;

/// Names what one call took, on all of its counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaseId(pub [u8; 16]);

impl LeaseId {
    /// Stands for the leases that a report left out. No token has it.
    pub const UNKNOWN: Self = Self([0; 16]);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lease {
    pub id: LeaseId,
    pub slots: u64,
    pub expiry: Moment,
}

#[derive(Clone, Default)]
pub struct Leases {
    by_id: HashMap<LeaseId, Lease>,
    /// It may still name leases that were released.
    by_expiry: BinaryHeap<Reverse<(Moment, LeaseId)>>,
    slots: u64,
}

impl Leases {
    pub fn slots(&self) -> u64 {
        self.slots
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Lease> {
        self.by_id.values()
    }

    /// Frees the slots of the leases that have expired.
    pub fn advance(&mut self, now: Moment) {
        while let Some(&Reverse((_, id))) = self.by_expiry.peek().filter(|first| first.0.0 <= now) {
            self.by_expiry.pop();
            self.release(id);
        }
    }

    /// Takes a lease's slots. Taking the same lease again changes nothing.
    pub fn take(&mut self, lease: Lease) {
        if let Entry::Vacant(place) = self.by_id.entry(lease.id) {
            place.insert(lease);
            self.by_expiry.push(Reverse((lease.expiry, lease.id)));
            self.slots = self.slots.saturating_add(lease.slots);
        }
    }

    /// Makes every lease expire by `latest`.
    pub fn end_by(&mut self, latest: Moment) {
        if self.iter().any(|lease| lease.expiry > latest) {
            for lease in std::mem::take(self).iter() {
                self.take(Lease { expiry: lease.expiry.min(latest), ..*lease });
            }
        }
    }

    /// Frees a lease's slots, and returns it if it was held.
    pub fn release(&mut self, id: LeaseId) -> Option<Lease> {
        let lease = self.by_id.remove(&id)?;
        self.slots = self.slots.saturating_sub(lease.slots);
        if self.by_expiry.len() > 2 * self.by_id.len() + 8 {
            self.by_id.shrink_to_fit();
            self.by_expiry = self.iter().map(|lease| Reverse((lease.expiry, lease.id))).collect();
        }
        Some(lease)
    }
}
