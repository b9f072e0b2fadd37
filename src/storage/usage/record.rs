//! One counter's usage in one window. This is version 2 of the format, and `usage.lua` reads and writes it too.
//!
//! ```text
//! field  r<domain>⇥<descriptor>⇥<limit>⇥<kind>⇥<end>
//! value  <expires> <first> <last> <group> <rate>,<plan> <anchoring>,<start>,<next end>,<moved after>,<moved before>,<kept for>
//!        |<writer> <version> <used> <refused> <counted> <pending> <excess>     for each writer
//!        |!<rate>:<percent>;                                                   for each event that was made
//! ```
//!
//! Fields sort by counter, and then by time. `kind` tells apart counters that look alike. `first` and `last` are Unix
//! milliseconds, and the other times are seconds.

use std::{hash::Hasher, iter, str::FromStr, time::Duration};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};
use siphasher::sip::SipHasher13;
use smallvec::SmallVec;

use crate::engine::{
    algorithm::{MAX_HITS, Period},
    checks::LimitRequest,
    clock::Moment,
    descriptor::notation,
};

/// A longer value is cut, and its hash keeps it apart from others.
const MAX_VALUE_BYTES: usize = 256;

const COUNT_BY_MARK: &str = "/by";

/// Holds the sum of the writers that have left.
pub const FOLDED: WriterId = 0;

pub type WriterId = u64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// The domain, the descriptor, the limit and the kind, each with its tab.
    pub key: String,
    pub end: u64,
    pub window: Window,
    /// The limit and the plan at its last call. The plan is empty for a rule's own limits.
    pub rate: u64,
    pub plan: String,
    /// The times of its first and last hits, in milliseconds.
    pub first: u64,
    pub last: u64,
    pub expires: u64,
    pub parts: SmallVec<[Part; 1]>,
    pub marks: Vec<Mark>,
}

/// What its writer knew of a window, beside its end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Window {
    pub anchoring: Anchoring,
    pub start: u64,
    pub next_end: u64,
    /// Records that end between these two times are of this same window, which an anchor has moved.
    pub moved: (u64, u64),
    /// For so long past its retention it is stored but not shown, since an anchor may have extended its window.
    pub kept_for: u64,
}

/// A writer that knew more has the higher one.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Anchoring {
    #[default]
    None,
    /// The first window of an anchor. It starts where the one before it ended.
    Moved,
    /// Its start is known for certain.
    Exact,
}

/// One writer's running totals. A higher version replaces a lower one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Part {
    pub writer: WriterId,
    pub version: u64,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    /// Hits that were served, less refunds.
    pub used: i64,
    pub refused: i64,
    /// What the counter was charged, less what resets took from it.
    pub counted: i64,
    /// The part of that which was decided without the store, and so reaches the counter later.
    pub pending: i64,
    /// Refunds for which the counter held too little.
    pub excess: i64,
}

/// An event that was made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark {
    pub rate: u64,
    pub percent: u64,
}

pub fn hex_digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A hash on which all replicas and releases agree.
pub fn stable_hash(texts: &[&str]) -> u64 {
    let mut hasher = SipHasher13::new();
    for text in texts {
        hasher.write(text.as_bytes());
        hasher.write_u8(0xff);
    }
    hasher.finish()
}

/// Exactly so many numbers, with a separator between them.
pub fn numbers<T: FromStr + Copy + Default, const N: usize>(text: &str, separator: char) -> Option<[T; N]> {
    let mut numbers = [T::default(); N];
    let mut texts = text.split(separator);
    for number in &mut numbers {
        *number = texts.next()?.parse().ok()?;
    }
    texts.next().is_none().then_some(numbers)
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
        "{}\t{}\t{}\t{}{pooling}{shared}\t",
        notation::write_text(domain),
        entries.collect::<Vec<_>>().join(","),
        name.replace(['\t', '\n'], " "),
        start_of_kind(&request.limit.period),
    )
}

fn start_of_kind(period: &Period) -> String {
    format!("{}/{}/", period.seconds(), period.timezone_name().unwrap_or_default())
}

/// The period in seconds, and the zone, of the limit that a key is of.
pub fn period_of(key: &str) -> (u64, Option<&str>) {
    let kind = key.split('\t').nth(3).unwrap_or_default();
    let kind = kind.strip_suffix(COUNT_BY_MARK).unwrap_or(kind);
    let (seconds, rest) = kind.split_once('/').unwrap_or_default();
    let zone = rest.rsplit_once('/').map(|(zone, _pooling)| zone).filter(|zone| !zone.is_empty());
    (seconds.parse().unwrap_or(0), zone)
}

/// The field of the counter's record that ends then.
pub fn field_of(key: &str, end: u64) -> String {
    let mut field = String::with_capacity(key.len() + 12);
    write_field(&mut field, key, end);
    field
}

