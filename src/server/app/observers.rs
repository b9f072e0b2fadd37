//! Optional features that watch decisions for telemetry.

use std::sync::Arc;

use futures_util::FutureExt;

use crate::server::{
    decider::Observer,
    go_compat::stats::{CompatStats, Statsd},
    settings::Settings,
    status::activity::Activity,
    tasks::{Stage, Tasks},
    telemetry::{Metrics, traces::Traces},
};

pub struct Observers {
    /// Those that are on.
    pub list: Vec<Arc<dyn Observer>>,
    pub activity: Arc<Activity>,
    pub stats: Option<Arc<CompatStats>>,
}

impl Observers {
    /// On the way out they send what is left. A receiver that is down gets only a moment, and fails no stop.
    pub fn start(settings: &Settings, metrics: &Metrics, tasks: &Tasks) -> anyhow::Result<Self> {
        let Settings { telemetry, decision, .. } = settings;
        let activity = Activity::new();
        let mut list: Vec<Arc<dyn Observer>> = vec![activity.clone()];
        let mut stats = None;
        if telemetry.compat_metrics || telemetry.statsd.is_some() {
            let counted = CompatStats::new(telemetry, decision.near_limit_ratio, metrics);
            if let Some(server) = &telemetry.statsd {
                let statsd = Statsd::start(server, telemetry, &counted)?;
                tasks.on_finish(Stage::Leave, "StatsD", |_| statsd.finish().map(|_| Ok(())));
            }
            list.push(counted.clone());
            stats = Some(counted);
        }
        if let Some(traces) = Traces::start(&telemetry.traces)? {
            list.push(traces.clone());
            tasks.on_finish(Stage::Leave, "traces", |_| traces.finish().map(|_| Ok(())));
        }
        Ok(Self { list, activity, stats })
    }
}
