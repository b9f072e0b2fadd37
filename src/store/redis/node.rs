//! One Redis server.

use std::sync::Arc;

use thread_local::ThreadLocal;
use tokio::sync::{mpsc, oneshot};

use super::{
    batcher,
    command::PendingJob,
    health::{NodeContext, NodeHealth},
    job::{Job, JobError, JobResult, SendMode},
};
use crate::net::Address;

pub struct RedisNode {
    pub health: Arc<NodeHealth>,
    /// Each thread has a connection of its own, so that a call never changes threads.
    batchers: ThreadLocal<mpsc::Sender<PendingJob>>,
}

impl RedisNode {
    pub fn new(address: Address, context: Arc<NodeContext>) -> Self {
        Self { health: Arc::new(NodeHealth::new(address, context)), batchers: ThreadLocal::new() }
    }

    /// This thread's batcher, which starts to connect when it is first asked for.
    pub fn batcher(&self) -> &mpsc::Sender<PendingJob> {
        self.batchers.get_or(|| batcher::start(self.health.clone()))
    }

    pub fn has_dead_batcher(&self) -> bool {
        self.batchers.iter().any(mpsc::Sender::is_closed)
    }

    /// If this future is dropped before the job has been sent, it never is.
    pub async fn run(&self, job: Arc<Job>, mode: SendMode) -> JobResult {
        if mode != SendMode::Probe && !self.health.is_up() {
            return Err(JobError::NotRun);
        }
        let (reply, replied) = oneshot::channel();
        self.batcher().try_send(PendingJob { job, mode, reply }).or(Err(JobError::NotRun))?;
        replied.await.unwrap_or(Err(JobError::Unknown))
    }
}
