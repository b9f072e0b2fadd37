//! What all replicas have seen. Each publishes a summary to Redis, and any of them can read the others'.

mod callers;
mod headcount;
mod members;
mod plot;
mod publisher;
mod redis;
mod section;
mod this_replica;
mod traffic;

use std::{marker::PhantomData, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout_at};

pub use self::{
    callers::{
        CallerView, RefusedCaller, RefusedSection, UnmatchedDescriptor, UnmatchedGroup, UnmatchedReason,
        UnmatchedSection,
    },
    members::{Heartbeat, Member, MemberState, StoreHealth},
    plot::Plot,
    section::{ReloadSection, Section, StatusSection},
    this_replica::ThisReplica,
    traffic::{LimitKey, LimitSection, LimitTraffic},
};
use self::{headcount::Headcount, publisher::Publisher, redis::RedisFleet};
use crate::{net::Backoff, storage::Storage};

/// A view waits no longer for Redis, whatever `--redis-timeout` is.
const READ_TIMEOUT: Duration = Duration::from_secs(2);
const READS_AT_ONCE: usize = 16;
/// For every eight replicas, since the list grows with them.
const COUNT_INTERVAL: Duration = Duration::from_millis(750);
/// While the list cannot be read, as by a user who may run no scripts.
const WHILE_UNREADABLE: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(24));

const UNREADABLE: &str =
    "only this replica is shown, because Redis does not answer or does not let us run scripts";

pub struct Fleet {
    pub this: Arc<ThisReplica>,
    shared: Option<(Arc<RedisFleet>, Publisher)>,
    headcount: Mutex<Headcount>,
}

pub enum Scope {
    This,
    All,
    Named(String),
}

#[derive(Debug, thiserror::Error)]
pub enum ScopeError {
    #[error("no replica has this name, or it has stopped; `ratelimitd replicas` lists them")]
    Unknown,
    #[error("other replicas cannot be shown, because Redis does not answer or does not let us run scripts")]
    Unreadable,
}

/// How much of the fleet an answer shows.
#[derive(Default, Serialize, Deserialize)]
pub struct Coverage {
    /// The running replicas that it has figures of.
    pub replicas: usize,
    pub partial: bool,
    pub warning: Option<String>,
}

impl Coverage {
    fn mark_partial(&mut self, cause: String) {
        self.partial = true;
        self.warning.get_or_insert(cause);
    }

    fn leave_out(&mut self, member: &Member) {
        self.mark_partial(format!("the figures of {} cannot be read, and are left out", member.name));
    }

    fn of(members: &[Member]) -> Self {
        let count = |state| members.iter().filter(|member| member.state == state).count();
        let mut coverage = Self { replicas: count(MemberState::Running), ..Self::default() };
        if let Some(quiet) = members.iter().find(|member| member.state == MemberState::Quiet) {
            coverage.mark_partial(match count(MemberState::Quiet) - 1 {
                0 => format!("{} has gone quiet, so its latest figures are missing", quiet.name),
                more => format!(
                    "{} and {more} more have gone quiet, so their latest figures are missing",
                    quiet.name
                ),
            });
        }
        coverage
    }
}

/// One section of the summaries in a scope. Those of other replicas are unpacked one at a time.
pub struct Sections<S> {
    /// This replica's name, if it is in the scope.
    pub this: Option<String>,
    others: Vec<(Member, Bytes)>,
    /// `None` if no scope was asked for.
    coverage: Option<Coverage>,
    section: PhantomData<fn() -> S>,
}

impl<S: Section> Sections<S> {
    pub fn read_others(self, mut take: impl FnMut(&Member, S)) -> Option<Coverage> {
        let mut coverage = self.coverage?;
        for (member, packed) in &self.others {
            match section::unpack(packed) {
                Some(section) => take(member, section),
                None if member.state == MemberState::Running => {
                    coverage.replicas -= 1;
                    coverage.leave_out(member);
                }
                None => {}
            }
        }
        Some(coverage)
    }
}

impl Fleet {
    pub fn new(this: ThisReplica, storage: &Storage) -> Arc<Self> {
        let this = Arc::new(this);
        let shared = if let Some(scripts) = &storage.redis {
            let redis = Arc::new(RedisFleet::new(scripts.clone()));
            Some((redis.clone(), Publisher::new(this.clone(), redis)))
        } else {
            None
        };
        Arc::new(Self { this, shared, headcount: Mutex::default() })
    }

