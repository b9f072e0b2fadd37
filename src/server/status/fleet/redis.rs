//! Summaries in Redis. `fleet.lua` describes the keys.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use tokio::{sync::Mutex, time::Instant};
use tracing::debug;

use super::{Heartbeat, Member, members::QUIET_AFTER, section::ONE_HOUR};
use crate::{
    storage::lua,
    store::{RedisScripts, Script, ScriptError},
};

static FLEET: Script = Script::optional(lua!("fleet.lua"));

const REPLICAS: &str = "{fleet}:replicas";
const VERSION: &str = "1";
const MAX_REPLICAS: usize = 256;

/// The page asks for several views at once, and they share one reading of the list.
const LIST_REUSED_FOR: Duration = Duration::from_millis(500);
const SECTION_KEPT_FOR: Duration = Duration::from_secs(30);

/// The replicas, and how many more there are whose format is unknown.
pub(super) type Listed = (Vec<Member>, usize);

pub(super) struct RedisFleet {
    scripts: RedisScripts,
    listed: Mutex<Option<(Instant, Option<Listed>)>>,
    /// By the replica's id and the section's name.
    sections: Mutex<HashMap<(String, &'static str), KeptSection>>,
}

struct KeptSection {
    digest: u64,
    packed: Bytes,
    used: Instant,
}

impl RedisFleet {
    pub fn new(scripts: RedisScripts) -> Self {
        Self { scripts, listed: Mutex::default(), sections: Mutex::default() }
    }

    /// Returns how many of the replica's sections Redis then holds.
    pub async fn publish(
        &self,
        id: &str,
        heartbeat: &Heartbeat,
        sections: Vec<(&str, Vec<u8>)>,
    ) -> Option<usize> {
        let heartbeat = format!("{VERSION} {}", serde_json::to_string(heartbeat).ok()?);
        let args = ("publish", id, heartbeat, ONE_HOUR.as_secs() * 1_000, MAX_REPLICAS, sections);
        let held = self.scripts.call(&FLEET, &[REPLICAS, &summary_key(id)], args);
        held.await.inspect_err(log).ok().filter(|held| *held > 0)
    }

    pub async fn list(&self) -> Option<Listed> {
        let mut kept = self.listed.lock().await;
        if kept.as_ref().is_none_or(|(read, _)| read.elapsed() > LIST_REUSED_FOR) {
            let reply = self.scripts.call(&FLEET, &[REPLICAS], "list").await.inspect_err(log).ok();
            *kept = Some((Instant::now(), reply.map(|(now, stored)| read_list(now, stored))));
        }
        kept.as_ref()?.1.clone()
    }

    /// Asks Redis only if the section has changed since it was last read.
    pub async fn read(&self, member: &Member, name: &'static str) -> Option<Bytes> {
        let key = (member.id.clone(), name);
        let digest = *member.heartbeat.sections.get(name)?;
        if let Some(kept) = self.sections.lock().await.get_mut(&key).filter(|kept| kept.digest == digest) {
            kept.used = Instant::now();
            return Some(kept.packed.clone());
        }
        let packed = self.scripts.call(&FLEET, &[REPLICAS, &summary_key(&member.id)], ("read", name));
        let packed: Vec<u8> = packed.await.inspect_err(log).ok()?;
        let packed = Some(Bytes::from(packed)).filter(|packed| !packed.is_empty())?;
        let kept = KeptSection { digest, packed: packed.clone(), used: Instant::now() };
        self.sections.lock().await.insert(key, kept);
        Some(packed)
    }

    pub async fn forget_unread(&self) {
        self.sections.lock().await.retain(|_, kept| kept.used.elapsed() < SECTION_KEPT_FOR);
    }
}

fn log(error: &ScriptError) {
    debug!(%error, "the fleet's script failed");
}

fn summary_key(id: &str) -> String {
    format!("{{fleet}}:summary:{id}")
}

/// Times are in milliseconds.
pub(super) fn read_list(now: u64, stored: Vec<(String, String)>) -> Listed {
    let mut members = Vec::new();
    let mut unknown = 0;
    for (id, text) in stored {
        let Some((heard, versioned)) = text.split_once(' ') else { continue };
        let silence = Duration::from_millis(now.saturating_sub(heard.parse().unwrap_or(0)));
        let json = versioned.split_once(' ').filter(|(version, _)| *version == VERSION);
        match json.and_then(|(_, json)| serde_json::from_str(json).ok()) {
            Some(heartbeat) if silence < ONE_HOUR => members.push(Member::new(id, silence, heartbeat)),
            None if silence < QUIET_AFTER => unknown += 1,
            _ => {}
        }
    }
    (members, unknown)
}
