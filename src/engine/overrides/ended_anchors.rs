//! Anchors that were removed or replaced.
//!
//! A counter learns of a change of anchor only when it is next charged, so the anchors before the present one are
//! needed to tell whether its count is still alive. A few are kept in the record of the override that had them,
//! which gives every replica the same ones, whenever it started.

use std::{collections::HashMap, sync::Arc};

use super::{ActiveOverride, Override, OverrideFields, index::OverrideIndex};
use crate::engine::clock::{MICROS_PER_SECOND, Moment};

/// No window that an anchor has touched is still open after this long.
pub(super) const REMEMBERED_FOR: u64 = 370 * 86_400 * MICROS_PER_SECOND;

const MAX_FOR_AN_ID: usize = 6;

/// Less than the shortest day, so that a joined anchor has no anniversary while it applies.
const LONGEST_JOINED: u64 = 20 * 3_600 * MICROS_PER_SECOND;

/// Of all ids that have had an anchor for the same callers, only the latest few cost a call anything.
const MAX_FOR_A_PLACE: usize = 12;

type Anchors = Vec<Arc<ActiveOverride>>;

/// The ended anchors of a table's records.
#[derive(Default)]
pub(super) struct EndedAnchors {
    by_id: HashMap<String, Anchors>,
    /// Those that are in the index, by [`Override::place`], in the order of their ends.
    indexed: HashMap<String, Anchors>,
}

impl EndedAnchors {
    /// Oldest first.
    pub fn of(&self, id: &str) -> &[Arc<ActiveOverride>] {
        self.by_id.get(id).map_or(&[], Vec::as_slice)
    }

    /// Gives an id these in place of those that it had. The new come first, so that no call sees neither.
    pub fn set(&mut self, id: &str, anchors: Anchors, index: &OverrideIndex<ActiveOverride>) {
        let old = self.by_id.remove(id).unwrap_or_default();
        for ended in &anchors {
            index.insert(ended);
            let indexed = self.indexed.entry(ended.definition.place()).or_default();
            indexed.insert(indexed.partition_point(|other| end_of(other) <= end_of(ended)), ended.clone());
        }
        for ended in old.iter().chain(&anchors) {
            let place = ended.definition.place();
            let Some(indexed) = self.indexed.get_mut(&place) else { continue };
            let mut gone: Vec<_> =
                indexed.extract_if(.., |it| old.iter().any(|old| Arc::ptr_eq(old, it))).collect();
            gone.extend(indexed.drain(..indexed.len().saturating_sub(MAX_FOR_A_PLACE)));
            for ended in &gone {
                index.remove(ended);
            }
            if indexed.is_empty() {
                self.indexed.remove(&place);
            }
        }
        if !anchors.is_empty() {
            self.by_id.insert(id.to_owned(), anchors);
        }
    }

    /// What an id's record is to hold from `now` on, when the anchor of `ending` ends.
    pub fn after(&self, id: &str, ending: Option<&ActiveOverride>, now: Moment) -> Anchors {
        let mut anchors = self.of(id).to_vec();
        anchors.extend(ending.map(|old| {
            let end = old.definition.until().map_or(now, |until| until.min(now));
            ended(old, old.definition.fields.anchor, end)
        }));
        anchors.retain(|ended| now.since(end_of(ended)) < REMEMBERED_FOR);
        if anchors.len() > MAX_FOR_AN_ID {
            shorten(&mut anchors);
        }
        debug_assert!(anchors.len() <= MAX_FOR_AN_ID.max(self.of(id).len()));
        anchors
    }
}

fn end_of(ended: &ActiveOverride) -> Moment {
    ended.definition.until().unwrap_or_default()
}

/// An anchor in the place of `old`, which applied from when that one's did until `end`.
fn ended(old: &ActiveOverride, anchor: Option<jiff::Timestamp>, end: Moment) -> Arc<ActiveOverride> {
    let until = Some(end.to_timestamp());
    let fields = OverrideFields { anchor, until, ..old.definition.fields.only_place() };
    let definition = Override { fields, conditions: old.definition.conditions.clone() };
    Arc::new(ActiveOverride { id: String::new(), definition, ..*old })
}

/// Joins the two neighbours that lasted least, if that was briefly, or else drops the oldest. The joined one has its anniversary
/// just after its end, so it ends no count that either of them had kept alive.
fn shorten(anchors: &mut Anchors) {
    let pairs = anchors.array_windows().enumerate();
    let neighbours = pairs.filter(|(_, [first, second])| {
        first.definition.applies_as(&second.definition)
            && end_of(second).since(first.anchored) <= LONGEST_JOINED
    });
    let Some((place, [first, second])) =
        neighbours.min_by_key(|(_, [first, second])| end_of(second).since(first.anchored))
    else {
        anchors.remove(0);
        return;
    };
    let end = end_of(second);
    anchors[place] = ended(first, Some(end.plus(2 * MICROS_PER_SECOND).to_timestamp()), end);
    anchors.remove(place + 1);
}
