//! The file's tables, and the index that is built from them.

use std::sync::Arc;

use prost::Message;
use redb::{ReadableTable, TableDefinition};

use super::{
    entry::CallEntry,
    index::{Backlogs, Index, Schedule},
    transaction::Transaction,
};
use crate::{
    server::settings::QueueSettings,
    storage::{FileFormat, StateFile},
};

pub const FORMAT: FileFormat =
    FileFormat { name: "overflow.redb", version: 1, tables: &[&ENTRIES, &RECORDS], upgrade: None };

/// Both by a call's id. They are apart so that noting progress does not write the record again.
const ENTRIES: TableDefinition<&str, &[u8]> = TableDefinition::new("entries");
const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");

pub struct QueueFile {
    file: StateFile,
    index: Index,
}

impl QueueFile {
    /// Fails unless the file can be written: a call can only leave the queue if that is noted.
    pub fn open(file: StateFile, backlogs: Arc<Backlogs>, schedule: &Schedule) -> anyhow::Result<Self> {
        let entries = file.transact(|transaction| {
            let mut entries = Vec::new();
            for row in transaction.open_table(ENTRIES)?.iter()? {
                let (id, entry) = row?;
                entries.push((id.value().to_owned(), CallEntry::decode(entry.value())?));
            }
            Ok(entries)
        })?;
        let mut index = Index::new(backlogs);
        for (id, entry) in entries {
            index.insert(&id, entry);
        }
        for (counter, &(state, flow)) in schedule {
            index.set_state(counter, state, flow);
        }
        index.mark_committed();
        Ok(Self { file, index })
    }

    pub fn close(self) -> Schedule {
        self.index.into_schedule()
    }

    /// What `work` changes is durable when this returns. After an error, open the file anew.
    pub fn transact<T>(
        &mut self,
        settings: &QueueSettings,
        work: impl FnOnce(&mut Transaction<'_>) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let index = &mut self.index;
        let done = self.file.transact(|transaction| {
            let entries = transaction.open_table(ENTRIES)?;
            let records = transaction.open_table(RECORDS)?;
            let mut tables = Transaction { index, entries, records, settings, changed: false };
            let done = work(&mut tables)?;
            let changed = tables.changed;
            drop(tables);
            if changed {
                transaction.commit()?
            } else {
                transaction.abort()?
            }
            Ok(done)
        })?;
        self.index.mark_committed();
        Ok(done)
    }
}
