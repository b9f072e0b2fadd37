//! One counter's usage in one window, as a line of text. Lines sort by counter, and then by time.
//!
//! ```text
//! <domain>⇥<descriptor>⇥<limit>⇥<kind>⇥<end> <start> <next end> <requests_per_unit> <used> <refused> <marks>
//! ```
//!
//! Times are Unix seconds. `kind` tells apart counters that look alike. `marks` has `<requests_per_unit>:<percent>,`
//! for each event that was made. This is version 1, and `usage.lua` reads and writes it too.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::engine::{
    algorithm::{MAX_HITS, Period},
    checks::LimitRequest,
    clock::Moment,
    descriptor::notation,
};

/// A longer value is cut, and its hash keeps it apart from others.
const MAX_VALUE_BYTES: usize = 256;

const COUNT_BY_MARK: &str = "/by";

/// Past this the marks start again, which can at worst repeat an event.
const MAX_MARKS_BYTES: usize = 1_000;

#[derive(Clone, Debug, Default)]
pub struct UsageRecord {
    /// Its first four fields, each with its tab.
    pub key: String,
    pub end: u64,
    pub start: u64,
    pub next_end: u64,
    pub rate: u64,
    pub used: u64,
    pub refused: u64,
    pub marks: String,
}

#[derive(Serialize, Deserialize)]
pub struct UsageRow {
    pub descriptor: String,
    pub limit: String,
    pub start: Timestamp,
    pub end: Timestamp,
    pub requests_per_unit: u64,
    pub used: u64,
    pub refused: u64,
}

/// Hits that are still to be added to a record.
#[derive(Clone)]
pub struct UsageDelta {
    /// The record as it would be with no hits.
    pub window: UsageRecord,
    /// Records that end between these two times are of this same window, which an anchor has moved.
    pub moved: (u64, u64),
    /// Whether it follows an earlier window of the same anchor. It then starts on an anniversary, whatever end
    /// that window's record still has.
    pub has_exact_start: bool,
    /// Negative after a refund.
    pub used: i64,
    pub refused: u64,
    /// Each percentage, and the hits at which it is reached.
    pub thresholds: Vec<(u64, u64)>,
}

pub fn hex_digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn key_of(domain: &[u8], request: &LimitRequest<'_>, name: &str) -> String {
    let parts: Vec<_> = match request.count_by {
        Some(count_by) => count_by.parts(request.subject).collect(),
        None => request.subject.iter().collect(),
    };
    let entries = parts.iter().map(|part| {
        let (kept, rest) = part.value.split_at(part.value.len().min(MAX_VALUE_BYTES));
        let hash = if rest.is_empty() { String::new() } else { format!("…{}", hex_digest(&part.value)) };
        notation::write_whole_entry(part.key, kept) + &hash
    });
    let pooling: String = parts.iter().map(|part| char::from(b'0' + part.pooling as u8)).collect();
    let shared = if request.count_by.is_some() { COUNT_BY_MARK } else { "" };
    format!(
        "{}\t{}\t{name}\t{}{pooling}{shared}\t",
        notation::write_text(domain),
        entries.collect::<Vec<_>>().join(","),
        start_of_kind(&request.limit.period),
    )
}

fn start_of_kind(period: &Period) -> String {
    format!("{}/{}/", period.seconds(), period.timezone_name().unwrap_or_default())
}

pub fn hits_at(percent: u64, rate: u64) -> u64 {
    (percent * rate).div_ceil(100).max(1)
}

impl UsageRecord {
    pub fn decode(line: &str) -> Option<Self> {
        let (key, rest) = line.split_at(line.rfind('\t')? + 1);
        let mut fields = rest.split(' ');
        let [end, start, next_end, rate, used, refused] = [(); 6].map(|()| fields.next()?.parse().ok());
        Some(Self {
            key: key.to_owned(),
            end: end?,
            start: start?,
            next_end: next_end?,
            rate: rate?,
            used: used?,
            refused: refused?,
            marks: fields.next()?.to_owned(),
        })
    }

