//! The one place that knows which stores there are.

use std::{path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use super::{
    KeyLayout, MemoryStore, OnStoreError, RedisOptions, RedisScripts, RedisSetupProblem, RedisStore,
    RedisUrl, SharedStore, SharedStoreOptions, Store, Unavailable, UrlError,
    memcached::{MemcachedStore, MemcachedUrl, MemcachedUrlError},
    memory::{SavedStore, StateDirError},
    remote::PendingFile,
};
use crate::{
    engine::{Capabilities, budget::MemoryBudget, checks::Secret, clock::TimeSource},
    net::tls::TlsError,
};

/// A replay can afford to wait, and must not go on without its store.
const REPLAY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum StoreUrl {
    Memory,
    Redis(RedisUrl),
    Memcached(MemcachedUrl),
}

#[derive(Debug, thiserror::Error)]
pub enum StoreUrlError {
    #[error(transparent)]
    Redis(#[from] UrlError),
    #[error(transparent)]
    Memcached(#[from] MemcachedUrlError),
}

impl StoreUrl {
    /// What this store can do, without connecting to it. `layout` is that of the keys in Redis.
    pub fn capabilities(&self, layout: KeyLayout) -> Capabilities {
        match self {
            Self::Memory => Capabilities::ALL,
            Self::Redis(_) => {
                Capabilities { store: "Redis", go_keys: layout == KeyLayout::Go, ..Capabilities::ALL }
            }
            Self::Memcached(_) => Capabilities {
                store: "memcached",
                any_limit: false,
                shared_data: false,
                go_keys: true,
                ..Capabilities::ALL
            },
        }
    }
}

impl FromStr for StoreUrl {
    type Err = StoreUrlError;

    fn from_str(text: &str) -> Result<Self, StoreUrlError> {
        if text.trim().eq_ignore_ascii_case("memory") {
            Ok(Self::Memory)
        } else if text.trim().to_ascii_lowercase().starts_with("memcache") {
            Ok(Self::Memcached(text.parse()?))
        } else {
            Ok(Self::Redis(text.parse()?))
        }
    }
}

#[derive(Clone)]
pub struct StoreConfig {
    pub url: StoreUrl,
    pub max_counters: usize,
    /// For the counters, and for all else that grows with the number of callers.
    pub budget: MemoryBudget,
    pub state_dir: Option<PathBuf>,
    /// As in [`Capabilities`].
    pub would_lose_data: bool,
    pub fallback: SharedStoreOptions,
    pub redis: RedisOptions,
    /// Start empty, share no key with a running service, and never decide without the store.
    pub for_replay: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    StateDir(#[from] StateDirError),
    #[error(transparent)]
    Redis(#[from] RedisSetupProblem),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("a replay cannot use memcached; use --store memory")]
    ReplayOnMemcached,
    #[error("{0}: {1}")]
    Unreachable(Unavailable, String),
}

impl StoreConfig {
    /// Whether opening it gives data other than counters a place that outlives the process.
    pub fn has_storage(&self) -> bool {
        match self.url {
            StoreUrl::Memory => self.state_dir.is_some(),
            StoreUrl::Redis(_) => true,
            StoreUrl::Memcached(_) => false,
        }
    }

    pub fn capabilities(&self) -> Capabilities {
        Capabilities { would_lose_data: self.would_lose_data, ..self.url.capabilities(self.redis.layout) }
    }
}

/// Gives the store and, if it is a Redis, the way to run other scripts there. The caller has locked `state_dir`.
pub async fn open(config: &StoreConfig) -> Result<(Arc<dyn Store>, Option<RedisScripts>), OpenError> {
    let memory_with =
        |secret| MemoryStore::new(secret, config.max_counters, &config.budget, TimeSource::default());
    let memory = || memory_with(Secret::random());
    let state_dir = config.state_dir.as_ref().filter(|_| !config.for_replay);
    let mut fallback = config.fallback.clone();
    if config.for_replay {
        fallback.timeout = fallback.timeout.max(REPLAY_TIMEOUT);
        fallback.sync_interval = None;
        (fallback.on_store_error, fallback.wait_at_start) = (OnStoreError::Error, fallback.timeout);
    }
    let (store, scripts): (Arc<dyn Store>, _) = match (&config.url, state_dir) {
        (StoreUrl::Memory, None) => (Arc::new(memory()), None),
        (StoreUrl::Memory, Some(folder)) => {
            (Arc::new(SavedStore::open(folder, config.max_counters, &config.budget)?), None)
        }
        (StoreUrl::Memcached(_), _) if config.for_replay => return Err(OpenError::ReplayOnMemcached),
        (StoreUrl::Memcached(url), _) => {
            let memcached = MemcachedStore::start(url, fallback.store_timeout(), TimeSource::default())?;
            (Arc::new(SharedStore::start(memcached, memory(), fallback).await), None)
        }
        (StoreUrl::Redis(url), _) => {
            let options = RedisOptions { scratch: config.for_replay, ..config.redis.clone() };
            let redis = RedisStore::start(url, &options, fallback.store_timeout(), TimeSource::default())?;
            let scripts = redis.scripts();
            let file = state_dir.map(|folder| PendingFile::open(folder)).transpose()?;
            let memory = file.as_ref().and_then(PendingFile::secret).map_or_else(memory, memory_with);
            let copy = file.map(|file| Arc::new(file) as _);
            (Arc::new(SharedStore::start_keeping(redis, memory, fallback, copy).await), Some(scripts))
        }
    };
    match store.status() {
        status if config.for_replay && status.trouble.is_some() => Err(OpenError::Unreachable(
            Unavailable { store: status.title },
            status.trouble.unwrap_or_default(),
        )),
        _ => Ok((store, scripts)),
    }
}
