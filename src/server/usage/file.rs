//! Usage in the state folder or, without one, in memory.

use std::ops::Bound::Excluded;

use futures_util::FutureExt;
use redb::{ReadableTable, ReadableTableMetadata, TableDefinition, WriteTransaction};

use super::{
    record::{UsageDelta, UsageRecord},
    usage_store::{CHANGED_AT_ONCE, READ_AT_ONCE, RECORDS_COMPARED, UsageAdded, UsageFuture, UsageStore},
};
use crate::storage::{FileFormat, StateFile, Storage};

const FORMAT: FileFormat =
    FileFormat { name: "usage.redb", version: 1, tables: &[&RECORDS, &EVENTS, &LAST_BATCH], upgrade: None };

/// Each batch waits for the disk once.
const BATCH_SIZE: usize = 5_000;

type LineTable = TableDefinition<'static, &'static str, ()>;

const RECORDS: LineTable = TableDefinition::new("records");
const EVENTS: LineTable = TableDefinition::new("events");
/// The sequence of the last batch.
const LAST_BATCH: TableDefinition<(), u64> = TableDefinition::new("last_batch");

pub struct UsageFile(StateFile);

impl UsageFile {
    /// Fails if there is a file that cannot be read.
    pub fn open(storage: &Storage) -> anyhow::Result<Self> {
        Ok(Self(storage.file(&FORMAT)?))
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&StateFile) -> anyhow::Result<T> + Send + 'static,
    ) -> UsageFuture<'_, T> {
        self.0.off_thread(work).boxed()
    }

    fn read_from(
        &self,
        table: LineTable,
        after: String,
        before: String,
        most: usize,
    ) -> UsageFuture<'_, Vec<String>> {
        self.run(move |file| {
            file.read(|transaction| {
                let table = transaction.open_table(table)?;
                let lines = table.range((Excluded(&*after), Excluded(&*before)))?.take(most);
                lines.map(|line| Ok(line?.0.value().to_owned())).collect()
            })
        })
    }

    fn remove_from(&self, table: LineTable, lines: Vec<String>) -> UsageFuture<'_, ()> {
        self.run(move |file| {
            file.write(|transaction| {
                let mut table = transaction.open_table(table)?;
                for line in &lines {
                    table.remove(&**line)?;
                }
                Ok(())
            })
        })
    }
}

fn add(
    transaction: &WriteTransaction,
    sequence: u64,
    deltas: &[UsageDelta],
    max_records: u64,
) -> anyhow::Result<UsageAdded> {
    let mut added = UsageAdded::default();
    if transaction.open_table(LAST_BATCH)?.insert((), sequence)?.is_some_and(|last| last.value() == sequence)
    {
        return Ok(added);
    }
    let mut records = transaction.open_table(RECORDS)?;
    let mut events = transaction.open_table(EVENTS)?;
    for delta in deltas {
        let key = &*delta.window.key;
        let bound = UsageRecord::bound(key, delta.latest_end());
        let mut known = Vec::new();
        for line in records.range(key..&*bound)?.rev().take(RECORDS_COMPARED) {
            known.extend(UsageRecord::decode(line?.0.value()));
        }
        let most = if known.is_empty() { max_records } else { 2 * max_records };
        if !known.iter().any(|record| delta.belongs_to(record)) && records.len()? >= most {
            added.unmetered = added.unmetered.saturating_add(delta.used.max(0).unsigned_abs());
            continue;
        }
        for old in known.iter().filter(|record| delta.belongs_to(record)) {
            records.remove(&*old.to_string())?;
        }
        let (record, reached) = delta.add_to(&known);
        records.insert(&*record.to_string(), ())?;
        for percent in reached {
            events.insert(&*format!("{percent} {record}"), ())?;
            added.events += 1;
        }
    }
    Ok(added)
}

impl UsageStore for UsageFile {
    fn is_shared(&self) -> bool {
        false
    }

    fn batch_size(&self) -> usize {
        BATCH_SIZE
    }

    fn add<'a>(
        &'a self,
        sequence: u64,
        deltas: &'a [UsageDelta],
        max_records: u64,
    ) -> UsageFuture<'a, UsageAdded> {
        let deltas = deltas.to_vec();
        self.run(move |file| file.write(|transaction| add(transaction, sequence, &deltas, max_records)))
    }

    fn read(&self, after: String, before: String) -> UsageFuture<'_, Vec<String>> {
        self.read_from(RECORDS, after, before, READ_AT_ONCE)
    }

    fn remove(&self, records: Vec<String>) -> UsageFuture<'_, ()> {
        self.remove_from(RECORDS, records)
    }

    fn count(&self) -> UsageFuture<'_, u64> {
        self.run(|file| file.read(|transaction| Ok(transaction.open_table(RECORDS)?.len()?)))
    }

    fn claim_events(&self) -> UsageFuture<'_, Vec<String>> {
        self.read_from(EVENTS, String::new(), char::MAX.into(), CHANGED_AT_ONCE)
    }

    fn finish_event(&self, event: String) -> UsageFuture<'_, ()> {
        self.remove_from(EVENTS, vec![event])
    }
}
