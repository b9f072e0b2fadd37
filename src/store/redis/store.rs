//! Redis as a [`RemoteStore`].

use std::{collections::HashSet, mem, sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use redis::Value;
use smallvec::smallvec;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    counters,
    counters::ReplyShape,
    discovery::Discovery,
    go_keys::{Increment, PendingExpiries},
    health::NodeContext,
    job::{Job, Task},
    keys::{KeyLayout, KeySpace, RedisKey},
    marks,
    options::{RedisOptions, RedisSetupProblem},
    packed::Operation,
    reservations,
    router::Router,
    scripts::RedisScripts,
    supervisor::Supervisor,
    time::ServerClock,
    url::{RedisUrl, Topology},
};
use crate::{
    engine::{
        algorithm::{Limit, Reservation, Settled},
        checks::Checks,
        clock::{Moment, TimeSource},
    },
    store::{
        RemoteStats,
        remote::{
            Delta, Expired, Failure, Group, Reachability, Reading, RemoteCounter, RemoteReply, RemoteStore,
            Repair, Reported, Reports, RestrictionWrite, SentSettlement, Trouble,
        },
    },
};

const REMOVALS_AT_ONCE: usize = 1_000;
/// A counter of a period that is no longer than this is soon as good as new, and not worth putting back.
const MAX_UNMARKED_SECONDS: u64 = 60;

type KeyOnServer = (usize, Vec<u8>);

/// One server, or all that a Sentinel or a Cluster leads to.
struct Installation {
    router: Arc<Router>,
    reachability: watch::Receiver<Reachability>,
    supervisor: AbortOnDropHandle<()>,
}

pub struct RedisStore {
    /// The main one, and perhaps one for per-second limits.
    installations: Vec<Installation>,
    keys: KeySpace,
    /// As [`RedisScripts::name`] gives it.
    name: Arc<str>,
    has_failovers: bool,
    clock: Arc<ServerClock>,
    through_proxy: bool,
    expiries: Arc<PendingExpiries>,
    stats: Arc<RemoteStats>,
    /// The keys to remove at the end, each with its installation.
    scratch_keys: Option<Mutex<HashSet<KeyOnServer>>>,
}

impl RedisStore {
    /// Starts to connect in the background. Fails only on options that can never work.
    pub fn start(
        url: &RedisUrl,
        options: &RedisOptions,
        timeout: Duration,
        time: TimeSource,
    ) -> Result<Self, RedisSetupProblem> {
        let mut keys = KeySpace { prefix: options.prefix.clone(), layout: options.layout };
        if options.scratch {
            keys.prefix += &format!("replay-{:016x}:", fastrand::u64(..));
        }
        let clock = Arc::new(ServerClock::new(time));
        let stats = Arc::<RemoteStats>::default();
        let installations = options.installations(url, timeout)?.into_iter().map(|(url, connector)| {
            let router = Arc::new(Router::new(NodeContext {
                connector: Box::new(connector.clone()),
                timeout,
                is_cluster: url.topology == Topology::Cluster,
                by_slot: (url.topology == Topology::Cluster).into(),
                scripts_are_optional: options.layout == KeyLayout::Go,
                names: options.names,
                last_error: Mutex::default(),
                stats: stats.clone(),
                needs_check: Notify::new(),
            }));
            let (reported, reachability) = watch::channel(Reachability::Connecting);
            let discovery = Discovery::new(url, connector);
            let supervisor = Supervisor {
                router: router.clone(),
                discovery,
                keys: keys.clone(),
                clock: clock.clone(),
                reported,
            };
            Installation {
                router,
                reachability,
                supervisor: AbortOnDropHandle::new(tokio::spawn(supervisor.run())),
            }
        });
        let installations = installations.collect();
        let scratch_keys = options.scratch.then(Mutex::default);
        Ok(Self {
            installations,
            name: format!("{} {}", url.place(), keys.prefix).into(),
            has_failovers: url.topology != Topology::Single,
            keys,
            clock,
            through_proxy: options.through_proxy,
            expiries: Arc::default(),
            stats,
            scratch_keys,
        })
    }

