//! What a store on another machine implements.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use smallvec::SmallVec;

use super::mark::{Reading, Repair};
use crate::{
    engine::{
        algorithm::{Algorithm, Lease, LeaseId, Limit, Lockout, Reservation, Settled, State},
        checks::{Checks, Key, Owner, RestrictionReport, Settlement},
        clock::Moment,
    },
    store::{MemoryStore, Receipt, RemoteStats},
};

/// It borrows nothing, so it can go on after the call that started it has been answered. Nothing is sent
/// before it is first polled.
pub type RemoteReply<T> = BoxFuture<'static, Result<T, Failure>>;

pub type Reports = SmallVec<[Reported; 1]>;

/// Where a counter lives.
pub trait StoreKey: Clone + Send + Sync + 'static {
    /// The length of its name.
    fn len(&self) -> usize;

    /// Whether the store keeps a [`Mark`](super::Mark) beside it, so that it can be put back.
    fn has_mark(&self) -> bool {
        false
    }
}

pub trait RemoteStore: Send + Sync + 'static {
    /// As the status page and the log show it, such as `redis`.
    const KIND: &str;
    /// As sentences name it, such as `Redis`.
    const TITLE: &str;

    type Key: StoreKey;

    /// Where one of the call's counters lives, now or at a `recorded` time.
    fn locate(&self, checks: &Checks<'_>, index: usize, recorded: Option<Moment>)
    -> RemoteCounter<Self::Key>;

    /// Where the counter of requests in flight with this name lives.
    fn locate_leases(&self, name: &str) -> Self::Key;

    /// Keys of one group can be checked and charged in one step. `None` for a key that must be sent alone.
    fn group(&self, key: &Self::Key) -> Option<u32>;

    /// Checks and charges counters of one group, and reports each as it was before. If they are not all of the
    /// call's counters the verdict cannot be known, and they are charged as if the call were admitted.
    fn check_and_charge(&self, group: Group<'_, '_, Self::Key>) -> RemoteReply<Reports>;

    /// Takes back the charge of `hits`, which are above 0, that followed `report`.
    fn undo(
        &self,
        key: &Self::Key,
        limit: &Limit,
        hits: i64,
        report: &Reported,
        recorded: Option<Moment>,
    ) -> RemoteReply<()>;

    /// Adds what was decided without it, and reports the counter as it is then.
    fn write_back(
        &self,
        key: &Self::Key,
        limit: &Limit,
        delta: &Delta,
        recorded: Option<Moment>,
    ) -> RemoteReply<Reported>;

    /// Changes a counter's restrictions. Doing so twice does no harm. `false` if a release found no lease.
    fn write_restriction(
        &self,
        key: &Self::Key,
        write: RestrictionWrite,
        recorded: Option<Moment>,
    ) -> RemoteReply<bool>;

    /// Notes a reservation that was made without it. A store whose rules cannot have `reserve` needs none of these
    /// three.
    fn write_reservation(&self, _key: &Self::Key, _reservation: Reservation) -> RemoteReply<()> {
        Box::pin(async { Err(Failure::NotRun) })
    }

    /// Settles a reservation if it is open, and reports the counter as it is then. Doing so twice does no harm.
    fn settle(
        &self,
        _key: &Self::Key,
        _limit: &Limit,
        _sent: SentSettlement,
        _recorded: Option<Moment>,
    ) -> RemoteReply<(Option<Settled>, Reported)> {
        Box::pin(async { Err(Failure::NotRun) })
    }

    /// Removes some of a counter's reservations that have expired.
    fn expire_reservations(&self, _key: &Self::Key) -> RemoteReply<Expired> {
        Box::pin(async { Err(Failure::NotRun) })
    }

    /// Reads a counter that has a mark, after making the repair if there is one.
    fn read_marked(&self, _: &Self::Key, _: &Limit, _: Option<&Repair>) -> RemoteReply<Reading> {
        Box::pin(async { Err(Failure::NotRun) })
    }

    /// Whether there was such a key.
    fn remove(&self, key: &Self::Key, limit: &Limit) -> RemoteReply<bool>;

    /// The time on the clock that this counter follows, or that most do.
    fn now(&self, key: Option<&Self::Key>) -> Moment;

    /// Whether anything would be sent to the shard that has this key.
    fn is_up(&self, key: &Self::Key) -> bool;

    /// Why an attempt to reach it last failed.
    fn last_error(&self) -> Option<Trouble>;

    fn reachability(&self) -> Reachability;

    fn stats(&self) -> &Arc<RemoteStats>;

    /// The name of one of the tasks that keep it connected, if that has died.
    fn dead_task(&self) -> Option<&'static str> {
        None
    }

    fn connect_this_thread(&self) {}

    /// Tidies up after the last call.
    fn close(&self) -> RemoteReply<()> {
        Box::pin(async { Ok(()) })
    }
}

