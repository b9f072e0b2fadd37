//! What the counters take of the memory budget, in all and for each rule.

use std::sync::Arc;

use crate::engine::{
    budget::{Account, MemoryBudget, Size},
    checks::Owner,
};

/// A slot with its share of its table's spare room.
const COUNTER_BYTES: usize = 96;
/// What a log adds for each counter that it counts as, with the spare room of its list.
const LOG_BYTES: usize = 224;

const MAX_PINNED: usize = 2_000_000;

/// Counters may always take this part of the budget. Others can hold on to what they took while it was free.
const ASSURED_SHARE: usize = 8;

/// What one counter adds to the occupancy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Footprint {
    pub owner: Owner,
    /// How many counters it counts as.
    pub weight: usize,
    pub is_log: bool,
}

/// Changed only under the lock of the counter's shard, so no figure ever dips below zero.
pub(super) struct Occupancy {
    evictable: Arc<Account>,
    pinned: Arc<Account>,
    /// The most evictable counters that there can be, under both the cap and the budget.
    pub max_counters: usize,
}

impl Occupancy {
    pub fn new(budget: &MemoryBudget, max_counters: usize) -> Self {
        Self {
            evictable: budget.account("counters", max_counters),
            pinned: budget.account("metered_counters", MAX_PINNED),
            max_counters: max_counters.min(budget.most_for_one() / COUNTER_BYTES),
        }
    }

    pub fn budget(&self) -> &MemoryBudget {
        self.evictable.budget()
    }

    /// Without the pinned ones, which have room of their own.
    pub fn total(&self) -> usize {
        self.evictable.held().items
    }

    /// Whether a counter would have to go, if there were this many `more`.
    #[inline]
    pub fn is_over_with(&self, more: usize) -> bool {
        let held = self.evictable.held();
        let bytes = held.bytes + more * COUNTER_BYTES;
        let budget = self.budget();
        held.items + more > self.max_counters
            || bytes > budget.size() / ASSURED_SHARE && !budget.allows(bytes)
    }

    /// The evictable counters of one rule.
    pub fn of(&self, owner: Owner) -> usize {
        self.evictable.held_by(owner).items
    }

    /// Those of all rules in its domain.
    pub fn of_domain(&self, owner: Owner) -> usize {
        self.evictable.held_by_domain_of(owner).items
    }

    /// Whom a counter may belong to, given what it was before. One that there is no room to pin can be evicted.
    #[inline]
    pub fn admit(&self, owner: Owner, old: Option<Footprint>) -> Owner {
        let is_newly_pinned = owner.is_pinned() && old.is_none_or(|old| !old.owner.is_pinned());
        if is_newly_pinned && !self.can_pin(owner) { owner.unpinned() } else { owner }
    }

    /// Whether this rule may have one more counter that is never evicted.
    pub fn can_pin(&self, owner: Owner) -> bool {
        self.pinned.has_room(owner, Size::one(COUNTER_BYTES))
    }

    /// Notes that a counter has come, gone or changed.
    #[inline]
    pub fn replace(&self, old: Option<Footprint>, new: Option<Footprint>) {
        if old != new {
            self.tell_accounts(old, new);
        }
    }

    fn tell_accounts(&self, old: Option<Footprint>, new: Option<Footprint>) {
        if let Some(old) = old {
            self.account_of(old.owner).replace(old.owner, old.size(), Size::default());
        }
        if let Some(new) = new {
            self.account_of(new.owner).replace(new.owner, Size::default(), new.size());
        }
    }

    fn account_of(&self, owner: Owner) -> &Account {
        if owner.is_pinned() { &self.pinned } else { &self.evictable }
    }
}

impl Footprint {
    fn size(self) -> Size {
        let log_bytes = if self.is_log { self.weight * LOG_BYTES } else { 0 };
        Size { items: self.weight, bytes: COUNTER_BYTES + log_bytes }
    }
}
