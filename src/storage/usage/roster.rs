//! What a shard knows of itself and of its writers, as lines of text. Times are Unix microseconds.
//!
//! ```text
//! <now> <born> <left> <expected> <lost at> <records>
//! <writer> <expires> <sequence> <since> <through> <seen> <has records> <name>     for each that has not left
//! ```
//!
//! Replicas remember the roster, and show it to a shard that has lost data. So it knows what it lacks.

use std::fmt;

use super::record::{WriterId, numbers};
use crate::engine::clock::Moment;

#[derive(Clone, Debug, Default)]
pub struct Roster {
    /// By the ledger's clock.
    pub now: Moment,
    /// When the shard was made. It is 0 while there is none.
    pub born: u64,
    /// How many writers have left their totals here, and how many should have.
    pub left: u64,
    pub expected: u64,
    /// When it was last found to lack some of those.
    pub lost_at: Moment,
    pub records: u64,
    /// Empty unless they were asked for.
    pub writers: Vec<WriterState>,
    /// As the ledger gave it.
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct WriterState {
    pub id: WriterId,
    pub name: String,
    pub since: Moment,
    /// The shard has all that it served before this time.
    pub through: Moment,
    pub seen: Moment,
    pub has_records: bool,
}

/// Hits that a writer served in this span and will never report.
#[derive(Clone, Debug, PartialEq)]
pub struct Loss {
    pub from: Moment,
    pub until: Moment,
    pub cause: String,
}

impl Roster {
    pub fn decode(text: String) -> Option<Self> {
        let mut lines = text.lines();
        let [now, born, left, expected, lost_at, records] = numbers(lines.next()?, ' ')?;
        let writers = lines.map(WriterState::decode).collect::<Option<_>>()?;
        let now = Moment(now);
        Some(Self { now, born, left, expected, lost_at: Moment(lost_at), records, writers, text })
    }

    /// What a shard is shown of it. The first line alone says how many writers should have left.
    pub fn as_witness(&self, with_writers: bool) -> &str {
        if with_writers { &self.text } else { self.text.lines().next().unwrap_or_default() }
    }

    /// Whether the same writers have come and gone.
    pub fn has_members_of(&self, other: &Self) -> bool {
        let same_writers = self.writers.iter().map(|it| it.id).eq(other.writers.iter().map(|it| it.id));
        same_writers && (self.left, self.expected) == (other.left, other.expected)
    }
}

impl WriterState {
    fn decode(line: &str) -> Option<Self> {
        let mut fields = line.splitn(8, ' ');
        let id = WriterId::from_str_radix(fields.next()?, 16).ok()?;
        let [_expires, _sequence, since, through, seen, has_records] =
            [(); 6].map(|()| fields.next()?.parse().ok().map(Moment));
        let name = fields.next()?.to_owned();
        Some(Self {
            id,
            name,
            since: since?,
            through: through?,
            seen: seen?,
            has_records: has_records?.0 == 1,
        })
    }

    /// Whether it has records, and the shard may lack any of them, however old.
    pub fn owes_records(&self) -> bool {
        self.has_records && self.through <= self.since
    }
}

impl Loss {
    /// From `<from> <until> <cause>`.
    pub fn decode(text: &str) -> Option<Self> {
        let mut fields = text.splitn(3, ' ');
        let [from, until] = [(); 2].map(|()| fields.next()?.parse().ok().map(Moment));
        Some(Self { from: from?, until: until?, cause: fields.next()?.to_owned() })
    }

    /// Widens `known` to cover this one too.
    pub fn add_to(self, known: &mut Option<Self>) {
        match known {
            Some(known) => {
                known.from = known.from.min(self.from);
                known.until = known.until.max(self.until);
            }
            None => *known = Some(self),
        }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.from.0, self.until.0, self.cause)
    }
}
