//! Reading records in their order from all shards, and making one row of each window.

use std::{collections::VecDeque, sync::Arc};

use futures_util::future::try_join_all;
use tracing::warn;

use super::{
    ledger::{Entry, READ_AT_ONCE, Range},
    meter::Meter,
    record::{Anchoring, Record, field_of, shard_of},
    roster::Roster,
};

/// Of one counter, near one time.
const MAX_NEIGHBOURS: usize = 16;

/// A record may be of the same window as one of so many before it.
const WINDOWS_COMPARED: usize = 4;

/// Reads the records between two positions. A position is a record's key and end, as its field has them.
pub struct RecordReader {
    meter: Arc<Meter>,
    shards: Vec<ShardReader>,
    before: String,
}

struct ShardReader {
    /// What has been read and not yet given out.
    entries: VecDeque<Entry>,
    /// The last field that was read. `None` at the end.
    after: Option<String>,
    /// When the shard was made, once that is known.
    born: u64,
}

/// One window of one counter: its records, joined.
pub struct Joined {
    pub record: Record,
    /// The lowest end that any of them is stored under.
    pub stored_end: u64,
}

/// Turns records, in their order, into one for each window. No two of a counter's then overlap.
#[derive(Default)]
pub struct Windows(Vec<Joined>);

fn decode((field, value): &Entry) -> Option<Record> {
    let record = Record::decode(field, value);
    if record.is_none() {
        warn!(field, "a record of usage cannot be read");
    }
    record
}

impl Meter {
    pub fn reader(self: &Arc<Self>, after: &str, before: &str) -> RecordReader {
        let shard = |_| ShardReader { entries: VecDeque::new(), after: Some(format!("r{after}")), born: 0 };
        RecordReader {
            meter: self.clone(),
            shards: (0..self.ledger.shards()).map(shard).collect(),
            before: format!("r{before}"),
        }
    }

    /// A counter's first few records that end after this second, from where a writer of this width puts them.
    pub(super) async fn records_of(
        &self,
        key: &str,
        after: u64,
        width: usize,
    ) -> anyhow::Result<(Vec<Record>, Roster)> {
        let range = Range {
            after: field_of(key, after),
            before: format!("r{key}~"),
            most: MAX_NEIGHBOURS,
            wants_writers: true,
        };
        let page = self.ledger.read(shard_of(key, width), range).await?;
        Ok((page.entries.iter().filter_map(decode).collect(), page.roster))
    }
}

impl RecordReader {
    /// The next records, which may be none. `None` at the end.
    pub async fn next(&mut self) -> anyhow::Result<Option<Vec<Record>>> {
        let ledger = &self.meter.ledger;
        let most = if ledger.width() == 1 { READ_AT_ONCE } else { READ_AT_ONCE / 4 };
        let before = &self.before;
        let running_low =
            self.shards.iter_mut().enumerate().filter(|(_, shard)| shard.entries.len() < most / 2);
        let reads = running_low.map(|(index, shard)| async move {
            let Some(after) = shard.after.take().filter(|after| after < before) else { return Ok(()) };
            let page = ledger
                .read(index, Range { after, before: before.clone(), most, wants_writers: false })
                .await?;
            let born = std::mem::replace(&mut shard.born, page.roster.born);
            anyhow::ensure!(born == 0 || born == shard.born, "Redis lost records while they were being read");
            shard.after = page.entries.get(most - 1).map(|(field, _)| field.clone());
            shard.entries.extend(page.entries);
            Ok(())
        });
        try_join_all(reads).await?;

        // A shard that has more may yet give anything that sorts after what it has given.
        let bound = self.shards.iter().filter_map(|shard| shard.after.clone()).min();
        let mut entries = Vec::new();
        for shard in &mut self.shards {
            let count =
                shard.entries.partition_point(|(field, _)| bound.as_ref().is_none_or(|it| field <= it));
            entries.extend(shard.entries.drain(..count));
        }
        if entries.is_empty() && bound.is_none() {
            return Ok(None);
        }
        entries.sort();
        Ok(Some(entries.iter().filter_map(decode).collect()))
    }

    pub fn has_more_to_read(&self) -> bool {
        self.shards.iter().any(|shard| shard.after.is_some())
    }

    /// Leaves out the records up to this position.
    pub fn skip_to(&mut self, position: &str) {
        let field = format!("r{position}");
        for shard in &mut self.shards {
            shard.entries.retain(|(kept, _)| *kept > field);
            if let Some(after) = shard.after.as_mut().filter(|after| **after < field) {
                after.clone_from(&field);
            }
        }
    }
}

impl Windows {
    /// For a few records.
    pub fn of(records: Vec<Record>) -> Vec<Joined> {
        let mut windows = Self::default();
        let mut done = Vec::new();
        for record in records {
            windows.add(record.end, record, &mut done);
        }
        windows.finish(&mut done);
        done
    }

