//! A summary comes in sections, so that a replica sends only those that have changed, and a view reads only
//! its own. Each is JSON, compressed with gzip. A later release may add fields, and never changes one.

use std::{
    env,
    io::{Read, Write},
    time::Duration,
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Plot, ThisReplica};
use crate::server::status::changes::{Change, LastReload};

pub(super) const MAX_JSON_BYTES: usize = 512 * 1024;
pub(super) const MAX_PACKED_BYTES: usize = 64 * 1024;

pub(super) const FIVE_MINUTES: Duration = Duration::from_secs(5 * 60);
pub(super) const ONE_HOUR: Duration = Duration::from_secs(60 * 60);

pub trait Section: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &str;

    /// It is of no use once its replica has been silent for longer.
    const COVERS: Duration;

    /// With the `most` rows that matter most. It may block.
    fn of(this: &ThisReplica, most: usize) -> Self;
}

pub(super) fn pack(json: &[u8]) -> Option<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(json).and_then(|()| encoder.finish()).ok()
}

pub(super) fn unpack<S: Section>(packed: &[u8]) -> Option<S> {
    let mut json = Vec::new();
    GzDecoder::new(packed).take(MAX_JSON_BYTES as u64).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}

/// What the heartbeat leaves out of `/api/status`.
#[derive(Serialize, Deserialize)]
pub struct StatusSection {
    pub host: Option<String>,
    pub shadow_mode: bool,
    pub counters: usize,
    pub max_counters: usize,
    /// Reservations, since the replica started.
    #[serde(default)]
    pub settled: u64,
    #[serde(default)]
    pub unsettled: u64,
    pub domains: usize,
    pub reload: LastReload,
    pub calls: Plot,
}

impl Section for StatusSection {
    const NAME: &str = "status";
    const COVERS: Duration = FIVE_MINUTES;

    fn of(this: &ThisReplica, most: usize) -> Self {
        let store = this.decider.store().status();
        let [settled, unsettled, _] = store.reservations.counts();
        let mut reload = this.reloads.last();
        let history = this.activity.history();
        reload.errors.truncate(most);
        reload.warnings.truncate(most);
        reload.broken.truncate(most);
        reload.broken.iter_mut().for_each(|broken| broken.errors.truncate(most));
        Self {
            host: env::var("HOSTNAME").ok(),
            shadow_mode: this.shadow_mode,
            counters: store.counters,
            max_counters: store.max_counters,
            settled,
            unsettled,
            domains: this.decider.rules().domain_count(),
            reload,
            calls: Plot::unless_idle(&history.calls, history.ends_at),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct ReloadSection {
    /// The newest first.
    pub reloads: Vec<Change>,
    /// Likewise. A reader of `reloads` need know no other kind of change.
    #[serde(default)]
    pub failed_reloads: Vec<Change>,
    #[serde(default)]
    pub resets: Vec<Change>,
}

impl Section for ReloadSection {
    const NAME: &str = "reloads";
    const COVERS: Duration = ONE_HOUR;

    fn of(this: &ThisReplica, most: usize) -> Self {
        Self {
            reloads: this.reloads.changes(most),
            failed_reloads: this.reloads.failures(most),
            resets: this.resets.latest(most),
        }
    }
}