    /// Sorts after this counter's records that end by `end`, whatever their figures, and before the later ones.
    pub fn bound(key: &str, end: u64) -> String {
        format!("{key}{end:011}~")
    }

    /// The domain, the descriptor and the limit's name.
    pub fn names(&self) -> [&str; 3] {
        let mut names = self.key.split('\t');
        [(); 3].map(|()| names.next().unwrap_or_default())
    }

    /// Whether it is that of a limit with `count_by` and this period.
    pub fn is_of_count_by(&self, period: &Period) -> bool {
        let kind = self.key.split('\t').nth(3).unwrap_or_default();
        kind.starts_with(&start_of_kind(period)) && kind.ends_with(COUNT_BY_MARK)
    }

    pub fn row(&self) -> UsageRow {
        let [_, descriptor, limit] = self.names().map(str::to_owned);
        let [start, end] = [self.start, self.end].map(|time| Moment::from_seconds(time).to_timestamp());
        UsageRow {
            descriptor,
            limit,
            start,
            end,
            requests_per_unit: self.rate,
            used: self.used,
            refused: self.refused,
        }
    }
}

impl fmt::Display for UsageRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, end, start, next_end, rate, used, refused, marks } = self;
        write!(f, "{key}{end:011} {start} {next_end} {rate} {used} {refused} {marks}")
    }
}

impl UsageDelta {
    pub fn new(key: String, period: &Period, end: Moment, rate: u64, notify_at: &[u64]) -> Self {
        let start = period.window_start(Moment(end.0.saturating_sub(1)));
        let next_end = period.window_end(end);
        let [end_second, start, next_end] = [end, start, next_end].map(Moment::seconds);
        let moved = period.moved_end().filter(|moved| moved.end == end);
        Self {
            window: UsageRecord { key, end: end_second, start, next_end, rate, ..UsageRecord::default() },
            moved: moved.map_or((0, 0), |moved| (moved.after.seconds(), moved.before.seconds())),
            has_exact_start: period.moved_end().is_some_and(|moved| moved.end < end),
            used: 0,
            refused: 0,
            thresholds: notify_at.iter().map(|&percent| (percent, hits_at(percent, rate))).collect(),
        }
    }

    /// Records that end after this are of later windows.
    pub fn latest_end(&self) -> u64 {
        self.window.end.max(self.moved.1.saturating_sub(1))
    }

    pub fn belongs_to(&self, record: &UsageRecord) -> bool {
        record.end == self.window.end || self.moved.0 < record.end && record.end < self.moved.1
    }

    /// The record that replaces those of `known` that it belongs to, and the percentages that it has now reached.
    /// `known` are the counter's newest records up to [`Self::latest_end`].
    pub fn add_to(&self, known: &[UsageRecord]) -> (UsageRecord, Vec<u64>) {
        let (same, earlier): (Vec<_>, Vec<_>) = known.iter().partition(|record| self.belongs_to(record));
        let earlier_ends = earlier.iter().map(|record| record.end).filter(|_| !self.has_exact_start);
        let after_earlier = earlier_ends.fold(self.window.start, u64::max);
        let mut marks: String = same.iter().map(|record| &*record.marks).collect();
        if marks.len() > MAX_MARKS_BYTES {
            marks.clear();
        }
        let used =
            same.iter().map(|record| record.used).sum::<u64>().saturating_add_signed(self.used).min(MAX_HITS);
        let mut reached = Vec::new();
        for &(percent, hits) in &self.thresholds {
            let mark = format!("{}:{percent},", self.window.rate);
            if used >= hits && !marks.split_inclusive(',').any(|made| made == mark) {
                marks += &mark;
                reached.push(percent);
            }
        }
        let record = UsageRecord {
            start: same.iter().map(|record| record.start).min().unwrap_or(after_earlier),
            used,
            refused: (same.iter().map(|record| record.refused).sum::<u64>() + self.refused).min(MAX_HITS),
            marks,
            ..self.window.clone()
        };
        (record, reached)
    }
}