    /// Publishes this replica's summary, for good.
    pub async fn keep_publishing(self: Arc<Self>) {
        match &self.shared {
            Some((redis, publisher)) => {
                tokio::join!(publisher.keep_publishing(), self.keep_counting(redis));
            }
            None => std::future::pending().await,
        }
    }

    /// Keeps the store told of how many replicas are serving.
    async fn keep_counting(&self, redis: &RedisFleet) {
        let store = self.this.decider.store();
        let mut refusals = 0_u32;
        loop {
            let mut pause = COUNT_INTERVAL;
            if let Some((members, _)) = redis.list().await {
                self.count(&members, true);
                pause *= 1 + members.len() as u32 / 8;
                refusals = 0;
            } else if store.status().trouble.is_none() {
                refusals = refusals.saturating_add(1);
                pause = WHILE_UNREADABLE.pause_after(refusals);
            }
            sleep(pause).await;
        }
    }

    /// Tells the others that this replica has stopped, and not gone quiet.
    pub async fn leave(&self) {
        if let Some((_, publisher)) = &self.shared {
            publisher.leave().await;
        }
    }

    /// All that were heard from in the last hour, by name. This one is always among them.
    pub async fn members(&self) -> (Vec<Member>, Coverage) {
        let listed = self.list(Instant::now() + READ_TIMEOUT).await;
        let is_readable = listed.is_some();
        let (listed, unreadable) = listed.unwrap_or_default();
        let members = members::resolve(&self.this, listed);
        let mut coverage = Coverage::of(&members);
        if !is_readable {
            coverage.mark_partial(UNREADABLE.to_owned());
        } else if unreadable > 0 {
            coverage.mark_partial("replicas of a later release are left out; ask one of them".to_owned());
        } else if self.shared.as_ref().is_some_and(|(_, publisher)| publisher.is_failing()) {
            coverage.mark_partial(
                "Redis does not take this replica's summary, so others may be missing too".to_owned(),
            );
        }
        (members, coverage)
    }

    async fn list(&self, deadline: Instant) -> Option<redis::Listed> {
        let Some((redis, _)) = &self.shared else { return Some(Default::default()) };
        timeout_at(deadline, redis.list()).await.ok()?.inspect(|(members, _)| self.count(members, false))
    }

    /// Only the regular lists count against a replica that they do not show, since others may come at any rate.
    fn count(&self, members: &[Member], is_regular: bool) {
        let mut headcount = self.headcount.lock();
        if is_regular {
            headcount.age();
        }
        self.this.decider.store().note_replicas(headcount.take_list(members, &self.this.id));
    }

    pub async fn sections<S: Section>(&self, scope: Scope) -> Result<Sections<S>, ScopeError> {
        let only_this = |coverage| Sections {
            this: Some(self.this.name.clone()),
            others: Vec::new(),
            coverage,
            section: PhantomData,
        };
        let deadline = Instant::now() + READ_TIMEOUT;
        let (members, coverage) = match scope {
            Scope::This => return Ok(only_this(None)),
            Scope::All => self.members().await,
            Scope::Named(name) if name == self.this.name => {
                return Ok(only_this(Some(Coverage { replicas: 1, ..Coverage::default() })));
            }
            Scope::Named(name) => {
                let (listed, _) = self.list(deadline).await.ok_or(ScopeError::Unreadable)?;
                let mut members = members::resolve(&self.this, listed);
                members.retain(|member| member.name == name && member.state != MemberState::Stopped);
                let mut coverage = Coverage::of(&members);
                if members.first().ok_or(ScopeError::Unknown)?.heartbeat.rules_hash
                    != self.this.reloads.rules_hash()
                {
                    coverage.warning.get_or_insert(format!(
                        "{name} has other rules than the replica that answers, whose limits are shown"
                    ));
                }
                (members, coverage)
            }
        };
        let this = members.iter().find(|member| member.is_this).map(|member| member.name.clone());
        let wanted = members.into_iter().filter(|member| !member.is_this && member.silence <= S::COVERS);
        let reads = stream::iter(wanted).map(|member| async move {
            let read = async { self.shared.as_ref()?.0.read(&member, S::NAME).await };
            let packed = timeout_at(deadline, read).await.ok().flatten();
            (member, packed.unwrap_or_default())
        });
        let others = reads.buffered(READS_AT_ONCE).collect().await;
        Ok(Sections { this, others, coverage: Some(coverage), section: PhantomData })
    }
}
