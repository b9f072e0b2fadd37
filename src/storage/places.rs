//! The places in which one replica keeps data.

use std::sync::Arc;

use super::{FileFormat, StateFile, StateFolder};
use crate::store::RedisScripts;

/// Where data other than counters can outlive the process. Clones share everything. The default has no place.
#[derive(Clone, Default)]
pub struct Storage {
    /// This replica's own.
    pub folder: Option<Arc<StateFolder>>,
    /// Shared by all replicas.
    pub redis: Option<RedisScripts>,
}

impl Storage {
    /// Whether what is written outlives the process.
    pub fn is_durable(&self) -> bool {
        self.redis.is_some() || self.folder.is_some()
    }

    /// Opens a file of the state folder. Without a folder, the file is kept in memory. Open each file once.
    pub fn file(&self, format: &'static FileFormat) -> anyhow::Result<StateFile> {
        StateFile::open(self.folder.as_ref().map(|folder| folder.path()), format)
    }

    /// Whether the state folder has this file.
    pub fn has_file(&self, format: &FileFormat) -> bool {
        self.folder.as_ref().is_some_and(|folder| folder.path().join(format.name).exists())
    }
}
