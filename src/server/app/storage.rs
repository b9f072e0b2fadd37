//! Opening the state folder.

use std::sync::Arc;

use tracing::warn;

use crate::{storage::StateFolder, store::StoreConfig};

pub fn open_folder(store: &StoreConfig) -> anyhow::Result<Option<Arc<StateFolder>>> {
    let Some(path) = &store.state_dir else { return Ok(None) };
    let capabilities = store.capabilities();
    if !capabilities.shared_data {
        warn!("--state-dir is not used, since {} keeps the counters", capabilities.store);
        return Ok(None);
    }
    Ok(Some(Arc::new(StateFolder::open(path)?)))
}
