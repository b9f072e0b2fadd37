//! Deciding from a remote store, and what to do about the counters for which it gives no answer.

use std::{io, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{self, BoxFuture, Either, join_all},
};
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{self, Instant},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    call::{LateCounter, LateReply, RemoteCall},
    interface::{Failure, OwnedCounter, RemoteStore, Reported, RestrictionWrite, StoreKey},
    keeper::{Keeper, PendingCopy},
    monitor::{Monitor, StoreMode},
    options::{OnStoreError, SharedStoreOptions},
    refusals::RefusalCache,
    reservations::Settler,
    view::{InFlight, LocalMode, LocalView},
    write_back::WriteBack,
};
use crate::{
    engine::{
        algorithm::{FixedWindow, State},
        checks::{
            CheckResult, Checks, Few, LeaseToken, LimitRequest, LoadedCounter, LoadedRestrictions, Secret,
            Settlement, check_and_charge,
        },
        clock::Moment,
    },
    store::{MemoryStore, Receipt, Settling, Store, StoreStatus, Timing, Unavailable, interface::Checking},
};

pub struct SharedStore<R: RemoteStore> {
    remote: Arc<R>,
    view: Arc<LocalView<R::Key>>,
    write_back: Arc<WriteBack<R>>,
    refusals: Arc<RefusalCache<R::Key>>,
    options: SharedStoreOptions,
    mode: watch::Receiver<StoreMode>,
    tasks: [(&'static str, AbortOnDropHandle<()>); 3],
}

impl<R: RemoteStore> SharedStore<R> {
    const UNAVAILABLE: Unavailable = Unavailable { store: R::TITLE };

    /// Ends when the store has been tried once, or after `wait_at_start`.
    pub async fn start(remote: R, memory: MemoryStore, options: SharedStoreOptions) -> Self {
        Self::start_keeping(remote, memory, options, None).await
    }

    /// Likewise, with a place on disk in which pending hits outlive the process.
    pub async fn start_keeping(
        remote: R,
        memory: MemoryStore,
        options: SharedStoreOptions,
        copy: Option<Arc<dyn PendingCopy<R::Key>>>,
    ) -> Self {
        let view = Arc::new(LocalView::new(memory, remote.stats().clone(), options.expected_replicas));
        let remote = Arc::new(remote);
        let refusals = Arc::new(RefusalCache::new());
        let settler = Arc::new(Settler { remote: remote.clone(), view: view.clone() });
        let write_back = Arc::new(WriteBack {
            settler: settler.clone(),
            remote: remote.clone(),
            view: view.clone(),
            refusals: refusals.clone(),
            keeper: Keeper::new(copy, &view),
            options: options.clone(),
        });
        let (reported, mut mode) = watch::channel(StoreMode::Connecting);
        let monitor = Monitor::new(remote.clone(), options.clone(), reported);
        let tasks = [
            ("the store's monitor", AbortOnDropHandle::new(tokio::spawn(monitor.run()))),
            (
                "reservations",
                AbortOnDropHandle::new(tokio::spawn(async move { settler.keep_sending().await })),
            ),
            ("write-back", AbortOnDropHandle::new(tokio::spawn(write_back.clone().run()))),
        ];
        let _ =
            time::timeout(options.wait_at_start, mode.wait_for(|mode| *mode != StoreMode::Connecting)).await;
        Self { remote, view, write_back, refusals, options, mode, tasks }
    }

    fn call<'a, 'checks>(
        &'a self,
        checks: &'a Checks<'checks>,
        recorded: Option<Moment>,
    ) -> RemoteCall<'a, 'checks, R> {
        RemoteCall::new(&self.remote, &self.view, checks, recorded)
    }

    /// Decides from the view alone, and leaves the store to the write-back. `None` if the store is down, and
    /// the policy for that is not to decide from the view.
    fn decide_without_waiting(&self, checks: &Checks<'_>) -> Option<CheckResult> {
        let call = self.call(checks, None);
        let is_up = call.counters.iter().all(|counter| self.remote.is_up(&counter.key));
        if !is_up && self.options.on_store_error != OnStoreError::Local {
            return None;
        }
        let mode = LocalMode { is_divided: !is_up, overdue_after: self.options.overdue_after() };
        let (mut checked, _) = self.view.decide(checks, &call.counters, &call.replies, mode);
        checked.degraded |= !is_up;
        self.count(checked.degraded);
        Some(checked)
    }

    /// Sends a call to the store, and decides it from the reports, or by the policy where there are none.
    /// `None` if the receipt shows that the call has been charged.
    async fn ask(
        &self,
        checks: &Checks<'_>,
        timing: Timing,
        receipt: Option<Receipt<'_>>,
    ) -> Result<Option<CheckResult>, Unavailable> {
        let sent_at = Instant::now();
        let timeout = timing.timeout.unwrap_or(Duration::MAX).min(self.options.timeout);
        let refused_hits = self.refusals.take_hits_before(checks);
        if !refused_hits.is_empty() || self.refusals.is_refund_in_flood(checks) {
            let written = self.refusals.write_before(&*self.remote, checks, refused_hits);
            let _ = Box::pin(time::timeout(timeout / 2, written)).await;
        }
        let mut call = self.call(checks, timing.recorded);
        call.send(sent_at + timeout, receipt).await;
        let doubtful = call.note_sightings();
        if !doubtful.is_empty() {
            Box::pin(call.put_back(self.write_back.put_back(), doubtful, sent_at + timeout)).await;
        }
        checks.counters.iter().filter(|counter| counter.hits < 0).for_each(|it| self.refusals.forget(it.key));
        if call.was_charged_before() {
            return Ok(None);
        }
        let degraded = !call.is_complete();
        // Limits that cannot refuse a call must not fail it either.
        let is_advisory =
            || timing.recorded.is_none() && !checks.iter().any(|check| check.request.enforced());
        let policy = match self.options.on_store_error {
            _ if receipt.is_some() && degraded => OnStoreError::Error,
            OnStoreError::Error if is_advisory() => OnStoreError::Allow,
            _ if !degraded && self.options.sync_interval.is_some() => OnStoreError::Local,
            policy => policy,
        };
        let (checked, in_flight) = match policy {
            OnStoreError::Error if degraded => (None, Vec::new()),
            OnStoreError::Local => {
                let mode = LocalMode { is_divided: true, overdue_after: None };
                let (checked, in_flight) = self.view.decide(checks, &call.counters, &call.replies, mode);
                (Some(checked), in_flight)
            }
            _ => (Some(Self::assume(&call, checks, policy == OnStoreError::Allow)), Vec::new()),
        };
        if !degraded && timing.recorded.is_none() && checked.as_ref().is_some_and(|it| !it.admitted) {
            self.refusals.note(checks, &call.counters, &call.replies, sent_at);
        }
        let counts = |counter| checked.as_ref().is_some_and(|checked: &CheckResult| checked.charged[counter]);
        if checks.lease_id.is_some() && timing.recorded.is_none() {
            self.follow_reservations(&call, checks, counts, policy == OnStoreError::Local);
        }
        // A late charge with a receipt stands, since the next attempt will find that receipt.
        if receipt.is_none() {
            self.count(degraded);
            self.follow_late_replies(&mut call, checks, in_flight, counts, sent_at, timeout);
        }
        call.give_back(sent_at + timeout, counts).await;
        checked.map(|checked| Some(CheckResult { degraded, ..checked })).ok_or(Self::UNAVAILABLE)
    }

    /// Decides from the reports, and takes every other counter to fit, or not to.
    fn assume(call: &RemoteCall<'_, '_, R>, checks: &Checks<'_>, fits: bool) -> CheckResult {
        let loaded = call.counters.iter().zip(&call.replies).map(|(counter, reply)| match reply {
            Ok(report) => LoadedCounter {
                restrictions: report
                    .restrictions
                    .as_deref()
                    .map(|restrictions| LoadedRestrictions::reported(restrictions).into()),
                ..LoadedCounter::new(report.state.clone(), report.now)
            },
            Err(_) => LoadedCounter::assumed(
                State::empty(checks.limit_on(counter.index).algorithm),
                counter.now,
                fits,
            ),
        });
        check_and_charge(checks, &mut loaded.collect::<Few<_>>())
    }

    /// Watches for the end of the call's reservations, and keeps those that the store has not seen for it.
    fn follow_reservations(
        &self,
        call: &RemoteCall<'_, '_, R>,
        checks: &Checks<'_>,
        counts: impl Fn(usize) -> bool,
        is_written_back: bool,
    ) {
        let pending = &self.view.reservations;
        for (counter, reply) in call.counters.iter().zip(&call.replies) {
            let Some(check) = checks.checks_on(counter.index).find(|check| check.request.limit.reserves())
            else {
                continue;
            };
            match reply {
                _ if !counts(counter.index) => {}
                Ok(Reported { charged: true, .. }) | Err(Failure::Late | Failure::Unknown) => {
                    let LimitRequest { owner, limit, .. } = check.request;
                    let id = checks.counters[counter.index].key;
                    pending.watch.add(id, &counter.key, owner, counter.now.plus(limit.lease));
                }
                _ if is_written_back => {
                    pending
                        .add(&counter.to_owned(checks), checks.reservations_on(counter.index, counter.now));
                }
                _ => {}
            }
        }
    }

    /// Starts a task for each reply that is still to come, which squares it with the answer that was given.
    fn follow_late_replies(
        &self,
        call: &mut RemoteCall<'_, '_, R>,
        checks: &Checks<'_>,
        mut in_flight: Vec<(usize, InFlight)>,
        counts: impl Fn(usize) -> bool,
        sent_at: Instant,
        timeout: Duration,
    ) {
        for group in call.late.drain(..) {
            let counter = |&index: &usize| LateCounter {
                counter: call.counters[index].to_owned(checks),
                charge: checks.charge_on(index),
                counts: counts(index),
                lease: checks.lease_on(index, call.counters[index].now),
                reservations: checks.reservations_on(index, call.counters[index].now),
                in_flight: in_flight
                    .iter()
                    .position(|(of, _)| *of == index)
                    .map(|at| in_flight.swap_remove(at).1),
            };
            let counters = group.members.iter().map(counter).collect();
            let remote = self.remote.clone();
            let view = self.view.clone();
            let decides_from_view = self.options.on_store_error == OnStoreError::Local;
            let late = LateReply { remote, view, decides_from_view, counters, sent_at, timeout };
            tokio::spawn(late.wait_for(group.reply));
        }
    }

    /// Resets a counter in the store, and learns when that was. Returns whether it was there.
    async fn remove(&self, counter: OwnedCounter<R::Key>) -> Result<bool, Failure> {
        let was_there = self.remote.remove(&counter.key, &counter.limit).await?;
        if counter.key.has_mark() {
            self.view.sightings.note_reset(&counter, counter.now);
            let _ = self.write_back.put_back().compare(&counter).await;
        }
        Ok(was_there)
    }

    /// Counts a call in the metrics.
    fn count(&self, degraded: bool) {
        let stats = self.remote.stats();
        stats.calls.increment();
        if degraded {
            stats.fallbacks.increment();
        }
    }
}

/// Runs `work` in a task, so that it goes on after its caller has been answered. Its first step is taken at
/// once: a task starts later, and a call that arrived after it would reach the store first.
pub(super) fn run_from_now<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    let mut work = Box::pin(work);
    match (&mut work).now_or_never() {
        Some(done) => tokio::spawn(future::ready(done)),
        None => tokio::spawn(work),
    }
}

/// Closes the keeper, whether the last write-back ends or is given up.
struct Closing<'a, K: StoreKey>(&'a Keeper<K>);

