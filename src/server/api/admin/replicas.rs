//! `/api/replicas`: who is in the fleet, and which of them needs a look.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Extension, Json,
    extract::{Query, State, rejection::QueryRejection},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    confined,
    guard::TokenName,
    replica::{ListQuery, Replica},
    traffic::Split,
};
use crate::server::{
    status::fleet::{Coverage, Member, MemberState, StoreHealth},
    transport::error::HttpError,
};

#[derive(Serialize, Deserialize)]
pub struct ReplicaList {
    pub replicas: Vec<ReplicaRow>,
    pub fleet: Coverage,
}

#[derive(Serialize, Deserialize)]
pub struct ReplicaRow {
    pub name: String,
    /// Whether it is the one that answers.
    pub this: bool,
    pub version: String,
    pub rules_hash: String,
    pub rules: usize,
    pub store: StoreHealth,
    pub started_at: Timestamp,
    pub seen_seconds_ago: u64,
    pub per_second: Split<f32>,
    pub rules_differ: bool,
    pub degraded: bool,
    pub quiet: bool,
    #[serde(default)]
    pub broken_domains: Vec<String>,
    pub problems: Vec<String>,
}

pub(super) async fn list(
    State(replica): State<Arc<Replica>>,
    Extension(token): Extension<TokenName>,
    query: Result<Query<ListQuery>, QueryRejection>,
) -> Result<Json<ReplicaList>, HttpError> {
    let confinement = ListQuery::read(query, token)?.token.confinement;
    let (mut members, fleet) = replica.fleet.members().await;
    members.retain(|member| member.state != MemberState::Stopped);
    let rules = replica.decider.rules();
    members.iter_mut().for_each(|member| confined::heartbeat(&confinement, &rules, &mut member.heartbeat));
    let usual = usual_rules(&members);
    Ok(Json(ReplicaList { replicas: members.into_iter().map(|member| row(member, &usual)).collect(), fleet }))
}

/// The hash that most running replicas have or, of equals, the one that came last.
fn usual_rules(members: &[Member]) -> String {
    let mut votes = HashMap::new();
    for Member { heartbeat, .. } in members.iter().filter(|member| member.state == MemberState::Running) {
        let (count, since) = votes.entry(&heartbeat.rules_hash).or_insert((0, heartbeat.loaded_at));
        (*count, *since) = (*count + 1, heartbeat.loaded_at.min(*since));
    }
    votes
        .into_iter()
        .max_by_key(|(hash, vote)| (*vote, *hash))
        .map(|(hash, _)| hash.clone())
        .unwrap_or_default()
}

fn row(Member { name, is_this, state, silence, heartbeat, .. }: Member, usual_rules: &str) -> ReplicaRow {
    let quiet = state == MemberState::Quiet;
    let rules_differ = heartbeat.rules_hash != usual_rules;
    let problems = [
        quiet.then(|| {
            format!("it has been quiet for {} s, so it is down or cannot write to Redis", silence.as_secs())
        }),
        heartbeat.store.trouble.as_ref().map(|trouble| format!("it is degraded: {trouble}")),
        rules_differ.then(|| "its rules differ from those of the others".to_owned()),
        heartbeat.reload_failed.then(|| match heartbeat.broken_domains.join(", ") {
            none if none.is_empty() => "its last reload failed".to_owned(),
            names => format!("its last reload failed for {names}"),
        }),
    ];
    ReplicaRow {
        name,
        this: is_this,
        version: heartbeat.version,
        rules_hash: heartbeat.rules_hash,
        rules: heartbeat.rules,
        degraded: heartbeat.store.trouble.is_some(),
        store: heartbeat.store,
        started_at: heartbeat.started_at,
        seen_seconds_ago: silence.as_secs(),
        per_second: if quiet { [0.0; 3] } else { heartbeat.per_second }.into(),
        rules_differ,
        broken_domains: heartbeat.broken_domains,
        quiet,
        problems: problems.into_iter().flatten().collect(),
    }
}
