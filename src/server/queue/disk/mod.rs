//! The queue in a file. Each operation is sent to the `worker`, which runs it in a `transaction`.

mod entry;
mod file;
mod index;
mod transaction;
mod worker;

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use futures_util::{
    FutureExt,
    future::{self, BoxFuture},
};
use tokio::sync::{mpsc, oneshot};

pub use self::file::FORMAT;
use self::{
    transaction::Transaction,
    worker::{DiskOperation, FileStatus, FileWorker},
};
use super::queue_store::{
    AfterSave, Claim, DeadLetter, NewCall, Pushed, QueueFuture, QueueStats, QueueStore, WaitingCall,
};
use crate::{
    server::{decider::Backlog, settings::QueueSettings},
    storage::StateFile,
};

/// With more operations waiting, a new call is refused.
const MAX_WAITING: usize = 4_096;

pub struct DiskQueue {
    operations: mpsc::Sender<DiskOperation>,
    status: Arc<FileStatus>,
}

impl DiskQueue {
    pub fn open(file: StateFile, settings: Arc<QueueSettings>) -> anyhow::Result<Self> {
        let status = Arc::<FileStatus>::default();
        let worker = FileWorker::open(file, settings, status.clone());
        let (operations, received) = mpsc::channel(MAX_WAITING);
        thread::Builder::new().name("overflow".to_owned()).spawn(move || worker.run(received))?;
        Ok(Self { operations, status })
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> anyhow::Result<T> + Send + 'static,
    ) -> QueueFuture<'_, T> {
        let (reply, replied) = oneshot::channel();
        let operation: DiskOperation = Box::new(|transaction| {
            let done = work(transaction)?;
            Ok(Box::new(|| drop(reply.send(done))))
        });
        Box::pin(async move {
            let _ = self.operations.send(operation).await;
            replied
                .await
                .map_err(|_| unusable(self.status.failure().as_deref().unwrap_or("the log says why")))
        })
    }

    fn is_overwhelmed(&self) -> bool {
        self.operations.capacity() == 0
    }
}

fn unusable(cause: &str) -> anyhow::Error {
    anyhow!("the queue's file cannot be used: {cause}")
}

impl QueueStore for DiskQueue {
    /// While no call can join a queue, none is held back for one.
    fn backlogs<'a>(&'a self, counters: &'a [String]) -> QueueFuture<'a, Vec<Option<Backlog>>> {
        let backlog = |counter| self.status.backlogs.get(counter).map(|queue| queue.backlog());
        match self.status.failure() {
            Some(cause) => future::err(unusable(&cause)).boxed(),
            None => future::ok(counters.iter().map(backlog).collect()).boxed(),
        }
    }

    fn push(&self, call: NewCall, timeout: Duration) -> QueueFuture<'_, Pushed> {
        if self.is_overwhelmed() || self.status.failure().is_some() {
            return future::ok(Pushed::Late).boxed();
        }
        let started = Instant::now();
        self.run(
            move |transaction| {
                if started.elapsed() > timeout { Ok(Pushed::Late) } else { transaction.push(call) }
            },
        )
    }

    fn withdraw(&self, ids: Vec<String>) -> QueueFuture<'_, u64> {
        self.run(move |transaction| transaction.withdraw(&ids))
    }

    fn waiting_calls(
        &self,
        counter: Option<String>,
        skip: u32,
        limit: u32,
    ) -> QueueFuture<'_, (u64, Vec<WaitingCall>)> {
        self.run(move |transaction| {
            transaction.waiting_calls(counter.as_deref(), skip as usize, limit as usize)
        })
    }

    fn waiting_from(
        &self,
        (counter, sequence): (String, u64),
        limit: u32,
    ) -> QueueFuture<'_, Vec<WaitingCall>> {
        self.run(move |transaction| transaction.waiting_from(counter, sequence, limit as usize))
    }

    fn record(&self, id: String) -> QueueFuture<'_, Vec<u8>> {
        self.run(move |transaction| transaction.record(&id))
    }

    fn oldest_ids(&self, counter: Option<String>, limit: u32) -> QueueFuture<'_, Vec<String>> {
        self.run(move |transaction| Ok(transaction.oldest_ids(counter.as_deref(), limit as usize)))
    }

    fn claim(&self, limit: usize) -> QueueFuture<'_, (Vec<Claim>, Option<Duration>)> {
        self.run(move |transaction| transaction.claim(limit))
    }

    fn save<'a>(&'a self, claim: &'a Claim, after: AfterSave) -> QueueFuture<'a, bool> {
        let claim = claim.without_record();
        self.run(move |transaction| transaction.save(&claim, after))
    }

    fn finish<'a>(&'a self, claim: &'a Claim, cause: Option<&'a str>) -> QueueFuture<'a, u64> {
        let claim = claim.without_record();
        let cause = cause.map(str::to_owned);
        self.run(move |transaction| transaction.finish(&claim, cause))
    }

    fn stats(&self) -> QueueFuture<'_, QueueStats> {
        self.run(|transaction| Ok(transaction.index.stats()))
    }

    fn check(&self) -> QueueFuture<'_, QueueStats> {
        Box::pin(async {
            let stats = self.stats().await?;
            self.status.failure().map_or(Ok(stats), |cause| Err(unusable(&cause)))
        })
    }

    fn dead_letters(&self, skip: u32, limit: u32) -> QueueFuture<'_, Vec<DeadLetter>> {
        self.run(move |transaction| transaction.dead_letters(skip as usize, limit as usize))
    }

    fn dead_ids(&self, skip: u32, limit: u32) -> QueueFuture<'_, Vec<String>> {
        self.run(move |transaction| {
            let letters = transaction.index.dead(skip as usize).take(limit as usize);
            Ok(letters.map(|(id, _)| id.to_owned()).collect())
        })
    }

    fn requeue(&self, ids: Vec<String>) -> QueueFuture<'_, (u64, u64)> {
        self.run(move |transaction| transaction.requeue(&ids))
    }

    fn discard(&self, ids: Vec<String>) -> QueueFuture<'_, u64> {
        self.run(move |transaction| transaction.discard(&ids))
    }

    fn stopped(&self) -> BoxFuture<'_, ()> {
        self.operations.closed().boxed()
    }
}

impl Claim {
    fn without_record(&self) -> Self {
        Self { counter: self.counter.clone(), id: self.id.clone(), record: Vec::new(), ..*self }
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[tokio::test]
    async fn a_panic_on_the_files_thread_is_reported_and_the_queue_resumes() {
        let defaults = QueueSettings::augment_args(Command::new("test")).get_matches_from(["test"]);
        let folder = tempfile::tempdir().unwrap();
        let settings = QueueSettings::from_arg_matches(&defaults);
        let queue =
            DiskQueue::open(StateFile::open(Some(folder.path()), &FORMAT).unwrap(), settings.unwrap().into())
                .unwrap();
        assert!(queue.run::<()>(|_| panic!("a damaged page")).await.is_err());
        assert!(queue.check().await.err().unwrap().to_string().contains("an internal error"));
        let recovery = async {
            while queue.check().await.is_err() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), recovery).await.unwrap();
    }
}
