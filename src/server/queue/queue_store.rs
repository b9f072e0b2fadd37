//! The interface to where the queue is kept. Each operation is atomic.

use std::time::Duration;

use futures_util::{
    FutureExt,
    future::{self, BoxFuture},
};

use crate::{engine::clock::Moment, server::decider::Backlog};

/// How long a claim holds without being renewed, where there are other replicas to take over.
pub const LEASE: Duration = Duration::from_secs(5);

/// The most calls that one operation is given or asked for. The store does nothing else meanwhile.
pub const IDS_AT_ONCE: u32 = 50;

/// A queue that has been due for this long waits for a free delivery, whatever it waited for before.
const STALLED_AFTER: Duration = Duration::from_secs(1);

/// After an error, what was asked may have been done.
pub type QueueFuture<'a, T> = BoxFuture<'a, anyhow::Result<T>>;

pub trait QueueStore: Send + Sync {
    /// What waits behind each of these counters.
    fn backlogs<'a>(&'a self, counters: &'a [String]) -> QueueFuture<'a, Vec<Option<Backlog>>>;

    /// Adds a call to the end of its queue, durably, unless it is full or `timeout` has run out.
    fn push(&self, call: NewCall, timeout: Duration) -> QueueFuture<'_, Pushed>;

    /// Removes waiting calls. Returns how many of them there were.
    fn withdraw(&self, ids: Vec<String>) -> QueueFuture<'_, u64>;

    /// How many calls wait behind this counter, or in all, and some of them: by counter, and then in order.
    /// Large ones come fewer at a time.
    fn waiting_calls(
        &self,
        counter: Option<String>,
        skip: u32,
        limit: u32,
    ) -> QueueFuture<'_, (u64, Vec<WaitingCall>)>;

    /// The calls from this counter and sequence on, in the same order. None is missed when others come or go.
    fn waiting_from(&self, place: (String, u64), limit: u32) -> QueueFuture<'_, Vec<WaitingCall>>;

    /// Of a waiting call or a dead letter. Empty if there is none.
    fn record(&self, id: String) -> QueueFuture<'_, Vec<u8>>;

    /// Of the calls that wait behind this counter, or of all.
    fn oldest_ids(&self, counter: Option<String>, limit: u32) -> QueueFuture<'_, Vec<String>>;

    /// Takes the first call of each of the queues that have been due for longest. Also says when
    /// the next is due.
    fn claim(&self, limit: usize) -> QueueFuture<'_, (Vec<Claim>, Option<Duration>)>;

    /// Saves a claim's progress, and keeps the queue or gives it back. False if the claim has lapsed.
    fn save<'a>(&'a self, claim: &'a Claim, after: AfterSave) -> QueueFuture<'a, bool>;

    /// Removes a claimed call, which with a `cause` becomes a dead letter. Returns how many dead
    /// letters that pushed out.
    fn finish<'a>(&'a self, claim: &'a Claim, cause: Option<&'a str>) -> QueueFuture<'a, u64>;

    /// Puts back the calls that this replica queued, and a failover has lost. Call it every second or so.
    fn restore_lost(&self) -> QueueFuture<'_, ()> {
        future::ok(()).boxed()
    }

    fn stats(&self) -> QueueFuture<'_, QueueStats>;

    /// Like `stats`, but also fails while the store is too unwell to take new calls.
    fn check(&self) -> QueueFuture<'_, QueueStats> {
        self.stats()
    }

    /// Oldest first. Large ones come fewer at a time.
    fn dead_letters(&self, skip: u32, limit: u32) -> QueueFuture<'_, Vec<DeadLetter>>;

    /// Oldest first.
    fn dead_ids(&self, skip: u32, limit: u32) -> QueueFuture<'_, Vec<String>>;

    /// Puts dead letters at the end of their queues, as far as there is room. Returns how many it
    /// moved, and how many it had no room for.
    fn requeue(&self, ids: Vec<String>) -> QueueFuture<'_, (u64, u64)>;

    /// Returns how many of these dead letters there were.
    fn discard(&self, ids: Vec<String>) -> QueueFuture<'_, u64>;

    /// Ends if the store's own thread has died.
    fn stopped(&self) -> BoxFuture<'_, ()> {
        future::pending().boxed()
    }
}

pub struct NewCall {
    pub counter: String,
    pub id: String,
    pub record: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pushed {
    /// It starts a queue.
    First,
    Behind,
    CounterFull,
    Full,
    Late,
    /// The rest of the store's memory is for counters.
    NoMemory,
}

/// A queue's first call, which nobody else works on meanwhile.
pub struct Claim {
    pub counter: String,
    pub id: String,
    /// Its position among all calls.
    pub sequence: u64,
    pub record: Vec<u8>,
    /// How long it had waited when it was claimed.
    pub age: Duration,
    pub paid: bool,
    pub attempts: u32,
    /// Tells this claim on the queue from a later one.
    pub token: u64,
    pub flow: QueueFlow,
    /// How long the queue had been due.
    pub overdue: Duration,
}

/// How a queue is moving, as its last delivery found.
#[derive(Clone, Copy)]
pub struct QueueFlow {
    pub waits_for_room: bool,
    pub pace: Duration,
}

impl QueueFlow {
    pub const NEW: Self = Self { waits_for_room: true, pace: Duration::ZERO };

    pub fn backlog(self, calls: u64, first_is_paid: bool, overdue: Duration) -> Backlog {
        Backlog {
            uncharged: calls.saturating_sub(first_is_paid.into()),
            waits_for_room: self.waits_for_room && !first_is_paid && overdue < STALLED_AFTER,
            pace: self.pace.max(overdue),
        }
    }
}

pub struct WaitingCall {
    pub counter: String,
    pub id: String,
    /// Its position among all calls.
    pub sequence: u64,
    pub record: Vec<u8>,
    pub age: Duration,
    pub paid: bool,
    pub attempts: u32,
}

#[derive(Clone, Copy)]
pub enum AfterSave {
    Keep,
    DueIn(Duration),
}

#[derive(Clone, Copy, Default)]
pub struct QueueStats {
    pub depth: u64,
    pub queues: u64,
    pub oldest_age: Duration,
    pub dead_letters: u64,
}

pub struct DeadLetter {
    pub id: String,
    pub record: Vec<u8>,
    pub cause: String,
    pub attempts: u32,
    pub died: Moment,
}
