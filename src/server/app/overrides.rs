//! Loading the overrides, and keeping them current.

use tokio::task::JoinSet;
use tracing::{info, warn};

use crate::{
    server::{decider::Decider, telemetry::Metrics},
    storage::{Storage, overrides::OverrideStorage},
};

pub async fn start(
    storage: &Storage,
    decider: &'static Decider,
    metrics: &Metrics,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<OverrideStorage> {
    let table = decider.overrides();
    let storage = OverrideStorage::load(storage, table.clone()).await?;
    if !storage.is_current() {
        warn!("no override applies until Redis answers, and lets us run scripts");
    } else if !table.is_empty() {
        info!(overrides = table.count(), "overrides loaded");
    }
    metrics.gauge("ratelimitd_overrides", "Overrides that this replica holds.", || table.count() as u64);
    let shared = storage.clone();
    let help = "0 while this replica may lack the newest overrides.";
    metrics.gauge("ratelimitd_overrides_current", help, move || shared.is_current().into());
    tasks.spawn(storage.clone().follow());
    Ok(storage)
}
