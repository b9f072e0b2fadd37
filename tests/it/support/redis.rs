//! Real Redis servers: alone, watched by a Sentinel, in a Cluster, or behind twemproxy.

use std::{
    ffi::OsString,
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    path::PathBuf,
    process,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use tempfile::TempDir;

use super::{
    TIMEOUT,
    process::{Process, Signal, run},
    temp_dir, tool, wait_for, wait_until, write_file,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    Current,
    /// The oldest that docs/redis.md names.
    Oldest,
    Valkey,
}

impl Release {
    pub const ALL: [Self; 3] = [Self::Current, Self::Oldest, Self::Valkey];

    fn program(self) -> &'static str {
        match self {
            Self::Current => "redis-server",
            Self::Oldest => "redis-server-6",
            Self::Valkey => "valkey-server",
        }
    }
}

pub struct Redis {
    release: Release,
    process: Option<Process>,
    port: u16,
    args: Vec<String>,
    /// For its next start.
    pub variables: Vec<(&'static str, OsString)>,
    folder: TempDir,
}

/// Redis cannot be told to pick a port, and must come back on the same one. So ports come from
/// below the range that the kernel hands out, where nothing takes them meanwhile.
pub fn unused_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    wait_for("an unused port", || {
        let port = 11_000 + (process::id().wrapping_mul(401) + TAKEN.fetch_add(1, Relaxed)) % 21_000;
        is_unused(port as u16).then_some(port as u16)
    })
}

fn is_unused(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(args: &[&str]) -> Self {
        Self::start_release(Release::Current, args)
    }

    pub fn start_release(release: Release, args: &[&str]) -> Self {
        let mut redis = Self { release, ..Self::stopped(args) };
        redis.restart();
        redis
    }

    /// It has an address, but does not run until [`Self::restart`].
    pub fn stopped(args: &[&str]) -> Self {
        let args = args.iter().map(|&arg| arg.to_owned()).collect();
        let redis = Self {
            release: Release::Current,
            process: None,
            port: unused_port(),
            args,
            variables: Vec::new(),
            folder: temp_dir(),
        };
        write_file(&redis.path("redis.conf"), "");
        redis
    }

    /// Starts it empty.
    pub fn restart(&mut self) {
        self.kill();
        let log = self.path("log");
        write_file(&log, "");
        let mut command = tool(self.release.program());
        command.current_dir(&self.folder).arg("redis.conf").args(["--bind", "127.0.0.1", "--logfile", "log"]);
        command.args(["--port", &self.port.to_string()]).args(&self.args).envs(self.variables.clone());
        if !self.args.iter().any(|arg| arg == "--sentinel") {
            command.args(["--save", "", "--repl-diskless-sync-delay", "0"]);
        }
        self.process.insert(Process::spawn(&mut command)).wait_for("Redis to listen", |_| {
            let said = std::fs::read_to_string(&log).unwrap();
            (said.contains("Ready to accept") || said.contains("+monitor")).then_some(())
        });
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn port(&self) -> String {
        self.port.to_string()
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    /// Runs a test of a script on Lua 5.4, in the script's `folder`. It must write `passed`.
    pub fn run_lua_test(&self, test: &str, folder: &str) {
        let socket = std::os::fd::OwnedFd::from(std::net::TcpStream::connect(self.address()).unwrap());
        let mut lua = tool("lua5.4");
        lua.arg("-e").arg(format!("dofile({:?})", super::project_path("tests/it/support/redis.lua")));
        lua.arg(super::project_path(test)).current_dir(super::project_path(folder));
        let ended = lua.stdin(socket.try_clone().unwrap()).stdout(socket).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&ended.stderr), "passed\n");
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// What `redis-cli` prints, without the last line end.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> String {
        let mut command = tool("redis-cli");
        command.args(["-h", "127.0.0.1", "-p", &self.port()]).args(args);
        run(&mut command, "").success().trim_end().to_owned()
    }

    /// While it is full, it evicts nothing, and refuses every write that could add data.
    pub fn set_full(&self, is_full: bool) {
        self.cli(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
        self.cli(&["CONFIG", "SET", "maxmemory", if is_full { "1" } else { "0" }]);
    }

    /// How often it has run this command.
    pub fn calls_of(&self, command: &str) -> u64 {
        let (stats, start) = (self.cli(&["INFO", "commandstats"]), format!("cmdstat_{command}:calls="));
        stats.lines().find_map(|line| line.strip_prefix(&start)?.split(',').next()?.parse().ok()).unwrap_or(0)
    }

    /// Sorted, and without the replicas' summaries and last good rules, which come at their own pace, or the
    /// counters' marks.
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<_> = self.cli(&["KEYS", "*"]).lines().map(str::to_owned).collect();
        keys.retain(|key| !key.contains("rl1:{fleet}:") && !key.contains("rl1:{rules}:"));
        keys.retain(|key| !key.ends_with(":mark"));
        keys.sort();
        keys
    }

    /// A replica that has caught up with this server.
    pub fn replica(&self) -> Self {
        let replica = Self::start_release(self.release, &["--replicaof", "127.0.0.1", &self.port()]);
        wait_until("the replica to sync", || {
            replica.cli(&["INFO", "replication"]).contains("link_status:up")
        });
        replica
    }

    /// Makes this replica the master, as a planned failover does. The old one goes on acknowledging writes until
    /// the Sentinel names the new one, and `meanwhile` runs in that time.
    pub fn take_over(&self, sentinel: &Self, meanwhile: impl FnOnce()) {
        sentinel.cli(&["SENTINEL", "REMOVE", "main"]);
        self.cli(&["REPLICAOF", "NO", "ONE"]);
        meanwhile();
        sentinel.cli(&["SENTINEL", "MONITOR", "main", "127.0.0.1", &self.port(), "1"]);
    }

    /// A Sentinel that watches this server under the name `main`. `config` is added to its file.
    pub fn sentinel(&self, config: &str) -> Self {
        let mut sentinel = Self { release: self.release, ..Self::stopped(&["--sentinel"]) };
        let watch = format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 2000\n\
             sentinel failover-timeout main 4000\n{config}\n",
            self.port
        );
        write_file(&sentinel.path("redis.conf"), watch);
        sentinel.restart();
        sentinel
    }
}

