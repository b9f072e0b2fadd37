//! One memcached server: its connection, and whether it is worth waiting for.

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::{
    io::{AsyncWriteExt, BufReader, ReadHalf, WriteHalf},
    sync::{mpsc, oneshot, watch},
    task::spawn_blocking,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::protocol::{MemcachedCommand, MemcachedReply};
use crate::{
    net::{Address, Backoff, Stream, dial, tls, tls::ClientTls},
    store::{
        RemoteStats,
        remote::{Failure, Reachability, Trouble},
    },
};

/// One more is decided without memcached.
const MAX_WAITING: usize = 16_384;
const MAX_BATCH: usize = 512;
/// For a server that is idle.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const RECONNECT: Backoff = Backoff::new(Duration::from_millis(100), PROBE_INTERVAL);
/// Connecting takes several round trips.
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_millis(500);

type Replies = SmallVec<[MemcachedReply; 2]>;
type Halves = (BufReader<ReadHalf<Box<dyn Stream>>>, WriteHalf<Box<dyn Stream>>);

/// Commands on one key.
struct KeyRequest {
    bytes: Vec<u8>,
    commands: usize,
    reply: oneshot::Sender<Result<Replies, Failure>>,
}

/// What all servers of a store have in common.
pub struct ServerContext {
    pub tls: Option<ClientTls>,
    pub timeout: Duration,
    pub probe_key: Vec<u8>,
    pub stats: Arc<RemoteStats>,
    pub last_error: Mutex<Option<Trouble>>,
}

pub struct MemcachedServer {
    requests: mpsc::Sender<KeyRequest>,
    pub reachability: watch::Receiver<Reachability>,
    pub task: AbortOnDropHandle<()>,
}

struct ServerTask {
    address: Address,
    context: Arc<ServerContext>,
    requests: mpsc::Receiver<KeyRequest>,
    reachability: watch::Sender<Reachability>,
}

impl MemcachedServer {
    pub fn start(address: Address, context: Arc<ServerContext>) -> Self {
        let (sender, requests) = mpsc::channel(MAX_WAITING);
        let (reported, reachability) = watch::channel(Reachability::Connecting);
        let task = ServerTask { address, context, requests, reachability: reported };
        Self { requests: sender, reachability, task: AbortOnDropHandle::new(tokio::spawn(task.run())) }
    }

    pub fn is_up(&self) -> bool {
        !matches!(*self.reachability.borrow(), Reachability::Down(_))
    }

    /// A reply for each command.
    pub async fn send(&self, key: &[u8], commands: &[MemcachedCommand]) -> Result<Replies, Failure> {
        if !self.is_up() {
            return Err(Failure::NotRun);
        }
        let mut bytes = Vec::new();
        let (reply, replied) = oneshot::channel();
        commands.iter().for_each(|command| command.write(key, &mut bytes));
        self.requests
            .try_send(KeyRequest { bytes, commands: commands.len(), reply })
            .or(Err(Failure::NotRun))?;
        replied.await.unwrap_or(Err(Failure::Unknown))
    }
}

impl ServerTask {
    /// A connection that breaks is made again at once. The server is down only if that fails.
    async fn run(mut self) {
        let mut backoff = RECONNECT;
        loop {
            let limit = (self.context.timeout * 2).max(MIN_CONNECT_TIMEOUT);
            match within(limit, self.connect()).await {
                Ok(mut connection) => {
                    backoff.reset();
                    self.reachability.send_replace(Reachability::Up(self.address.to_string()));
                    let Err(error) = self.serve(&mut connection).await else { return };
                    self.note(&error);
                }
                Err(error) => {
                    self.reachability.send_replace(Reachability::Down(self.note(&error)));
                    while let Ok(request) = self.requests.try_recv() {
                        let _ = request.reply.send(Err(Failure::NotRun));
                    }
                    backoff.wait().await;
                }
            }
        }
    }

    async fn connect(&self) -> io::Result<Halves> {
        let tls = self.context.tls.clone();
        let config = spawn_blocking(move || tls.map(|tls| tls.config_accepting(&[])).transpose()).await?;
        let tls = config.map_err(io::Error::other)?.map(Into::into);
        let (reader, writer) = tokio::io::split(dial(&self.address, tls).await?);
        let mut connection = (BufReader::new(reader), writer);
        self.probe(&mut connection).await?;
        Ok(connection)
    }

    /// It writes, since a server that is full and may not evict still answers reads.
    async fn probe(&self, (reader, writer): &mut Halves) -> io::Result<()> {
        let mut bytes = Vec::new();
        MemcachedCommand::Probe.write(&self.context.probe_key, &mut bytes);
        writer.write_all(&bytes).await?;
        writer.flush().await?;
        match MemcachedReply::read(reader).await? {
            MemcachedReply::Refused(words) => Err(io::Error::other(words)),
            _ => Ok(()),
        }
    }

    /// Requests that arrive together leave in one write. Ends well only when the store is dropped.
    async fn serve(&mut self, connection: &mut Halves) -> io::Result<()> {
        loop {
            let mut batch = Vec::new();
            match timeout(PROBE_INTERVAL, self.requests.recv_many(&mut batch, MAX_BATCH)).await {
                Ok(0) => return Ok(()),
                Ok(_) => within(self.context.timeout, self.exchange(connection, batch)).await?,
                Err(_) => within(self.context.timeout, self.probe(connection)).await?,
            }
        }
    }

    /// A request that is dropped tells its caller that it may have run.
    async fn exchange(&self, (reader, writer): &mut Halves, mut batch: Vec<KeyRequest>) -> io::Result<()> {
        batch.retain(|request| !request.reply.is_closed());
        let started = Instant::now();
        let bytes = Vec::from_iter(batch.iter().flat_map(|it| it.bytes.iter().copied()));
        let write = async {
            writer.write_all(&bytes).await?;
            writer.flush().await
        };
        let read = async {
            for request in batch {
                let mut replies = Replies::new();
                for _ in 0..request.commands {
                    let reply = MemcachedReply::read(reader).await?;
                    if let MemcachedReply::Refused(words) = &reply {
                        self.note(&io::Error::other(words.clone()));
                    }
                    replies.push(reply);
                }
                let _ = request.reply.send(Ok(replies));
            }
            Ok(())
        };
        tokio::try_join!(write, read)?;
        self.context.stats.round_trips.observe(started.elapsed());
        Ok(())
    }

    fn note(&self, error: &io::Error) -> Trouble {
        let cause = format!("{}: {error}", self.address);
        let needs_operator = tls::is_about_a_certificate(error);
        let remedy = if needs_operator {
            "check the certificates and the host's name"
        } else if cause.contains("out of memory") {
            "give it more memory, or let it evict"
        } else {
            "check that memcached runs at this address, and takes more connections"
        };
        let trouble = Trouble { cause, remedy: remedy.to_owned(), needs_operator };
        self.context.stats.errors.fetch_add(1, Relaxed);
        *self.context.last_error.lock() = Some(trouble.clone());
        trouble
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(limit, work).await.map_err(|_| io::Error::other(format!("no answer within {limit:?}")))?
}
