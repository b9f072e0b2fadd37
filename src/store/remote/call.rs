//! One call's trip to a remote store. Counters of one group are checked and charged in one step. With several
//! groups, each is charged as if the call were admitted, and what turns out not to count is given back.

use std::{future::poll_fn, sync::Arc, task::Poll, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, MaybeDone, Shared, join_all, maybe_done},
};
use smallvec::{SmallVec, smallvec};
use tokio::time::{Instant, timeout_at};

use super::{
    interface::{
        Delta, Failure, Group, OwnedCounter, RemoteCounter, RemoteReply, RemoteStore, Reported, Reports,
        RestrictionWrite, StoreKey,
    },
    mark::{self, Reading},
    put_back::PutBack,
    sightings::Charged,
    view::{InFlight, LocalView},
};
use crate::{
    engine::{
        algorithm::{Lease, Limit, Reservation},
        checks::{Charge, Checks},
        clock::Moment,
    },
    store::Receipt,
};

/// A store does nothing else while it works on a group.
const MAX_COUNTERS_PER_GROUP: usize = 64;
/// A larger call is sent in parts, so that other calls get their turn.
const MAX_COUNTERS_AT_ONCE: usize = 256;

/// The places, among the call's counters, of those that are sent together.
type Members = SmallVec<[usize; 2]>;

pub struct RemoteCall<'a, 'checks, R: RemoteStore> {
    store: &'a R,
    view: &'a Arc<LocalView<R::Key>>,
    checks: &'a Checks<'checks>,
    recorded: Option<Moment>,
    /// These two are in the order of the call's counters.
    pub counters: SmallVec<[RemoteCounter<R::Key>; 1]>,
    pub replies: SmallVec<[Result<Reported, Failure>; 1]>,
    pub late: Vec<LateGroup>,
    /// The counters that were put back, with the hits that the store had charged before that.
    put_back: Vec<(usize, i64, Repairing)>,
}

/// Ends with the counter as it is after its repair.
type Repairing = Shared<BoxFuture<'static, Option<Arc<Reading>>>>;

/// A group whose reply had not come when the call had to be answered.
pub struct LateGroup {
    pub members: Members,
    pub reply: RemoteReply<Reports>,
}

impl<'a, 'checks, R: RemoteStore> RemoteCall<'a, 'checks, R> {
    /// Locates the counters, and sends nothing yet.
    pub fn new(
        store: &'a R,
        view: &'a Arc<LocalView<R::Key>>,
        checks: &'a Checks<'checks>,
        recorded: Option<Moment>,
    ) -> Self {
        let counters =
            (0..checks.counters.len()).map(|index| store.locate(checks, index, recorded)).collect();
        let replies = smallvec![Err(Failure::NotRun); checks.counters.len()];
        Self { store, view, checks, recorded, counters, replies, late: Vec::new(), put_back: Vec::new() }
    }

    /// Sends the counters in groups, and collects the replies that come in time.
    pub async fn send(&mut self, give_up_at: Instant, receipt: Option<Receipt<'_>>) {
        let groups = self.groups();
        let largest = groups.iter().map(|members| members.len()).max().unwrap_or(1);
        for part in groups.chunks(MAX_COUNTERS_AT_ONCE / largest) {
            self.send_groups(part, false, give_up_at, receipt).await;
            let apart = part
                .iter()
                .flatten()
                .filter(|&&index| matches!(self.replies[index], Err(Failure::KeysApart)));
            let singles: Vec<Members> = apart.map(|&index| smallvec![index]).collect();
            if !singles.is_empty() {
                self.send_groups(&singles, true, give_up_at, receipt).await;
            }
            if !self.late.is_empty() {
                break;
            }
        }
    }

    /// Sorts the counters into the groups that the store can take in one step.
    fn groups(&self) -> SmallVec<[Members; 1]> {
        let mut sorted: SmallVec<[_; 2]> =
            self.counters.iter().map(|counter| (self.store.group(&counter.key), counter.index)).collect();
        sorted.sort_unstable();
        let groups = sorted
            .chunk_by(|a, b| a.0.is_some() && a.0 == b.0)
            .flat_map(|group| group.chunks(MAX_COUNTERS_PER_GROUP));
        groups.map(|group| group.iter().map(|&(_, index)| index).collect()).collect()
    }

