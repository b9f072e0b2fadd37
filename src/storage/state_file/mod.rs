//! A database in the state folder or, without one, in memory.
//!
//! A file that cannot be written, because the disk is full or the folder is read-only, is still read. Each write
//! then fails with the cause, and tries the file anew. Every page is checked when the file is opened, and `salvage`
//! deals with a damaged one.

mod format;
mod overlay;
mod pages;
mod salvage;

use std::{
    fs::{self, OpenOptions},
    os::unix::fs::OpenOptionsExt,
    panic::{self, AssertUnwindSafe},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, bail};
use parking_lot::Mutex;
use redb::{Builder, Database, ReadTransaction, ReadableDatabase, ReadableTable, WriteTransaction};
use tokio::task::spawn_blocking;
use tracing::error;

pub use self::format::FileFormat;
use self::overlay::Overlay;
use crate::engine::clock::Moment;

const CACHE_BYTES: usize = 8 << 20;

/// Opening reads the whole file. After one that failed and took longer, the disk gets a rest.
const QUICK_OPENING: Duration = Duration::from_secs(1);

/// The file is made by the first write. Clones share it. Every method but [`Self::off_thread`] blocks.
#[derive(Clone)]
pub struct StateFile(Arc<Mutex<OpenFile>>);

struct OpenFile {
    /// `None` stands for memory.
    path: Option<PathBuf>,
    format: &'static FileFormat,
    /// `None` until it is first needed, and after an error: only the file itself then knows what it holds.
    database: Option<Database>,
    /// Whether what is written to `database` reaches the file.
    is_writable: bool,
    /// Why it last did not open for writing, and when to try again.
    pause: Option<(String, Instant)>,
}

impl StateFile {
    /// Fails only if there is a file that cannot even be read, or that a later release wrote.
    pub fn open(folder: Option<&Path>, format: &'static FileFormat) -> anyhow::Result<Self> {
        let path = folder.map(|folder| folder.join(format.name));
        let file = OpenFile { path, format, database: None, is_writable: false, pause: None };
        let file = Self(Arc::new(Mutex::new(file)));
        file.with(|file| {
            if file.exists()
                && let Err(cause) = file.for_writing().map(drop)
            {
                file.for_reading()?;
                error!(
                    file = format.name,
                    cause = format!("{cause:#}"),
                    "a state file cannot be written; it is read, and limits are enforced"
                );
            }
            Ok(())
        })?;
        Ok(file)
    }

    /// Gives the default, and makes no file, if nothing has been written yet.
    pub fn read<T: Default>(
        &self,
        work: impl FnOnce(&ReadTransaction) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        self.with(
            |file| if file.exists() { work(&file.for_reading()?.begin_read()?) } else { Ok(T::default()) },
        )
    }

    /// What `work` changes is durable when this returns. After an error, it may or may not be.
    pub fn write<T>(&self, work: impl FnOnce(&WriteTransaction) -> anyhow::Result<T>) -> anyhow::Result<T> {
        self.transact(|transaction| {
            let done = work(&transaction)?;
            transaction.commit()?;
            Ok(done)
        })
    }

    /// Like [`Self::write`], but `work` itself commits, or saves the wait for the disk by not doing so.
    pub fn transact<T>(&self, work: impl FnOnce(WriteTransaction) -> anyhow::Result<T>) -> anyhow::Result<T> {
        self.with(|file| work(format::begin_write(file.for_writing()?)?))
    }

    /// When damage last cost this file rows, if it ever has.
    pub fn lost_rows_at(&self) -> anyhow::Result<Option<Moment>> {
        self.read(|transaction| {
            let meta = transaction.open_table(format::META)?;
            Ok(meta.get(format::LOST_ROWS_AT)?.map(|time| Moment(time.value())))
        })
    }

    /// Renames the file to `NAME.moved`, once what it holds is in Redis. A later write would make a new one.
    pub fn retire(&self) -> anyhow::Result<()> {
        self.with(|file| {
            file.close();
            if let Some(path) = file.path.as_ref().filter(|path| path.exists()) {
                fs::rename(path, path.with_added_extension("moved"))?;
            }
            Ok(())
        })
    }

    /// Does `work` on a thread that may block.
    pub fn off_thread<T, F>(&self, work: F) -> impl Future<Output = anyhow::Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Self) -> anyhow::Result<T> + Send + 'static,
    {
        let file = self.clone();
        async move { spawn_blocking(move || work(&file)).await? }
    }

    /// Closes the file after an error or a panic, and names it in the error.
    fn with<T>(&self, work: impl FnOnce(&mut OpenFile) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let mut file = self.0.lock();
        let done = panic::catch_unwind(AssertUnwindSafe(|| work(&mut file)));
        let done = done.unwrap_or_else(|_| Err(anyhow!("an internal error")));
        if done.is_ok() {
            return done;
        }
        let Some(path) = file.path.clone() else { return done };
        if file.is_writable {
            file.close();
        }
        done.with_context(|| format!("cannot use {}", path.display()))
    }
}

impl OpenFile {
    fn exists(&self) -> bool {
        let has_bytes = |path: &PathBuf| path.metadata().is_ok_and(|metadata| metadata.len() > 0);
        self.database.is_some() || self.path.as_ref().is_some_and(has_bytes)
    }

    fn close(&mut self) {
        self.database = None;
        self.is_writable = false;
    }

    fn for_reading(&mut self) -> anyhow::Result<&Database> {
        if let (None, Some(path)) = (&self.database, &self.path) {
            let database =
                match builder().create_with_backend(Overlay::open(path)?).map_err(anyhow::Error::from) {
                    Err(cause) if salvage::is_damage(&cause) => salvage::read(path, self.format, &cause)?,
                    opened => opened?,
                };
            self.format.prepare(&database)?;
            self.database = Some(database);
        }
        self.database.as_ref().context("it is closed")
    }

    fn for_writing(&mut self) -> anyhow::Result<&Database> {
        if !self.is_writable {
            if let Some((cause, _)) = self.pause.as_ref().filter(|(_, until)| Instant::now() < *until) {
                bail!("{cause}");
            }
            let started = Instant::now();
            let opened = self.open_for_writing();
            let took = started.elapsed();
            let slow_failure = opened.as_ref().err().filter(|_| took > QUICK_OPENING);
            self.pause = slow_failure.map(|cause| (format!("{cause:#}"), Instant::now() + took * 4));
            self.database = Some(opened?);
            self.is_writable = true;
        }
        self.for_reading()
    }

    fn open_for_writing(&self) -> anyhow::Result<Database> {
        let database = match &self.path {
            None => in_memory()?,
            Some(path) => match create(path) {
                Err(cause) if salvage::is_damage(&cause) => salvage::replace(path, self.format, &cause)?,
                opened => opened?,
            },
        };
        self.format.prepare(&database)?;
        Ok(database)
    }
}

fn builder() -> Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

/// redb's own backend is one buffer that doubles, and would take three times what the budget has counted.
fn in_memory() -> anyhow::Result<Database> {
    Ok(builder().set_cache_size(CACHE_BYTES / 8).create_with_backend(Overlay::default())?)
}

/// Opens a file, or makes it so that only its owner can read it: it names callers, and so may hold their keys.
fn create(path: &Path) -> anyhow::Result<Database> {
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
    let is_new = file.metadata()?.len() == 0;
    let database = builder().create(path);
    // A file that a full disk has left half made would never open.
    if is_new && database.is_err() {
        file.set_len(0)?;
    }
    Ok(database?)
}

#[cfg(test)]
mod tests;