fn write_field(text: &mut String, key: &str, end: u64) {
    text.extend(["r", key]);
    write_padded(text, end, 11);
}

fn write_padded(text: &mut String, number: u64, width: usize) {
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(number);
    text.extend(iter::repeat_n('0', width.saturating_sub(digits.len())));
    text.push_str(digits);
}

fn write_hex(text: &mut String, bytes: &[u8]) {
    let halves = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    text.extend(halves.map(|half| char::from(b"0123456789abcdef"[usize::from(half)])));
}

/// All records of a counter lie in one of a writer's shards.
pub fn shard_of(key: &str, width: usize) -> usize {
    (stable_hash(&[key]) % width as u64) as usize
}

impl Totals {
    pub fn add(&mut self, other: Self) {
        let sum = |a: i64, b: i64| a.saturating_add(b).clamp(-(MAX_HITS as i64), MAX_HITS as i64);
        self.used = sum(self.used, other.used);
        self.refused = sum(self.refused, other.refused);
        self.counted = sum(self.counted, other.counted);
        self.pending = sum(self.pending, other.pending);
        self.excess = sum(self.excess, other.excess);
    }

    /// The hits to bill. A refund that the counter could not cover takes only from hits that the counter did not
    /// hold, such as those of a replica that was cut off. So it never makes later hits free.
    pub fn billed(&self) -> u64 {
        let not_in_counter = (self.used - self.counted + self.pending).max(0);
        (self.used - self.excess.min(not_in_counter)).max(0).unsigned_abs()
    }
}

impl Window {
    pub fn of(period: &Period, end: Moment) -> Self {
        let moved = period.moved_end();
        let anchoring = match moved {
            Some(moved) if moved.end < end => Anchoring::Exact,
            Some(moved) if moved.end == end => Anchoring::Moved,
            _ => Anchoring::None,
        };
        let moved = moved.filter(|_| anchoring == Anchoring::Moved).unwrap_or_default();
        Self {
            anchoring,
            start: period.window_start(Moment(end.0.saturating_sub(1))).seconds(),
            next_end: period.window_end(end).seconds(),
            moved: (moved.after.seconds(), moved.before.seconds()),
            kept_for: Moment(period.kept_for()).seconds(),
        }
    }
}

impl Record {
    /// A record that has no parts yet, and whose one call was at `now`.
    pub fn new(key: String, period: &Period, end: Moment, now: Moment, retention: Duration) -> Self {
        let window = Window::of(period, end);
        let end = end.seconds();
        let expires = expiry_after(end + window.kept_for, retention);
        let mut record = Self { key, end, window, expires, ..Self::default() };
        record.first = record.within_window(now);
        record.last = record.first;
        record
    }

    /// The millisecond of its window that is nearest to this time.
    pub fn within_window(&self, time: Moment) -> u64 {
        (time.0 / 1_000).max(self.window.start * 1_000).min((self.end * 1_000).saturating_sub(1))
    }

    pub fn decode(field: &str, value: &str) -> Option<Self> {
        let name = field.strip_prefix('r')?;
        let (key, end) = name.split_at(name.rfind('\t')? + 1);
        let mut segments = value.split('|');
        let mut head = segments.next()?.split(' ');
        let [expires, first, last] = [(); 3].map(|()| head.next()?.parse().ok());
        let (rate, plan) = head.nth(1)?.split_once(',')?;
        let [anchoring, start, next_end, after, before, kept_for] = numbers::<u64, 6>(head.next()?, ',')?;
        let anchoring = *[Anchoring::None, Anchoring::Moved, Anchoring::Exact].get(anchoring as usize)?;
        let mut record = Self {
            key: key.to_owned(),
            end: end.parse().ok()?,
            window: Window { anchoring, start, next_end, moved: (after, before), kept_for },
            rate: rate.parse().ok()?,
            plan: percent_decode_str(plan).decode_utf8_lossy().into_owned(),
            first: first?,
            last: last?,
            expires: expires?,
            ..Self::default()
        };
        for segment in segments {
            match segment.strip_prefix('!') {
                Some(mark) => record.marks.push(Mark::decode(mark.strip_suffix(';')?)?),
                None => record.parts.push(Part::decode(segment)?),
            }
        }
        Some(record)
    }

    pub fn field(&self) -> String {
        field_of(&self.key, self.end)
    }

    pub fn write_field(&self, text: &mut String) {
        write_field(text, &self.key, self.end);
    }

    pub fn value(&self) -> String {
        let mut value = String::with_capacity(160);
        self.write_value(&mut value);
        value
    }

