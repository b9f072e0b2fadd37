//! Where the service keeps its overrides.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::{task::spawn_blocking, time::sleep};
use tracing::warn;

use super::{RedisOverrides, file::OverrideFile};
use crate::{
    engine::{
        clock::Moment,
        overrides::{OverrideCause, OverrideChange, OverrideTable, OverrideWrite},
    },
    storage::Storage,
};

const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

/// Clones share everything.
#[derive(Clone)]
pub enum OverrideStorage {
    Redis(Arc<RedisOverrides>),
    Local { file: Arc<Mutex<OverrideFile>>, is_durable: bool },
}

impl OverrideStorage {
    /// Fills the table, unless Redis is down.
    pub async fn load(storage: &Storage, table: Arc<OverrideTable>) -> anyhow::Result<Self> {
        if let Some(redis) = &storage.redis {
            return Ok(Self::Redis(RedisOverrides::load(redis.clone(), table).await.into()));
        }
        let file = OverrideFile::load(storage, table)?;
        Ok(Self::Local { file: Mutex::new(file).into(), is_durable: storage.is_durable() })
    }

    /// Whether what is written outlives the process.
    pub fn is_durable(&self) -> bool {
        !matches!(self, Self::Local { is_durable: false, .. })
    }

    /// False while this replica may lack changes that others have made.
    pub fn is_current(&self) -> bool {
        if let Self::Redis(redis) = self { redis.is_current() } else { true }
    }

    /// Takes other replicas' changes, and removes what has ended, for good.
    pub async fn follow(self) {
        match self {
            Self::Redis(redis) => redis.follow().await,
            Self::Local { file, .. } => loop {
                sleep(EXPIRY_INTERVAL).await;
                if let Err(error) = on_file(&file, OverrideFile::expire).await {
                    warn!(%error, "overrides that have ended are not removed yet");
                }
            },
        }
    }

    /// Returns, for each change, whether it changed anything. `token` is its name, or empty.
    pub async fn write(
        &self,
        changes: Vec<OverrideChange>,
        token: String,
    ) -> Result<Vec<bool>, OverrideCause> {
        match self {
            Self::Redis(redis) => redis.write(&changes, &token).await,
            Self::Local { file, .. } => on_file(file, move |file| file.write(&changes, Some(&token))).await,
        }
    }

    /// The record of writes, newest first.
    pub async fn writes(&self, before: Moment, most: usize) -> anyhow::Result<Vec<OverrideWrite>> {
        match self {
            Self::Redis(redis) => Ok(redis.writes(before, most).await?),
            Self::Local { file, .. } => on_file(file, move |file| Ok(file.writes(before, most))).await?,
        }
    }
}

async fn on_file<T: Send + 'static>(
    file: &Arc<Mutex<OverrideFile>>,
    work: impl FnOnce(&mut OverrideFile) -> Result<T, OverrideCause> + Send + 'static,
) -> Result<T, OverrideCause> {
    let file = file.clone();
    let done = spawn_blocking(move || work(&mut file.lock().unwrap_or_else(PoisonError::into_inner)));
    done.await.map_err(|error| OverrideCause::File(error.into()))?
}
