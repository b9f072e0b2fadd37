//! Where the service keeps its overrides.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tracing::{error, info, warn};

use super::{
    Completeness, Precondition, RedisOverrides,
    copy::OverrideCopy,
    file::{OverrideFile, OverridesToMove},
};
use crate::{
    engine::{
        clock::Moment,
        confinement::Confinement,
        overrides::{OverrideCause, OverrideChange, OverrideTable, OverrideWrite},
    },
    net::Backoff,
    storage::Storage,
    store::RedisScripts,
};

const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

/// A read waits no longer for Redis, whatever `--redis-timeout` is.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(5);

/// While the record of writes is searched for some domains.
const WRITES_AT_ONCE: usize = 500;

/// The copy is written no more often, so that a large import does not keep the disk busy.
const COPY_PAUSE: Duration = Duration::from_millis(100);
const WHILE_FAILING: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));

/// Clones share everything.
#[derive(Clone)]
pub enum OverrideStorage {
    Redis(Arc<InRedis>),
    Local { file: Arc<Mutex<OverrideFile>>, is_durable: bool },
}

pub struct InRedis {
    sync: RedisOverrides,
    /// Locked for a whole save, so that none overtakes another.
    copy: Option<Mutex<OverrideCopy>>,
    /// What the folder held before there was a Redis, until Redis has it.
    to_move: Mutex<Option<OverridesToMove>>,
}

impl OverrideStorage {
    /// Fills the table from the folder, and from Redis unless that is down.
    pub async fn load(storage: &Storage, table: Arc<OverrideTable>) -> anyhow::Result<Self> {
        if let Some(redis) = &storage.redis {
            return Ok(Self::Redis(InRedis::load(storage, redis, table).await?));
        }
        let file = Mutex::new(OverrideFile::load(storage, table)?).into();
        Ok(Self::Local { file, is_durable: storage.is_durable() })
    }

    /// Whether what is written outlives the process.
    pub fn is_durable(&self) -> bool {
        !matches!(self, Self::Local { is_durable: false, .. })
    }

    /// False while this replica may lack changes that others have made.
    pub fn is_current(&self) -> bool {
        if let Self::Redis(redis) = self { redis.sync.is_current() } else { true }
    }

    pub fn completeness(&self) -> watch::Receiver<Completeness> {
        match self {
            Self::Redis(redis) => redis.sync.completeness(),
            Self::Local { .. } => watch::channel(Completeness::Complete).1,
        }
    }

    /// Takes every write that any replica has acknowledged so far. False if Redis does not answer.
    pub async fn refresh(&self) -> bool {
        let Self::Redis(redis) = self else { return true };
        matches!(timeout(REFRESH_TIMEOUT, redis.sync.refresh()).await, Ok(Ok(())))
    }

    /// Takes other replicas' changes, keeps the copy, and removes what has ended, for good.
    pub async fn follow(self) {
        match self {
            Self::Redis(redis) => {
                tokio::join!(redis.sync.follow(), redis.keep_copying(), redis.keep_moving());
            }
            Self::Local { file, .. } => loop {
                sleep(EXPIRY_INTERVAL).await;
                if let Err(error) = on_file(&file, OverrideFile::expire).await {
                    warn!(%error, "overrides that have ended are not removed yet");
                }
            },
        }
    }

    /// Brings the copy in the folder up to date, if it can. Redis has the overrides either way.
    pub async fn save_copy(&self) {
        if let Self::Redis(redis) = self {
            let _ = redis.save_copy().await;
        }
    }

    /// Returns when each change was written, unless it had nothing to remove. `token` is its name, or empty.
    pub async fn write(
        &self,
        changes: Vec<OverrideChange>,
        token: String,
        precondition: Precondition,
    ) -> Result<Vec<Option<Moment>>, OverrideCause> {
        match self {
            Self::Redis(redis) => {
                let times = redis.sync.write_if(&changes, &token, &precondition).await?;
                // Before the answer, since a master that is being replaced loses what it has acknowledged.
                self.save_copy().await;
                Ok(times)
            }
            Self::Local { file, .. } => {
                on_file(file, move |file| file.write(&changes, Some(&token), &precondition)).await
            }
        }
    }

