//! Starting and stopping the records of usage.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;
use tracing::error;

use crate::{
    server::{decider::Decider, settings::UsageSettings, telemetry::Metrics, usage::UsageMeter},
    storage::Storage,
};

const TIME_TO_FLUSH: Duration = Duration::from_secs(10);

pub fn open(
    settings: &UsageSettings,
    storage: &Storage,
    decider: &Decider,
    metrics: &Metrics,
) -> anyhow::Result<Arc<UsageMeter>> {
    UsageMeter::open(settings, storage, metrics).inspect(|meter| decider.use_meter(meter.clone()))
}

pub async fn finish(meter: &UsageMeter) {
    if timeout(TIME_TO_FLUSH, meter.flush()).await != Ok(true) {
        error!("the last hits could not be stored, so they are missing from the records of usage");
    }
}