impl<K: StoreKey> Drop for Closing<'_, K> {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<R: RemoteStore> Store for SharedStore<R> {
    fn secret(&self) -> &Secret {
        self.view.memory.secret()
    }

    fn check_and_charge<'a>(&'a self, checks: &'a Checks<'_>, timing: Timing) -> Checking<'a> {
        if checks.is_empty() {
            return Either::Left(future::ok(check_and_charge(checks, &mut [])));
        }
        if self.options.sync_interval.is_some()
            && !timing.must_ask
            // A replica cannot keep its view of restrictions by adding up hits.
            && !checks.has_restrictions
            && let Some(checked) = self.decide_without_waiting(checks)
        {
            return Either::Left(future::ok(checked));
        }
        if !timing.must_ask
            && let Some(checked) = self.refusals.refuse(checks)
        {
            self.count(false);
            self.remote.stats().cached_refusals.increment();
            return Either::Left(future::ok(checked));
        }
        Either::Right(Box::pin(
            self.ask(checks, timing, None).map(|checked| checked?.ok_or(Self::UNAVAILABLE)),
        ))
    }

    fn check_and_charge_once<'a>(
        &'a self,
        checks: &'a Checks<'_>,
        receipt: Receipt<'a>,
    ) -> BoxFuture<'a, Result<Option<CheckResult>, Unavailable>> {
        if checks.is_empty() {
            return future::ok(Some(check_and_charge(checks, &mut []))).boxed();
        }
        self.ask(checks, Timing::within(None), Some(receipt)).boxed()
    }

    fn release<'a>(&'a self, token: &'a LeaseToken, timing: Timing) -> BoxFuture<'a, bool> {
        let in_memory =
            self.view.memory.release_at(token, timing.recorded.unwrap_or_else(|| self.remote.now(None)));
        let releases = token.counters.iter().map(|counter| {
            let id = self.secret().key_of_name(counter.name.as_bytes());
            let key = self.remote.locate_leases(&counter.name);
            let view = self.view.clone();
            let write = RestrictionWrite::Release { id: token.id, slots: counter.slots };
            let reply = self.remote.write_restriction(&key, write, timing.recorded);
            let was_only_here = view.pending_restrictions.cancel(id, token.id);
            run_from_now(async move {
                let freed = if was_only_here { Ok(true) } else { reply.await };
                if freed != Ok(true) && timing.recorded.is_none() {
                    view.pending_restrictions.add(id, &key, write);
                }
                freed.unwrap_or(in_memory)
            })
        });
        let timeout = timing.timeout.unwrap_or(Duration::MAX).min(self.options.timeout);
        let freed = time::timeout(timeout, join_all(releases));
        Box::pin(
            freed.map(move |freed| {
                freed.map_or(in_memory, |all| all.into_iter().flatten().any(|freed| freed))
            }),
        )
    }

    fn settle(
        &self,
        checks: &Checks<'_>,
        settlement: Settlement,
        timing: Timing,
    ) -> BoxFuture<'static, Settling> {
        let counter = self.remote.locate(checks, checks[settlement.check].counter, timing.recorded);
        let timeout = timing.timeout.unwrap_or(Duration::MAX).min(self.options.timeout);
        self.write_back.settler.settle(counter.to_owned(checks), settlement, timing.recorded, timeout)
    }

    fn reset<'a>(&'a self, checks: &'a Checks<'_>) -> BoxFuture<'a, Result<usize, Unavailable>> {
        checks.counters.iter().for_each(|counter| self.view.pending.remove_if(counter.key, |_| true));
        checks.counters.iter().for_each(|counter| self.view.pending_restrictions.forget(counter.key));
        checks.counters.iter().for_each(|counter| self.view.reservations.forget(counter.key));
        let forget_refusals = || checks.counters.iter().for_each(|counter| self.refusals.forget(counter.key));
        forget_refusals();
        let in_memory = self.view.memory.reset_at(checks, self.remote.now(None));
        let remove = |index| self.remove(self.remote.locate(checks, index, None).to_owned(checks));
        let removals = join_all((0..checks.counters.len()).map(remove));
        Box::pin(async move {
            let removed: Result<usize, _> =
                removals.await.into_iter().map(|found| found.map(usize::from)).sum();
            // A flood may have been cached again meanwhile.
            forget_refusals();
            Ok(removed.or(Err(Self::UNAVAILABLE))?.max(in_memory))
        })
    }

    fn raise<'a>(
        &'a self,
        checks: &'a Checks<'_>,
        counter: usize,
        window: FixedWindow,
    ) -> BoxFuture<'a, Result<(), Unavailable>> {
        let counter = self.remote.locate(checks, counter, None).to_owned(checks);
        Box::pin(async move {
            if !counter.key.has_mark() {
                return Ok(());
            }
            let floor = State::FixedWindow(window);
            self.write_back.put_back().raise(&counter, &floor).await.or(Err(Self::UNAVAILABLE))
        })
    }

    fn is_written(&self, checks: &Checks<'_>, counter: usize) -> bool {
        self.view.pending.get(checks.counters[counter].key, |entry| entry.hits.have_arrived()).unwrap_or(true)
    }

    fn written_back(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.write_back.flush())
    }

    fn sweep(&self, recorded: Option<Moment>) {
        match recorded {
            Some(time) => self.view.memory.sweep_at(time),
            None => self.view.memory.sweep_with_pauses(self.remote.now(None)),
        }
    }

    fn status(&self) -> StoreStatus {
        let (trouble, is_down) = match &*self.mode.borrow() {
            StoreMode::Shared => (None, false),
            StoreMode::Connecting => (Some("still connecting".to_owned()), true),
            StoreMode::Degraded { trouble, is_down } => {
                (Some(format!("{}; {}", trouble.cause, trouble.remedy)), *is_down)
            }
        };
        let remote = Some(self.remote.stats().clone());
        let reservations = self.view.reservations.stats.clone();
        let saves = self.write_back.keeper.saves();
        StoreStatus {
            kind: R::KIND,
            title: R::TITLE,
            trouble,
            is_down,
            saves,
            remote,
            reservations,
            ..self.view.memory.status()
        }
    }

    fn status_changed(&self) -> BoxFuture<'_, ()> {
        let mut mode = self.mode.clone();
        mode.mark_unchanged();
        Box::pin(async move {
            if mode.changed().await.is_err() {
                future::pending().await
            }
        })
    }

    fn dead_task(&self) -> Option<&'static str> {
        let own = self.tasks.iter().find(|(_, task)| task.is_finished());
        own.map(|(name, _)| *name).or_else(|| self.remote.dead_task())
    }

    fn connect_this_thread(&self) {
        self.remote.connect_this_thread();
    }

    fn note_replicas(&self, serving: u16) {
        self.view.sharers.set_serving(serving);
    }

    fn replicas(&self) -> u16 {
        self.view.sharers.replicas()
    }

    fn save(&self) -> io::Result<()> {
        let keeper = &self.write_back.keeper;
        let calls = self.remote.stats().calls.get();
        let saved = keeper.save(&self.view, self.status().is_down, calls);
        keeper.save_sightings(&self.view, calls);
        saved
    }

    fn close(&self) -> BoxFuture<'_, Result<(), Unavailable>> {
        Box::pin(async {
            let _closing = Closing(&self.write_back.keeper);
            self.write_back.flush().await;
            self.remote.close().await.or(Err(Self::UNAVAILABLE))
        })
    }
}
