//! A rate-limit service on loopback, with default settings but for its addresses.

use std::{fs, net::SocketAddr, path::Path, process::Command};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::{
    connection::Connection,
    os::Core,
    process::{Process, scratch_folder, unused_address},
};

pub const RULE_FILE: &str = "rules.yaml";

pub struct Server {
    pub process: Process,
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    pub metrics: SocketAddr,
}

impl Server {
    pub fn ratelimitd(binary: &Path, rules: &str, flags: &[&str], core: Option<Core>) -> Result<Self> {
        Self::ratelimitd_at(unused_address()?, binary, rules, flags, core)
    }

    pub fn ratelimitd_at(
        admin: SocketAddr,
        binary: &Path,
        rules: &str,
        flags: &[&str],
        core: Option<Core>,
    ) -> Result<Self> {
        Self::start(binary, rules, core, |command, grpc, http| {
            command.args(["--rules", RULE_FILE, "--admin", &admin.to_string()]);
            command.args(["--grpc", &grpc.to_string(), "--http", &http.to_string()]).args(flags);
        })
    }

    /// `configure` is given the gRPC and HTTP addresses. Returns once the server speaks HTTP/2.
    pub fn start(
        binary: &Path,
        rules: &str,
        core: Option<Core>,
        configure: impl FnOnce(&mut Command, SocketAddr, SocketAddr),
    ) -> Result<Self> {
        let folder = scratch_folder()?;
        fs::write(folder.path().join(RULE_FILE), rules)?;
        Self::start_in(folder, binary, core, configure)
    }

    pub fn start_in(
        folder: TempDir,
        binary: &Path,
        core: Option<Core>,
        configure: impl FnOnce(&mut Command, SocketAddr, SocketAddr),
    ) -> Result<Self> {
        let grpc = unused_address()?;
        let http = unused_address()?;
        let binary = binary.canonicalize().with_context(|| format!("cannot find {}", binary.display()))?;
        let mut command = Command::new(binary);
        configure(&mut command, grpc, http);
        let mut process = Process::spawn(&mut command, folder, core)?;
        process.wait_until_ready(|| Connection::open(grpc).is_ok())?;
        Ok(Self { process, grpc, http, metrics: http })
    }

    pub fn replace_rules(&self, rules: &str) -> Result<()> {
        let draft = self.process.path("draft");
        fs::write(&draft, rules)?;
        Ok(fs::rename(draft, self.process.path(RULE_FILE))?)
    }

    /// `series` is a name with its labels, as `/metrics` prints it.
    pub fn metric(&self, series: &str) -> Result<u64> {
        let request = ureq::get(format!("http://{}/metrics", self.metrics)).config().proxy(None);
        let request = request.timeout_global(Some(super::TIMEOUT)).build();
        let page = request.call()?.body_mut().read_to_string()?;
        let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("/metrics has no {series}"))?.parse()?)
    }

    pub fn reloads(&self) -> Result<u64> {
        self.metric(r#"ratelimitd_reloads_total{result="success"}"#)
    }

    /// Calls that were decided without Redis.
    pub fn fallbacks(&self) -> Result<u64> {
        self.metric("ratelimitd_store_fallbacks_total")
    }
}
