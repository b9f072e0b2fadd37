//! Reservations beside a remote store, which alone can say that a settlement is the first.
//!
//! One that was made without the store waits here, and follows its estimate there. If its token comes back before
//! that, it is settled here. Any other settlement waits here until the store has answered it.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use super::{
    expiry_watch::ExpiryWatch,
    interface::{Failure, OwnedCounter, RemoteStore, SentSettlement},
    put_back::PutBack,
    shared_store::run_from_now,
    sightings::Charged,
    view::LocalView,
};
use crate::{
    engine::{
        algorithm::{LeaseId, Reservation, Settled},
        budget::{Account, MemoryBudget, Room, Size},
        checks::{Key, Settlement},
        clock::Moment,
        stats::ReservationStats,
    },
    net::Backoff,
    store::Settling,
};

const INTERVAL: Duration = Duration::from_millis(100);
const WRITES_AT_ONCE: usize = 100;

/// An entry with its key, and with the task that may wait for it.
const ENTRY: Size = Size::one(2_048);

/// A reservation that was made in an outage is looked for again, since its replica may not have reached the store
/// yet. That goes on for a lease, and for these retries at least, which take about half a minute.
const MISS_RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(20));
const MISS_RETRIES: u32 = 8;

/// A counter, and one of its reservations.
type Id = (Key, LeaseId);

pub struct PendingReservations<K> {
    unwritten: Mutex<BTreeMap<Id, Unwritten<K>>>,
    settlements: Mutex<BTreeMap<Id, Unanswered<K>>>,
    /// Held while those that are due are sent.
    sending: tokio::sync::Mutex<()>,
    account: Arc<Account>,
    pub watch: ExpiryWatch<K>,
    pub stats: Arc<ReservationStats>,
}

struct Unwritten<K> {
    counter: OwnedCounter<K>,
    reservation: Reservation,
    /// Its estimate is among the pending hits by then.
    due: Instant,
    _room: Room,
}

struct Unanswered<K> {
    counter: OwnedCounter<K>,
    sent: SentSettlement,
    /// `None` while it is on its way.
    due: Option<Instant>,
    misses: u32,
    answer: oneshot::Sender<Settled>,
    room: Option<Room>,
}

impl<K: Clone> PendingReservations<K> {
    pub fn new(budget: &MemoryBudget) -> Self {
        let account = budget.account("pending_reservations", usize::MAX);
        Self {
            unwritten: Mutex::default(),
            settlements: Mutex::default(),
            sending: tokio::sync::Mutex::default(),
            watch: ExpiryWatch::new(account.clone()),
            account,
            stats: Arc::default(),
        }
    }

    /// Keeps reservations that the store has certainly not seen. Without room, their estimates stand.
    pub fn add(&self, counter: &OwnedCounter<K>, reservations: Vec<Reservation>) {
        for reservation in reservations {
            let Some(_room) = self.account.take(counter.owner, ENTRY) else {
                self.stats.count_unsettled(1);
                continue;
            };
            let due = Instant::now() + INTERVAL;
            let unwritten = Unwritten { counter: counter.clone(), reservation, due, _room };
            self.unwritten.lock().insert((counter.id, reservation.id), unwritten);
        }
    }

    /// Forgets that a counter which is reset had these estimates.
    pub fn forget(&self, counter: Key) {
        let all = (counter, LeaseId::UNKNOWN)..=(counter, LeaseId([u8::MAX; 16]));
        self.unwritten
            .lock()
            .extract_if(all, |_, it| !it.reservation.outlive_reset(&it.counter.limit))
            .for_each(drop);
    }

    /// Whether the store has answered each write at least once.
    pub fn is_written(&self) -> bool {
        self.unwritten.lock().is_empty() && self.settlements.lock().values().all(|it| it.misses > 0)
    }
}

/// Settles reservations, and sends what waits.
pub struct Settler<R: RemoteStore> {
    pub remote: Arc<R>,
    pub view: Arc<LocalView<R::Key>>,
}

impl<R: RemoteStore> Settler<R> {
    /// Sends the settlement at once, and waits for the store's answer for so long at most.
    pub fn settle(
        self: &Arc<Self>,
        counter: OwnedCounter<R::Key>,
        settlement: Settlement,
        recorded: Option<Moment>,
        wait: Duration,
    ) -> BoxFuture<'static, Settling> {
        let pending = &self.view.reservations;
        let id = (counter.id, settlement.id);
        let done = |settled: Option<Settled>| {
            pending.stats.count(settlement, settled.is_some());
            async move { Settling::Done(settled) }.boxed()
        };
        let (answer, mut answered) = oneshot::channel();
        let sent = SentSettlement { settlement, received: counter.now, nonce: fastrand::u64(..) };
        let mut settlements = pending.settlements.lock();
        let Entry::Vacant(place) = settlements.entry(id) else { return done(None) };
        let is_open = |it: &Unwritten<_>| counter.now < it.reservation.expiry;
        let unwritten = pending.unwritten.lock().extract_if(id..=id, |_, it| is_open(it)).next();
        if let Some((_, unwritten)) = unwritten {
            drop(settlements);
            return done(self.view.settle_alone(&counter, unwritten.reservation, settlement));
        }
        let room = pending.account.take(counter.owner, ENTRY);
        place.insert(Unanswered { counter: counter.clone(), sent, due: None, misses: 0, answer, room });
        drop(settlements);
        self.view.settle_copy(&counter, settlement);

