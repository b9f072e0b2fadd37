//! Loading the overrides, and keeping them current.

use std::sync::Arc;

use futures_util::{FutureExt, future};
use tokio::sync::watch;
use tracing::{info, warn};

use crate::{
    engine::overrides::OverrideTable,
    server::{
        api::{Health, HealthCondition},
        settings::StoreSettings,
        tasks::{Stage, Tasks},
        telemetry::Metrics,
    },
    storage::{
        Storage,
        overrides::{Completeness, OverrideStorage},
    },
    store::SettingNames,
};

pub async fn start(
    storage: &Storage,
    table: &Arc<OverrideTable>,
    metrics: &Metrics,
    tasks: &Tasks,
) -> anyhow::Result<OverrideStorage> {
    let storage = OverrideStorage::load(storage, table.clone()).await?;
    if !storage.is_current() && table.is_empty() {
        warn!("no override applies until Redis answers, and lets us run scripts");
    }
    if !table.is_empty() {
        info!(overrides = table.count(), "overrides loaded");
    }
    let table = table.clone();
    metrics.gauge("ratelimitd_overrides", "Overrides that this replica holds.", move || table.count() as u64);
    let shared = storage.clone();
    let help = "0 while this replica may lack the newest overrides.";
    metrics.gauge("ratelimitd_overrides_current", help, move || shared.is_current().into());
    tasks.spawn("overrides", storage.clone().follow());
    let saving = storage.clone();
    tasks.on_finish(Stage::Save, "overrides", move |_| async move { saving.save_copy().map(Ok).await });
    Ok(storage)
}

/// Keeps a replica from being ready until it has the overrides.
pub struct Readiness {
    completeness: watch::Receiver<Completeness>,
    health: Health,
}

impl Readiness {
    /// With the Go service's variables nothing waits: its pods use the same check to ask whether they live.
    pub async fn hold(settings: &StoreSettings, storage: &OverrideStorage, health: &Health) -> Self {
        let completeness = match settings.names {
            SettingNames::Own => storage.completeness(),
            SettingNames::GoService => watch::channel(Completeness::Complete).1,
        };
        let is_complete = *completeness.borrow() == Completeness::Complete;
        health.set(HealthCondition::HasOverrides, is_complete).await;
        Self { completeness, health: health.clone() }
    }

    /// Calls `announce` when the replica is ready, or as soon as Redis has failed to answer. It never ends.
    pub async fn report(mut self, announce: impl FnOnce()) {
        let is_complete = self.wait_for(|state| state != Completeness::Awaited).await;
        if !is_complete {
            warn!(
                "this replica is not ready until it has the overrides from Redis; it answers calls meanwhile"
            );
        }
        announce();
        if !is_complete && self.wait_for(|state| state == Completeness::Complete).await {
            info!("this replica has the overrides now");
        }
        future::pending().await
    }

    /// Returns whether the replica then has the overrides, which its health checks are told.
    async fn wait_for(&mut self, is_wanted: fn(Completeness) -> bool) -> bool {
        let reached = self.completeness.wait_for(|state| is_wanted(*state)).await.map(|state| *state);
        let is_complete = matches!(reached, Ok(Completeness::Complete));
        self.health.set(HealthCondition::HasOverrides, is_complete).await;
        is_complete
    }
}
