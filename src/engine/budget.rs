//! One memory budget for everything that grows with the number of callers.
//!
//! Each kind of thing has an [`Account`], which notes what each rule holds. A rule may grow while it holds less than
//! three times what is still free. So one flood takes three quarters at most, and a rule that holds little always
//! finds room, without anything being taken from another. However many rules of one domain flood, they leave an
//! eighth for the other domains.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::checks::Owner;

/// A holder may have this many times what is free.
const HELD_PER_FREE: usize = 3;

/// For this much that a domain's other rules hold, a rule must leave one more unit free.
const HELD_PER_SPARED: usize = 7;

/// Rules whose owners are this far apart share their figures.
const RULE_SLOTS: usize = 8_191;

/// Clones share everything.
#[derive(Clone)]
pub struct MemoryBudget(Arc<Pool>);

struct Pool {
    size: usize,
    used: CachePadded<AtomicUsize>,
    accounts: Mutex<Vec<Weak<Account>>>,
}

/// What one kind of thing takes of the budget, in all and for each rule.
pub struct Account {
    /// As the metrics name it, such as `leases`.
    pub kind: &'static str,
    budget: MemoryBudget,
    max_items: usize,
    total: CachePadded<Tally>,
    by_domain: [Tally; Owner::DOMAIN_SLOTS as usize],
    by_rule: Box<[Tally]>,
}

/// So many things, and the memory that they take with their tables' spare room.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size {
    pub items: usize,
    pub bytes: usize,
}

#[derive(Default)]
struct Tally {
    items: AtomicUsize,
    bytes: AtomicUsize,
}

/// Room in an account, which is given back when this is dropped.
pub struct Room {
    account: Arc<Account>,
    rule: Owner,
    size: Size,
}

impl MemoryBudget {
    /// For a process that may take `max_memory` bytes in all. A part of that is left for the program, the rules and
    /// the calls in flight.
    pub fn within(max_memory: usize) -> Self {
        let for_the_rest = ((24 << 20) + max_memory / 8).min(max_memory / 4 * 3);
        Self::of(max_memory - for_the_rest)
    }

    /// All of `size` bytes is for the accounts.
    pub fn of(size: usize) -> Self {
        Self(Arc::new(Pool { size, used: CachePadded::default(), accounts: Mutex::default() }))
    }

    /// Opens an account. `max_items` is a further cap, such as a flag gives.
    pub fn account(&self, kind: &'static str, max_items: usize) -> Arc<Account> {
        let by_rule = (0..RULE_SLOTS).map(|_| Tally::default()).collect();
        let account = Arc::new(Account {
            kind,
            budget: self.clone(),
            max_items,
            total: CachePadded::default(),
            by_domain: Default::default(),
            by_rule,
        });
        let mut accounts = self.0.accounts.lock();
        accounts.retain(|account| account.strong_count() > 0);
        accounts.push(Arc::downgrade(&account));
        account
    }

    pub fn accounts(&self) -> Vec<Arc<Account>> {
        self.0.accounts.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn size(&self) -> usize {
        self.0.size
    }

    /// The most bytes that one holder can have, which is when it is alone.
    pub fn most_for_one(&self) -> usize {
        self.size() / (HELD_PER_FREE + 1) * HELD_PER_FREE
    }

    /// Whether one holder may have this many bytes now.
    #[inline]
    pub fn allows(&self, held: usize) -> bool {
        held <= self.free().saturating_mul(HELD_PER_FREE)
    }

    #[inline]
    pub fn free(&self) -> usize {
        self.size().saturating_sub(self.0.used.load(Relaxed))
    }
}

/// It has no bound, so that only the accounts' own caps apply.
impl Default for MemoryBudget {
    fn default() -> Self {
        Self::of(usize::MAX)
    }
}

impl Account {
    /// Takes room for something new, unless its rule must give way.
    pub fn take(self: &Arc<Self>, rule: Owner, size: Size) -> Option<Room> {
        self.has_room(rule, size).then(|| self.take_anyway(rule, size))
    }

    /// Takes room for something that cannot be turned away, such as what a restart finds.
    pub fn take_anyway(self: &Arc<Self>, rule: Owner, size: Size) -> Room {
        self.replace(rule, Size::default(), size);
        Room { account: self.clone(), rule, size }
    }

    /// Whether this rule may hold `more`. Once the cap on items is reached, the rules that hold few may still pass
    /// it by a quarter, so that another rule's flood does not shut them out.
    pub fn has_room(&self, rule: Owner, more: Size) -> bool {
        let held = self.held_by(rule);
        let items = self.held().items.saturating_add(more.items);
        let past_cap = items.saturating_sub(self.max_items);
        let of_domain = self.held_by_domain_of(rule);
        let spared = |all: usize, own: usize| all.saturating_sub(own) / HELD_PER_SPARED;
        let claimed_items = past_cap + held.items + spared(of_domain.items, held.items);
        let is_within_cap = past_cap == 0 || claimed_items <= self.max_items.div_ceil(4);
        let claimed_bytes = held.bytes + more.bytes * (HELD_PER_FREE + 1);
        is_within_cap
            && self.budget.allows(claimed_bytes + spared(of_domain.bytes, held.bytes) * HELD_PER_FREE)
    }

