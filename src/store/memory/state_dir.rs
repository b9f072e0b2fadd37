//! The folder in which the memory store outlives the process.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter},
    path::{Path, PathBuf},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use futures_util::future::BoxFuture;
use tracing::{error, info, warn};

use super::{MemoryStore, snapshot::SnapshotError};
use crate::{
    engine::{
        algorithm::FixedWindow,
        budget::MemoryBudget,
        checks::{Checks, LeaseToken, Secret, Settlement},
        clock,
        clock::{Moment, TimeSource},
    },
    store::{Settling, Store, StoreStatus, Timing, Unavailable, interface::Checking, whole_file},
};

const SNAPSHOT: &str = "counters.snapshot";
const DAMAGED: &str = "counters.snapshot.damaged";
const BUFFER_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StateDirError {
    #[error("cannot {action} {}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot load {}: {}; run a newer ratelimitd, or move the file away", .0.display(), .1)]
    Newer(PathBuf, SnapshotError),
    #[error("cannot load {}: it has format version {}; run a newer ratelimitd, or move the file away", .0.display(), .1)]
    NewerHits(PathBuf, u32),
}

fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> StateDirError {
    move |source| StateDirError::Io { action, path: path.to_owned(), source }
}

/// A memory store that starts from the folder's snapshot, and can write a new one.
pub struct SavedStore {
    memory: MemoryStore,
    folder: StateDir,
}

impl SavedStore {
    pub fn open(path: &Path, max_counters: usize, budget: &MemoryBudget) -> Result<Self, StateDirError> {
        let folder = StateDir::open(path)?;
        let empty = || MemoryStore::new(Secret::random(), max_counters, budget, TimeSource::default());
        Ok(Self { memory: folder.load(max_counters, budget)?.unwrap_or_else(empty), folder })
    }
}

impl Store for SavedStore {
    fn secret(&self) -> &Secret {
        self.memory.secret()
    }

    fn check_and_charge<'a>(&'a self, checks: &'a Checks<'_>, timing: Timing) -> Checking<'a> {
        self.memory.check_and_charge(checks, timing)
    }

    fn release<'a>(&'a self, token: &'a LeaseToken, timing: Timing) -> BoxFuture<'a, bool> {
        self.memory.release(token, timing)
    }

    fn settle(
        &self,
        checks: &Checks<'_>,
        settlement: Settlement,
        timing: Timing,
    ) -> BoxFuture<'static, Settling> {
        self.memory.settle(checks, settlement, timing)
    }

    fn reset<'a>(&'a self, checks: &'a Checks<'_>) -> BoxFuture<'a, Result<usize, Unavailable>> {
        self.memory.reset(checks)
    }

    fn raise<'a>(
        &'a self,
        checks: &'a Checks<'_>,
        counter: usize,
        window: FixedWindow,
    ) -> BoxFuture<'a, Result<(), Unavailable>> {
        self.memory.raise(checks, counter, window)
    }

    fn sweep(&self, recorded: Option<Moment>) {
        self.memory.sweep(recorded);
    }

    fn status(&self) -> StoreStatus {
        StoreStatus {
            saves: Some(self.folder.saves.each_ref().map(|count| count.load(Relaxed))),
            ..self.memory.status()
        }
    }

    fn save(&self) -> io::Result<()> {
        self.folder.save(&self.memory)
    }
}

struct StateDir {
    path: PathBuf,
    /// Held while saving.
    last_save_failed: Mutex<bool>,
    /// Successes and failures.
    saves: [AtomicU64; 2],
}

impl StateDir {
    fn open(path: &Path) -> Result<Self, StateDirError> {
        File::open(path).map_err(cannot("open --state-dir", path))?;
        Ok(Self { path: path.to_owned(), last_save_failed: false.into(), saves: Default::default() })
    }

    /// `None` if there is nothing to carry on from.
    fn load(&self, max_counters: usize, budget: &MemoryBudget) -> Result<Option<MemoryStore>, StateDirError> {
        let path = self.path.join(SNAPSHOT);
        let read = |file| {
            MemoryStore::read_snapshot(
                BufReader::with_capacity(BUFFER_BYTES, file),
                max_counters,
                budget,
                // The clock may be ahead, so what has expired is left to the sweep.
                Moment::default(),
            )
        };
        match File::open(&path).map_err(SnapshotError::Io).and_then(read) {
            Ok((store, saved_at)) => {
                info!(counters = store.counters(), saved_at = %saved_at.to_timestamp(), "counters loaded");
                if saved_at > clock::now() {
                    warn!("the counters were saved later than it is now; their hits count from now");
                }
                clock::resume_from(saved_at);
                Ok(Some(store))
            }
            Err(SnapshotError::Io(error)) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(SnapshotError::Damaged(cause)) => {
                let aside = self.path.join(DAMAGED);
                fs::rename(&path, &aside).map_err(cannot("set aside the damaged", &path))?;
                error!(cause, moved_to = %aside.display(), "the saved counters are damaged; starting without them");
                Ok(None)
            }
            Err(error @ SnapshotError::Newer(_)) => Err(StateDirError::Newer(path, error)),
            Err(SnapshotError::Io(error)) => Err(cannot("load", &path)(error)),
        }
    }

    /// Blocks. A failure keeps the previous file, and is logged once until saving works again.
    fn save(&self, store: &MemoryStore) -> io::Result<()> {
        let mut last_failed = self.last_save_failed.lock().unwrap_or_else(PoisonError::into_inner);
        if !store.take_changed() && !*last_failed {
            return Ok(());
        }
        let saved = whole_file::replace(&self.path, SNAPSHOT, |file| {
            store.write_snapshot(BufWriter::with_capacity(BUFFER_BYTES, file), clock::reached())
        });
        match &saved {
            Err(error) if !*last_failed => {
                error!(%error, folder = %self.path.display(), "cannot save the counters")
            }
            Ok(()) if *last_failed => info!("the counters are being saved again"),
            _ => {}
        }
        *last_failed = saved.is_err();
        self.saves[usize::from(*last_failed)].fetch_add(1, Relaxed);
        saved
    }
}
