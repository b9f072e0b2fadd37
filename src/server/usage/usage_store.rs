//! The interface to where usage is kept. Each operation is atomic.

use futures_util::future::BoxFuture;

use super::record::UsageDelta;

/// The most records that one operation reads, and that it changes. The store does nothing else meanwhile.
pub const READ_AT_ONCE: usize = 500;
pub const CHANGED_AT_ONCE: usize = 50;

/// How many of a counter's newest records a delta is compared with.
pub const RECORDS_COMPARED: usize = 3;

/// After an error, what was asked may have been done.
pub type UsageFuture<'a, T> = BoxFuture<'a, anyhow::Result<T>>;

#[derive(Default)]
pub struct UsageAdded {
    /// The hits of the deltas that there was no room for.
    pub unmetered: u64,
    pub events: u64,
}

pub trait UsageStore: Send + Sync {
    /// Whether other replicas read it, so that hits should be stored before their call is answered.
    fn is_shared(&self) -> bool;

    /// How many deltas [`Self::add`] takes.
    fn batch_size(&self) -> usize;

    /// Adds a batch, unless it has been added before. Each batch has a higher `sequence` than the last.
    ///
    /// With `max_records`, a counter that has no record gets none. One that has goes on to twice as many.
    fn add<'a>(
        &'a self,
        sequence: u64,
        deltas: &'a [UsageDelta],
        max_records: u64,
    ) -> UsageFuture<'a, UsageAdded>;

    /// The next records that sort between these two texts.
    fn read(&self, after: String, before: String) -> UsageFuture<'_, Vec<String>>;

    /// Leaves alone those that have changed since they were read.
    fn remove(&self, records: Vec<String>) -> UsageFuture<'_, ()>;

    fn count(&self) -> UsageFuture<'_, u64>;

    /// Some events, each as `<percent> <record>`. Other replicas leave them alone for a while.
    fn claim_events(&self) -> UsageFuture<'_, Vec<String>>;

    fn finish_event(&self, event: String) -> UsageFuture<'_, ()>;
}
