//! Redis in each of the layouts that envoyproxy/ratelimit is run with.

use std::{
    fs,
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::Result;

use super::{
    os::Core,
    process::{Process, scratch_folder, tool, unused_address},
    redis::Redis,
    wait_until,
};

const MASTER: &str = "main";
const SLOTS: [[&str; 2]; 3] = [["0", "5460"], ["5461", "10922"], ["10923", "16383"]];

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Single,
    /// One master, and a Sentinel that names it.
    Sentinel,
    /// Three masters.
    Cluster,
    /// Three servers behind it.
    Twemproxy,
}

pub struct Topology {
    pub layout: Layout,
    /// Those that hold keys.
    pub servers: Vec<Redis>,
    /// The Sentinel or the proxy.
    pub front: Option<Process>,
    /// Where clients connect first.
    pub address: SocketAddr,
}

impl Topology {
    pub fn start(layout: Layout, core: Option<Core>) -> Result<Self> {
        let single = || Redis::start(unused_address()?, core);
        let servers = match layout {
            Layout::Single | Layout::Sentinel => vec![single()?],
            Layout::Cluster => cluster(core)?,
            Layout::Twemproxy => vec![single()?, single()?, single()?],
        };
        let (front, address) = match layout {
            Layout::Single | Layout::Cluster => (None, servers[0].address),
            Layout::Sentinel => {
                let host = servers[0].address.ip();
                let port = servers[0].address.port();
                let config = format!("sentinel monitor {MASTER} {host} {port} 1\n");
                let sentinel = Redis::start_with(unused_address()?, core, &config, &["--sentinel"])?;
                (Some(sentinel.process), sentinel.address)
            }
            Layout::Twemproxy => {
                let address = unused_address()?;
                (Some(twemproxy(address, &servers, core)?), address)
            }
        };
        Ok(Self { layout, servers, front, address })
    }

    /// How envoyproxy/ratelimit, or ratelimitd in its place, is told of it.
    /// `prefix` is `REDIS` or `REDIS_PERSECOND`.
    pub fn variables(&self, prefix: &str) -> Vec<(String, String)> {
        let (kind, url) = match self.layout {
            Layout::Single | Layout::Twemproxy => ("single", self.address.to_string()),
            Layout::Sentinel => ("sentinel", format!("{MASTER},{}", self.address)),
            Layout::Cluster => ("cluster", self.address.to_string()),
        };
        let values = [("TYPE", kind.into()), ("SOCKET_TYPE", "tcp".into()), ("URL", url)];
        let mut variables = Vec::from(values.map(|(name, value)| (format!("{prefix}_{name}"), value)));
        // The Go service waits for a slow Redis, where ratelimitd would decide without it.
        variables.push(("RATELIMITD_REDIS_TIMEOUT".into(), "10s".into()));
        if self.layout == Layout::Twemproxy {
            variables.push(("RATELIMITD_REDIS_PROXY".into(), "true".into()));
        }
        variables
    }

    /// How ratelimitd is told of it in its own words.
    pub fn flags(&self) -> Vec<String> {
        let url = match self.layout {
            Layout::Single | Layout::Twemproxy => format!("redis://{}", self.address),
            Layout::Sentinel => format!("redis+sentinel://{}/{MASTER}", self.address),
            Layout::Cluster => format!("redis+cluster://{}", self.address),
        };
        let proxy = (self.layout == Layout::Twemproxy).then(|| "--redis-proxy".into());
        ["--store".into(), url].into_iter().chain(proxy).collect()
    }

    /// Of the servers together, without the front.
    pub fn cpu_time(&self) -> Result<Duration> {
        self.servers.iter().map(|server| server.process.cpu_time()).sum()
    }
}

fn cluster(core: Option<Core>) -> Result<Vec<Redis>> {
    let mut masters: Vec<Redis> = Vec::new();
    for (epoch, [first, last]) in (1..).zip(SLOTS) {
        let bus = unused_address()?.port().to_string();
        let flags = ["--save", "", "--cluster-enabled", "yes", "--cluster-port", &bus];
        let master = Redis::start_with(unused_address()?, core, "", &flags)?;
        master.ask::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &format!("{epoch}")])?;
        master.ask::<()>(&["CLUSTER", "ADDSLOTSRANGE", first, last])?;
        let host = master.address.ip().to_string();
        let port = master.address.port().to_string();
        masters.iter().try_for_each(|older| older.ask::<()>(&["CLUSTER", "MEET", &host, &port, &bus]))?;
        masters.push(master);
    }
    for master in &masters {
        wait_until("the Cluster to form", Duration::from_millis(50), || {
            Ok(master.ask::<String>(&["CLUSTER", "INFO"])?.contains("cluster_state:ok"))
        })?;
    }
    Ok(masters)
}

fn twemproxy(address: SocketAddr, servers: &[Redis], core: Option<Core>) -> Result<Process> {
    let mut command = tool("nutcracker", "bench")?;
    let folder = scratch_folder()?;
    // Named, so that a key's server does not depend on the ports.
    let named = |(index, server): (usize, &Redis)| format!("    - {}:1 server{index}\n", server.address);
    let servers: String = servers.iter().enumerate().map(named).collect();
    let config = format!("pool:\n  listen: {address}\n  redis: true\n  servers:\n{servers}");
    fs::write(folder.path().join("nutcracker.yml"), config)?;
    let stats = unused_address()?;
    command.args(["--conf-file=nutcracker.yml", "--pid-file=pid", "--output=log"]);
    command.args([format!("--stats-addr={}", stats.ip()), format!("--stats-port={}", stats.port())]);
    let mut process = Process::spawn(&mut command, folder, core)?;
    process.wait_until_ready(|| TcpStream::connect(address).is_ok())?;
    Ok(process)
}
