//! The thread that does all the work on the file, and opens it again after an error.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tokio::sync::mpsc;
use tracing::{error, info};

use super::{
    file::QueueFile,
    index::{Backlogs, Schedule},
    transaction::Transaction,
};
use crate::{
    server::{settings::QueueSettings, telemetry::logs::Throttle},
    storage::StateFile,
};

const MAX_BATCH: usize = 256;
const MIN_PAUSE_BEFORE_OPENING: Duration = Duration::from_millis(500);

/// A file that opens may still take no writes. It takes new calls when it has not failed for this long,
/// and until then the calls in it can leave and make room.
const TIME_TO_RECOVER: Duration = Duration::from_secs(2);

/// Does its work, and returns what to do once that is durable. If either is dropped, its caller
/// is told of an error.
pub type DiskOperation = Box<dyn FnOnce(&mut Transaction<'_>) -> anyhow::Result<Box<dyn FnOnce()>> + Send>;

/// What other threads may read without waiting for the disk.
#[derive(Default)]
pub struct FileStatus {
    pub backlogs: Arc<Backlogs>,
    failure: Mutex<Option<String>>,
}

impl FileStatus {
    /// Why the file takes no new calls.
    pub fn failure(&self) -> Option<String> {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn set_failure(&self, cause: Option<String>) {
        *self.failure.lock().unwrap_or_else(PoisonError::into_inner) = cause;
    }
}

pub struct FileWorker {
    state_file: StateFile,
    settings: Arc<QueueSettings>,
    status: Arc<FileStatus>,
    file: Option<QueueFile>,
    /// Kept while the file is closed, so that a call that is being delivered is not claimed again.
    schedule: Schedule,
    next_opening: Instant,
    recovers_at: Option<Instant>,
}

impl FileWorker {
    /// A file that cannot be written is no error here: that may pass, and limits must be enforced meanwhile.
    pub fn open(state_file: StateFile, settings: Arc<QueueSettings>, status: Arc<FileStatus>) -> Self {
        let schedule = Schedule::default();
        let next_opening = Instant::now();
        let mut worker =
            Self { state_file, settings, status, file: None, schedule, next_opening, recovers_at: None };
        if let Err(error) = worker.open_file() {
            worker.fail(&error);
        }
        worker
    }

    /// Commits the operations that arrive together as one transaction.
    pub fn run(mut self, mut operations: mpsc::Receiver<DiskOperation>) {
        let mut batch = Vec::new();
        while operations.blocking_recv_many(&mut batch, MAX_BATCH) > 0 {
            if let Err(error) = self.commit(&mut batch) {
                self.fail(&error);
            }
            batch.clear();
        }
    }

    fn commit(&mut self, batch: &mut Vec<DiskOperation>) -> anyhow::Result<()> {
        if self.file.is_none() && Instant::now() >= self.next_opening {
            self.open_file()?;
            self.recovers_at = Some(Instant::now() + TIME_TO_RECOVER);
        }
        let Some(file) = &mut self.file else { return Ok(()) };
        let replies = file.transact(&self.settings, |transaction| {
            batch.drain(..).map(|operation| operation(transaction)).collect::<anyhow::Result<Vec<_>>>()
        })?;
        if self.recovers_at.take_if(|time| Instant::now() >= *time).is_some() {
            self.status.set_failure(None);
            info!("the queue's file works again");
        }
        replies.into_iter().for_each(|reply| reply());
        Ok(())
    }

    fn open_file(&mut self) -> anyhow::Result<()> {
        let started = Instant::now();
        let opened = QueueFile::open(self.state_file.clone(), self.status.backlogs.clone(), &self.schedule);
        // Opening reads all of a file that has failed, and must not keep the disk busy.
        self.next_opening = Instant::now() + MIN_PAUSE_BEFORE_OPENING.max(started.elapsed() * 4);
        self.file = Some(opened?);
        Ok(())
    }

    /// After an error, only the file itself knows what it holds.
    fn fail(&mut self, error: &anyhow::Error) {
        static ERRORS: Throttle = Throttle::new();
        let cause = format!("{error:#}");
        self.status.set_failure(Some(cause.clone()));
        if let Some(file) = self.file.take() {
            self.schedule = file.close();
        }
        if ERRORS.allows() {
            error!(
                error = cause,
                "the queue's file failed; limits are enforced, but no call is queued until it works again"
            );
        }
    }
}