    pub fn scripts(&self) -> RedisScripts {
        RedisScripts {
            router: self.router(0).clone(),
            keys: self.keys.clone(),
            clock: self.clock.clone(),
            name: self.name.clone(),
            has_failovers: self.has_failovers,
        }
    }

    fn router(&self, server: usize) -> &Arc<Router> {
        // A saved key may be for an installation that is no longer set.
        &self.installations[server.min(self.installations.len() - 1)].router
    }

    fn run<T, F>(&self, server: usize, job: Job, read: F) -> RemoteReply<T>
    where
        F: FnOnce(Value) -> Result<T, Failure> + Send + 'static,
    {
        let router = self.router(server).clone();
        Box::pin(async move { read(router.run(job.into()).await?) })
    }

    /// The slot in which a job on this key may share a script with others, if it may.
    fn shared_in(&self, key: &RedisKey) -> Option<u16> {
        (!self.through_proxy && !key.is_go_key).then(|| self.router(key.server).slot(&key.bytes))
    }

    /// Runs a job of the counters' script.
    fn run_for_reports(
        &self,
        server: usize,
        job: Job,
        shape: ReplyShape,
        recorded: Option<Moment>,
    ) -> RemoteReply<Reports> {
        let clock = recorded.is_none().then(|| self.clock.clone());
        self.run(server, job, move |reply| {
            let (reports, time) = shape.read(&reply)?;
            clock.inspect(|clock| clock.note(time));
            Ok(reports)
        })
    }

    fn increment(&self, key: &RedisKey, increment: Increment, is_new: bool) -> RemoteReply<Reports> {
        let router = self.router(key.server).clone();
        let job = Arc::new(increment.job(key.bytes.clone(), is_new));
        let expiries = (!is_new).then(|| self.expiries.clone());
        Box::pin(async move {
            let reply = router.run(job.clone()).await.map_err(Failure::from);
            let report = reply.and_then(|reply| increment.report(reply, false));
            // If Redis has lost the key since we last saw it, it has no expiry now.
            let may_be_created = match &report {
                Ok(report) => report.charged && report.state.is_empty(),
                Err(failure) => *failure == Failure::Unknown && matches!(job.task, Task::Increment { .. }),
            };
            if let Some(expiries) = expiries.filter(|_| may_be_created) {
                expiries.set(router, increment.expiry_job(job.keys[0].clone()));
            }
            Ok(smallvec![report?])
        })
    }
}

impl RemoteStore for RedisStore {
    const KIND: &str = "redis";
    const TITLE: &str = "Redis";

    type Key = RedisKey;

    fn locate(&self, checks: &Checks<'_>, index: usize, recorded: Option<Moment>) -> RemoteCounter<RedisKey> {
        let request = checks.request_on(&checks.counters[index]);
        let is_per_second = request.limit.period.seconds() == 1 && !request.limit.is_concurrency();
        let server = if is_per_second { self.installations.len() - 1 } else { 0 };
        let own_time = recorded.unwrap_or_else(|| self.clock.own.wall());
        let key = match self.keys.go_key(checks.domain_of(request), request, own_time) {
            Some(bytes) => RedisKey {
                bytes,
                server,
                is_go_key: true,
                has_mark: false,
                now: own_time,
                restrictions: None,
            },
            None => {
                let now = recorded.unwrap_or_else(|| self.clock.now());
                RedisKey {
                    bytes: self.keys.native(checks.domain_of(request), request),
                    server,
                    is_go_key: false,
                    has_mark: request.limit.period.seconds() > MAX_UNMARKED_SECONDS
                        && recorded.is_none()
                        && self.scratch_keys.is_none(),
                    now,
                    restrictions: checks.restriction_needs(index).map(Box::new),
                }
            }
        };
        if let Some(keys) = &self.scratch_keys {
            let all = key.restriction_keys().chain([key.bytes.clone()]);
            keys.lock().extend(all.map(|bytes| (server, bytes)));
        }
        RemoteCounter { index, now: key.now, key }
    }

