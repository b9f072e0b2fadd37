//! Accepting connections, and closing them gracefully.

use std::{io, sync::Arc, time::Duration};

use anyhow::Context;
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{debug, info, warn};

use super::{
    Lifetime, Workers,
    connections::{ConnectionActivity, ConnectionTable},
    lifetime::Connection,
    socket::{Accepted, Socket},
};
use crate::{
    net::{Backoff, Stream, tls::ServerTls},
    server::{settings::Endpoint, telemetry::logs::Throttle},
};

const WHEN_STUCK: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(50));

pub type Io = Box<dyn Stream>;

/// The one signal to stop, and the connections that have yet to.
#[derive(Clone, Default)]
pub struct Drain {
    started: CancellationToken,
    connections: TaskTracker,
}

impl Drain {
    /// Closes the ports, and tells every client to go away once its calls are answered.
    pub fn start(&self) {
        self.started.cancel();
        self.connections.close();
    }

    pub async fn finished(&self) {
        self.connections.wait().await;
    }
}

#[derive(Clone)]
pub struct ListenerConfig {
    pub max_connections: usize,
    pub lifetime: Lifetime,
    pub reuse_port: bool,
    pub tls: Option<Arc<ServerTls>>,
}

pub struct Listener {
    name: &'static str,
    socket: Socket,
    connections: ConnectionTable,
    config: ListenerConfig,
}

impl Listener {
    /// `name` is also the flag that sets the address.
    pub fn bind(name: &'static str, endpoint: &Endpoint, config: ListenerConfig) -> anyhow::Result<Self> {
        let socket = Socket::bind(endpoint, config.reuse_port)
            .with_context(|| format!("cannot listen on {endpoint} (choose another address with --{name})"))?;
        Ok(Self { name, socket, connections: ConnectionTable::new(config.max_connections), config })
    }

    /// Hands each connection to `serve_connection` on one of `workers`, until the drain starts.
    pub fn serve<C>(
        mut self,
        workers: Workers,
        drain: &Drain,
        serve_connection: impl Fn(Io, Arc<ConnectionActivity>) -> C + Clone + Send + Sync + 'static,
    ) -> io::Result<impl Future<Output = ()> + Send + 'static>
    where
        C: Connection + Send + 'static,
    {
        let address = self.socket.endpoint()?;
        let max_connections = self.config.max_connections;
        info!(listener = self.name, %address, max_connections, "listening");
        let drain = drain.clone();
        Ok(async move {
            while let Some((accepted, activity)) = drain.started.run_until_cancelled(self.accept()).await {
                let serve_connection = serve_connection.clone();
                let config = self.config.clone();
                let stop = drain.started.child_token();
                workers.assign(drain.connections.track_future(async move {
                    if let Some(stream) = config.open(accepted, &activity).await {
                        config
                            .lifetime
                            .run(serve_connection(stream, activity.clone()), &activity, &stop)
                            .await;
                    }
                }));
            }
        })
    }

    async fn accept(&mut self) -> (Accepted, Arc<ConnectionActivity>) {
        static FAILURES: Throttle = Throttle::new();
        static FULL: Throttle = Throttle::new();
        let mut backoff = WHEN_STUCK;
        loop {
            while !self.connections.can_admit() {
                backoff.wait().await;
            }
            match self.socket.accept().await {
                Ok(accepted) => {
                    let (activity, evicted_another) = self.connections.admit();
                    if evicted_another && FULL.allows() {
                        let listener = self.name;
                        let limit = self.config.max_connections;
                        warn!(listener, limit, "at --max-connections, so the least used are being closed");
                    }
                    return (accepted, activity);
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                // Out of file descriptors, the next attempt would fail at once too.
                Err(error) => {
                    if FAILURES.allows() {
                        warn!(listener = self.name, %error, "cannot accept a connection");
                    }
                    backoff.wait().await;
                }
            }
        }
    }
}

impl ListenerConfig {
    async fn open(&self, accepted: Accepted, activity: &ConnectionActivity) -> Option<Box<dyn Stream>> {
        static FAILURES: Throttle = Throttle::new();
        let stream =
            accepted.register().inspect_err(|error| debug!(%error, "a connection was dropped")).ok()?;
        let Some(tls) = &self.tls else { return Some(stream) };
        let handshake = timeout(self.lifetime.read_timeout(), tls.acceptor().accept(stream));
        match activity.evicted.run_until_cancelled(Box::pin(handshake)).await?.ok()? {
            Ok(stream) => Some(Box::new(stream)),
            Err(error) => {
                // A TCP probe closes without sending anything, which is not worth a line.
                if error.kind() == io::ErrorKind::InvalidData && FAILURES.allows() {
                    warn!(%error, "a TLS handshake failed");
                }
                None
            }
        }
    }
}