    /// The record of writes in the allowed domains, newest first.
    pub async fn writes(
        &self,
        confinement: &Confinement,
        mut before: Moment,
        most: usize,
    ) -> anyhow::Result<Vec<OverrideWrite>> {
        if !confinement.is_confined() {
            return self.all_writes(before, most).await;
        }
        let mut allowed = Vec::new();
        while allowed.len() < most {
            let writes = self.all_writes(before, WRITES_AT_ONCE).await?;
            let Some(oldest) = writes.last() else { break };
            before = Moment(oldest.time.as_microsecond().unsigned_abs());
            allowed.extend(writes.into_iter().filter_map(|write| within(confinement, write)));
        }
        allowed.truncate(most);
        Ok(allowed)
    }

    async fn all_writes(&self, before: Moment, most: usize) -> anyhow::Result<Vec<OverrideWrite>> {
        match self {
            Self::Redis(redis) => Ok(redis.sync.writes(before, most).await?),
            Self::Local { file, .. } => on_file(file, move |file| Ok(file.writes(before, most))).await?,
        }
    }
}

impl InRedis {
    async fn load(
        storage: &Storage,
        redis: &RedisScripts,
        table: Arc<OverrideTable>,
    ) -> anyhow::Result<Arc<Self>> {
        let load_copy = |_| OverrideCopy::load(storage, table.clone(), redis.name());
        let (copy, state) = storage.folder.as_ref().map(load_copy).transpose()?.unzip();
        let to_move = OverridesToMove::load(storage, &table)?;
        let sync = RedisOverrides::new(redis.clone(), table, state);
        let this = Arc::new(Self { sync, copy: copy.map(Mutex::new), to_move: Mutex::new(to_move) });
        this.try_to_move().await;
        this.sync.first_sync().await;
        Ok(this)
    }

    async fn keep_copying(self: &Arc<Self>) {
        let mut backoff = WHILE_FAILING;
        let mut is_failing = false;
        loop {
            self.sync.until_unsaved().await;
            let saved = self.save_copy().await;
            match &saved {
                Err(error) if !is_failing => {
                    error!(error = format!("{error:#}"), "cannot keep a copy of the overrides");
                }
                Ok(()) if is_failing => {
                    info!("a copy of the overrides is being kept again");
                    backoff.reset();
                }
                _ => {}
            }
            is_failing = saved.is_err();
            sleep(if is_failing { backoff.next_pause() } else { COPY_PAUSE }).await;
        }
    }

    async fn save_copy(self: &Arc<Self>) -> anyhow::Result<()> {
        let this = self.clone();
        let save = move || {
            let Some(copy) = this.copy.as_ref().map(Mutex::lock) else { return Ok(()) };
            let unsaved = this.sync.take_unsaved();
            if unsaved.is_empty() {
                return Ok(());
            }
            copy.save(&unsaved).inspect_err(|_| this.sync.return_unsaved(unsaved))
        };
        spawn_blocking(save).await?
    }

    async fn keep_moving(self: &Arc<Self>) {
        let mut backoff = WHILE_FAILING;
        while !self.try_to_move().await {
            backoff.wait().await;
        }
    }

    /// Returns whether nothing is left to move. A file that cannot be renamed is moved again at the next start,
    /// which changes nothing.
    async fn try_to_move(self: &Arc<Self>) -> bool {
        let Some(moving) = self.to_move.lock().take() else { return true };
        if self.sync.adopt(&moving.records, &moving.writes).await.is_err() {
            *self.to_move.lock() = Some(moving);
            return false;
        }
        info!(overrides = moving.records.len(), "the state folder's overrides have moved to Redis");
        let retired = async {
            self.save_copy().await?;
            moving.file.off_thread(|file| file.retire()).await
        };
        if let Err(error) = retired.await {
            warn!(
                error = format!("{error:#}"),
                "the file of the overrides that have moved stays where it is"
            );
        }
        true
    }
}

/// A write that moved an id to another domain is a removal in the first, and a new override in the second.
fn within(confinement: &Confinement, write: OverrideWrite) -> Option<OverrideWrite> {
    let is_allowed =
        |fields: &Value| fields["domain"].as_str().is_some_and(|domain| confinement.allows(domain));
    let old = write.old.filter(is_allowed);
    let new = write.new.filter(is_allowed);
    (old.is_some() || new.is_some()).then_some(OverrideWrite { old, new, ..write })
}

async fn on_file<T: Send + 'static>(
    file: &Arc<Mutex<OverrideFile>>,
    work: impl FnOnce(&mut OverrideFile) -> Result<T, OverrideCause> + Send + 'static,
) -> Result<T, OverrideCause> {
    let file = file.clone();
    let done = spawn_blocking(move || work(&mut file.lock()));
    done.await.map_err(|error| OverrideCause::File(error.into()))?
}