    fn locate_leases(&self, name: &str) -> RedisKey {
        let bytes = [&self.keys.prefix, name].concat().into_bytes();
        RedisKey {
            bytes,
            server: 0,
            is_go_key: false,
            has_mark: false,
            now: self.clock.now(),
            restrictions: None,
        }
    }

    fn group(&self, key: &RedisKey) -> Option<u32> {
        self.shared_in(key).map(|slot| (key.server as u32) << 16 | u32::from(slot))
    }

    fn check_and_charge(&self, group: Group<'_, '_, RedisKey>) -> RemoteReply<Reports> {
        let first = &group.counters[0].key;
        let router = self.router(group.counters[0].key.server);
        if let Some(increment) = Increment::of(&group).filter(|_| group.receipt.is_none()) {
            return self.increment(first, increment, group.is_new(group.counters[0]));
        }
        let receipt = group.receipt.map(|receipt| (receipt, self.keys.receipt(receipt.counter)));
        let receipt = receipt.filter(|(_, key)| router.slot(key) == router.slot(&first.bytes));
        let shared_in = self.shared_in(first).filter(|_| !group.alone && receipt.is_none());
        let shape = ReplyShape::of(
            group.counters.iter().map(|counter| (&counter.key, group.checks.limit_on(counter.index))),
        );
        let job = counters::check_and_charge(&group, receipt, shared_in);
        let reports = self.run_for_reports(first.server, job, shape, group.recorded);
        if !group.alone {
            return reports;
        }
        let (router, slot) = (router.clone(), router.slot(&first.bytes));
        Box::pin(async move {
            let reports = reports.await;
            if matches!(reports, Err(Failure::KeysApart)) {
                router.note_moving(slot);
            }
            reports
        })
    }

    fn undo(
        &self,
        key: &RedisKey,
        limit: &Limit,
        hits: i64,
        report: &Reported,
        recorded: Option<Moment>,
    ) -> RemoteReply<()> {
        if let Some(increment) = Increment::new(key, limit, -hits, recorded) {
            return self.run(key.server, increment.job(key.bytes.clone(), true), |_| Ok(()));
        }
        let packed = || counters::undo(key, limit, hits, report, recorded);
        let mut marked = packed();
        marks::put_mark(&mut marked, key);
        let marked = self.run(key.server, marked.into_job(None), |_| Ok(()));
        if !key.has_mark {
            return marked;
        }
        // While a Cluster moves its slot, a script cannot reach a counter together with a mark that is not there.
        let unmarked = self.run(key.server, packed().into_job(None), |_| Ok(()));
        Box::pin(async {
            match marked.await {
                Err(Failure::KeysApart) => unmarked.await,
                undone => undone,
            }
        })
    }

    fn write_back(
        &self,
        key: &RedisKey,
        limit: &Limit,
        delta: &Delta,
        recorded: Option<Moment>,
    ) -> RemoteReply<Reported> {
        let hits = limit.hits(delta.added.amounts()[0]) as i64;
        if let Some(increment) = Increment::new(key, limit, hits, recorded).filter(|_| delta.refund == 0) {
            return self.run(key.server, increment.job(key.bytes.clone(), true), move |reply| {
                increment.report(reply, true)
            });
        }
        let mut packed = counters::write_back(Operation::WriteBack, key, limit, delta, recorded);
        if delta.refund > 0 {
            marks::put_mark(&mut packed, key);
        }
        let job = packed.into_job(self.shared_in(key));
        let reports = self.run_for_reports(key.server, job, ReplyShape::of([(key, limit)]), recorded);
        Box::pin(async { reports.await?.pop().ok_or(Failure::Unknown) })
    }

    fn write_restriction(
        &self,
        key: &RedisKey,
        write: RestrictionWrite,
        recorded: Option<Moment>,
    ) -> RemoteReply<bool> {
        let job = counters::write_restriction(key, write, recorded, self.shared_in(key));
        self.run(key.server, job, |reply| Ok(reply == Value::Int(1)))
    }

