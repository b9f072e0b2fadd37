//! All overrides, as one process holds them.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    ops::Bound,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::{Mutex, MutexGuard};

use super::{
    ActiveOverride, Override, OverrideCause, OverrideChange, OverrideFields,
    index::{Candidates, OverrideIndex},
    record,
    record::OverrideRecord,
};
use crate::engine::{
    clock::{MICROS_PER_SECOND, Moment},
    descriptor::Entry,
};

pub const MAX_OVERRIDES: usize = 250_000;

const MAX_ENDED_ANCHORS: usize = 10_000;

/// An override is removed this long after its end, so that a clock that runs ahead ends it for nobody else.
const KEPT_AFTER_END: u64 = 600 * MICROS_PER_SECOND;

#[derive(Default)]
pub struct OverrideTable {
    index: OverrideIndex,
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
    /// Anchors that were taken away. They stay in the index as ended, since counters may not have learnt of them.
    ended_anchors: VecDeque<Arc<ActiveOverride>>,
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
        self.index.is_empty()
    }

    /// False while a process that has started has not got the overrides yet.
    pub fn is_complete(&self) -> bool {
        !self.is_incomplete.load(Relaxed)
    }

    pub fn set_complete(&self, is_complete: bool) {
        self.is_incomplete.store(!is_complete, Relaxed);
    }

    /// Those whose `domain`, `match` and `rule` hold, whether or not they have ended.
    pub fn find(&self, domain: &[u8], entries: &[Entry], rule: Option<&str>) -> Candidates {
        self.index.find(domain, entries, rule)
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
        let record = OverrideRecord { id: change.0.clone(), written, value };
        let existed = records.by_id.contains_key(&change.0);
        self.replace(&mut records, record);
        if change.1.is_none() {
            self.forget_locked(&mut records, &change.0);
        }
        Ok(existed)
    }

    pub fn check_room(&self, changes: &[OverrideChange]) -> Result<(), OverrideCause> {
        let is_new = |(id, definition): &&OverrideChange| definition.is_some() && self.get(id).is_none();
        let new: HashSet<_> = changes.iter().filter(is_new).map(|(id, _)| id).collect();
        if new.len() <= self.room() { Ok(()) } else { Err(OverrideCause::TooMany(MAX_OVERRIDES)) }
    }

    /// What to store for a change. An anchor that is written again counts from when it was first written.
    pub fn value_of(&self, (id, definition): &OverrideChange, now: Moment) -> String {
        let Some(definition) = definition else { return String::new() };
        let keeps_anchor = |old: &Arc<ActiveOverride>| {
            let anchor = definition.fields.anchor;
            anchor.is_some()
                && anchor == old.definition.fields.anchor
                && old.definition.applies_as(definition)
                && !old.definition.has_ended(now)
        };
        record::encode(definition, self.get(id).filter(keeps_anchor).map(|old| old.anchored))
    }

    /// Takes a record, unless a newer one of its id is held. False if it was taken but cannot be read.
    pub fn apply(&self, record: OverrideRecord) -> bool {
        let mut records = self.records();
        records.by_id.get(&record.id).is_some_and(|held| held.written() >= record.written)
            || self.replace(&mut records, record)
    }

    fn replace(&self, records: &mut HeldRecords, record: OverrideRecord) -> bool {
        let new = record.decode();
        let OverrideRecord { id, written, value } = record;
        let is_readable = new.is_some() || value.is_empty();
        let old = records.by_id.get(&id).and_then(HeldRecord::active).cloned();
        // The new one comes first, so that no call sees neither.
        if let Some(new) = &new {
            self.index.insert(new);
            records.active += 1;
        }
        if let Some(old) = &old {
            let has_heir = new.as_ref().is_some_and(|new| new.anchored == old.anchored);
            if old.definition.fields.anchor.is_some() && !has_heir {
                self.note_ended_anchor(records, old, written);
            }
        }
        self.forget_locked(records, &id);
        records.newest = records.newest.max(written);
        records.checksum = records.checksum.wrapping_add(written.0 as u32);
        records.by_id.insert(id, new.map_or(HeldRecord::Inactive { written, value }, HeldRecord::Active));
        is_readable
    }

    fn note_ended_anchor(&self, records: &mut HeldRecords, old: &ActiveOverride, ended: Moment) {
        let OverrideFields { domain, rule, limit, anchor, .. } = old.definition.fields.clone();
        let until = Some(old.definition.until().map_or(ended, |until| until.min(ended)).to_timestamp());
        let fields = OverrideFields { domain, rule, limit, anchor, until, ..OverrideFields::default() };
        let definition = Override { fields, conditions: old.definition.conditions.clone() };
        let ended = Arc::new(ActiveOverride { id: String::new(), definition, ..*old });
        self.index.insert(&ended);
        records.ended_anchors.push_back(ended);
        if records.ended_anchors.len() > MAX_ENDED_ANCHORS {
            records.ended_anchors.pop_front().inspect(|oldest| self.index.remove(oldest));
        }
    }

    /// Leaves no trace of an id, so that any record of it will be taken.
    pub fn forget(&self, id: &str) {
        self.forget_locked(&mut self.records(), id);
    }

    fn forget_locked(&self, records: &mut HeldRecords, id: &str) {
        let Some(held) = records.by_id.remove(id) else { return };
        records.checksum = records.checksum.wrapping_sub(held.written().0 as u32);
        if let Some(active) = held.active() {
            self.index.remove(active);
            records.active -= 1;
        }
    }

    /// The ids of the removals up to this time.
    pub fn removals_through(&self, through: Moment) -> Vec<String> {
        let is_old = |_: &str, held: &HeldRecord| matches!(held, HeldRecord::Inactive { written, value } if value.is_empty() && *written <= through);
        self.ids_where(is_old)
    }

    /// Those that ended a while ago.
    pub fn long_ended(&self, now: Moment) -> Vec<Arc<ActiveOverride>> {
        let cutoff = Moment(now.0.saturating_sub(KEPT_AFTER_END));
        self.list("", usize::MAX, |active| active.definition.has_ended(cutoff))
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
            HeldRecord::Active(active) => record::encode(&active.definition, Some(active.anchored)),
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