    /// Sends groups side by side. Those whose reply has not come by `give_up_at` are kept as late.
    async fn send_groups(
        &mut self,
        groups: &[Members],
        alone: bool,
        give_up_at: Instant,
        receipt: Option<Receipt<'_>>,
    ) {
        let start = |members: &Members| {
            // Only a step that has all of the call's counters knows that the call is admitted.
            let receipt = receipt.filter(|_| members.len() == self.counters.len());
            let counters: SmallVec<[_; 2]> = members.iter().map(|&index| &self.counters[index]).collect();
            let Self { checks, view, recorded, .. } = *self;
            maybe_done(self.store.check_and_charge(Group {
                checks,
                counters: &counters,
                recorded,
                receipt,
                alone,
                views: &view.memory,
            }))
        };
        let mut replies: SmallVec<[_; 1]> = groups.iter().map(start).collect();
        let all = poll_fn(|context| {
            let waiting = replies
                .iter_mut()
                .map(|reply| std::pin::Pin::new(reply).poll(context))
                .filter(Poll::is_pending);
            if waiting.count() == 0 { Poll::Ready(()) } else { Poll::Pending }
        });
        let _ = timeout_at(give_up_at, all).await;
        for (members, reply) in groups.iter().zip(replies) {
            let failure = match reply {
                MaybeDone::Done(Ok(reports)) => {
                    debug_assert_eq!(reports.len(), members.len());
                    members.iter().zip(reports).for_each(|(&index, report)| self.replies[index] = Ok(report));
                    continue;
                }
                MaybeDone::Done(Err(failure)) => failure,
                MaybeDone::Future(reply) => {
                    self.late.push(LateGroup { members: members.clone(), reply });
                    Failure::Late
                }
                MaybeDone::Gone => Failure::Unknown,
            };
            members.iter().for_each(|&index| self.replies[index] = Err(failure));
        }
    }

    /// Notes the reports, and returns the counters whose report is in doubt.
    pub fn note_sightings(&self) -> Vec<usize> {
        let is_doubtful = |counter: &&RemoteCounter<R::Key>| {
            let Ok(report) = &self.replies[counter.index] else { return false };
            let id = self.checks.counters[counter.index].key;
            let limit = self.checks.limit_on(counter.index);
            let charged = Charged::of(self.checks.charge_on(counter.index), report);
            self.view.sightings.note(
                id,
                limit,
                || RemoteCounter::to_owned(counter, self.checks),
                report,
                charged,
            )
        };
        self.counters.iter().filter(|it| it.key.has_mark()).filter(is_doubtful).map(|it| it.index).collect()
    }

    /// Puts these counters back if the store has lost them, and corrects their reports. One that is not done in
    /// time is taken to be lost, and its repair goes on regardless.
    pub async fn put_back(&mut self, put_back: PutBack<R>, doubtful: Vec<usize>, give_up_at: Instant) {
        let start = |&index: &usize| {
            let counter = RemoteCounter::to_owned(&self.counters[index], self.checks);
            let put_back = put_back.clone();
            let task = tokio::spawn(async move { put_back.compare(&counter).await });
            task.map(|reading| reading.ok()?.ok().map(Arc::new)).boxed().shared()
        };
        let repairs: Vec<Repairing> = doubtful.iter().map(start).collect();
        let _ = timeout_at(give_up_at, join_all(repairs.clone())).await;
        for (index, repairing) in doubtful.into_iter().zip(repairs) {
            let Ok(report) = &mut self.replies[index] else { continue };
            let hits = Charged::of(self.checks.charge_on(index), report).after_report();
            match repairing.peek() {
                Some(Some(reading)) => reading.correct_report(self.checks.limit_on(index), report, hits),
                _ => self.view.sightings.assume_loss(self.checks.counters[index].key, report, hits),
            }
            self.put_back.push((index, hits, repairing));
        }
    }

    /// Whether every counter has a report.
    pub fn is_complete(&self) -> bool {
        self.replies.iter().all(Result::is_ok)
    }

    pub fn was_charged_before(&self) -> bool {
        matches!(self.replies.first(), Some(Err(Failure::ChargedBefore)))
    }

    /// Undoes the charges on the counters for which `counts` is false. The caller waits for that while it
    /// can, so that its next call finds the hits back; the undoing goes on regardless.
    pub async fn give_back(&mut self, give_up_at: Instant, counts: impl Fn(usize) -> bool) {
        let undo_one = |RemoteCounter { index, key, .. }: &RemoteCounter<R::Key>| {
            let report =
                self.replies[*index].as_ref().ok().filter(|report| report.charged && !counts(*index))?;
            let limit = self.checks.limit_on(*index);
            let counter = &self.checks.counters[*index];
            let put_back = self.put_back.iter().find(|(of, ..)| of == index);
            let charge = match put_back {
                Some(&(_, hits, _)) => Charge { hits, stop_at: None },
                None => self.checks.charge_on(*index),
            };
            let hits = hits_applied(limit, charge, report);
            let mut undoing = undo(self.store, key, limit, charge, report, self.recorded);
            if let Some((.., repairing)) = put_back {
                // Undoing leaves a mark. Before the repair, that would make the loss pass for a refund.
                let repairing = repairing.clone();
                let view = self.view.clone();
                let id = counter.key;
                undoing = Box::pin(async move {
                    repairing.await;
                    view.sightings.note_undone(id, hits);
                    undoing.await
                });
            } else {
                self.view.sightings.note_undone(counter.key, hits);
            }
            let lease = self.checks.lease_on(*index, report.now).filter(|_| self.recorded.is_none());
            Some(self.view.follow_undo(undoing, counter.key, key, lease))
        };
        let undoing: Vec<_> = self.counters.iter().filter_map(undo_one).collect();
        if !undoing.is_empty() {
            let _ = timeout_at(give_up_at, join_all(undoing)).await;
        }
    }
}

