//! The service's side of usage. `storage::usage` keeps the records.
//!
//! A `report` makes rows of those that a `period` asks for, with the limits that are `in_force` now. `events` hands
//! the thresholds that are reached to the queue.

mod events;
mod in_force;
mod period;
mod report;

use std::{sync::Arc, time::Duration};

use anyhow::bail;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::warn;

pub use self::{
    period::UsagePeriod,
    report::{UsageQuestion, UsageReport, UsageRow},
};
use crate::{
    server::{
        decider::Decider,
        queue::Queue,
        settings::UsageSettings,
        tasks::{Stage, Tasks},
        telemetry::Metrics,
    },
    storage::{
        Storage,
        usage::{Meter, MeterOptions},
    },
    store::{Store, StoreConfig},
};

/// What is left of the start's work then goes on beside the calls.
const TIME_TO_JOIN: Duration = Duration::from_secs(5);

/// With no hits to store, a stop does not wait long for Redis.
const TIME_TO_LEAVE: Duration = Duration::from_secs(3);

/// Fails if the state folder has a file of usage that cannot be read.
pub async fn open(
    settings: &UsageSettings,
    store_config: &StoreConfig,
    storage: &Storage,
    store: Arc<dyn Store>,
) -> anyhow::Result<Arc<Meter>> {
    let mut options = MeterOptions {
        retention: settings.usage_retention,
        max_records: settings.usage_max_records.into(),
        budget: store_config.budget.clone(),
        ..MeterOptions::named("replica")
    };
    if storage.redis.is_some() {
        options = options.on_redis(&store_config.fallback);
    }
    Ok(Arc::new(Meter::open(storage, store, options).await?))
}

/// Starts the meter's work, and says how it finishes. The rules must be in force.
pub async fn start(
    meter: &Arc<Meter>,
    decider: &'static Decider,
    queue: Option<Queue>,
    metrics: &Metrics,
    tasks: &Tasks,
) {
    register(meter, metrics);
    let sending = meter.clone();
    tasks.on_finish(Stage::Send, "usage", move |deadline| async move {
        if timeout_at(deadline, sending.send_the_rest()).await.is_ok() {
            return Ok(());
        }
        if sending.has_whole_journal() {
            bail!("the last hits could not be stored in the records of usage; the next start sends them");
        }
        bail!("the last hits could not be stored, so they are missing from the records of usage")
    });
    let saving = meter.clone();
    tasks.on_finish(Stage::Save, "usage", move |_| async move {
        saving.save().await;
        Ok(())
    });
    let leaving = meter.clone();
    tasks.on_finish(Stage::Leave, "usage", move |deadline| async move {
        if timeout_at(deadline.min(Instant::now() + TIME_TO_LEAVE), leaving.leave()).await.is_err() {
            warn!("the records of usage do not know that this replica has stopped, until its next start");
        }
        Ok(())
    });

    let is_metering = move || decider.rules().has_metered;
    let _ = timeout(TIME_TO_JOIN, meter.join(is_metering())).await;
    let running = meter.clone();
    tasks.spawn("usage", async move { running.run(is_metering).await });
    let moving = meter.clone();
    tasks.spawn("usage's upgrade", async move { moving.keep_moving_version_1().await });
    tasks.spawn("usage's anchors", in_force::keep_storing_moved_ends(meter.clone(), decider));
    if let Some(queue) = queue.filter(Queue::takes_events) {
        tasks.spawn("usage's events", events::keep_handing_over(meter.clone(), queue));
    }
}

fn register(meter: &Arc<Meter>, metrics: &Metrics) {
    let this = meter.clone();
    metrics.gauge("ratelimitd_usage_records", "Records of usage.", move || this.records());
    let this = meter.clone();
    let help = "Served hits that are in no record of usage.";
    metrics.counter("ratelimitd_usage_unmetered_hits", help, move || this.unmetered_hits());
    let this = meter.clone();
    let help = "1 while hits wait in this replica because their records cannot be written.";
    metrics.gauge("ratelimitd_usage_write_failing", help, move || this.is_failing().into());
}