    /// Notes that something has changed its size, for a table that keeps no [`Room`] for each entry.
    #[inline]
    pub fn replace(&self, rule: Owner, old: Size, new: Size) {
        if old == new {
            return;
        }
        // A difference below zero wraps, and adding it wraps back.
        let items = new.items.wrapping_sub(old.items);
        let bytes = new.bytes.wrapping_sub(old.bytes);
        for tally in [&*self.total, &self.by_domain[rule.domain_slot()], self.tally_of(rule)] {
            tally.items.fetch_add(items, Relaxed);
            tally.bytes.fetch_add(bytes, Relaxed);
        }
        self.budget.0.used.fetch_add(bytes, Relaxed);
    }

    #[inline]
    pub fn held(&self) -> Size {
        self.total.read()
    }

    pub fn held_by(&self, rule: Owner) -> Size {
        self.tally_of(rule).read()
    }

    pub fn held_by_domain_of(&self, rule: Owner) -> Size {
        self.by_domain[rule.domain_slot()].read()
    }

    /// The most that any one rule holds, as a share of what it may hold now. At 1, that rule gives way.
    pub fn fullness(&self) -> f64 {
        let most = self.by_rule.iter().map(|tally| tally.read().bytes).max().unwrap_or(0) as f64;
        let ceiling = (most + self.budget.free() as f64) * HELD_PER_FREE as f64 / (HELD_PER_FREE + 1) as f64;
        (most / ceiling.max(1.0)).max(self.held().items as f64 / self.max_items.max(1) as f64).min(1.0)
    }

    #[inline]
    pub fn budget(&self) -> &MemoryBudget {
        &self.budget
    }

    fn tally_of(&self, rule: Owner) -> &Tally {
        &self.by_rule[usize::from(rule.0) % RULE_SLOTS]
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.budget.0.used.fetch_sub(self.held().bytes, Relaxed);
    }
}

impl Size {
    pub const fn one(bytes: usize) -> Self {
        Self { items: 1, bytes }
    }
}

impl Tally {
    #[inline]
    fn read(&self) -> Size {
        Size { items: self.items.load(Relaxed), bytes: self.bytes.load(Relaxed) }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.account.replace(self.rule, self.size, Size::default());
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    const ITEM: Size = Size::one(100);

    fn flood(account: &Arc<Account>, rule: u16) -> Vec<Room> {
        iter::from_fn(|| account.take(Owner(rule), ITEM)).collect()
    }

    #[test]
    fn floods_stay_within_the_budget_and_leave_room_for_every_other_rule() {
        let budget = MemoryBudget::of(1_000_000);
        let leases = budget.account("leases", usize::MAX);
        let records = budget.account("records", usize::MAX);
        let first = flood(&leases, 1);
        assert_eq!((first.len(), leases.fullness() > 0.99, records.fullness() < 0.01), (7_500, true, true));

        let later = [flood(&records, 1), flood(&leases, 2), flood(&records, 3)];
        assert_eq!(later.each_ref().map(Vec::len), [1_875, 468, 117]);
        assert!(leases.has_room(Owner(4), ITEM) && records.has_room(Owner(4), ITEM));
        assert!(!leases.has_room(Owner(1), ITEM));

        drop((first, later));
        assert_eq!((budget.free(), leases.held()), (1_000_000, Size::default()));
    }

    #[test]
    fn however_many_rules_flood_they_never_pass_the_budget() {
        let account = MemoryBudget::of(100_000).account("leases", usize::MAX);
        let _held: Vec<_> = (0..2_000).map(|rule| flood(&account, rule)).collect();
        assert!((99_000..=100_000).contains(&account.held().bytes));
    }

    #[test]
    fn however_many_rules_of_one_domain_flood_another_domain_finds_room() {
        for (budget, cap) in [(1_000_000, usize::MAX), (usize::MAX, 10_000)] {
            let account = MemoryBudget::of(budget).account("leases", cap);
            let owner = |domain, rule: u32| Owner::named([domain, &rule.to_string(), ""]).0;
            let _held: Vec<_> = (0..500).map(|rule| flood(&account, owner("search", rule))).collect();
            assert!(flood(&account, owner("payments", 0)).len() > 500);
        }
    }

    #[test]
    fn one_rule_stops_at_the_cap_and_does_not_shut_out_the_others() {
        for (cap, for_the_next) in [(1, 1), (800, 100)] {
            let account = MemoryBudget::default().account("buckets", cap);
            let first = flood(&account, 1);
            assert_eq!((first.len(), flood(&account, 2).len()), (cap, for_the_next));
            let _others: Vec<_> = (2..1_000).map(|rule| flood(&account, rule)).collect();
            assert_eq!(account.held().items, cap + cap.div_ceil(4));
        }
    }
}
