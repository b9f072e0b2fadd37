//! Choosing the state folder, and opening it.

use std::{path::Path, sync::Arc};

use tracing::{info, warn};

use crate::{
    server::settings::{Endpoint, Settings, StateDir},
    storage::{StateFolder, StateFolderError},
    store::StoreConfig,
};

/// How many processes may have the same default folder at once.
const MAX_TWINS: usize = 64;

/// Also tells the store's configuration of the folder, or of its lack.
pub fn open_folder(settings: &Settings, store: &mut StoreConfig) -> anyhow::Result<Option<Arc<StateFolder>>> {
    let choice = settings.store.state_dir.clone().unwrap_or(StateDir::Default);
    let capabilities = store.capabilities();
    if !capabilities.shared_data {
        if matches!(choice, StateDir::Given(_)) {
            warn!("--state-dir is not used, since {} keeps the counters", capabilities.store);
        }
        return Ok(None);
    }
    let has_redis = !settings.store.is_memory();
    let opened = match &choice {
        StateDir::None => return Ok(None),
        StateDir::Given(path) => StateFolder::open(path),
        StateDir::Default => open_default(settings, has_redis),
    };
    let cause = match opened {
        Ok(folder) => {
            info!(folder = %folder.path().display(), "state folder");
            store.state_dir = Some(folder.path().to_owned());
            return Ok(Some(Arc::new(folder)));
        }
        Err(error @ StateFolderError::InUse(_)) => return Err(error.into()),
        Err(error) if choice != StateDir::Default => return Err(error.into()),
        Err(error) => error.to_string(),
    };
    if has_redis {
        info!(cause, "there is no state folder, so only Redis keeps overrides and usage");
    } else {
        warn!(
            cause,
            "there is no state folder, so a restart loses the counts; overrides and metering are refused"
        );
    }
    store.would_lose_data = !has_redis;
    Ok(None)
}

/// Where the address does not tell two processes apart, the later one gets a numbered folder within the default.
fn open_default(settings: &Settings, has_redis: bool) -> Result<StateFolder, StateFolderError> {
    let listen = &settings.listen;
    let path = StateDir::default_path(&settings.rules.rules, &listen.grpc).ok_or(StateFolderError::NoHome)?;
    let has_any_port = matches!(listen.grpc, Endpoint::Tcp(address) if address.port() == 0);
    let may_have_twin = has_any_port || listen.reuse_port || has_redis;
    match StateFolder::open(&path) {
        Err(StateFolderError::InUse(_)) if may_have_twin => {
            if !has_redis {
                warn!(folder = %path.display(), "another process has the default state folder, so this one lacks its state");
            }
            open_numbered(&path)
        }
        opened => opened,
    }
}

fn open_numbered(default: &Path) -> Result<StateFolder, StateFolderError> {
    let mut opened = (2..=MAX_TWINS).map(|number| StateFolder::open(&default.join(number.to_string())));
    let free = opened.find(|opened| !matches!(opened, Err(StateFolderError::InUse(_))));
    free.unwrap_or_else(|| Err(StateFolderError::InUse(default.to_owned())))
}
