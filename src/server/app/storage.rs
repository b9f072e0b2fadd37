//! Opening the state folder.

use std::sync::Arc;

use tracing::warn;

use crate::{storage::StateFolder, store::StoreConfig};

pub fn open_folder(store: &StoreConfig) -> anyhow::Result<Option<Arc<StateFolder>>> {
    let Some(path) = &store.state_dir else { return Ok(None) };
    if store.is_memcached() {
        warn!("--state-dir is not used, since memcached keeps the counters");
        return Ok(None);
    }
    Ok(Some(Arc::new(StateFolder::open(path)?)))
}
