//! All overrides, as one process holds them.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Bound,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::{Mutex, MutexGuard};

use super::{
    ActiveOverride, Override, OverrideCause, OverrideChange,
    ended_anchors::{EndedAnchors, REMEMBERED_FOR},
    grants::{GrantPool, GrantPools},
    index::{Candidates, OverrideIndex},
    record,
    record::OverrideRecord,
};
use crate::engine::{
    clock::{MICROS_PER_SECOND, Moment},
    descriptor::KeyValue,
};

pub const MAX_OVERRIDES: usize = 250_000;

/// An override is removed this long after its end, so that a clock that runs ahead ends it for nobody else.
const KEPT_AFTER_END: u64 = 600 * MICROS_PER_SECOND;

#[derive(Default)]
pub struct OverrideTable {
    /// Those that do more than grant.
    index: OverrideIndex<ActiveOverride>,
    grants: OverrideIndex<GrantPool>,
    /// Calls never take this lock.
    records: Mutex<HeldRecords>,
    is_incomplete: AtomicBool,
}

#[derive(Default)]
struct HeldRecords {
    by_id: BTreeMap<String, HeldRecord>,
    active: usize,
    newest: Moment,
    checksum: u32,
    ended_anchors: EndedAnchors,
    grant_pools: GrantPools,
}

/// What reaches one descriptor.
pub struct Found {
    pub overrides: Candidates<ActiveOverride>,
    pub grants: Candidates<GrantPool>,
}

impl Found {
    pub fn is_empty(&self) -> bool {
        self.overrides.is_empty() && self.grants.is_empty()
    }
}

enum HeldRecord {
    Active(Arc<ActiveOverride>),
    /// A removal, or what a later release wrote.
    Inactive {
        written: Moment,
        value: String,
    },
}

impl HeldRecord {
    fn written(&self) -> Moment {
        match self {
            Self::Active(active) => active.written,
            Self::Inactive { written, .. } => *written,
        }
    }

    fn active(&self) -> Option<&Arc<ActiveOverride>> {
        if let Self::Active(active) = self { Some(active) } else { None }
    }
}

