//! The file's tables. Released ones never change without a new [`VERSION`].

use std::{fs::OpenOptions, io, os::unix::fs::OpenOptionsExt, path::Path, sync::Arc};

use anyhow::Context;
use prost::Message;
use redb::{Database, ReadableTable, TableDefinition, backends::InMemoryBackend};

use super::{
    entry::CallEntry,
    index::{Backlogs, Index, Schedule},
    transaction::Transaction,
};
use crate::server::settings::QueueSettings;

const VERSION: u64 = 1;
const CACHE_BYTES: usize = 8 << 20;

const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// Both by a call's id. They are apart so that noting progress does not write the record again.
const ENTRIES: TableDefinition<&str, &[u8]> = TableDefinition::new("entries");
const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");

type EntryRows = Vec<(String, Vec<u8>)>;

pub struct QueueFile {
    database: Database,
    index: Index,
}

impl QueueFile {
    pub fn open(path: &Path, backlogs: Arc<Backlogs>, schedule: &Schedule) -> anyhow::Result<Self> {
        let (database, rows) = read(path)?
            .context("a later release of ratelimitd wrote it; run that one, or move the file away")?;
        let mut index = Index::new(backlogs);
        for (id, entry) in rows {
            index.insert(&id, CallEntry::decode(&*entry)?);
        }
        schedule.iter().for_each(|(counter, &(state, flow))| index.set_state(counter, state, flow));
        index.mark_committed();
        Ok(Self { database, index })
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
        let transaction = self.database.begin_write()?;
        let entries = transaction.open_table(ENTRIES)?;
        let records = transaction.open_table(RECORDS)?;
        let mut tables = Transaction { index: &mut self.index, entries, records, settings, changed: false };
        let done = work(&mut tables)?;
        let changed = tables.changed;
        drop(tables);
        if changed {
            transaction.commit()?
        } else {
            transaction.abort()?
        }
        self.index.mark_committed();
        Ok(done)
    }
}

/// An empty path stands for memory.
fn create(path: &Path) -> Result<Database, redb::Error> {
    if path.as_os_str().is_empty() {
        return Ok(Database::builder()
            .set_cache_size(CACHE_BYTES)
            .create_with_backend(InMemoryBackend::new())?);
    }
    // Calls hold their callers' data.
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
    let is_new = file.metadata()?.len() == 0;
    let database = Database::builder().set_cache_size(CACHE_BYTES).create(path);
    // A file that a full disk has left half made would never open.
    if is_new && database.is_err() {
        file.set_len(0)?;
    }
    Ok(database?)
}

/// `None` if the file is of another version.
fn read(path: &Path) -> Result<Option<(Database, EntryRows)>, redb::Error> {
    let database = create(path)?;
    let transaction = database.begin_write()?;
    let found = transaction.open_table(META)?.insert("version", VERSION)?.map(|found| found.value());
    if found.is_some_and(|found| found != VERSION) {
        return Ok(None);
    }
    let mut rows = Vec::new();
    for row in transaction.open_table(ENTRIES)?.iter()? {
        let (id, entry) = row?;
        rows.push((id.value().to_owned(), entry.value().to_vec()));
    }
    transaction.commit()?;
    Ok(Some((database, rows)))
}

/// For an error of [`QueueFile::open`].
pub fn is_out_of_room(error: &anyhow::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    let Some(redb::Error::Io(cause)) = error.downcast_ref() else { return false };
    matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

#[cfg(test)]
mod tests {
    use redb::ReadableDatabase;

    use super::*;

    #[test]
    fn a_file_of_a_later_version_is_refused_and_keeps_its_version() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let database = Database::create(file.path()).unwrap();
        let transaction = database.begin_write().unwrap();
        transaction.open_table(META).unwrap().insert("version", 2).unwrap();
        transaction.commit().unwrap();
        drop(database);

        let error = QueueFile::open(file.path(), Arc::default(), &Schedule::default()).err().unwrap();
        assert!(error.to_string().contains("later release"), "{error}");
        let database = Database::open(file.path()).unwrap();
        let meta = database.begin_read().unwrap().open_table(META).unwrap();
        assert_eq!(meta.get("version").unwrap().unwrap().value(), 2);
    }
}
