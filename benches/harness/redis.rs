//! An empty Redis that saves nothing.

use std::{fs, net::SocketAddr};

use anyhow::Result;
use redis::FromRedisValue;

use super::{
    os::Core,
    process::{Process, scratch_folder, tool},
};

pub struct Redis {
    pub process: Process,
    pub address: SocketAddr,
}

impl Redis {
    pub fn start(address: SocketAddr, core: Option<Core>) -> Result<Self> {
        Self::start_with(address, core, "", &["--save", ""])
    }

    /// `config` is its file, which a Sentinel and a Cluster's node need.
    pub fn start_with(address: SocketAddr, core: Option<Core>, config: &str, flags: &[&str]) -> Result<Self> {
        let mut command = tool("redis-server", "test")?;
        let folder = scratch_folder()?;
        fs::write(folder.path().join("redis.conf"), config)?;
        command.args(["redis.conf", "--bind", &address.ip().to_string()]);
        command.args(["--port", &address.port().to_string()]).args(flags);
        let mut process = Process::spawn(&mut command, folder, core)?;
        let log = process.path("stdout");
        process.wait_until_ready(|| {
            fs::read_to_string(&log)
                .is_ok_and(|log| log.contains("Ready to accept") || log.contains("+monitor"))
        })?;
        Ok(Self { process, address })
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    pub fn connect(&self) -> Result<redis::Connection> {
        Ok(redis::Client::open(self.url())?.get_connection()?)
    }

    pub fn ask<T: FromRedisValue>(&self, command: &[&str]) -> Result<T> {
        Ok(redis::Cmd::new().arg(command).query(&mut self.connect()?)?)
    }
}
