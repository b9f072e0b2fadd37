//! Grants, which are overrides with `add`.
//!
//! Those that apply in the same place are kept as one running sum, so that a call does not pay for their number.
//! An id counts once there, however many records have it: its own, and any that it was folded into.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound::{Excluded, Included},
    sync::Arc,
};

use parking_lot::RwLock;
use smallvec::SmallVec;

use super::{ActiveOverride, Override, OverrideFields, index::OverrideIndex};
use crate::engine::clock::Moment;

/// All grants with the same `domain`, `match`, `rule` and `limit`.
pub struct GrantPool {
    /// It has only those four fields.
    place: Override,
    ledger: RwLock<Ledger>,
}

#[derive(Default)]
struct Ledger {
    /// By when they were written, and by id.
    records: BTreeMap<(Moment, String), Arc<ActiveOverride>>,
    /// The records that have each id.
    by_id: HashMap<String, Sources>,
    /// The sum of those with no `until`.
    lasting: u128,
    ending: EndingSum,
}

type Sources = SmallVec<[Arc<ActiveOverride>; 1]>;

/// The sum of the grants that have an end which is still to come.
#[derive(Default)]
struct EndingSum {
    by_end: BTreeMap<Moment, u128>,
    /// Of those that end after `as_of`.
    sum: u128,
    as_of: Moment,
}

/// The pools of a table, by [`Override::place`].
#[derive(Default)]
pub(super) struct GrantPools(HashMap<String, Arc<GrantPool>>);

impl GrantPools {
    /// Counts a record's grants, if it has any.
    pub fn insert(&mut self, active: &Arc<ActiveOverride>, index: &OverrideIndex<GrantPool>) {
        if !active.definition.fields.has_grants() {
            return;
        }
        let pool = self.0.entry(active.definition.place()).or_insert_with(|| {
            let pool = Arc::new(GrantPool::in_place_of(&active.definition));
            index.insert(&pool);
            pool
        });
        let mut ledger = pool.ledger.write();
        ledger.records.insert((active.written, active.id.clone()), active.clone());
        ledger.change(active, |sources| sources.push(active.clone()));
    }

    /// The latest fold that has this id where `place` applies, or else anywhere.
    pub fn fold_with(&self, id: &str, place: Option<&Override>) -> Option<Arc<ActiveOverride>> {
        let fold_in = |pool: &Arc<GrantPool>| {
            let ledger = pool.ledger.read();
            let folds = ledger.by_id.get(id)?.iter().filter(|it| it.definition.fields.folded.is_some());
            folds.max_by_key(|fold| fold.written).cloned()
        };
        match place {
            Some(place) => fold_in(self.0.get(&place.place())?),
            None => self.0.values().find_map(fold_in),
        }
    }

    /// Takes out a record that was inserted.
    pub fn remove(&mut self, active: &Arc<ActiveOverride>, index: &OverrideIndex<GrantPool>) {
        if !active.definition.fields.has_grants() {
            return;
        }
        let place = active.definition.place();
        let Some(pool) = self.0.get(&place) else { return };
        let is_empty = {
            let mut ledger = pool.ledger.write();
            ledger.records.remove(&(active.written, active.id.clone()));
            ledger.change(active, |sources| sources.retain(|other| !Arc::ptr_eq(other, active)));
            ledger.records.is_empty()
        };
        if is_empty {
            index.remove(pool);
            self.0.remove(&place);
        }
    }
}

impl AsRef<Override> for GrantPool {
    fn as_ref(&self) -> &Override {
        &self.place
    }
}

impl GrantPool {
    fn in_place_of(grant: &Override) -> Self {
        let place = Override { fields: grant.fields.only_place(), conditions: grant.conditions.clone() };
        Self { place, ledger: RwLock::default() }
    }

    /// Where its grants apply.
    pub fn place(&self) -> &OverrideFields {
        &self.place.fields
    }

    /// The sum of the grants that never end.
    pub fn lasting_sum(&self) -> u128 {
        self.ledger.read().lasting
    }

    /// The sum of all grants in force. The time is asked for only if one has an end.
    pub fn sum(&self, now: impl Fn() -> Moment) -> u128 {
        let ledger = self.ledger.read();
        if ledger.ending.by_end.is_empty() {
            return ledger.lasting;
        }
        let now = now();
        if ledger.ending.passed_until(now).next().is_none() {
            return ledger.lasting + ledger.ending.sum;
        }
        drop(ledger);
        let mut ledger = self.ledger.write();
        ledger.ending.move_to(now);
        ledger.lasting + ledger.ending.sum
    }

    /// The last few records that were written and had not ended at the last [`sum`](Self::sum), the newest first.
    pub fn latest(&self, most: usize) -> Vec<Arc<ActiveOverride>> {
        let ledger = self.ledger.read();
        let now = ledger.ending.as_of;
        let in_force = ledger.records.values().rev().filter(|active| !active.definition.has_ended(now));
        in_force.take(most).cloned().collect()
    }
}

impl Ledger {
    /// Changes the sources of each id in a record, and keeps the sums right.
    fn change(&mut self, active: &ActiveOverride, change: impl Fn(&mut Sources)) {
        let fields = &active.definition.fields;
        let folded = fields.folded.iter().flat_map(BTreeMap::keys);
        for id in folded.chain(fields.add.map(|_| &active.id)) {
            let sources = self.by_id.entry(id.clone()).or_default();
            let before = counted(id, sources);
            change(sources);
            let after = counted(id, sources);
            if sources.is_empty() {
                self.by_id.remove(id);
            }
            match before {
                (amount, None) => self.lasting -= amount,
                (amount, Some(end)) => self.ending.subtract(amount, end),
            }
            match after {
                (amount, None) => self.lasting += amount,
                (amount, Some(end)) => self.ending.add(amount, end),
            }
        }
    }
}

/// What an id adds, and until when. Its own record wins over a fold, and of two alike the later.
fn counted(id: &str, sources: &Sources) -> (u128, Option<Moment>) {
    let amounts = sources.iter().filter_map(|active| {
        let fields = &active.definition.fields;
        let amount = fields.add.or_else(|| fields.folded.as_ref()?.get(id).copied())?;
        Some(((fields.add.is_some(), active.written), amount, active.definition.until()))
    });
    amounts.max().map_or((0, None), |(_, amount, until)| (amount.into(), until))
}

impl EndingSum {
    fn add(&mut self, amount: u128, end: Moment) {
        if amount > 0 {
            *self.by_end.entry(end).or_default() += amount;
            self.sum += if end > self.as_of { amount } else { 0 };
        }
    }

    fn subtract(&mut self, amount: u128, end: Moment) {
        let Some(of_end) = self.by_end.get_mut(&end) else { return };
        *of_end -= amount;
        if *of_end == 0 {
            self.by_end.remove(&end);
        }
        self.sum -= if end > self.as_of { amount } else { 0 };
    }

    /// The amounts that end between `as_of` and `now`, which is the earlier if the clock was set back.
    fn passed_until(&self, now: Moment) -> impl Iterator<Item = &u128> {
        let between = (Excluded(now.min(self.as_of)), Included(now.max(self.as_of)));
        self.by_end.range(between).map(|(_, amount)| amount)
    }

    fn move_to(&mut self, now: Moment) {
        let passed: u128 = self.passed_until(now).sum();
        self.sum = if now > self.as_of { self.sum - passed } else { self.sum + passed };
        self.as_of = now;
    }
}
