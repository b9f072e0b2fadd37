//! Builds the service from its settings, runs it, and stops it.

mod observers;
mod overrides;
mod ports;
mod rules;
mod shutdown;
mod storage;
mod store;

use std::{panic::AssertUnwindSafe, sync::Arc};

use anyhow::anyhow;
use futures_util::FutureExt;
use tracing::info;

pub use self::observers::Observers;
use self::{
    ports::Ports,
    rules::RuleSource,
    shutdown::{Serving, StopSignals},
};
use crate::{
    engine::overrides::OverrideTable,
    server::{
        api::{Health, admin},
        decider::{Decider, Parts, answers},
        queue::{Dispatcher, Queue, QueueMetrics},
        rlqs::Rlqs,
        settings::{Credential, Settings},
        status::{
            changes::ReloadLog,
            durability::Durability,
            fleet::{Fleet, ThisReplica},
        },
        tasks::{Stage, Tasks},
        telemetry::{self, Metrics},
        usage,
    },
    storage::Storage,
    store::OnStoreError,
};

/// Serves until a signal comes or a task dies. Whatever has been started is finished on every way out.
///
/// It runs on a runtime that serves no calls, so that nothing here holds one up.
pub async fn serve(settings: Settings) -> anyhow::Result<()> {
    // Until a signal has a handler, it kills the process.
    let mut signals = StopSignals::listen()?;
    let tasks = Tasks::default();
    let started = tokio::select! {
        started = AssertUnwindSafe(start(&settings, &tasks)).catch_unwind() => {
            started.unwrap_or_else(|_| Err(anyhow!("stopped by an internal error"))).map(Some)
        }
        () = signals.next() => Ok(None),
        () = tasks.death() => Ok(None),
    };
    let serving = started.as_ref().ok().and_then(Option::as_ref);
    if serving.is_some() {
        tokio::select! {
            () = signals.next() => {}
            () = tasks.death() => {}
        }
    }
    let stopped = shutdown::stop(&settings.listen, serving, tasks, signals).await;
    started.and(stopped)
}

/// Makes each part and wires it to the others. Ends when the ports are open.
async fn start(settings: &Settings, tasks: &Tasks) -> anyhow::Result<Serving> {
    // What can be wrong in the settings is found before anything is opened.
    let shadow_mode = settings.decision.shadow_mode;
    let mut store_config = settings.store.config()?;
    if shadow_mode && store_config.fallback.on_store_error == OnStoreError::Error {
        store_config.fallback.on_store_error = OnStoreError::Allow;
    }
    let folder = storage::open_folder(settings, &mut store_config)?;
    let rules = RuleSource::open(settings, &store_config)?;
    let admin_token = settings.admin.token()?;
    let named_tokens = settings.admin_port.named_tokens()?;
    let admin_guard =
        admin::AdminGuard::new(settings.listen.admin, admin_token.clone(), named_tokens.clone());
    let admin_tls = settings.admin_port.tls()?;
    tasks.spawn("admin token", Credential::watch(admin_token));
    tasks.spawn("named admin tokens", Credential::watch(named_tokens));

    // Telemetry.
    let health = Health::ready().await;
    let metrics = Arc::new(Metrics::default());
    telemetry::process::register(&metrics);
    telemetry::logs::register(&metrics);
    telemetry::panics::register(&metrics);
    let budget = &store_config.budget;
    telemetry::memory::register(budget, &metrics);
    tasks.spawn("memory warnings", telemetry::memory::keep_warning(budget.clone()));
    let observers = Observers::start(settings, &metrics, tasks)?;
    let activity = observers.activity;
    tasks.spawn("refused callers", activity.clone().collect());

    // The counters, and all else that is kept.
    let (store, redis) = crate::store::open(&store_config).await?;
    let storage = Storage { folder, redis };
    store::start(&settings.store, &store, &health, &metrics, tasks).await;
    if let Some(stats) = &observers.stats {
        stats.count_fallbacks_of(&*store);
    }
    let overrides = Arc::<OverrideTable>::default();
    let override_storage = overrides::start(&storage, &overrides, &metrics, tasks).await?;
    let readiness = overrides::Readiness::hold(&settings.store, &override_storage, &health).await;
    let meter = usage::open(&settings.usage, &store_config, &storage, store.clone()).await?;
    let events_webhook = settings.usage.events_webhook();
    let queue = Queue::open(&settings.queue, events_webhook, &storage, QueueMetrics::register(&metrics))?;

    // The decider lasts as long as the process, and so calls need not count references to it.
    let parts = Parts {
        store: store.clone(),
        capabilities: store_config.capabilities(),
        overrides,
        queue: queue.clone().map(|queue| Arc::new(queue) as _),
        meter: Some(meter.clone()),
        writers: answers::writers(&settings.answers),
        observers: observers.list,
    };
    let decider: &Decider = Box::leak(Decider::new(parts, &settings.decision, &metrics).into());
    let reloads = Arc::new(ReloadLog::default());
    rules.start(decider, reloads.clone(), &storage, &health, &metrics, tasks).await?;

    // The work that needs the decider and its rules.
    if let Some(queue) = queue.clone() {
        tasks.spawn_until_stopped("deliveries", |stop| Dispatcher { queue, decider }.run(stop));
    }
    usage::start(&meter, decider, queue.clone(), &metrics, tasks).await;
    let rlqs = Rlqs::start(settings, &storage, budget, decider, activity.clone(), &metrics, tasks);
    let this = ThisReplica::new(decider, activity, reloads, shadow_mode, settings.listen.admin.port())?;
    let fleet = Fleet::new(this, &storage);
    tasks.spawn("fleet", fleet.clone().keep_publishing());
    let leaving = fleet.clone();
    tasks.on_finish(Stage::Leave, "fleet", move |_| async move { leaving.leave().map(Ok).await });

    let durability = Durability::new(storage.clone(), decider);
    tasks.spawn("durability", durability.clone().follow());

    // The ports.
    let admin = admin::router(
        admin_guard,
        admin::Replica {
            decider,
            fleet,
            overrides: override_storage.clone(),
            durability: durability.clone(),
            has_queue: queue.is_some(),
        },
        observers.stats,
        queue,
        admin::OverrideApi { decider, storage: override_storage },
        admin::UsageApi { decider, meter },
    );
    let ports = Ports {
        settings: &settings.listen,
        decider,
        health: &health,
        metrics: &metrics,
        admin,
        admin_tls,
        rlqs,
        shadow_mode,
    };
    let (drain, threads) = ports.open(tasks)?;
    let announce =
        move || info!(threads, store = store.status().kind, version = super::version::version(), "ready");
    tasks.spawn("readiness", durability.first_check().then(|()| readiness.report(announce)));
    Ok(Serving { health, drain, delayed_calls: decider.delayed_calls() })
}