    fn write_reservation(&self, key: &RedisKey, reservation: Reservation) -> RemoteReply<()> {
        self.run(key.server, reservations::write(key, reservation, self.shared_in(key)), |_| Ok(()))
    }

    fn settle(
        &self,
        key: &RedisKey,
        limit: &Limit,
        sent: SentSettlement,
        recorded: Option<Moment>,
    ) -> RemoteReply<(Option<Settled>, Reported)> {
        let job = reservations::settle(key, limit, sent, recorded, self.shared_in(key));
        let shape = ReplyShape::of([(key, limit)]);
        let limit = limit.clone();
        self.run(key.server, job, move |reply| reservations::read_settled(reply, &shape, &limit))
    }

    fn expire_reservations(&self, key: &RedisKey) -> RemoteReply<Expired> {
        self.run(key.server, reservations::expire(key, self.shared_in(key)), reservations::read_expired)
    }

    fn read_marked(&self, key: &RedisKey, limit: &Limit, repair: Option<&Repair>) -> RemoteReply<Reading> {
        let key = RedisKey { now: self.clock.now(), ..key.clone() };
        let job = marks::read(&key, limit, repair, self.shared_in(&key));
        let shape = ReplyShape::of([(&key, limit)]);
        let algorithm = limit.algorithm;
        self.run(key.server, job, move |reply| marks::reading(&reply, &shape, algorithm))
    }

    fn remove(&self, key: &RedisKey, limit: &Limit) -> RemoteReply<bool> {
        let mut job = counters::remove(key.bytes.clone());
        job.keys.extend(key.restriction_keys());
        let job = reservations::outliving_reset(marks::with_reset_mark(job, key, limit), key, limit);
        self.run(key.server, job, |reply| Ok(matches!(reply, Value::Int(1..))))
    }

    fn now(&self, key: Option<&RedisKey>) -> Moment {
        match key {
            Some(key) if key.is_go_key => self.clock.own.wall(),
            None if self.keys.layout == KeyLayout::Go => self.clock.own.wall().min(self.clock.now()),
            _ => self.clock.now(),
        }
    }

    fn is_up(&self, key: &RedisKey) -> bool {
        self.router(key.server).is_up(&key.bytes)
    }

    fn last_error(&self) -> Option<Trouble> {
        let errors = self.installations.iter().map(|installation| &installation.router.context.last_error);
        errors.into_iter().find_map(|error| error.lock().clone())
    }

    fn reachability(&self) -> Reachability {
        let each = self.installations.iter().map(|installation| installation.reachability.borrow().clone());
        let combined = each.reduce(|first, second| match (first, second) {
            (Reachability::Up(first), Reachability::Up(second)) => {
                Reachability::Up(format!("{first},{second}"))
            }
            (Reachability::Up(_), worse) | (worse, _) => worse,
        });
        combined.unwrap_or(Reachability::Connecting)
    }

    fn stats(&self) -> &Arc<RemoteStats> {
        &self.stats
    }

    fn dead_task(&self) -> Option<&'static str> {
        if self.installations.iter().any(|installation| installation.supervisor.is_finished()) {
            return Some("Redis supervisor");
        }
        let mut masters = self.installations.iter().flat_map(|installation| installation.router.masters());
        masters.any(|(_, node)| node.has_dead_batcher()).then_some("Redis batcher")
    }

    fn connect_this_thread(&self) {
        for (_, node) in self.installations.iter().flat_map(|installation| installation.router.masters()) {
            node.batcher();
        }
    }

    fn close(&self) -> RemoteReply<()> {
        let keys = self.scratch_keys.iter().flat_map(|keys| mem::take(&mut *keys.lock()));
        let mut removals: Vec<_> =
            keys.map(|(server, key)| self.run(server, counters::remove(key), |_| Ok(()))).collect();
        Box::pin(async move {
            while !removals.is_empty() {
                let some = removals.split_off(removals.len().saturating_sub(REMOVALS_AT_ONCE));
                join_all(some).await.into_iter().collect::<Result<(), _>>()?;
            }
            Ok(())
        })
    }
}
