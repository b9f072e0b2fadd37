//! Optional features that watch decisions for telemetry.

use std::sync::Arc;

use crate::server::{
    decider::Observer,
    go_compat::stats::{CompatStats, Statsd},
    settings::Settings,
    status::activity::Activity,
    telemetry::{Metrics, traces::Traces},
};

pub struct Observers {
    /// Those that are on.
    pub list: Vec<Arc<dyn Observer>>,
    pub activity: Arc<Activity>,
    pub stats: Option<Arc<CompatStats>>,
    statsd: Option<Statsd>,
    traces: Option<Arc<Traces>>,
}

impl Observers {
    pub fn start(settings: &Settings, metrics: &Metrics) -> anyhow::Result<Self> {
        let Settings { telemetry, decision, .. } = settings;
        let activity = Activity::new();
        let mut list: Vec<Arc<dyn Observer>> = vec![activity.clone()];
        let mut stats = None;
        let mut statsd = None;
        if telemetry.compat_metrics || telemetry.statsd.is_some() {
            let counted = CompatStats::new(telemetry, decision.near_limit_ratio, metrics);
            statsd =
                telemetry.statsd.as_ref().map(|to| Statsd::start(to, telemetry, &counted)).transpose()?;
            list.push(counted.clone());
            stats = Some(counted);
        }
        let traces = Traces::start(&telemetry.traces)?;
        list.extend(traces.clone().map(|traces| traces as _));
        Ok(Self { list, activity, stats, statsd, traces })
    }

    /// Sends what has not been sent yet, and does not wait long for a receiver that is down.
    pub async fn finish(self) {
        let statsd = async { self.statsd?.finish().await };
        let traces = async { self.traces?.finish().await };
        tokio::join!(statsd, traces);
    }
}