        let this = self.clone();
        let first_attempt = run_from_now(async move { this.send_settlement(counter, sent, recorded).await });
        Box::pin(async move {
            let _ = timeout(wait, first_attempt).await;
            match answered.try_recv() {
                Err(oneshot::error::TryRecvError::Empty) => Settling::Later(answered.map(Result::ok).boxed()),
                answer => Settling::Done(answer.ok()),
            }
        })
    }

    async fn send_settlement(
        &self,
        counter: OwnedCounter<R::Key>,
        sent: SentSettlement,
        recorded: Option<Moment>,
    ) {
        let pending = &self.view.reservations;
        let mut reply = self.remote.settle(&counter.key, &counter.limit, sent, recorded).await;
        if let Ok((settled, report)) = &mut reply {
            let hits = settled.as_ref().filter(|it| it.used.is_some()).map_or(0, |it| it.hits);
            let put_back = PutBack { remote: self.remote.clone(), view: self.view.clone() };
            put_back.check(&counter, report, Charged::BeforeReport(hits)).await;
        }
        let reply = reply.map(|(settled, report)| {
            self.view.update(&counter, report.now, Some(report), |_, _, _| 0);
            settled
        });
        let mut settlements = pending.settlements.lock();
        let Entry::Occupied(mut entry) = settlements.entry((counter.id, sent.settlement.id)) else { return };
        let waiting = entry.get_mut();
        let may_wait = recorded.is_none() && waiting.room.is_some();
        let is_within_lease = self.remote.now(None) < sent.received.plus(counter.limit.lease);
        let may_still_come =
            sent.settlement.is_degraded && (is_within_lease || waiting.misses < MISS_RETRIES);
        match reply {
            Err(_) if may_wait => waiting.due = Some(Instant::now() + INTERVAL),
            Ok(None) if may_wait && may_still_come => {
                waiting.misses += 1;
                waiting.due = Some(Instant::now() + MISS_RETRY.pause_after(waiting.misses));
            }
            _ => {
                let settled = reply.ok().flatten();
                let answer = entry.remove().answer;
                pending.stats.count(sent.settlement, settled.is_some());
                if let Some(settled) = settled {
                    let _ = answer.send(settled);
                }
            }
        }
    }

    pub async fn keep_sending(&self) {
        let pending = &self.view.reservations;
        loop {
            sleep(INTERVAL).await;
            self.send().await;
            pending.stats.count_unsettled(pending.watch.expire(&*self.remote).await);
        }
    }

    /// Sends the reservations that are due, and then the settlements.
    pub async fn send(&self) {
        let pending = &self.view.reservations;
        let _turn = pending.sending.lock().await;
        let now = Instant::now();
        // A settlement that came before the estimate would find nothing to give back.
        let has_estimate = |id| self.view.pending.get(id, |entry| entry.hits.are_written()).unwrap_or(true);
        let is_due = |_: &Id, it: &mut Unwritten<R::Key>| {
            it.due <= now && self.remote.is_up(&it.counter.key) && has_estimate(it.counter.id)
        };
        let due: Vec<_> = pending.unwritten.lock().extract_if(.., is_due).collect();
        stream::iter(due).for_each_concurrent(WRITES_AT_ONCE, |(id, it)| self.write(id, it)).await;

        let start = |it: &mut Unanswered<R::Key>| {
            it.due.take_if(|due| *due <= now && self.remote.is_up(&it.counter.key))?;
            Some((it.counter.clone(), it.sent))
        };
        let due: Vec<_> = pending.settlements.lock().values_mut().filter_map(start).collect();
        let send = |(counter, sent)| self.send_settlement(counter, sent, None);
        stream::iter(due).for_each_concurrent(WRITES_AT_ONCE, send).await;
    }

    /// A reservation that the store may have is not written again, since that could come after its settlement.
    async fn write(&self, id: Id, unwritten: Unwritten<R::Key>) {
        let pending = &self.view.reservations;
        let Unwritten { counter, reservation, .. } = &unwritten;
        match self.remote.write_reservation(&counter.key, *reservation).await {
            Ok(()) | Err(Failure::Unknown) => pending.watch.add_written(counter, reservation.expiry),
            Err(_) => drop(pending.unwritten.lock().insert(id, unwritten)),
        }
    }
}
