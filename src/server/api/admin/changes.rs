//! `/api/changes`: reloads, writes of overrides and resets, newest first.

use std::{cmp::Reverse, collections::HashMap, sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    extract::{Query, State, rejection::QueryRejection},
};
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use tokio::{task::spawn_blocking, time::timeout};

use super::{
    guard::TokenName,
    replica::{ListQuery, Replica},
};
use crate::{
    engine::clock::Moment,
    server::{
        status::{
            changes::{Change, ChangeSource},
            fleet::{Coverage, ReloadSection, Section},
        },
        transport::error::HttpError,
    },
};

const DEFAULT_TOP: usize = 50;
const MAX_TOP: usize = 500;

/// Kubernetes takes a minute or two to bring a changed ConfigMap to every pod.
const SAME_RELOAD_WITHIN: SignedDuration = SignedDuration::from_mins(5);

const WRITES_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub struct ChangeList {
    pub changes: Vec<Change>,
    pub warning: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<Coverage>,
}

/// The changes of several replicas, with the same reload as one change.
#[derive(Default)]
struct ChangeSum {
    /// By the hashes before and after or, if they failed, by their errors.
    reloads: HashMap<Vec<String>, Vec<Change>>,
    resets: Vec<Change>,
}

impl ChangeSum {
    fn add(&mut self, replica: &str, section: ReloadSection) {
        self.resets.extend(section.resets);
        for mut new in section.reloads.into_iter().chain(section.failed_reloads) {
            let (identity, replicas) = match &mut new.source {
                ChangeSource::Reload { previous_hash, rules_hash, replicas, .. } => {
                    (vec![previous_hash.clone(), rules_hash.clone()], replicas)
                }
                ChangeSource::FailedReload { domain, replicas } => {
                    (domain.iter().chain(&new.details).cloned().collect(), replicas)
                }
                _ => continue,
            };
            *replicas = vec![replica.to_owned()];
            let alike = self.reloads.entry(identity).or_default();
            let open = alike.iter_mut().filter_map(|Change { time, source, .. }| match source {
                ChangeSource::Reload { replicas, .. } | ChangeSource::FailedReload { replicas, .. }
                    if !replicas.iter().any(|name| name == replica) =>
                {
                    Some((time.duration_since(new.time).abs(), time, replicas))
                }
                _ => None,
            });
            match open.min_by_key(|(apart, ..)| *apart).filter(|(apart, ..)| *apart <= SAME_RELOAD_WITHIN) {
                Some((_, time, replicas)) => {
                    *time = new.time.min(*time);
                    replicas.push(replica.to_owned());
                    replicas.sort_unstable();
                }
                None => alike.push(new),
            }
        }
    }
}

pub(super) async fn list(
    State(replica): State<Arc<Replica>>,
    Extension(token): Extension<TokenName>,
    query: Result<Query<ListQuery>, QueryRejection>,
) -> Result<Json<ChangeList>, HttpError> {
    let listing = ListQuery::read(query, token)?;
    let confinement = listing.token.confinement.clone();
    let top = Some(listing.top.unwrap_or(DEFAULT_TOP)).filter(|top| *top <= MAX_TOP);
    let top = top.ok_or_else(|| HttpError::bad_request(format!("`top` is {MAX_TOP} at most")))?;
    let writes = timeout(WRITES_TIMEOUT, replica.overrides.writes(&confinement, Moment(u64::MAX), top));
    let (sections, writes) = tokio::join!(replica.sections::<ReloadSection>(&listing), writes);
    let sections = sections?;
    let writes = writes.ok().and_then(Result::ok);
    let warning =
        writes.is_none().then(|| "the writes of overrides cannot be read now, and are left out".to_owned());
    let made = spawn_blocking(move || {
        let mut sum = ChangeSum::default();
        if let Some(name) = &sections.this {
            sum.add(name, ReloadSection::of(&replica.fleet.this, usize::MAX));
        }
        let fleet = sections.read_others(|member, section| sum.add(&member.name, section));
        let writes = writes.into_iter().flatten().map(Change::from);
        let all = sum.reloads.into_values().flatten().chain(sum.resets).chain(writes);
        let mut changes: Vec<_> = all.filter_map(|change| change.within(&confinement)).collect();
        changes.sort_by_key(|change| Reverse(change.time));
        changes.truncate(top);
        Json(ChangeList { changes, warning, fleet })
    });
    made.await.map_err(HttpError::from)
}
