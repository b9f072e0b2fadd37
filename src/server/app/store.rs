//! The counter store's work in the background, and on the way out.

use std::{io, sync::Arc, time::Duration};

use anyhow::Context;
use tokio::{
    task::{JoinError, spawn_blocking},
    time::{MissedTickBehavior, sleep, timeout_at},
};
use tracing::warn;

use crate::{
    server::{
        api::{Health, HealthCondition},
        settings::StoreSettings,
        tasks::{Stage, Tasks},
        telemetry::{self, Metrics},
    },
    store::{self, Store, StoreStatus},
};

const DEATH_POLL: Duration = Duration::from_millis(500);

pub async fn start(
    settings: &StoreSettings,
    store: &Arc<dyn Store>,
    health: &Health,
    metrics: &Metrics,
    tasks: &Tasks,
) {
    telemetry::store::register(store, metrics);
    tasks.adopt(death_in(store.clone()));
    tasks.spawn("sweeper", store::keep_sweeping(store.clone()));
    if store.status().saves.is_some() {
        tasks.spawn("snapshots", keep_saving(store.clone(), settings.snapshot_interval));
    }

    let closing = store.clone();
    tasks.on_finish(Stage::Send, "write-back", move |deadline| async move {
        let closed = timeout_at(deadline, closing.close()).await.ok().and_then(Result::ok);
        let StoreStatus { title, saves, .. } = closing.status();
        if closed.is_none() && saves.is_some() {
            warn!(
                "some hits were not written back to {title}; the state folder keeps them for the next start"
            );
            return Ok(());
        }
        closed.with_context(|| format!("some hits were not written back to {title} before the stop"))
    });
    let saving = store.clone();
    tasks.on_finish(Stage::Save, "snapshots", move |_| async move {
        save(saving)
            .await?
            .context("the counters could not be saved, so hits since the last snapshot are lost")
    });

    if settings.health_needs_store {
        report_health(&**store, health).await;
        tasks.spawn("the store's health", keep_reporting_health(store.clone(), health.clone()));
    }
}

/// Ends with the name of one of the store's own tasks, once it has died.
async fn death_in(store: Arc<dyn Store>) -> &'static str {
    loop {
        sleep(DEATH_POLL).await;
        if let Some(name) = store.dead_task() {
            return name;
        }
    }
}

/// Ends only if a save panics. The store logs those that fail.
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

async fn keep_reporting_health(store: Arc<dyn Store>, health: Health) {
    loop {
        // Asked for first, so that no change is missed while the last one is reported.
        let changed = store.status_changed();
        report_health(&*store, &health).await;
        changed.await;
    }
}

async fn report_health(store: &dyn Store, health: &Health) {
    health.set(HealthCondition::HasStore, !store.status().is_down).await;
}
