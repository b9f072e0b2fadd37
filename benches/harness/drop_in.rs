//! Starts envoyproxy/ratelimit, or ratelimitd in its place, from that service's variables.

use std::{fs, net::SocketAddr, path::Path, process::Command};

use anyhow::Result;

use super::{
    os::Core,
    process::{scratch_folder, unused_address},
    server::Server,
};

/// Where the rule files are, under the server's folder.
pub const RULE_FOLDER: &str = "runtime/ratelimit/config";

pub struct DropIn {
    pub server: Server,
    pub debug: SocketAddr,
}

impl DropIn {
    /// Every address that either service would listen on or dial by default is moved to loopback or
    /// turned off. `variables` win over those, and must name a Redis.
    pub fn start(
        binary: &Path,
        files: &[(&str, &str)],
        variables: &[(String, String)],
        core: Option<Core>,
    ) -> Result<Self> {
        let folder = scratch_folder()?;
        let debug = unused_address()?;
        let prometheus = unused_address()?;
        let root = folder.path().join("runtime");
        let rules = folder.path().join(RULE_FOLDER);
        fs::create_dir_all(&rules)?;
        files.iter().try_for_each(|(name, text)| fs::write(rules.join(name), text))?;
        let server = Server::start_in(folder, binary, core, |command, grpc, http| {
            listen(command, "", http);
            listen(command, "GRPC_", grpc);
            listen(command, "DEBUG_", debug);
            command.env("RUNTIME_ROOT", root).env("RUNTIME_SUBDIRECTORY", "ratelimit");
            command.envs([
                ("RUNTIME_WATCH_ROOT", "false"),
                ("USE_STATSD", "false"),
                ("USE_PROMETHEUS", "true"),
            ]);
            command.env("PROMETHEUS_ADDR", prometheus.to_string()).envs(variables.iter().cloned());
        })?;
        Ok(Self { server: Server { metrics: prometheus, ..server }, debug })
    }
}

fn listen(command: &mut Command, prefix: &str, address: SocketAddr) {
    command.env(format!("{prefix}HOST"), address.ip().to_string());
    command.env(format!("{prefix}PORT"), address.port().to_string());
}
