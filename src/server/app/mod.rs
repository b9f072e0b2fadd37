//! Builds the service from its settings, runs it, and drains it.

mod file_stamp;
pub mod observers;
mod overrides;
mod ports;
mod queue;
mod reload;
mod shutdown;
mod source;
mod storage;
mod store;
mod usage;
mod watch;
mod xds;

use std::sync::Arc;

use tokio::task::JoinSet;
use tracing::info;

use self::{ports::Ports, queue::Deliveries, shutdown::StopSignals, source::RuleSource};
use crate::{
    server::{
        api::{Health, admin},
        app::observers::Observers,
        decider::{Decider, Hooks, answers},
        rlqs::Rlqs,
        settings::{Credential, Settings},
        status::{
            changes::ReloadLog,
            fleet::{Fleet, ThisReplica},
        },
        telemetry,
        telemetry::Metrics,
        transport::Drain,
    },
    storage::Storage,
    store::OnStoreError,
};

/// Runs on a runtime that serves no calls, so that nothing here holds one up.
pub async fn serve(settings: Settings) -> anyhow::Result<()> {
    // Until a signal has a handler, it kills the process.
    let mut stop_signals = StopSignals::listen()?;
    let mut store_config = settings.store.config()?;
    let folder = storage::open_folder(&store_config)?;
    let rules = RuleSource::open(&settings, &store_config)?;
    let admin_token = settings.admin.token()?;
    let named_tokens = settings.admin_port.named_tokens()?;
    let admin_guard =
        admin::AdminGuard::new(settings.listen.admin, admin_token.clone(), named_tokens.clone());
    let admin_tls = settings.admin_port.tls()?;

    let metrics = Arc::new(Metrics::default());
    telemetry::process::register(&metrics);
    telemetry::logs::register(&metrics);
    telemetry::panics::register(&metrics);
    let observers = Observers::start(&settings, &metrics)?;
    let shadow_mode = settings.decision.shadow_mode;
    if shadow_mode && store_config.fallback.on_store_error == OnStoreError::Error {
        store_config.fallback.on_store_error = OnStoreError::Allow;
    }
    let (store, redis) = crate::store::open(&store_config).await?;
    let storage = Storage { folder, redis };
    telemetry::store::register(&store, &metrics);
    observers.stats.iter().for_each(|stats| stats.count_fallbacks_of(&*store));
    let hooks = Hooks { writers: answers::writers(&settings.answers), observers: observers.list.clone() };
    let decider = Decider::new(store.clone(), &settings.decision, &metrics, hooks);
    // It lasts as long as the process, and so calls need not count references to it.
    let decider: &Decider = Box::leak(decider.with_go_keys(store_config.has_go_keys()).into());

    let health = Health::ready().await;
    let drain = Drain::default();
    let mut tasks = JoinSet::new();
    store::start(&settings.store, &store, &health, &mut tasks).await;
    let override_storage = overrides::start(&storage, decider, &metrics, &mut tasks).await?;
    let meter = usage::open(&settings.usage, &storage, decider, &metrics)?;
    let deliveries = Deliveries::start(&settings, &storage, decider, &metrics, &mut tasks)?;
    let reloads = Arc::new(ReloadLog::default());
    tokio::select! {
        started = rules.start(decider, reloads.clone(), &health, &metrics, &mut tasks) => started?,
        () = stop_signals.next() => return Ok(()),
    }

    tasks.spawn(meter.clone().run(decider, deliveries.queue.clone()));
    let activity = observers.activity.clone();
    tasks.spawn(activity.clone().follow());
    tasks.spawn(Credential::follow(admin_token));
    tasks.spawn(Credential::follow(named_tokens));
    let rlqs = Rlqs::start(&settings, &storage, decider, activity.clone(), &metrics, &mut tasks);
    let this = ThisReplica::new(decider, activity, reloads, shadow_mode, settings.listen.admin.port())?;
    let fleet = Fleet::new(this, &storage);
    tasks.spawn(fleet.clone().follow());
    let has_queue = deliveries.queue.is_some();
    let replica =
        admin::Replica { decider, fleet: fleet.clone(), overrides: override_storage.clone(), has_queue };
    let overrides = admin::OverrideApi { decider, storage: override_storage };
    let admin = admin::router(
        admin_guard,
        replica,
        observers.stats.clone(),
        deliveries.queue.clone(),
        overrides,
        admin::UsageApi { decider, meter: meter.clone() },
    );
    let listen = &settings.listen;
    let ports = Ports {
        settings: listen,
        decider,
        health: &health,
        metrics: &metrics,
        admin,
        admin_tls,
        rlqs,
        shadow_mode,
    };
    let threads = ports.open(&drain, &mut tasks)?;

    info!(threads, store = store.status().kind, version = super::version::version(), "ready");

    tokio::select! {
        () = stop_signals.next() => {}
        // Serving on without one of these would mean stale rules or growing memory, in silence.
        _ = tasks.join_next() => anyhow::bail!("a background task has died"),
    }
    shutdown::drain(listen, &health, &drain, decider.delayed_calls(), stop_signals).await;
    deliveries.finish().await;
    tokio::join!(usage::finish(&meter), fleet.leave());
    let saved = store::finish(&store).await;
    observers.finish().await;
    saved
}
