//! memcached as a [`RemoteStore`]. It cannot check before it charges, so every call is charged, and the hits
//! that turn out not to count are given back.

use std::{sync::Arc, time::Duration};

use futures_util::future;
use parking_lot::Mutex;
use smallvec::smallvec;

use super::{
    keys,
    protocol::{
        MemcachedCommand::{Create, Decrement, Delete, Get, Increment, Inspect, Replace},
        MemcachedReply::{self, Changed, Count, Done, Missing, Padded},
    },
    server::{MemcachedServer, ServerContext},
    url::MemcachedUrl,
};
use crate::{
    engine::{
        algorithm::{Algorithm, FixedWindow, Limit, MAX_HITS, State},
        checks::Checks,
        clock::{Moment, TimeSource},
    },
    net::tls::TlsError,
    store::{
        RemoteStats,
        remote::{
            Delta, Failure, Group, Reachability, RemoteCounter, RemoteReply, RemoteStore, Reported, Reports,
            RestrictionWrite, StoreKey, Trouble,
        },
    },
};

/// memcached takes a longer expiry for a Unix time, of 32 bits.
const MAX_RELATIVE_EXPIRY: u64 = 30 * 86_400;
/// A count wraps at 2^64, so a charge is cut to this, or to what passes the limit if that is more.
const LARGE_CHARGE: u64 = 1 << 24;
/// Other calls may change a count between reading it and storing it without its padding.
const UNPAD_ATTEMPTS: usize = 8;

#[derive(Clone)]
pub struct MemcachedKey {
    bytes: Vec<u8>,
    server: Arc<MemcachedServer>,
    now: Moment,
}

pub struct MemcachedStore {
    servers: Vec<Arc<MemcachedServer>>,
    context: Arc<ServerContext>,
    prefix: String,
    time: TimeSource,
}

impl MemcachedStore {
    /// Starts to connect in the background.
    pub fn start(url: &MemcachedUrl, timeout: Duration, time: TimeSource) -> Result<Self, TlsError> {
        url.tls.as_ref().map(|tls| tls.config_accepting(&[])).transpose()?;
        let context = Arc::new(ServerContext {
            tls: url.tls.clone(),
            timeout,
            probe_key: keys::probe(&url.prefix),
            stats: Arc::default(),
            last_error: Mutex::default(),
        });
        let servers =
            url.servers.iter().map(|it| Arc::new(MemcachedServer::start(it.clone(), context.clone())));
        Ok(Self { servers: servers.collect(), context, prefix: url.prefix.clone(), time })
    }

    /// A whole period, as the Go service keeps a key, covers replicas whose clocks lag.
    fn expiry(&self, key: &MemcachedKey, limit: &Limit) -> u64 {
        let left = limit.period.window_end(key.now).seconds() - key.now.seconds();
        match limit.period.seconds().max(left) + 2 {
            seconds if seconds <= MAX_RELATIVE_EXPIRY => seconds,
            seconds => (self.time.wall().seconds() + seconds).min(i32::MAX as u64),
        }
    }
}

impl StoreKey for MemcachedKey {
    fn len(&self) -> usize {
        self.bytes.len()
    }
}

impl MemcachedKey {
    /// Adds hits, and returns the count as it was before.
    async fn add(&self, hits: u64, expiry: u64, is_new: bool) -> Result<u64, Failure> {
        let send =
            async |commands: &[_]| Ok::<_, Failure>(self.server.send(&self.bytes, commands).await?.pop());
        let mut reply = match hits {
            0 => send(&[Get]).await?,
            _ if is_new => Some(Missing),
            _ => send(&[Increment(hits)]).await?,
        };
        if hits > 0 && reply == Some(Missing) {
            reply = send(&[Create(expiry), Increment(hits)]).await?;
        }
        match reply {
            Some(Count(after)) => Ok(after.saturating_sub(hits)),
            Some(Missing) if hits == 0 => Ok(0),
            _ => Err(Failure::NotRun),
        }
    }

    /// Takes hits away, and returns the count as it was before.
    async fn subtract(&self, hits: u64, expiry: u64) -> Result<u64, Failure> {
        let mut replies = self.server.send(&self.bytes, &[Get, Decrement(hits), Inspect]).await?;
        // The hits are gone whether or not this works.
        let _ = self.unpad(replies.pop(), expiry).await;
        match replies[..] {
            [Count(before), Count(0)] => Ok(before.min(hits)),
            [_, Count(0) | Missing] => Ok(0),
            [_, Count(after)] => Ok(after.saturating_add(hits)),
            _ => Err(Failure::NotRun),
        }
    }

    /// Stores a padded count again without its spaces, because the Go service would read it as 0.
    async fn unpad(&self, mut inspected: Option<MemcachedReply>, expiry: u64) -> Result<(), Failure> {
        for _ in 0..UNPAD_ATTEMPTS {
            let Some(Padded { count, version }) = inspected else { break };
            let commands = [Replace { count, expiry, version }, Inspect];
            let mut replies = self.server.send(&self.bytes, &commands).await?;
            inspected = replies.pop().filter(|_| replies[..] == [Changed]);
        }
        Ok(())
    }

