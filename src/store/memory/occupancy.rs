//! How many counters there are, in all and for each rule.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::engine::checks::Owner;

const MAX_METERED: usize = 2_000_000;

/// What one counter adds to the occupancy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Footprint {
    pub owner: Owner,
    pub weight: usize,
}

/// Changed only under the lock of the counter's shard, so no figure ever dips below zero.
pub(super) struct Occupancy {
    total: AtomicUsize,
    by_owner: Box<[AtomicUsize]>,
}

impl Occupancy {
    pub fn new() -> Self {
        Self { total: AtomicUsize::new(0), by_owner: (0..=u16::MAX).map(|_| AtomicUsize::new(0)).collect() }
    }

    /// Without the metered ones, which have room of their own.
    pub fn total(&self) -> usize {
        self.total.load(Relaxed)
    }

    pub fn of(&self, owner: Owner) -> usize {
        self.by_owner[usize::from(owner.0)].load(Relaxed)
    }

    /// Whom a counter may belong to, given what it was before.
    #[inline]
    pub fn admit(&self, owner: Owner, old: Option<Footprint>) -> Owner {
        let is_newly_metered = owner == Owner::METERED && old.is_none_or(|old| old.owner != owner);
        if is_newly_metered && self.of(owner) >= MAX_METERED { Owner::UNMETERED } else { owner }
    }

    pub fn replace(&self, old: Option<Footprint>, new: Option<Footprint>) {
        if old == new {
            return;
        }
        let in_total = |owner, weight| if owner == Owner::METERED { 0 } else { weight };
        if let Some(Footprint { owner, weight }) = old {
            self.total.fetch_sub(in_total(owner, weight), Relaxed);
            self.by_owner[usize::from(owner.0)].fetch_sub(weight, Relaxed);
        }
        if let Some(Footprint { owner, weight }) = new {
            self.total.fetch_add(in_total(owner, weight), Relaxed);
            self.by_owner[usize::from(owner.0)].fetch_add(weight, Relaxed);
        }
    }
}
