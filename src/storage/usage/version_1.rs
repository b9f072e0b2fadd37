//! Reading what version 1 stored: a line for each record, and `<percent> <line>` for each event to be queued.
//!
//! ```text
//! <domain>⇥<descriptor>⇥<limit>⇥<kind>⇥<end> <start> <next end> <requests_per_unit> <used> <refused> <marks>
//! ```

use smallvec::smallvec;

use super::{
    events::Alert,
    record::{Anchoring, Mark, Part, Record, Totals, Window, WriterId, numbers},
};

/// Lines that are moved together, as the totals of one writer.
pub struct OldBatch {
    pub writer: WriterId,
    pub width: usize,
    pub records: Vec<String>,
    pub events: Vec<String>,
}

/// The record has no expiry yet. It counts nothing towards its counter, since version 1 did not note resets.
pub fn record(line: &str, writer: WriterId) -> Option<Record> {
    let (key, rest) = line.split_at(line.rfind('\t')? + 1);
    let (figures, marks) = rest.rsplit_once(' ')?;
    let [end, start, next_end, rate, used, refused] = numbers::<u64, 6>(figures, ' ')?;
    let totals =
        Totals { used: used.try_into().ok()?, refused: refused.try_into().ok()?, ..Totals::default() };
    Some(Record {
        key: key.to_owned(),
        end,
        window: Window { anchoring: Anchoring::Exact, start, next_end, ..Window::default() },
        rate,
        first: start.checked_mul(1_000)?,
        last: start * 1_000,
        parts: smallvec![Part { writer, version: 1, totals }],
        marks: marks.split(',').filter_map(Mark::decode).collect(),
        ..Record::default()
    })
}

/// The event's record, with no hits, and the alert that makes the event again.
pub fn event(line: &str, writer: WriterId) -> Option<(Record, Alert)> {
    let (percent, line) = line.split_once(' ')?;
    let mut record = record(line, writer)?;
    let count = record.totals().billed();
    let alert = Alert { rate: record.rate, count, percents: vec![percent.parse().ok()?], is_marked: true };
    record.parts = smallvec![Part { writer, ..Part::default() }];
    Some((record, alert))
}
