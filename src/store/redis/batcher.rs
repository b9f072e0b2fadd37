//! One thread's traffic to one server. Jobs that arrive together leave in one write.

use std::{
    collections::VecDeque,
    mem,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use redis::Value;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{self, Instant, sleep},
};

use super::{
    command::{JoinedJobs, PendingJob},
    connection::RedisConnection,
    error::{ErrorKind, ErrorReply, NodeError},
    health::NodeHealth,
    job::{JobError, SendMode},
};

/// One more job is decided without Redis.
const MAX_WAITING_JOBS: usize = 16_384;
/// Redis does nothing else while a script runs, so a batch is kept to about a millisecond.
pub const MAX_BATCH_WEIGHT: usize = 128;
/// With more, jobs wait and make larger batches.
const USUAL_BATCHES_IN_FLIGHT: usize = 4;
/// But only for this long, since a server that is far away needs more of them in flight.
const MAX_BATCH_WAIT: Duration = Duration::from_millis(2);
const MAX_BATCHES_IN_FLIGHT: usize = 16;

/// Starts a batcher for this thread, and returns the way to hand it jobs.
pub fn start(health: Arc<NodeHealth>) -> mpsc::Sender<PendingJob> {
    let (sender, jobs) = mpsc::channel(MAX_WAITING_JOBS);
    tokio::spawn(
        Batcher { health, connection: None, waiting: VecDeque::new(), in_flight: JoinSet::new() }.run(jobs),
    );
    sender
}

struct Batcher {
    health: Arc<NodeHealth>,
    connection: Option<Arc<RedisConnection>>,
    /// Taken from the channel, and not yet in a batch.
    waiting: VecDeque<PendingJob>,
    in_flight: JoinSet<()>,
}

impl Batcher {
    /// Sends jobs as they come, and lets them gather while enough batches are in flight.
    async fn run(mut self, mut jobs: mpsc::Receiver<PendingJob>) {
        let mut changes = self.health.subscribe();
        self.connect().await;
        loop {
            let busy = self.in_flight.len();
            let has_work = !self.waiting.is_empty();
            if !has_work || busy >= USUAL_BATCHES_IN_FLIGHT {
                tokio::select! {
                    biased;
                    // The address may lead to another server by now.
                    _ = changes.changed() => {
                        self.connection = None;
                        if self.health.is_up() {
                            self.connect().await;
                            continue;
                        }
                    }
                    Some(_) = self.in_flight.join_next() => continue,
                    job = jobs.recv(), if !has_work => {
                        let Some(job) = job else { return self.in_flight.detach_all() };
                        self.waiting.push_back(job);
                        continue;
                    }
                    () = async { sleep(MAX_BATCH_WAIT).await }, if has_work && busy < MAX_BATCHES_IN_FLIGHT => {}
                }
            }
            let batch = self.next_batch(&mut jobs);
            self.send(batch).await;
        }
    }

    /// Takes waiting jobs up to the weight of a batch, and fails those that cannot be sent.
    fn next_batch(&mut self, jobs: &mut mpsc::Receiver<PendingJob>) -> Vec<PendingJob> {
        let mut batch = Vec::new();
        let mut weight = 0;
        let is_up = self.health.is_up();
        while let Some(pending) = self.waiting.pop_front().or_else(|| jobs.try_recv().ok()) {
            if pending.reply.is_closed() || !is_up && pending.mode != SendMode::Probe {
                drop(pending.reply.send(Err(JobError::NotRun)));
                continue;
            }
            weight += pending.job.weight;
            if weight > MAX_BATCH_WEIGHT && !batch.is_empty() {
                self.waiting.push_front(pending);
                break;
            }
            batch.push(pending);
        }
        batch
    }

    /// Starts the exchange of one batch, after connecting if need be.
    async fn send(&mut self, batch: Vec<PendingJob>) {
        if batch.is_empty() {
            return;
        }
        if !self.connection.as_ref().is_some_and(|connection| connection.is_usable()) {
            let has_ended = self.connection.as_ref().is_some_and(|connection| connection.has_ended());
            self.health.context.stats.interruptions.fetch_add(has_ended.into(), Relaxed);
            self.connect().await;
        }
        let commands = JoinedJobs::join(batch);
        match &self.connection {
            Some(connection) => {
                drop(self.in_flight.spawn(exchange(self.health.clone(), connection.clone(), commands)))
            }
            None => commands.into_iter().for_each(|jobs| jobs.fail(&JobError::NotRun)),
        }
    }

    async fn connect(&mut self) {
        let health = &self.health;
        let started = Instant::now();
        let connected = health.context.connector.connect(&health.address).await;
        self.connection = connected.inspect_err(|error| health.failed(started, error)).ok().map(Arc::new);
    }
}

