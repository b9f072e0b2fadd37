//! The store's work in the background.

use std::{io, sync::Arc, time::Duration};

use anyhow::Context;
use tokio::{
    task::{JoinError, JoinSet, spawn_blocking},
    time::MissedTickBehavior,
};

use crate::{
    server::{
        api::{Health, HealthCondition},
        settings::StoreSettings,
    },
    store,
    store::Store,
};

pub async fn start(
    settings: &StoreSettings,
    store: &Arc<dyn Store>,
    health: &Health,
    tasks: &mut JoinSet<()>,
) {
    tasks.spawn(store::keep_sweeping(store.clone()));
    if settings.state_dir.is_some() {
        tasks.spawn(keep_saving(store.clone(), settings.snapshot_interval));
    }
    let health = Some(health.clone()).filter(|_| settings.health_needs_store);
    report(&**store, health.as_ref()).await;
    tasks.spawn(follow(store.clone(), health));
}

async fn keep_saving(store: Arc<dyn Store>, interval: Duration) {
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        if save(store.clone()).await.is_err() {
            return;
        }
    }
}

async fn save(store: Arc<dyn Store>) -> Result<io::Result<()>, JoinError> {
    spawn_blocking(move || store.save()).await
}

pub async fn finish(store: &Arc<dyn Store>) -> anyhow::Result<()> {
    // It logs what it could not write back.
    let _ = store.close().await;
    save(store.clone())
        .await?
        .context("the counters could not be saved, so hits since the last snapshot are lost")
}

/// Ends, and so ends the process, if the store's own tasks die.
async fn follow(store: Arc<dyn Store>, health: Option<Health>) {
    while store.status_changed().await.is_ok() {
        report(&*store, health.as_ref()).await;
    }
}

async fn report(store: &dyn Store, health: Option<&Health>) {
    if let Some(health) = health {
        health.set(HealthCondition::HasStore, !store.status().is_down).await;
    }
}
