//! Sends counters to StatsD from a thread of its own, so that a slow server holds up nothing.

use std::{
    collections::HashMap,
    io::{self, ErrorKind, Write},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket},
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use tokio::{sync::oneshot, time::timeout};
use tracing::{info, warn};

use super::{CompatStats, Count, lines::Format};
use crate::server::settings::{StatsdProtocol, TelemetrySettings};

const TIMEOUT: Duration = Duration::from_secs(2);

/// Fits an Ethernet frame.
const PACKET_BYTES: usize = 1_432;

pub struct Statsd {
    stop: mpsc::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

impl Statsd {
    pub fn start(server: &str, settings: &TelemetrySettings, stats: &Arc<CompatStats>) -> io::Result<Self> {
        let mut sender = StatsdSender {
            server: server.to_owned(),
            tcp: settings.statsd_protocol == StatsdProtocol::Tcp,
            format: Format::new(settings),
            stats: stats.clone(),
            socket: None,
            sent: HashMap::new(),
            failing: false,
        };
        let (stop, stopping) = mpsc::channel();
        let (done, stopped) = oneshot::channel();
        let interval = settings.statsd_interval;
        thread::Builder::new().name("statsd".into()).spawn(move || {
            while stopping.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                sender.flush();
            }
            sender.flush();
            let _ = done.send(());
        })?;
        Ok(Self { stop, stopped })
    }

    /// `None` if the last flush took too long.
    pub async fn finish(self) -> Option<()> {
        drop(self.stop);
        timeout(TIMEOUT, self.stopped).await.ok()?.ok()
    }
}

struct StatsdSender {
    server: String,
    tcp: bool,
    format: Format,
    stats: Arc<CompatStats>,
    socket: Option<StatsdSocket>,
    /// Each counter's value when it was last sent, so that an outage only delays its increase.
    sent: HashMap<String, u64>,
    failing: bool,
}

impl StatsdSender {
    fn flush(&mut self) {
        let outcome = self.send_all();
        match (&outcome, self.failing) {
            (Err(error), false) => {
                warn!(server = self.server, %error, "cannot send to StatsD; will keep trying")
            }
            (Ok(()), true) => info!(server = self.server, "sending to StatsD again"),
            _ => {}
        }
        self.failing = outcome.is_err();
    }

    fn send_all(&mut self) -> io::Result<()> {
        let kept = self.socket.take().filter(StatsdSocket::is_reusable);
        let mut socket = kept.map_or_else(|| StatsdSocket::open(&self.server, self.tcp), Ok)?;

        let increase = |count: Count| {
            let increase = count.value.wrapping_sub(self.sent.get(&count.name).copied().unwrap_or(0));
            (increase > 0).then(|| (self.format.counter(&count, increase), Some(count)))
        };
        let mut lines: Vec<_> = self.stats.counts().into_iter().filter_map(increase).collect();
        if let Some((samples, rate)) = self.stats.timings.as_ref().map(|timings| timings.take_samples()) {
            lines.extend(samples.into_iter().map(|millis| (self.format.response_time(millis, rate), None)));
        }

        let mut lines = lines.into_iter().peekable();
        while let Some((mut packet, first)) = lines.next() {
            let mut counts = Vec::from_iter(first);
            while let Some((line, count)) =
                lines.next_if(|(line, _)| packet.len() + line.len() <= PACKET_BYTES)
            {
                packet.push_str(&line);
                counts.extend(count);
            }
            socket.send(packet.as_bytes())?;
            self.sent.extend(counts.into_iter().map(|count| (count.name, count.value)));
        }
        self.socket = Some(socket);
        Ok(())
    }
}

enum StatsdSocket {
    Tcp(TcpStream),
    Udp(UdpSocket),
}

impl StatsdSocket {
    fn open(server: &str, tcp: bool) -> io::Result<Self> {
        let mut addresses: Vec<_> = server.to_socket_addrs()?.collect();
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let mut socket = Err(ErrorKind::NotFound.into());
        for address in addresses {
            socket = socket.or_else(|_| if tcp { Self::tcp(address) } else { Self::udp(address) });
        }
        socket
    }

    fn tcp(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        Ok(Self::Tcp(stream))
    }

    fn udp(address: SocketAddr) -> io::Result<Self> {
        let socket = match address {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
        }?;
        socket.connect(address)?;
        Ok(Self::Udp(socket))
    }

    /// A write to a connection that the server has closed would succeed once, and be lost. UDP
    /// tells us nothing, so its server is looked up anew each time.
    fn is_reusable(&self) -> bool {
        let Self::Tcp(stream) = self else { return false };
        let peeked = stream.set_nonblocking(true).and_then(|()| stream.peek(&mut [0]));
        stream.set_nonblocking(false).is_ok()
            && peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    fn send(&mut self, packet: &[u8]) -> io::Result<()> {
        match self {
            Self::Tcp(stream) => stream.write_all(packet),
            Self::Udp(socket) => socket.send(packet).map(drop),
        }
    }
}
