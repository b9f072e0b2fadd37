//! Who is in the fleet, and what each replica says of itself.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ThisReplica, plot::round};
use crate::{
    engine::clock,
    server::{status::activity::RatePoint, version::version},
};

/// Three summaries in a row are missing.
pub(super) const QUIET_AFTER: Duration = Duration::from_secs(10);

/// By then its traffic has left the plots.
const GONE_AFTER: Duration = Duration::from_secs(5 * 60);

const MAX_TROUBLE_CHARS: usize = 300;
const MAX_BROKEN_DOMAINS: usize = 50;

/// A stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Heartbeat {
    pub name: String,
    pub version: String,
    pub started_at: Timestamp,
    pub has_stopped: bool,
    pub rules_hash: String,
    pub rules: usize,
    pub loaded_at: Option<Timestamp>,
    pub reload_failed: bool,
    /// The first few.
    #[serde(default)]
    pub broken_domains: Vec<String>,
    pub store: StoreHealth,
    pub per_second: RatePoint,
    /// By each section's name, a number that changes when the section does.
    pub sections: BTreeMap<String, u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoreHealth {
    pub kind: String,
    pub trouble: Option<String>,
}

#[derive(Clone)]
pub struct Member {
    pub(super) id: String,
    /// No other has it, unless one of them has stopped.
    pub name: String,
    pub is_this: bool,
    pub state: MemberState,
    /// Since its last summary, by Redis's clock.
    pub silence: Duration,
    pub heartbeat: Heartbeat,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MemberState {
    Running,
    Quiet,
    /// It is not listed, but whom it refused and what it reloaded still show.
    Stopped,
}

impl ThisReplica {
    pub fn heartbeat(&self) -> Heartbeat {
        let store = self.decider.store().status();
        let reload = self.reloads.last();
        let trouble = store.trouble.map(|trouble| trouble.chars().take(MAX_TROUBLE_CHARS).collect());
        let broken = reload.broken.iter().take(MAX_BROKEN_DOMAINS);
        Heartbeat {
            name: self.name.clone(),
            version: version().to_owned(),
            started_at: self.started_at,
            has_stopped: false,
            rules_hash: self.reloads.rules_hash(),
            rules: self.decider.rules().rules().len(),
            loaded_at: reload.loaded_at,
            reload_failed: reload.failed_at.is_some(),
            broken_domains: broken.map(|it| it.domain.chars().take(MAX_TROUBLE_CHARS).collect()).collect(),
            store: StoreHealth { kind: store.kind.to_owned(), trouble },
            per_second: round(self.activity.call_rates()),
            sections: BTreeMap::new(),
        }
    }
}

impl Member {
    pub(super) fn new(id: String, silence: Duration, heartbeat: Heartbeat) -> Self {
        let state = match silence {
            _ if heartbeat.has_stopped || silence > GONE_AFTER => MemberState::Stopped,
            _ if silence > QUIET_AFTER => MemberState::Quiet,
            _ => MemberState::Running,
        };
        Self { id, name: heartbeat.name.clone(), is_this: false, state, silence, heartbeat }
    }
}

/// Puts this replica, as it is now, in place of its summary, and tells apart those that share a name.
pub(super) fn resolve(this: &ThisReplica, mut members: Vec<Member>) -> Vec<Member> {
    members.retain(|member| member.id != this.id);
    members.push(Member { is_this: true, ..Member::new(this.id.clone(), Duration::ZERO, this.heartbeat()) });
    let mut latest_starts = HashMap::new();
    for Member { name, heartbeat, .. } in &members {
        let latest = latest_starts.entry(name.clone()).or_insert(heartbeat.started_at);
        *latest = heartbeat.started_at.max(*latest);
    }
    let now = clock::wall().to_timestamp();
    // One that crashed and was started again is not missed.
    for member in members.iter_mut().filter(|member| member.state == MemberState::Quiet) {
        let latest = latest_starts[&member.name];
        let since_latest = Duration::try_from(now.duration_since(latest)).unwrap_or_default();
        if member.heartbeat.started_at < latest && since_latest < member.silence + QUIET_AFTER {
            member.state = MemberState::Stopped;
        }
    }
    let mut name_counts = HashMap::<_, usize>::new();
    for member in members.iter().filter(|member| member.state != MemberState::Stopped) {
        *name_counts.entry(member.name.clone()).or_default() += 1;
    }
    for member in members.iter_mut().filter(|it| !it.is_this && name_counts.get(&it.name) > Some(&1)) {
        member.name = format!("{}-{}", member.name, member.id.chars().take(6).collect::<String>());
    }
    members.sort_by(|a, b| a.name.cmp(&b.name));
    members
}