pub struct RemoteCounter<K> {
    /// Its place among the call's counters.
    pub index: usize,
    pub key: K,
    /// The best guess at the time that will count.
    pub now: Moment,
}

/// A counter that is still needed after its call's checks are gone.
#[derive(Clone)]
pub struct OwnedCounter<K> {
    pub id: Key,
    pub key: K,
    pub now: Moment,
    pub limit: Limit,
    pub owner: Owner,
}

impl<K: StoreKey> OwnedCounter<K> {
    /// The memory that it and a state of it take beside their own size, if a log has so many entries.
    pub fn more_bytes(&self, log_entries: usize) -> usize {
        let is_log = self.limit.algorithm == Algorithm::SlidingWindowLog;
        self.key.len() + if is_log { log_entries * size_of::<(Moment, u64)>() } else { 0 }
    }
}

impl<K: Clone> RemoteCounter<K> {
    pub fn to_owned(&self, checks: &Checks<'_>) -> OwnedCounter<K> {
        let counter = &checks.counters[self.index];
        let request = checks.request_on(counter);
        OwnedCounter {
            id: counter.key,
            key: self.key.clone(),
            now: self.now,
            limit: request.limit.clone(),
            owner: request.owner,
        }
    }
}

/// What a replica did to a counter without the store. The refund applies first.
#[derive(Clone)]
pub struct Delta {
    /// A state that holds only the new hits, each in its own window or at its own time.
    pub added: State,
    pub refund: u64,
    /// From then on, the hits that were refunded are gone anyway.
    pub refund_until: Moment,
    /// For a bucket, the same hits without what has drained of them, and the time of the first.
    pub recent: Option<(Moment, u64)>,
}

impl Delta {
    pub fn empty(limit: &Limit) -> Self {
        Self {
            added: State::empty(limit.algorithm),
            refund: 0,
            refund_until: Moment::default(),
            recent: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.refund == 0
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum RestrictionWrite {
    Lockout(Lockout),
    Take(Lease),
    Release { id: LeaseId, slots: u64 },
}

impl RestrictionWrite {
    pub fn release_of(Lease { id, slots, .. }: Lease) -> Self {
        Self::Release { id, slots }
    }
}

#[derive(Clone, Copy)]
pub struct SentSettlement {
    pub settlement: Settlement,
    /// It counts if the reservation was open then, however late it gets there.
    pub received: Moment,
    /// Tells another attempt from a repeat. A metered one gets the first attempt's answer again.
    pub nonce: u64,
}

#[derive(Clone, Copy)]
pub struct Expired {
    pub count: u64,
    /// When the next one expires, if any is left.
    pub next: Option<Moment>,
}

/// Those of a call's counters that are sent together.
pub struct Group<'a, 'checks, K> {
    pub checks: &'a Checks<'checks>,
    pub counters: &'a [&'a RemoteCounter<K>],
    pub recorded: Option<Moment>,
    pub receipt: Option<Receipt<'a>>,
    /// Whether it must not be joined with other calls' groups.
    pub alone: bool,
    pub(super) views: &'a MemoryStore,
}

impl<K> Group<'_, '_, K> {
    /// Whether it has all of the call's counters, so that the store knows the verdict.
    pub fn is_whole(&self) -> bool {
        self.counters.len() == self.checks.counters.len()
    }

    /// Whether this replica has no view of the counter yet.
    pub fn is_new(&self, counter: &RemoteCounter<K>) -> bool {
        !self.views.holds(self.checks.counters[counter.index].key, counter.now)
    }
}

/// A counter as the store found it, before any charge. Of a log, only some hits have their true time.
#[derive(Clone)]
pub struct Reported {
    pub state: State,
    pub restrictions: Option<Box<RestrictionReport>>,
    pub now: Moment,
    pub charged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// It certainly changed nothing.
    NotRun,
    /// It may have run, so it is never sent again.
    Unknown,
    /// Its reply has not come yet.
    Late,
    /// It did not run, but would if each counter were sent alone.
    KeysApart,
    /// It did not run, because its receipt was found, or another replica has changed the mark.
    ChargedBefore,
}

#[derive(Clone, PartialEq)]
pub enum Reachability {
    Connecting,
    /// With the addresses that are in use.
    Up(String),
    /// The store, or one of its shards, does not work.
    Down(Trouble),
}

impl Reachability {
    /// Whether they differ in no more than the words for their trouble.
    pub fn is_like(&self, other: &Self) -> bool {
        self == other || matches!((self, other), (Self::Down(_), Self::Down(_)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub cause: String,
    pub remedy: String,
    /// Whether waiting will not mend it.
    pub needs_operator: bool,
}
