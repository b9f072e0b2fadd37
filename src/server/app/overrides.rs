//! Loading the overrides, and keeping them current.

use std::sync::Arc;

use tracing::{info, warn};

use crate::{
    engine::overrides::OverrideTable,
    server::{tasks::Tasks, telemetry::Metrics},
    storage::{Storage, overrides::OverrideStorage},
};

pub async fn start(
    storage: &Storage,
    table: &Arc<OverrideTable>,
    metrics: &Metrics,
    tasks: &Tasks,
) -> anyhow::Result<OverrideStorage> {
    let storage = OverrideStorage::load(storage, table.clone()).await?;
    if !storage.is_current() {
        warn!("no override applies until Redis answers, and lets us run scripts");
    } else if !table.is_empty() {
        info!(overrides = table.count(), "overrides loaded");
    }
    let table = table.clone();
    metrics.gauge("ratelimitd_overrides", "Overrides that this replica holds.", move || table.count() as u64);
    let shared = storage.clone();
    let help = "0 while this replica may lack the newest overrides.";
    metrics.gauge("ratelimitd_overrides_current", help, move || shared.is_current().into());
    tasks.spawn("overrides", storage.clone().follow());
    Ok(storage)
}
