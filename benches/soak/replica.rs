//! One replica, as its HTTP and admin ports show it.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::{Agent, http::Request};

use crate::{
    harness::{
        TIMEOUT,
        process::{scratch_folder, unused_address},
        server::Server,
    },
    traffic::{self, DOMAIN, Round},
};

pub const UNAVAILABLE: u16 = 503;

pub struct Replica {
    pub server: Server,
    admin: SocketAddr,
    agent: Agent,
    setup: Arc<Setup>,
    /// The round whose rules it started with.
    first_round: u32,
}

/// What stays the same when a replica starts again.
struct Setup {
    binary: PathBuf,
    store: String,
    state: TempDir,
}

#[derive(Clone, Copy, Default)]
pub struct StoreCounts {
    pub fallbacks: u64,
    pub errors: u64,
}

impl Replica {
    /// With the rules of this round.
    pub fn start(binary: &Path, store: &str, round: &Round) -> Result<Self> {
        let setup = Setup { binary: binary.to_owned(), store: store.to_owned(), state: scratch_folder()? };
        Self::start_with(Arc::new(setup), round)
    }

    fn start_with(setup: Arc<Setup>, round: &Round) -> Result<Self> {
        let admin = unused_address()?;
        let rules = traffic::rules(round.number, round.rate);
        let state = setup.state.path().to_string_lossy();
        let flags = ["--store", &setup.store, "--state-dir", &state, "--shutdown-timeout", "2s"];
        let server = Server::ratelimitd_at(admin, &setup.binary, &rules, &flags, None)?;
        let config = Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(TIMEOUT)).build().new_agent();
        Ok(Self { server, admin, agent, setup, first_round: round.number })
    }

    pub fn end_with(&mut self, signal: Signal) -> Result<()> {
        self.server.process.end_with(signal)
    }

    pub fn start_again(&mut self, round: &Round) -> Result<()> {
        *self = Self::start_with(Arc::clone(&self.setup), round)?;
        Ok(())
    }

    pub fn has_rules_of(&self, round: &Round) -> Result<bool> {
        Ok(self.server.reloads()? >= u64::from(round.number - self.first_round))
    }

    /// A call to `/json`, with a descriptor for each of `values`.
    pub fn call(&self, key: &str, values: &[impl ToString], hits: u64, deadline: Duration) -> Result<Value> {
        let descriptor = |value| json!({"entries": [{"key": key, "value": value}], "hitsAddend": hits});
        let descriptors: Vec<_> = values.iter().map(ToString::to_string).map(descriptor).collect();
        let request = Request::post(format!("http://{}/json", self.server.http))
            .header("x-envoy-expected-rq-timeout-ms", deadline.as_millis().to_string())
            .body(json!({"domain": DOMAIN, "descriptors": descriptors}).to_string())?;
        let (status, answer) = self.send(request)?;
        ensure!(matches!(status, 200 | 429), "/json answered {status}: {answer}");
        Ok(serde_json::from_str(&answer)?)
    }

    /// The status and the body of the answer.
    pub fn admin(&self, method: &str, path: &str, body: &str) -> Result<(u16, String)> {
        let request = Request::builder().method(method).uri(format!("http://{}/api/{path}", self.admin));
        self.send(request.body(body.to_owned())?)
    }

    fn send(&self, request: Request<String>) -> Result<(u16, String)> {
        let mut response = self.agent.run(request)?;
        Ok((response.status().as_u16(), response.body_mut().read_to_string()?))
    }

    pub fn store_counts(&self) -> Result<StoreCounts> {
        Ok(StoreCounts {
            fallbacks: self.store_metric("fallbacks_total")?,
            errors: self.store_metric("errors_total")?,
        })
    }

    /// Whether the store decides a call now.
    pub fn reaches_store(&self) -> Result<bool> {
        let before = self.store_counts()?.fallbacks;
        self.call("visitor", &["probe"], 0, TIMEOUT)?;
        Ok(self.store_counts()?.fallbacks == before)
    }

    /// It says so for some seconds after the trouble has ended.
    pub fn is_degraded(&self) -> Result<bool> {
        Ok(self.store_metric("degraded")? > 0)
    }

    fn store_metric(&self, name: &str) -> Result<u64> {
        if self.setup.store == "memory" {
            Ok(0)
        } else {
            self.server.metric(&format!("ratelimitd_store_{name}"))
        }
    }
}