/// Sends one batch, and again with their source the scripts that the server lacks.
async fn exchange(health: Arc<NodeHealth>, connection: Arc<RedisConnection>, mut commands: Vec<JoinedJobs>) {
    let started = Instant::now();
    let timeout = health.context.timeout;
    let proves_health = !commands.iter().all(JoinedJobs::are_optional);
    let mut batch = SentBatch { health: &health, failed: Vec::new(), error: None };
    let both_rounds = async {
        batch.send(&connection, &mut commands, false).await?;
        if commands.is_empty() { Ok(()) } else { batch.send(&connection, &mut commands, true).await }
    };
    let sent = time::timeout(timeout, both_rounds)
        .await
        .unwrap_or(Err(NodeError::Timeout { after: timeout, over_tls: false }));
    match sent.err().or(batch.error) {
        None if proves_health => health.succeeded(started),
        None => {}
        Some(error) => {
            health.failed(started, &error);
            if !health.is_up() || !matches!(error, NodeError::Refused(_)) {
                connection.give_up();
            }
        }
    }
    // Only now that the node's health is up to date, which whoever sent a probe reads next.
    batch.failed.into_iter().for_each(|(jobs, error)| jobs.fail(&error));
    drop(commands);
}

struct SentBatch<'a> {
    health: &'a NodeHealth,
    failed: Vec<(JoinedJobs, JobError)>,
    error: Option<NodeError>,
}

impl SentBatch<'_> {
    /// Sends the commands in one write, and answers their jobs. Leaves in `commands` those that have no reply yet.
    async fn send(
        &mut self,
        connection: &RedisConnection,
        commands: &mut Vec<JoinedJobs>,
        with_source: bool,
    ) -> Result<(), NodeError> {
        let mut pipeline = redis::Pipeline::with_capacity(commands.len());
        let write = |jobs: &JoinedJobs| {
            let is_new = jobs.script().is_some_and(|script| connection.introduces(script));
            jobs.write(&mut pipeline, with_source || is_new)
        };
        let positions: Vec<_> = commands.iter().map(write).collect();
        let mut replies = connection.send(&pipeline).await?;
        for (jobs, position) in mem::take(commands).into_iter().zip(positions) {
            match replies.get_mut(position).map_or(Value::Nil, |reply| mem::replace(reply, Value::Nil)) {
                Value::ServerError(error) if error.code() == "NOSCRIPT" && !with_source => {
                    commands.push(jobs)
                }
                Value::ServerError(error) => {
                    let error = self.job_error(ErrorReply::new(error.code(), error.details()), &jobs);
                    self.failed.push((jobs, error));
                }
                reply => {
                    if let Err(jobs) = jobs.answer(reply) {
                        self.failed.push((jobs, JobError::Unknown));
                        self.error = Some(NodeError::StrangeReply);
                    }
                }
            }
        }
        Ok(())
    }

    /// Notes the error as the node's, unless it only says where the keys are.
    fn job_error(&mut self, mut reply: ErrorReply, jobs: &JoinedJobs) -> JobError {
        let context = &self.health.context;
        let redirect = || {
            let (host, port) = reply.details.split_once(' ')?.1.rsplit_once(':')?;
            let to = self.health.address.neighbour(host, port.parse().ok()?);
            Some(JobError::Redirected { to, asking: reply.code == "ASK" })
        };
        match reply.code.as_str() {
            "TRYAGAIN" => return JobError::KeysApart,
            "CROSSSLOT" => {
                context.keep_slots_apart(&self.health.address);
                return JobError::KeysApart;
            }
            "MOVED" | "ASK" if context.is_cluster => return redirect().unwrap_or(JobError::NotRun),
            _ => {}
        }
        if let Some(script) = jobs.script() {
            script.name_forbidden_command(&mut reply);
        }
        let may_have_run = !reply.changed_nothing();
        let error = match jobs.script() {
            Some(_) => JobError::Refused { reply: Arc::new(reply.clone()), may_have_run },
            None if may_have_run => JobError::Unknown,
            None => JobError::NotRun,
        };
        if jobs.are_optional() {
            tracing::debug!(%reply, "Redis refused a script");
            return error;
        }
        let cause = NodeError::from(reply);
        if context.is_only_about_its_command(&cause) {
            context.note_error(&self.health.address, &cause);
            // Not `NotRun`, or it would be written back, and refused, for ever.
            return JobError::Unknown;
        }
        if matches!(cause.kind(), ErrorKind::Full | ErrorKind::RefusesWrites) {
            self.health.note_refused_key(jobs.first_key());
        }
        self.error = Some(cause);
        error
    }
}