/// What a charge did to the counter of `report`. A refund stops at 0.
fn hits_applied(limit: &Limit, charge: Charge, report: &Reported) -> i64 {
    let held = i64::try_from(mark::hits_in(limit, &report.state)).unwrap_or(i64::MAX);
    charge.hits_on(&report.state).max(-held)
}

/// Takes back the charge or the refund that followed `report`.
pub fn undo<R: RemoteStore>(
    store: &R,
    key: &R::Key,
    limit: &Limit,
    charge: Charge,
    report: &Reported,
    recorded: Option<Moment>,
) -> RemoteReply<()> {
    let hits = charge.hits_on(&report.state);
    if hits == 0 {
        return Box::pin(async { Ok(()) });
    }
    if hits > 0 {
        return store.undo(key, limit, hits, report, recorded);
    }
    // A refund stops at 0, so only what it really took away goes back.
    let mut added = report.state.clone();
    added.set_amounts(limit, [added.amounts()[0].min(limit.level(hits.unsigned_abs())), 0], report.now);
    let written = store.write_back(key, limit, &Delta { added, ..Delta::empty(limit) }, recorded);
    Box::pin(async { written.await.map(drop) })
}

/// One counter of a late group, with what the answer assumed of it.
pub struct LateCounter<K> {
    pub counter: OwnedCounter<K>,
    pub charge: Charge,
    /// Whether the call, as it was answered, is charged to it.
    pub counts: bool,
    pub in_flight: Option<InFlight>,
    pub lease: Option<Lease>,
    pub reservations: Vec<Reservation>,
}

/// A reply that comes after its call has been answered.
pub struct LateReply<R: RemoteStore> {
    pub remote: Arc<R>,
    pub view: Arc<LocalView<R::Key>>,
    pub decides_from_view: bool,
    pub counters: Vec<LateCounter<R::Key>>,
    pub sent_at: Instant,
    /// How long the call waited.
    pub timeout: Duration,
}

impl<R: RemoteStore> LateReply<R> {
    /// Makes the store and the view agree with the answer that was given.
    pub async fn wait_for(self, reply: RemoteReply<Reports>) {
        let (mut reports, failure) = match reply.await {
            Ok(reports) => {
                self.remote.stats().note_late_reply(self.sent_at.elapsed(), self.timeout);
                (reports.into_iter(), Failure::NotRun)
            }
            Err(failure) => (Reports::new().into_iter(), failure),
        };
        let put_back = PutBack { remote: self.remote.clone(), view: self.view.clone() };
        for LateCounter { counter, charge, counts, in_flight, lease, reservations } in self.counters {
            let mut report = reports.next();
            if let Some(report) = &mut report {
                put_back.check(&counter, report, Charged::of(charge, report)).await;
            }
            let was_charged = report.as_ref().is_some_and(|report| report.charged);
            match &mut report {
                Some(report) if was_charged && counts => {
                    report.state.advance(&counter.limit, report.now);
                    let hits = charge.hits_on(&report.state);
                    report.state.charge(&counter.limit, hits, report.now);
                }
                Some(report) if was_charged => {
                    self.view.sightings.note_undone(counter.id, hits_applied(&counter.limit, charge, report));
                    let undoing = undo(&*self.remote, &counter.key, &counter.limit, charge, report, None);
                    self.view.follow_undo(undoing, counter.id, &counter.key, lease);
                }
                _ => {}
            }
            let write = match (lease, counts, failure == Failure::Unknown) {
                (Some(lease), true, false) if !was_charged && self.decides_from_view => {
                    Some(RestrictionWrite::Take(lease))
                }
                (Some(lease), false, true) => Some(RestrictionWrite::release_of(lease)),
                _ => None,
            };
            write
                .into_iter()
                .for_each(|write| self.view.pending_restrictions.add(counter.id, &counter.key, write));
            if self.decides_from_view {
                let in_flight = in_flight.map(|hits| (hits, (!was_charged).then_some(failure)));
                self.view.take_late_reply(&counter, self.remote.now(Some(&counter.key)), report, in_flight);
                if counts && !was_charged && failure != Failure::Unknown {
                    self.view.reservations.add(&counter, reservations);
                }
            }
        }
    }
}