impl OverrideTable {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.index.is_empty() && self.grants.is_empty()
    }

    /// False while a process that has started has not got the overrides yet.
    pub fn is_complete(&self) -> bool {
        !self.is_incomplete.load(Relaxed)
    }

    pub fn set_complete(&self, is_complete: bool) {
        self.is_incomplete.store(!is_complete, Relaxed);
    }

    /// Those whose `domain`, `match` and `rule` hold, whether or not they have ended.
    pub fn find(&self, domain: &[u8], entries: &[impl KeyValue], rule: Option<&str>) -> Found {
        Found {
            overrides: self.index.find(domain, entries, rule),
            grants: self.grants.find(domain, entries, rule),
        }
    }

    pub fn count(&self) -> usize {
        self.records().active
    }

    /// How many more it may take.
    pub fn room(&self) -> usize {
        MAX_OVERRIDES.saturating_sub(self.count())
    }

    pub fn get(&self, id: &str) -> Option<Arc<ActiveOverride>> {
        self.records().by_id.get(id)?.active().cloned()
    }

    /// The latest fold that has the grant with this id where `place` applies, or else anywhere.
    pub fn fold_with(&self, id: &str, place: Option<&Override>) -> Option<Arc<ActiveOverride>> {
        self.records().grant_pools.fold_with(id, place)
    }

    /// In the order of their ids.
    pub fn list(
        &self,
        after: &str,
        most: usize,
        wanted: impl Fn(&ActiveOverride) -> bool,
    ) -> Vec<Arc<ActiveOverride>> {
        let records = self.records();
        let later = records.by_id.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        later.filter_map(|(_, held)| held.active()).filter(|it| wanted(it)).take(most).cloned().collect()
    }

    /// Makes a change that is stored nowhere else. Returns whether the id had an override.
    pub fn change(&self, change: &OverrideChange, now: Moment) -> Result<bool, OverrideCause> {
        self.check_room(std::slice::from_ref(change))?;
        let value = self.value_of(change, now);
        let mut records = self.records();
        let written = now.max(records.newest.plus(1));
        let leaves_nothing = value.is_empty();
        let existed = records.by_id.get(&change.0).and_then(HeldRecord::active).is_some();
        self.replace(&mut records, OverrideRecord { id: change.0.clone(), written, value });
        if leaves_nothing {
            self.forget_locked(&mut records, &change.0);
        }
        Ok(existed)
    }

    /// Fails if these changes would make too many overrides.
    pub fn check_room(&self, changes: &[OverrideChange]) -> Result<(), OverrideCause> {
        let is_new = |(id, definition): &&OverrideChange| definition.is_some() && self.get(id).is_none();
        let new: HashSet<_> = changes.iter().filter(is_new).map(|(id, _)| id).collect();
        // A fold is written before its grants are removed, and is the way to make room.
        let is_fold = matches!(changes, [(_, Some(only))] if only.fields.folded.is_some());
        if new.len() <= (MAX_OVERRIDES + usize::from(is_fold)).saturating_sub(self.count()) {
            Ok(())
        } else {
            Err(OverrideCause::TooMany(MAX_OVERRIDES))
        }
    }

    /// What to store for a change. An anchor that is written again counts from when it was first written, and one
    /// that the change ends is remembered.
    pub fn value_of(&self, (id, definition): &OverrideChange, now: Moment) -> String {
        let records = self.records();
        let old = records.by_id.get(id).and_then(HeldRecord::active);
        let old = old.filter(|old| old.definition.fields.anchor.is_some());
        let kept = old.filter(|old| {
            let is_same = |new: &Override| {
                new.fields.anchor == old.definition.fields.anchor && old.definition.applies_as(new)
            };
            definition.as_ref().is_some_and(is_same) && !old.definition.has_ended(now)
        });
        let value = definition.as_ref().map(|definition| {
            let anchored = definition.fields.anchor.map(|_| kept.map_or(now, |old| old.anchored));
            record::encode(definition, anchored)
        });
        let ending = old.filter(|_| kept.is_none()).map(|old| &**old);
        record::with_ended_anchors(&records.ended_anchors.after(id, ending, now), value.unwrap_or_default())
    }

    /// Takes a record, unless a newer one of its id is held. False if it was taken but cannot be read.
    pub fn apply(&self, record: OverrideRecord) -> bool {
        let mut records = self.records();
        records.by_id.get(&record.id).is_some_and(|held| held.written() >= record.written)
            || self.replace(&mut records, record)
    }

    /// Puts a record in place of its id's. False if it cannot be read.
    fn replace(&self, records: &mut HeldRecords, record: OverrideRecord) -> bool {
        let new = record.decode();
        // The new one comes first, so that no call sees neither.
        if let Some(new) = &new {
            if new.definition.fields.does_more_than_grant() {
                self.index.insert(new);
            }
            records.grant_pools.insert(new, &self.grants);
            records.active += 1;
        }
        records.ended_anchors.set(&record.id, record.ended_anchors(), &self.index);
        let OverrideRecord { id, written, value } = record;
        let is_readable = new.is_some() || record::is_removal(&value);
        self.drop_record(records, &id);
        records.newest = records.newest.max(written);
        records.checksum = records.checksum.wrapping_add(written.0 as u32);
        records.by_id.insert(id, new.map_or(HeldRecord::Inactive { written, value }, HeldRecord::Active));
        is_readable
    }

    /// Leaves no trace of an id, so that any record of it will be taken.
    pub fn forget(&self, id: &str) {
        self.forget_locked(&mut self.records(), id);
    }

    fn forget_locked(&self, records: &mut HeldRecords, id: &str) {
        records.ended_anchors.set(id, Vec::new(), &self.index);
        self.drop_record(records, id);
    }

    fn drop_record(&self, records: &mut HeldRecords, id: &str) {
        let Some(held) = records.by_id.remove(id) else { return };
        records.checksum = records.checksum.wrapping_sub(held.written().0 as u32);
        if let Some(active) = held.active() {
            if active.definition.fields.does_more_than_grant() {
                self.index.remove(active);
            }
            records.grant_pools.remove(active, &self.grants);
            records.active -= 1;
        }
    }

    /// The ids of the removals up to this time.
    pub fn removals_through(&self, through: Moment) -> Vec<String> {
        let is_old = |_: &str, held: &HeldRecord| matches!(held, HeldRecord::Inactive { written, value } if value.is_empty() && *written <= through);
        self.ids_where(is_old)
    }

    /// Those whose records may go, because they ended a while ago and have had no anchor that still matters.
    pub fn long_ended(&self, now: Moment) -> Vec<Arc<ActiveOverride>> {
        let records = self.records();
        let is_forgotten = |it: &ActiveOverride| {
            let kept_for =
                if it.definition.fields.anchor.is_some() { REMEMBERED_FOR } else { KEPT_AFTER_END };
            it.definition.has_ended(now.minus(kept_for))
        };
        let long_ended = |(id, held): (&String, &HeldRecord)| {
            let anchors = records.ended_anchors.of(id);
            let last = match held {
                HeldRecord::Active(active) => active,
                HeldRecord::Inactive { value, .. } => anchors.last().filter(|_| record::is_removal(value))?,
            };
            (is_forgotten(last) && anchors.iter().all(|ended| is_forgotten(ended))).then(|| {
                let definition = last.definition.clone();
                Arc::new(ActiveOverride {
                    id: id.clone(),
                    written: held.written(),
                    anchored: last.anchored,
                    definition,
                })
            })
        };
        records.by_id.iter().filter_map(long_ended).collect()
    }

    /// The ids whose record is newer than what is `known` of them elsewhere.
    pub fn newer_than(&self, known: impl Fn(&str) -> Option<Moment>) -> Vec<String> {
        self.ids_where(|id, held| known(id) < Some(held.written()))
    }

    fn ids_where(&self, wanted: impl Fn(&str, &HeldRecord) -> bool) -> Vec<String> {
        self.records().by_id.iter().filter(|(id, held)| wanted(id, held)).map(|(id, _)| id.clone()).collect()
    }

    /// When the record of this id was written, even if it is a removal.
    pub fn written(&self, id: &str) -> Option<Moment> {
        self.records().by_id.get(id).map(HeldRecord::written)
    }

    pub fn record(&self, id: &str) -> Option<OverrideRecord> {
        let records = self.records();
        let held = records.by_id.get(id)?;
        let value = match held {
            HeldRecord::Active(active) => record::with_ended_anchors(
                records.ended_anchors.of(id),
                record::encode(&active.definition, Some(active.anchored)),
            ),
            HeldRecord::Inactive { value, .. } => value.clone(),
        };
        Some(OverrideRecord { id: id.to_owned(), written: held.written(), value })
    }

    /// The number of records, removals included, and the sum of their times. Two tables that agree in it
    /// hold the same.
    pub fn checksum(&self) -> (usize, u32) {
        let records = self.records();
        (records.by_id.len(), records.checksum)
    }

    pub fn newest(&self) -> Moment {
        self.records().newest
    }

    fn records(&self) -> MutexGuard<'_, HeldRecords> {
        self.records.lock()
    }
}
