//! Refused calls that are kept for later, and their delivery.
//!
//! Each is a `record` in a `queue_store`, which is in `redis` or on `disk`. The `dispatcher` claims the
//! queues that are due, and a `delivery` charges each one's first call and posts it to the `webhook`.

mod confined;
mod dead_letters;
mod delivery;
mod disk;
mod dispatcher;
mod enqueue;
mod event;
mod metrics;
mod queue_store;
mod record;
mod redis;
mod waiting;
mod webhook;

use std::sync::Arc;

use tokio::sync::Notify;
use tracing::warn;

pub use self::{
    dead_letters::{DeadLetterPage, Retried},
    dispatcher::Dispatcher,
    event::QueuedEvent,
    metrics::QueueMetrics,
    waiting::WaitingPage,
};
use self::{disk::DiskQueue, queue_store::QueueStore, redis::RedisQueue, webhook::Webhook};
use crate::{
    server::settings::{Credential, QueueSettings},
    storage::Storage,
    store::StoreConfig,
};

/// Clones share everything.
#[derive(Clone)]
pub struct Queue {
    settings: Arc<QueueSettings>,
    queue_store: Arc<dyn QueueStore>,
    webhook: Option<Arc<Webhook>>,
    events_webhook: Option<Arc<Webhook>>,
    secret: Option<Credential>,
    metrics: Arc<QueueMetrics>,
    /// Tells the dispatcher that a queue has become due.
    wake: Arc<Notify>,
}

impl Queue {
    /// Why these settings give no queue, and the remedy.
    pub fn why_unavailable(
        settings: &QueueSettings,
        store: &StoreConfig,
    ) -> Option<(&'static str, &'static str)> {
        if webhook::address(settings).is_none() {
            Some(("this limit enqueues, but there is no webhook to deliver to", "set --overflow-webhook"))
        } else if !store.has_storage() {
            Some((
                "this limit enqueues, but there is nowhere to keep calls",
                "set --state-dir, or a Redis --store",
            ))
        } else {
            None
        }
    }

    /// `None` if [these settings give no queue](Self::why_unavailable), and there are no events to deliver.
    pub fn open(
        settings: &QueueSettings,
        events_webhook: Option<&str>,
        storage: &Storage,
        metrics: Arc<QueueMetrics>,
    ) -> anyhow::Result<Option<Self>> {
        let overflow_settings = Arc::new(settings.clone());
        let urls = [webhook::address(settings), events_webhook];
        if urls == [None; 2] {
            if storage.has_file(&disk::FORMAT) {
                warn!(
                    file = disk::FORMAT.name,
                    "any calls that are queued in this file wait for --overflow-webhook"
                );
            }
            return Ok(None);
        }
        let text = settings.overflow_secret.as_deref();
        let file = settings.overflow_secret_file.as_deref();
        let secret = Credential::key("--overflow-secret", text, file)?;
        let open = |flag, url: Option<&str>| {
            url.map(|url| Webhook::new(flag, url, settings, secret.clone()).map(Arc::new)).transpose()
        };
        let (webhook, events_webhook) =
            (open("--overflow-webhook", urls[0])?, open("--events-webhook", urls[1])?);
        if !storage.is_durable() {
            if events_webhook.is_none() {
                return Ok(None);
            }
            warn!("events that wait will not outlive this process; set --state-dir, or a Redis --store");
        }
        let queue_store: Arc<dyn QueueStore> = match &storage.redis {
            Some(redis) => Arc::new(RedisQueue::new(redis.clone(), overflow_settings.clone())),
            None => Arc::new(DiskQueue::open(storage.file(&disk::FORMAT)?, overflow_settings.clone())?),
        };
        Ok(Some(Self {
            settings: overflow_settings,
            queue_store,
            webhook,
            events_webhook,
            secret,
            metrics,
            wake: Arc::default(),
        }))
    }
}
