//! One side of a comparison: its Redis, and the replicas that use it.

use std::{fs, path::Path, time::Duration};

use anyhow::Result;

use crate::{
    control_plane::ControlPlane,
    facts::Facts,
    harness::{
        drop_in::RULE_FOLDER,
        topology::{Layout, Topology},
        wait_until,
    },
    keys::Keys,
    metrics::FLUSH_INTERVAL,
    pages,
    replica::Replica,
    rules::{ADDED, Rules},
    scenarios::Scenario,
};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Side {
    pub replicas: Vec<Replica>,
    stores: Vec<Topology>,
    keys: Vec<Keys>,
    control_plane: Option<ControlPlane>,
}

impl Side {
    pub async fn start(binaries: &[&Path], scenario: &Scenario, rules: &Rules) -> Result<Self> {
        let mut stores = vec![Topology::start(scenario.layout, None)?];
        let mut variables = stores[0].variables("REDIS");
        if scenario.sets("REDIS_PERSECOND") {
            stores.push(Topology::start(Layout::Single, None)?);
            variables.extend(stores[1].variables("REDIS_PERSECOND"));
        }
        let control_plane = scenario.sets("CONFIG_TYPE").then(|| ControlPlane::start(rules)).transpose()?;
        let mut set = |name: &str, value: String| variables.push((name.into(), value));
        if let Some(control_plane) = &control_plane {
            set("CONFIG_GRPC_XDS_SERVER_URL", control_plane.address.to_string());
        }
        set("STATS_FLUSH_INTERVAL", format!("{FLUSH_INTERVAL:?}"));
        // So that the Go service's expiries can be known.
        set("EXPIRATION_JITTER_MAX_SECONDS", "0".into());
        for (name, value) in scenario.variables() {
            let folder = if value.ends_with(".yaml") {
                concat!(env!("CARGO_MANIFEST_DIR"), "/benches/compare/")
            } else {
                ""
            };
            set(name, format!("{folder}{value}"));
        }

        let mut replicas = Vec::new();
        for binary in binaries {
            replicas.push(Replica::start(binary, scenario, rules, variables.clone()).await?);
        }
        let servers = stores.iter().flat_map(|store| &store.servers).zip(1..);
        let keys = servers.map(|(server, place)| Keys::watch(format!("server {place}"), server));
        Ok(Self { replicas, keys: keys.collect::<Result<_>>()?, stores, control_plane })
    }

    pub fn changes_in_redis(&mut self) -> Result<Facts> {
        let mut facts = Facts::default();
        for keys in &mut self.keys {
            facts.extend(keys.changes()?);
        }
        Ok(facts)
    }

    /// `rules` are those in force, with [`ADDED`].
    pub fn reload(&self, rules: &Rules) -> Result<()> {
        self.control_plane.iter().for_each(|control_plane| control_plane.push(rules));
        for replica in &self.replicas {
            let process = &replica.service.server.process;
            let (name, text) = ADDED;
            fs::write(process.path(name), text)?;
            fs::rename(process.path(name), process.path(RULE_FOLDER).join(name))?;
            wait_until("the reload", POLL_INTERVAL, || {
                Ok(pages::rules_in_force(replica)?.contains("added.user"))
            })?;
        }
        Ok(())
    }

    pub fn stop_redis(&mut self) {
        self.keys.clear();
        self.stores.clear();
    }
}
