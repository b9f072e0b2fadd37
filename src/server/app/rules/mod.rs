//! Where rules come from: files, or a control plane.

mod last_good;
mod reload;
mod watch;
mod xds;

use std::{path::PathBuf, sync::Arc};

use anyhow::bail;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::spawn_blocking,
};
use tracing::warn;

use self::{last_good::Keeper, reload::Reloader, watch::Watcher, xds::Subscriber};
use crate::{
    engine::rules::{Load, Options, Problems},
    server::{
        api::Health, decider::Decider, queue::Queue, settings::Settings, status::changes::ReloadLog,
        tasks::Tasks, telemetry::Metrics,
    },
    storage::{Storage, rules::RuleStorage},
    store::{MemoryStore, StoreConfig},
};

pub struct RuleSource {
    kind: SourceKind,
    first: Option<Result<Load, Problems>>,
    /// `--rules`, if last good rules are kept.
    kept_root: Option<PathBuf>,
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
        let all_or_nothing = settings.decision.is_drop_in || source.xds.server.is_some();
        let options = Options {
            no_queue,
            no_events: settings.usage.events_webhook().is_none(),
            max_log_entries,
            all_or_nothing,
            memory_to_load: (!all_or_nothing).then(|| store.budget.size()),
            capabilities: store.capabilities(),
            ..settings.rules.options(&settings.decision.calendar)
        };
        let kept_root = (!options.all_or_nothing).then(|| settings.rules.rules.clone());
        let may_have_last_good =
            !settings.store.is_memory() || store.state_dir.as_deref().is_some_and(RuleStorage::exists_in);
        let (kind, first) = match &source.xds.server {
            Some(server) => (SourceKind::Xds(Subscriber::new(server, &source.xds, options)?.into()), None),
            None => {
                let selection = settings.rules.files.selection();
                let mut watcher = Watcher::new(settings.rules.rules.clone(), selection, options);
                match watcher.poll(true) {
                    Some(Err(problems)) if !source.start_without_rules => bail!(problems),
                    Some(Ok(load))
                        if !source.start_without_rules && !may_have_last_good && load.prevents_start() =>
                    {
                        bail!(load.errors)
                    }
                    first => (SourceKind::Files(watcher.into()), first),
                }
            }
        };
        let start_without_rules = source.start_without_rules;
        let health_needs_rules = source.health_needs_rules;
        Ok(Self { kind, first, kept_root, hangups, start_without_rules, health_needs_rules })
    }

    /// Keeps the decider's rules current from now on. Returns once it is time to serve.
    pub async fn start(
        mut self,
        decider: &'static Decider,
        log: Arc<ReloadLog>,
        storage: &Storage,
        health: &Health,
        metrics: &Metrics,
        tasks: &Tasks,
    ) -> anyhow::Result<()> {
        let mut keeper = None;
        if let Some(root) = &self.kept_root
            && let SourceKind::Files(mut watcher) = self.kind
        {
            let keeper = keeper.insert(Keeper::new(RuleStorage::open(storage, root)?, watcher.in_force()));
            let is_sound = matches!(&self.first, Some(Ok(load)) if load.broken.is_empty());
            if !is_sound || matches!(&self.first, Some(Ok(load)) if load.has_blank_file) {
                let (last_good, unread) = keeper.restore(!is_sound).await?;
                (self.first, watcher) = spawn_blocking(|| (watcher.load_with(last_good), watcher)).await?;
                if let Some(Ok(load)) = self.first.as_ref().filter(|_| !self.start_without_rules) {
                    check_start(load, unread)?;
                }
            }
            watcher.announce();
            self.kind = SourceKind::Files(watcher);
        }
        let reloader = Reloader::new(decider, log, self.health_needs_rules.then(|| health.clone()), metrics);
        let first = reloader.run(|reloader| match self.first {
            Some(Ok(load)) => reloader.start_with(load),
            Some(refused) => drop(reloader.reload(refused)),
            None => {}
        });
        first.await?;
        if let Some(keeper) = keeper {
            keeper.start(tasks).await;
        }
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

/// Fails if a broken domain has no last good rules. `unread` says why Redis could not be asked for them.
fn check_start(load: &Load, unread: Option<anyhow::Error>) -> anyhow::Result<()> {
    let errors = &load.errors;
    match unread {
        Some(cause) if load.broken.iter().any(|broken| !broken.has_rules) => {
            bail!("{errors}\n\nand the last good rules could not be read: {cause:#}")
        }
        _ if load.prevents_start() => bail!(errors.clone()),
        _ => Ok(()),
    }
}