pub struct Cluster {
    pub masters: [Redis; 3],
}

impl Cluster {
    pub fn start() -> Self {
        Self::start_release(Release::Current, |_| Vec::new())
    }

    /// `args` gives further arguments for each master, by its index.
    pub fn start_release(release: Release, args: impl Fn(usize) -> Vec<String>) -> Self {
        let nodes = [0, 1, 2].map(|index| Self::node(release, args(index)));
        let bus_ports = nodes.each_ref().map(|(_, bus_port)| bus_port.to_string());
        let masters = nodes.map(|(master, _)| master);
        let slots = [0..=5460, 5461..=10922, 10923..=16383];
        for (epoch, (master, slots)) in (1..).zip(masters.iter().zip(slots)) {
            master.cli(&["CLUSTER", "SET-CONFIG-EPOCH", &format!("{epoch}")]);
            let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
            master
                .cli(&Vec::from_iter(["CLUSTER", "ADDSLOTS"].into_iter().chain(slots.iter().map(|s| &**s))));
        }
        for (from, to) in [(0, 1), (1, 2), (2, 0)] {
            masters[from].cli(&["CLUSTER", "MEET", "127.0.0.1", &masters[to].port(), &bus_ports[to]]);
        }
        wait_until("the cluster to form", || {
            let states = masters.iter().map(|master| master.cli(&["CLUSTER", "INFO"]));
            states.into_iter().all(|state| state.contains("state:ok") && state.contains("slots_ok:16384"))
        });
        Self { masters }
    }

    /// A server, and the port on which it talks to the others.
    fn node(release: Release, args: Vec<String>) -> (Redis, u16) {
        let common = ["--cluster-enabled", "yes", "--cluster-require-full-coverage", "no"];
        let mut node = Redis { release, ..Redis::stopped(&common) };
        node.args.extend(args);
        let mut bus_port = unused_port();
        if release == Release::Oldest {
            // It cannot be told which: the port is always 10,000 above its own.
            (node.port, bus_port) = wait_for("two ports 10,000 apart", || {
                let port = unused_port();
                let low = if port < 21_500 { port } else { port - 10_000 };
                (is_unused(low) && is_unused(low + 10_000)).then_some((low, low + 10_000))
            });
        } else {
            node.args.extend(["--cluster-port".to_owned(), bus_port.to_string()]);
        }
        node.restart();
        (node, bus_port)
    }

    pub fn url(&self) -> String {
        format!("redis+cluster://{},{}", self.masters[0].address(), self.masters[1].address())
    }
}

/// A proxy that routes each command by its key's hash tag, and never gives a dead shard's keys to another.
pub struct Twemproxy {
    pub shards: [Redis; 3],
    address: SocketAddr,
    _process: Process,
    _folder: TempDir,
}

impl Twemproxy {
    /// It waits for a shard however busy the machine is.
    pub fn start() -> Self {
        Self::with_timeout(TIMEOUT)
    }

    /// It answers with an error for a shard that is silent for this long.
    pub fn with_timeout(timeout: Duration) -> Self {
        Self::with(timeout, "hash_tag: \"{}\"")
    }

    /// It routes by the whole key, as twemproxy does by default.
    pub fn without_hash_tag() -> Self {
        Self::with(TIMEOUT, "")
    }

    fn with(timeout: Duration, hash_tag: &str) -> Self {
        let (shards, folder) = ([(); 3].map(|()| Redis::start()), temp_dir());
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, unused_port()));
        // With names, a key's shard does not depend on the ports.
        let servers = (0..).zip(&shards).map(|(n, shard)| format!("    - {}:1 shard{n}\n", shard.address()));
        let config = format!(
            "pool:\n  listen: {address}\n  redis: true\n  hash: murmur\n  {hash_tag}\n  \
             distribution: ketama\n  timeout: {}\n  servers:\n{}",
            timeout.as_millis(),
            String::from_iter(servers)
        );
        write_file(&folder.path().join("nutcracker.yml"), config);
        let mut command = tool("nutcracker");
        command.current_dir(&folder).args(["--conf-file=nutcracker.yml", "--stats-addr=127.0.0.1"]);
        command.args(["--output=/dev/stderr", "--pid-file=pid"]);
        let mut process = Process::spawn(command.arg(format!("--stats-port={}", unused_port())));
        process.wait_for("twemproxy to listen", |_| TcpStream::connect(address).ok());
        Self { shards, address, _process: process, _folder: folder }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The service also needs `--redis-proxy`.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }
}
