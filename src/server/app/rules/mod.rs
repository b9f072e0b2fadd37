//! Where rules come from: files, or a control plane.

mod reload;
mod watch;
mod xds;

use std::sync::Arc;

use anyhow::bail;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::warn;

use self::{reload::Reloader, watch::Watcher, xds::Subscriber};
use crate::{
    engine::rules::{Loaded, Options, Problems},
    server::{
        api::Health, decider::Decider, queue::Queue, settings::Settings, status::changes::ReloadLog,
        tasks::Tasks, telemetry::Metrics,
    },
    store::{MemoryStore, StoreConfig},
};

pub struct RuleSource {
    kind: SourceKind,
    first: Option<Result<Loaded, Problems>>,
    hangups: Signal,
    start_without_rules: bool,
    health_needs_rules: bool,
}

enum SourceKind {
    Files(Box<Watcher>),
    Xds(Box<Subscriber>),
}

impl RuleSource {
    /// Finds every mistake that can be found without the network.
    pub fn open(settings: &Settings, store: &StoreConfig) -> anyhow::Result<Self> {
        let hangups = signal(SignalKind::hangup())?;
        let source = &settings.source;
        let no_queue = Queue::why_unavailable(&settings.queue, store);
        let max_log_entries = Some(MemoryStore::max_log_entries(store.max_counters));
        let options = Options {
            no_queue,
            no_events: settings.usage.events_webhook().is_none(),
            max_log_entries,
            capabilities: store.capabilities(),
            ..settings.rules.options(&settings.decision.calendar)
        };
        let (kind, first) = match &source.xds.server {
            Some(server) => (SourceKind::Xds(Subscriber::new(server, &source.xds, options)?.into()), None),
            None => {
                let selection = settings.rules.files.selection();
                let mut watcher = Watcher::new(settings.rules.rules.clone(), selection, options);
                match watcher.poll(true) {
                    Some(Err(problems)) if !source.start_without_rules => bail!(problems),
                    first => (SourceKind::Files(watcher.into()), first),
                }
            }
        };
        let start_without_rules = source.start_without_rules;
        let health_needs_rules = source.health_needs_rules;
        Ok(Self { kind, first, hangups, start_without_rules, health_needs_rules })
    }

    /// Keeps the decider's rules current from now on. Returns once it is time to serve.
    pub async fn start(
        self,
        decider: &'static Decider,
        log: Arc<ReloadLog>,
        health: &Health,
        metrics: &Metrics,
        tasks: &Tasks,
    ) -> anyhow::Result<()> {
        let reloader = Reloader::new(decider, log, self.health_needs_rules.then(|| health.clone()), metrics);
        let first = reloader.run(|reloader| match self.first {
            Some(Ok(loaded)) => reloader.install(loaded),
            Some(refused) => drop(reloader.reload(refused)),
            None => {}
        });
        first.await?;
        match self.kind {
            SourceKind::Files(watcher) => {
                tasks.spawn("rule files", watcher.watch(reloader.clone(), self.hangups))
            }
            SourceKind::Xds(subscriber) => {
                if !self.start_without_rules {
                    warn!("no port is open until the control plane has sent valid rules");
                }
                tasks.spawn("control plane", subscriber.keep_subscribed(reloader.clone(), metrics))
            }
        }
        if !self.start_without_rules {
            reloader.first_rules().await;
        }
        Ok(())
    }
}
