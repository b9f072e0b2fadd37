//! A database in the state folder or, without one, in memory, for data other than counters.

use std::{
    error::Error,
    fs::OpenOptions,
    io::{
        self,
        ErrorKind::{QuotaExceeded, StorageFull},
    },
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use anyhow::{Context, ensure};
use redb::{Database, TableDefinition, WriteTransaction, backends::InMemoryBackend};

const CACHE_BYTES: usize = 8 << 20;

const META: TableDefinition<&str, u64> = TableDefinition::new("meta");

/// It is made when it is first needed, and opened again after an error. Every method blocks.
pub struct StateFile {
    path: Option<PathBuf>,
    version: u64,
    create_tables: fn(&WriteTransaction) -> anyhow::Result<()>,
    database: Option<Database>,
}

impl StateFile {
    pub fn new(
        path: Option<PathBuf>,
        version: u64,
        create_tables: fn(&WriteTransaction) -> anyhow::Result<()>,
    ) -> Self {
        Self { path, version, create_tables, database: None }
    }

    /// Fails if there is a file that will never open. A full disk may pass, and must not stop a start.
    pub fn check(&mut self) -> anyhow::Result<()> {
        let is_full = |cause: &(dyn Error + 'static)| {
            cause
                .downcast_ref::<io::Error>()
                .is_some_and(|error| matches!(error.kind(), StorageFull | QuotaExceeded))
        };
        match self.if_present(|_| Ok(())) {
            Err(error) if error.chain().any(is_full) => Ok(()),
            checked => checked,
        }
    }

    /// Gives the default, and makes no file, if nothing has been written yet.
    pub fn if_present<T: Default>(
        &mut self,
        work: impl FnOnce(&Database) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let is_absent = self.database.is_none() && !self.path.as_ref().is_some_and(|path| path.exists());
        if is_absent { Ok(T::default()) } else { self.with(work) }
    }

    pub fn with<T>(&mut self, work: impl FnOnce(&Database) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let done = self.database.take().map_or_else(|| self.open(), Ok).and_then(|database| {
            let done = work(&database)?;
            self.database = Some(database);
            Ok(done)
        });
        match &self.path {
            Some(path) => done.with_context(|| format!("cannot use {}", path.display())),
            None => done,
        }
    }

    fn open(&self) -> anyhow::Result<Database> {
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES);
        let database = match &self.path {
            None => builder.create_with_backend(InMemoryBackend::new())?,
            Some(path) => {
                // It names callers, and so may hold their keys.
                let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
                let is_new = file.metadata()?.len() == 0;
                // A file that a full disk has left half made would never open.
                builder.create(path).inspect_err(|_| _ = is_new.then(|| file.set_len(0)))?
            }
        };
        let transaction = database.begin_write()?;
        let found = transaction.open_table(META)?.insert("version", self.version)?.map(|found| found.value());
        ensure!(
            found.is_none_or(|found| found == self.version),
            "a later release of ratelimitd wrote it; run that one, or move the file away"
        );
        (self.create_tables)(&transaction)?;
        transaction.commit()?;
        Ok(database)
    }
}