    /// Takes the next record, whose end may have been moved since it was stored. Adds to `done` the windows that
    /// no later record can change.
    pub fn add(&mut self, stored_end: u64, record: Record, done: &mut Vec<Joined>) {
        if self.0.first().is_some_and(|first| first.record.key != record.key) {
            self.finish(done);
        }
        let mut new = Joined { record, stored_end };
        while let Some(place) = self.0.iter().rposition(|it| is_same_window(&it.record, &new.record)) {
            let other = self.0.remove(place);
            new = Joined {
                stored_end: other.stored_end.min(new.stored_end),
                record: join(other.record, new.record),
            };
        }
        let place = self.0.partition_point(|it| it.record.end < new.record.end);
        self.0.insert(place, new);
        if self.0.len() > WINDOWS_COMPARED {
            done.push(self.take_first());
        }
    }

    pub fn finish(&mut self, done: &mut Vec<Joined>) {
        while !self.0.is_empty() {
            done.push(self.take_first());
        }
    }

    /// Makes it end where the next one starts, if they overlap.
    fn take_first(&mut self) -> Joined {
        let mut first = self.0.remove(0);
        let earlier = &mut first.record;
        if let Some(Joined { record: later, .. }) = self.0.first_mut()
            && later.window.start < earlier.end
        {
            let start = later.window.start;
            if later.window.anchoring == Anchoring::Exact && earlier.last < start * 1_000 {
                earlier.end = start;
                earlier.window.next_end = later.end;
            } else {
                later.window.start = earlier.end;
            }
        }
        first
    }
}

/// A counter has one window at a time, so two records whose windows were open together are of the same one.
fn is_same_window(a: &Record, b: &Record) -> bool {
    let has_moved = |new: &Record, old: &Record| {
        let (after, before) = new.window.moved;
        after < old.end && old.end < before && old.first < new.end * 1_000
    };
    let (earlier, later) = if a.first <= b.first { (a, b) } else { (b, a) };
    // A replica that lacked the anchor has written another end, which says nothing against a start that is certain.
    let may_be_open = later.first < earlier.end * 1_000 || later.window.anchoring == Anchoring::Exact;
    let were_open_together = may_be_open && earlier.last >= later.window.start * 1_000;
    a.end == b.end || has_moved(a, b) || has_moved(b, a) || were_open_together
}

/// The window starts as it did at its first hit, and ends as it did at its last.
fn join(a: Record, b: Record) -> Record {
    let (earlier, later) = if a.first <= b.first { (&a, &b) } else { (&b, &a) };
    let knows_better =
        later.window.anchoring == Anchoring::Exact && earlier.window.anchoring == Anchoring::None;
    let start = if knows_better { later.window.start } else { earlier.window.start };
    let first = earlier.first;
    let is_newer =
        (a.last, a.window.anchoring == Anchoring::Moved) > (b.last, b.window.anchoring == Anchoring::Moved);
    let (mut newer, older) = if is_newer { (a, b) } else { (b, a) };
    newer.window.start = start.min(newer.end.saturating_sub(1));
    newer.first = first;
    newer.add_marks(&older.marks);
    newer.parts.extend(older.parts);
    newer
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::*;
    use crate::storage::usage::record::{Part, Totals, Window};

    /// One hit at each of two times, in a window. All are in seconds.
    fn record(anchoring: Anchoring, [start, end]: [u64; 2], [first, last]: [u64; 2]) -> Record {
        Record {
            end,
            window: Window { anchoring, start, ..Window::default() },
            first: first * 1_000,
            last: last * 1_000,
            parts: smallvec![Part { totals: Totals { used: 2, ..Totals::default() }, ..Part::default() }],
            ..Record::default()
        }
    }

    fn rows(records: Vec<Record>) -> Vec<[u64; 3]> {
        let row = |Joined { record, .. }| [record.window.start, record.end, record.totals().billed()];
        Windows::of(records).into_iter().map(row).collect()
    }

    #[test]
    fn a_window_that_was_served_with_and_without_its_anchor_is_one_row() {
        let without = record(Anchoring::None, [0, 30], [18, 19]);
        let with = record(Anchoring::Exact, [15, 45], [16, 40]);
        assert_eq!(rows(vec![without, with]), [[15, 45, 4]]);
    }

    #[test]
    fn rows_of_windows_that_followed_each_other_do_not_overlap() {
        let before = record(Anchoring::None, [0, 30], [1, 10]);
        let anchored = record(Anchoring::Exact, [15, 45], [16, 40]);
        let after = record(Anchoring::None, [30, 60], [46, 50]);
        assert_eq!(rows(vec![before, anchored, after]), [[0, 15, 2], [15, 45, 2], [45, 60, 2]]);
    }
}
