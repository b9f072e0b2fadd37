//! The interface to where the records are kept.
//!
//! A ledger has shards, and each shard is a sorted map of its own. Every value starts with the second at which it
//! expires, in 11 digits. A field's first letter says what it holds:
//!
//! | Field | Holds |
//! |---|---|
//! | `r…` | A [record](super::record) |
//! | `e…` | An [alert](super::events), which is still to be made into events |
//! | `w<writer>` | How far a writer has reported: its line of the [roster](super::roster) |
//! | `d<writer>` | That it has left. Its totals are final, so they may be folded, and are never taken again |
//! | `l<writer>` | Hits that it has [lost](super::roster::Loss) |

use futures_util::future::BoxFuture;

use super::{
    record::{Mark, WriterId},
    roster::{Loss, Roster},
    version_1::OldBatch,
};
use crate::engine::clock::Moment;

/// The most fields that one operation reads. The ledger does nothing else meanwhile.
pub const READ_AT_ONCE: usize = 500;

pub const ALERTS_AT_ONCE: usize = 50;

/// After an error, what was asked may have been done.
pub type Reply<'a, T> = BoxFuture<'a, anyhow::Result<T>>;

/// A field and its value.
pub type Entry = (String, String);

/// Each operation is atomic, and doing it twice does no harm.
pub trait Ledger: Send + Sync {
    /// Whether other replicas use it too. A call's hits are then stored before it is answered.
    fn is_shared(&self) -> bool;

    /// How many shards there are to read.
    fn shards(&self) -> usize;

    /// Over how many of them a new writer spreads its records.
    fn width(&self) -> usize;

    /// How many totals [`Self::put`] takes.
    fn batch_size(&self) -> usize;

    /// Merges a writer's totals into the records, and notes how far it has reported.
    fn put<'a>(&'a self, shard: usize, batch: &'a Batch) -> Reply<'a, Receipt>;

    /// The first entries whose fields sort between two texts.
    fn read(&self, shard: usize, range: Range) -> Reply<'_, Page>;

    /// Removes what has expired by the ledger's clock and also by `now`, among the next fields after this one.
    /// Returns where to go on, unless it has reached the end.
    fn sweep(&self, shard: usize, after: String, now: Moment) -> Reply<'_, Option<String>>;

    /// Some alerts. For a while, other claimers get none of this shard's.
    fn claim_alerts(&self, shard: usize, claimer: WriterId) -> Reply<'_, Vec<Entry>>;

    /// Adds marks to a record, and removes the alert unless it has been raised again.
    fn finish_alert(&self, shard: usize, alert: Entry, record: String, marks: Vec<Mark>) -> Reply<'_, ()>;

    /// Removes the batch of version 1 that has been moved, if one is named, and gives the next.
    fn next_old_batch(&self, _moved: Option<WriterId>) -> Reply<'_, Option<OldBatch>> {
        Box::pin(async { Ok(None) })
    }
}

/// What a writer sends to one shard.
#[derive(Clone)]
pub struct Batch {
    pub writer: WriterId,
    pub name: String,
    pub items: Vec<Item>,
    /// The sequence that the shard must have reached for this writer, or else it has lost something.
    pub stored: u64,
    /// The highest sequence that the writer has ever been given. The next is higher.
    pub highest: u64,
    pub since: Moment,
    /// With this batch, the shard has all that the writer served before this time.
    pub through: Moment,
    pub leaving: Option<Leaving>,
    pub loss: Option<Loss>,
    /// A roster that the shard had earlier, so that it learns what it has lost since.
    pub witness: String,
    pub wants_writers: bool,
    /// With so many records in the shard, a counter that has none gets none, if its group holds at least half.
    /// The others go on to twice as many.
    pub max_records: u64,
    /// The second until which what the shard knows of the writer is kept.
    pub expires: u64,
}

/// A record as one writer knows it.
#[derive(Clone)]
pub struct Item {
    pub field: String,
    pub value: String,
    /// With spaces between them.
    pub alerts: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leaving {
    First,
    /// It has left before, so the shard already expects its totals.
    Again,
}

pub struct Receipt {
    pub verdict: Verdict,
    /// The writer's sequence in the shard.
    pub sequence: u64,
    pub roster: Roster,
    /// The places of the items for which there was no room. With any, the batch's `through` and `leaving` were
    /// not taken, so that nobody exports before the loss is known.
    pub refused: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Stored,
    /// Nothing was taken, because the shard has lost the batches after its sequence.
    Behind,
    /// The writer has left, with this batch or before it.
    Left,
}

pub struct Range {
    pub after: String,
    pub before: String,
    pub most: usize,
    pub wants_writers: bool,
}

pub struct Page {
    pub entries: Vec<Entry>,
    pub roster: Roster,
}
