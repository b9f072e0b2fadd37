//! Warns when a Redis server nears `maxmemory` or evicts keys.
//!
//! It asks on connections of its own and tells nobody of failures, since an ACL may refuse INFO, and twemproxy
//! hangs up on it.

use std::{
    collections::HashMap,
    mem,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::join_all;
use redis::InfoDict;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::{connection::RedisConnection, error::NodeError, health::NodeContext, router::Router};
use crate::net::Address;

/// By then the masters are usually known.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_secs(5);
/// A refusal may leave a line in the server's log.
const PAUSE_WHEN_REFUSED: Duration = Duration::from_secs(300);
const EVICTION_WARNING_INTERVAL: Duration = Duration::from_secs(600);
/// Shares of `maxmemory`. They are apart so that the warning does not come and go.
const NEARLY_FULL: f64 = 0.9;
const ROOMY: f64 = 0.8;

pub async fn watch(router: Arc<Router>) {
    let (context, mut servers) = (&router.context, HashMap::<Address, ServerCapacity>::new());
    sleep(FIRST_WAIT).await;
    loop {
        let masters = router.masters().into_iter().map(|(_, node)| node.health.address.clone());
        let mut before = mem::take(&mut servers);
        servers.extend(masters.map(|address| (address.clone(), before.remove(&address).unwrap_or_default())));
        for (address, _) in before {
            publish(context, &address, None);
        }
        join_all(servers.iter_mut().map(|(address, server)| server.check(address, context))).await;
        sleep(INTERVAL).await;
    }
}

fn publish(context: &NodeContext, address: &Address, share: Option<f64>) {
    let mut shares = context.stats.memory_shares.lock();
    match share {
        Some(share) => shares.insert(address.to_string(), share),
        None => shares.remove(&address.to_string()),
    };
}

#[derive(Default)]
struct ServerCapacity {
    connection: Option<RedisConnection>,
    refused_at: Option<Instant>,
    is_nearly_full: bool,
    /// The server's own total, when it was last asked.
    evicted: Option<u64>,
    evictions_warned_at: Option<Instant>,
}

impl ServerCapacity {
    async fn check(&mut self, address: &Address, context: &NodeContext) {
        if self.refused_at.is_some_and(|at| at.elapsed() < PAUSE_WHEN_REFUSED) {
            return;
        }
        let info = timeout(INTERVAL, self.ask(address, context)).await.ok().flatten();
        publish(context, address, info.as_ref().map(|info| self.note_memory(address, info)));
        if let Some(info) = info {
            context.stats.evictions.fetch_add(self.note_evictions(address, &info), Relaxed);
        }
    }

    async fn ask(&mut self, address: &Address, context: &NodeContext) -> Option<InfoDict> {
        let connection = match self.connection.take().filter(RedisConnection::is_usable) {
            Some(connection) => connection,
            None => context.connector.connect(address).await.ok()?,
        };
        let cause = match connection.query(&redis::cmd("INFO")).await {
            Ok(info) => {
                (self.connection, self.refused_at) = (Some(connection), None);
                return Some(info);
            }
            Err(NodeError::Refused(reply)) if ["ERR", "NOPERM"].contains(&&*reply.code) => reply.to_string(),
            // A server that has answered before is more likely restarting.
            Err(NodeError::Client(_)) if self.evicted.is_none() => "it hung up".to_owned(),
            Err(_) => return None,
        };
        if self.refused_at.replace(Instant::now()).is_none() {
            info!(%address, cause, "Redis does not answer INFO, so its memory is not watched");
        }
        None
    }

    /// Returns the share of `maxmemory` that is in use, or 0 if there is no such limit.
    fn note_memory(&mut self, address: &Address, info: &InfoDict) -> f64 {
        let figure = |name| info.get::<u64>(name).unwrap_or(0);
        let used = figure("used_memory").saturating_sub(figure("mem_not_counted_for_evict"));
        let maxmemory = figure("maxmemory");
        let share = if maxmemory == 0 { 0.0 } else { used as f64 / maxmemory as f64 };
        if share > NEARLY_FULL && !mem::replace(&mut self.is_nearly_full, true) {
            let remedy = "raise maxmemory: a full Redis evicts counters or refuses to count";
            warn!(%address, used, maxmemory, remedy, "Redis is nearly full");
        } else if share < ROOMY && mem::take(&mut self.is_nearly_full) {
            info!(%address, used, maxmemory, "Redis has room again");
        }
        share
    }

    /// Returns how many keys it has evicted since it was last asked.
    fn note_evictions(&mut self, address: &Address, info: &InfoDict) -> u64 {
        let total = info.get("evicted_keys").unwrap_or(0);
        // A total that has fallen was reset, as by a restart.
        let keys = self.evicted.replace(total).map_or(0, |before| total.checked_sub(before).unwrap_or(total));
        if keys > 0 && self.evictions_warned_at.is_none_or(|at| at.elapsed() > EVICTION_WARNING_INTERVAL) {
            self.evictions_warned_at = Some(Instant::now());
            let remedy = "raise maxmemory: replicas put back only the counters that they remember";
            warn!(%address, keys, remedy, "Redis is evicting keys");
        }
        keys
    }
}
