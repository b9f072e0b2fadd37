//! One Redis installation, of one node or many: getting a job to the node that holds its key.

use std::{
    collections::HashMap,
    ops::RangeInclusive,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::sync::{mpsc, oneshot};

use super::{
    batcher,
    command::PendingJob,
    discovery::{SlotLayout, slot_of},
    error::NodeError,
    health::{NodeContext, NodeHealth},
    job::{Job, JobError, JobResult, SendMode},
};
use crate::net::Address;

const MAX_REDIRECTS: usize = 5;

pub type SlotRoute = (RangeInclusive<u16>, Arc<RedisNode>);

pub struct Router {
    pub context: Arc<NodeContext>,
    /// Sorted by slot; empty until the layout is first known.
    routes: ArcSwap<Vec<SlotRoute>>,
    /// Those of the routes, and those that a redirect has named since.
    nodes: Mutex<HashMap<Address, Arc<RedisNode>>>,
}

impl Router {
    pub fn new(context: NodeContext) -> Self {
        Self { context: Arc::new(context), routes: ArcSwap::default(), nodes: Mutex::default() }
    }

    /// The slot of a key, or 0 where there are no shards. Keys of one slot can share a script.
    pub fn slot(&self, key: &[u8]) -> u16 {
        if self.context.by_slot.load(Relaxed) { slot_of(key) } else { 0 }
    }

    /// Whether the node that has this key is worth asking.
    pub fn is_up(&self, key: &[u8]) -> bool {
        self.node_for(self.slot(key)).is_some_and(|node| node.health.is_up())
    }

    /// Sends a job to the node that has its first key, and follows a Cluster's redirects.
    pub async fn run(&self, job: Arc<Job>) -> JobResult {
        let mut node = self.node_for(self.slot(&job.keys[0])).ok_or(JobError::NotRun)?;
        let mut mode = SendMode::Plain;
        for _ in 0..=MAX_REDIRECTS {
            let (to, asking) = match node.run(job.clone(), mode).await {
                Err(JobError::Redirected { to, asking }) => (to, asking),
                reply => return reply,
            };
            if !asking {
                self.context.needs_check.notify_one();
            }
            (node, mode) = (self.node_at(to), if asking { SendMode::Asking } else { SendMode::Plain });
        }
        Err(JobError::NotRun)
    }

    /// For a job that could not run, because only some of its keys have moved.
    pub fn note_moving(&self, slot: u16) {
        if let Some(node) = self.node_for(slot) {
            self.context.note_error(&node.health.address, &NodeError::SlotIsMoving(slot));
        }
    }

    pub fn set_layout(&self, layout: SlotLayout) {
        let routes: Vec<SlotRoute> =
            layout.into_iter().map(|(slots, address)| (slots, self.node_at(address))).collect();
        self.routes.store(Arc::new(routes));
        // A node that only a redirect has named is kept while it is in use.
        let is_needed = |node: &Arc<RedisNode>| {
            Arc::strong_count(node) > 1 || node.health.is_proven(self.context.timeout * 20)
        };
        self.nodes.lock().retain(|_, node| is_needed(node));
    }

    pub fn address_of(&self, key: &[u8]) -> Option<Address> {
        self.node_for(self.slot(key)).map(|node| node.health.address.clone())
    }

    /// One route for each node.
    pub fn masters(&self) -> Vec<SlotRoute> {
        let mut routes = Vec::clone(&self.routes.load());
        routes.sort_by_key(|(_, node)| Arc::as_ptr(node));
        routes.dedup_by_key(|(_, node)| Arc::as_ptr(node));
        routes
    }

    fn node_for(&self, slot: u16) -> Option<Arc<RedisNode>> {
        let routes = self.routes.load();
        // For a slot that no node has claimed, any node knows more than we do.
        let (_, node) =
            routes.get(routes.partition_point(|(slots, _)| *slots.end() < slot)).or(routes.first())?;
        Some(node.clone())
    }

    fn node_at(&self, address: Address) -> Arc<RedisNode> {
        let mut nodes = self.nodes.lock();
        let connect = |address: &Address| Arc::new(RedisNode::new(address.clone(), self.context.clone()));
        nodes.entry(address).or_insert_with_key(connect).clone()
    }
}

/// One Redis server.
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

    /// Hands a job to this thread's batcher, and waits for the reply. If this future is dropped
    /// before the job has been sent, it never is.
    pub async fn run(&self, job: Arc<Job>, mode: SendMode) -> JobResult {
        if mode != SendMode::Probe && !self.health.is_up() {
            return Err(JobError::NotRun);
        }
        let (reply, replied) = oneshot::channel();
        self.batcher().try_send(PendingJob { job, mode, reply }).or(Err(JobError::NotRun))?;
        replied.await.unwrap_or(Err(JobError::Unknown))
    }
}