    /// Every metered call does this twice, so it does without `format!`.
    pub fn write_value(&self, text: &mut String) {
        let mut digits = itoa::Buffer::new();
        for (time, width) in [(self.expires, 11), (self.first, 13), (self.last, 13)] {
            write_padded(text, time, width);
            text.push(' ');
        }
        write_hex(text, &self.group().to_be_bytes());
        text.extend([" ", digits.format(self.rate), ","]);
        text.extend(utf8_percent_encode(&self.plan, NON_ALPHANUMERIC));
        let Window { anchoring, start, next_end, moved: (after, before), kept_for } = self.window;
        text.extend([" ", digits.format(anchoring as u8)]);
        for time in [start, next_end, after, before, kept_for] {
            text.extend([",", digits.format(time)]);
        }
        for Part { writer, version, totals } in &self.parts {
            let Totals { used, refused, counted, pending, excess } = *totals;
            text.push('|');
            write_hex(text, &writer.to_be_bytes());
            text.extend([" ", digits.format(*version)]);
            for total in [used, refused, counted, pending, excess] {
                text.extend([" ", digits.format(total)]);
            }
        }
        text.push_str(&Mark::encode_all(&self.marks));
    }

    /// The same for all callers of a rule's limit. When room runs out, the group that holds most gives way.
    pub fn group(&self) -> u16 {
        let [domain, descriptor, limit, kind] = self.names();
        let first_key = descriptor.split('=').next().unwrap_or_default();
        stable_hash(&[domain, first_key, limit, kind]) as u16
    }

    /// The domain, the descriptor, the limit's name and the kind.
    pub fn names(&self) -> [&str; 4] {
        let mut names = self.key.split('\t');
        [(); 4].map(|()| names.next().unwrap_or_default())
    }

    /// Its limit's period in seconds, and that limit's zone.
    pub fn period(&self) -> (u64, Option<&str>) {
        period_of(&self.key)
    }

    /// Whether nothing was served or refused, as after its hits were moved to another window.
    pub fn is_empty(&self) -> bool {
        self.totals() == Totals::default()
    }

    /// Whether it is that of a limit with `count_by` and this period.
    pub fn is_of_count_by(&self, period: &Period) -> bool {
        let [.., kind] = self.names();
        kind.starts_with(&start_of_kind(period)) && kind.ends_with(COUNT_BY_MARK)
    }

    /// Takes in another copy of this record. Doing so twice, or in another order, gives the same. It is the twin
    /// of `merge` in `usage.lua`.
    pub fn merge(&mut self, other: Self) {
        self.expires = self.expires.max(other.expires);
        self.first = self.first.min(other.first);
        if other.last >= self.last {
            self.last = other.last;
            self.rate = other.rate;
            self.plan = other.plan;
        }
        if other.window.anchoring > self.window.anchoring {
            self.window = other.window;
        }
        for part in other.parts {
            match self.parts.iter_mut().find(|known| known.writer == part.writer) {
                Some(known) if known.version < part.version => *known = part,
                Some(_) => {}
                None => self.parts.push(part),
            }
        }
        self.add_marks(&other.marks);
    }

    pub fn add_marks(&mut self, marks: &[Mark]) {
        for mark in marks {
            if !self.marks.contains(mark) {
                self.marks.push(*mark);
            }
        }
    }

    /// The sum of all parts.
    pub fn totals(&self) -> Totals {
        let mut sum = Totals::default();
        for part in &self.parts {
            sum.add(part.totals);
        }
        sum
    }

    /// Whether its retention has ended by this second.
    pub fn is_past_retention(&self, now: u64) -> bool {
        self.expires.saturating_sub(self.window.kept_for) < now
    }
}

/// The second at which something expires that is kept for so long after `time`. It fits the format's 11 digits.
pub fn expiry_after(time: u64, retention: Duration) -> u64 {
    time.saturating_add(retention.as_secs()).min(99_999_999_999)
}

impl Part {
    fn decode(text: &str) -> Option<Self> {
        let (writer, rest) = text.split_once(' ')?;
        let [version, used, refused, counted, pending, excess] = numbers::<i64, 6>(rest, ' ')?;
        Some(Self {
            writer: WriterId::from_str_radix(writer, 16).ok()?,
            version: version.unsigned_abs(),
            totals: Totals { used, refused, counted, pending, excess },
        })
    }
}

impl Mark {
    /// From `<rate>:<percent>`.
    pub fn decode(text: &str) -> Option<Self> {
        let [rate, percent] = numbers(text, ':')?;
        Some(Self { rate, percent })
    }

    /// As they stand at the end of a record's value.
    pub fn encode_all(marks: &[Self]) -> String {
        marks.iter().map(|Self { rate, percent }| format!("|!{rate}:{percent};")).collect()
    }

    /// The count at which it is reached.
    pub fn hits(self) -> u64 {
        self.percent.saturating_mul(self.rate).div_ceil(100).max(1)
    }
}