    fn report(&self, end: Moment, count: u64, charged: bool) -> Reported {
        Reported {
            state: State::FixedWindow(FixedWindow { end, hits: count.min(MAX_HITS) }),
            restrictions: None,
            now: self.now,
            charged,
        }
    }
}

fn charge(limit: &Limit, hits: u64) -> u64 {
    hits.min(LARGE_CHARGE.max(limit.ceiling + 1))
}

impl RemoteStore for MemcachedStore {
    const KIND: &str = "memcached";
    const TITLE: &str = "memcached";

    type Key = MemcachedKey;

    fn locate(
        &self,
        checks: &Checks<'_>,
        index: usize,
        recorded: Option<Moment>,
    ) -> RemoteCounter<MemcachedKey> {
        let now = recorded.unwrap_or_else(|| self.time.wall());
        let bytes = {
            let request = checks.request_on(&checks.counters[index]);
            keys::counter(&self.prefix, checks.domain_of(request), request, now)
        };
        let server = self.servers[keys::server_of(&bytes, self.servers.len())].clone();
        RemoteCounter { index, key: MemcachedKey { bytes, server, now }, now }
    }

    fn locate_leases(&self, _: &str) -> MemcachedKey {
        MemcachedKey {
            bytes: self.context.probe_key.clone(),
            server: self.servers[0].clone(),
            now: self.time.wall(),
        }
    }

    /// Rules with leases or lockouts are refused, so there is nothing to change.
    fn write_restriction(
        &self,
        _: &MemcachedKey,
        _: RestrictionWrite,
        _: Option<Moment>,
    ) -> RemoteReply<bool> {
        Box::pin(future::ok(false))
    }

    fn group(&self, _: &MemcachedKey) -> Option<u32> {
        None
    }

    fn check_and_charge(&self, group: Group<'_, '_, MemcachedKey>) -> RemoteReply<Reports> {
        let counter = group.counters[0];
        let key = counter.key.clone();
        let limit = group.checks.limit_on(counter.index);
        if limit.algorithm != Algorithm::FixedWindow {
            return Box::pin(future::err(Failure::NotRun));
        }
        let hits = group.checks.counters[counter.index].hits;
        let is_new = group.is_new(counter);
        let end = limit.period.window_end(key.now);
        let expiry = self.expiry(&key, limit);
        let added = charge(limit, hits.unsigned_abs());
        Box::pin(async move {
            let before = if hits < 0 {
                key.subtract(hits.unsigned_abs(), expiry).await
            } else {
                key.add(added, expiry, is_new).await
            };
            Ok(smallvec![key.report(end, before?, hits != 0)])
        })
    }

    fn undo(
        &self,
        key: &MemcachedKey,
        limit: &Limit,
        hits: i64,
        _: &Reported,
        _: Option<Moment>,
    ) -> RemoteReply<()> {
        let key = key.clone();
        let hits = charge(limit, hits.unsigned_abs());
        let expiry = self.expiry(&key, limit);
        Box::pin(async move { key.subtract(hits, expiry).await.map(drop) })
    }

    fn write_back(
        &self,
        key: &MemcachedKey,
        limit: &Limit,
        delta: &Delta,
        _: Option<Moment>,
    ) -> RemoteReply<Reported> {
        if limit.algorithm != Algorithm::FixedWindow {
            return Box::pin(future::err(Failure::Unknown));
        }
        let key = key.clone();
        let refund = delta.refund;
        let end = limit.period.window_end(key.now);
        let expiry = self.expiry(&key, limit);
        let hits = charge(limit, limit.hits(delta.added.amounts()[0]));
        Box::pin(async move {
            if refund > 0 {
                key.subtract(refund, expiry).await?;
            }
            // Sending it all again would repeat the refund.
            let before = key
                .add(hits, expiry, true)
                .await
                .map_err(|it| if refund > 0 { Failure::Unknown } else { it })?;
            Ok(key.report(end, before.saturating_add(hits), hits > 0))
        })
    }

    fn remove(&self, key: &MemcachedKey, _: &Limit) -> RemoteReply<bool> {
        let key = key.clone();
        Box::pin(async move {
            match key.server.send(&key.bytes, &[Delete]).await?[..] {
                [Done] => Ok(true),
                [Missing] => Ok(false),
                _ => Err(Failure::NotRun),
            }
        })
    }

    fn now(&self, _: Option<&MemcachedKey>) -> Moment {
        self.time.wall()
    }

    fn is_up(&self, key: &MemcachedKey) -> bool {
        key.server.is_up()
    }

    fn last_error(&self) -> Option<Trouble> {
        self.context.last_error.lock().clone()
    }

    fn reachability(&self) -> Reachability {
        let mut addresses = Vec::new();
        for server in &self.servers {
            match server.reachability.borrow().clone() {
                Reachability::Up(address) => addresses.push(address),
                worse => return worse,
            }
        }
        Reachability::Up(addresses.join(","))
    }

    fn stats(&self) -> &Arc<RemoteStats> {
        &self.context.stats
    }

    fn dead_task(&self) -> Option<&'static str> {
        self.servers.iter().any(|server| server.task.is_finished()).then_some("memcached connection")
    }
}
