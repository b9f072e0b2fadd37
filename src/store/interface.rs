//! What the rest of the program asks of a store.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{
    FutureExt, TryFutureExt,
    future::{self, BoxFuture, Either, Ready},
};
use parking_lot::Mutex;

use crate::engine::{
    algorithm::{FixedWindow, Settled},
    checks::{CheckResult, Checks, LeaseToken, Secret, Settlement},
    clock,
    clock::Moment,
    stats::{Histogram, ReservationStats, StripedCounter},
};

/// `Left` if the store did not have to wait, which spares the call an allocation.
pub type Checking<'a> =
    Either<Ready<Result<CheckResult, Unavailable>>, BoxFuture<'a, Result<CheckResult, Unavailable>>>;

pub trait Store: Send + Sync {
    /// What the checks for this store hash their keys with.
    fn secret(&self) -> &Secret;

    /// Checks all of a call's limits and charges them, as one step.
    fn check_and_charge<'a>(&'a self, checks: &'a Checks<'_>, timing: Timing) -> Checking<'a>;

    /// Likewise, but never from a fallback, and `None` if the receipt shows that the call has been charged. A
    /// store that only one process uses needs no receipt.
    fn check_and_charge_once<'a>(
        &'a self,
        checks: &'a Checks<'_>,
        _receipt: Receipt<'a>,
    ) -> BoxFuture<'a, Result<Option<CheckResult>, Unavailable>> {
        self.check_and_charge(checks, Timing::within(None)).map_ok(Some).boxed()
    }

    /// Frees a lease's slots, now or as soon as it can. Returns whether it is known to have freed any.
    fn release<'a>(&'a self, token: &'a LeaseToken, timing: Timing) -> BoxFuture<'a, bool>;

    /// Charges a reservation's cost in place of its estimate, once, now or as soon as it can. The work has begun
    /// when this returns.
    fn settle(
        &self,
        checks: &Checks<'_>,
        settlement: Settlement,
        timing: Timing,
    ) -> BoxFuture<'static, Settling>;

    /// Empties the call's counters, and returns how many of them were not empty already.
    fn reset<'a>(&'a self, checks: &'a Checks<'_>) -> BoxFuture<'a, Result<usize, Unavailable>>;

    /// Raises one of the call's counters, a fixed window, to at least these hits. Doing so twice does no harm.
    fn raise<'a>(
        &'a self,
        _checks: &'a Checks<'_>,
        _counter: usize,
        _window: FixedWindow,
    ) -> BoxFuture<'a, Result<(), Unavailable>> {
        future::ok(()).boxed()
    }

    /// Whether the store has every hit on one of the call's counters that this process has decided without it.
    fn is_written(&self, _checks: &Checks<'_>, _counter: usize) -> bool {
        true
    }

    /// Ends when the store has the hits that were decided without it.
    fn written_back(&self) -> BoxFuture<'_, ()> {
        future::ready(()).boxed()
    }

    /// Frees the counters in memory that have expired by now, or by a `recorded` time. Blocks.
    fn sweep(&self, recorded: Option<Moment>);

    fn status(&self) -> StoreStatus;

    /// Ends when the status may have changed.
    fn status_changed(&self) -> BoxFuture<'_, ()> {
        future::pending().boxed()
    }

    /// The name of one of the store's own tasks that has died, if any has.
    fn dead_task(&self) -> Option<&'static str> {
        None
    }

    /// Opens this thread's connections, so that no call has to wait for them.
    fn connect_this_thread(&self) {}

    /// Tells it how many replicas share it, so that they can divide what is left while it is down.
    fn note_replicas(&self, _serving: u16) {}

    /// How many replicas it takes there to be.
    fn replicas(&self) -> u16 {
        1
    }

    /// Writes the counters to the state folder, if there is one, or what a remote store lacks of them. Blocks.
    fn save(&self) -> io::Result<()> {
        Ok(())
    }

    /// Writes back pending hits, and tidies up after the last call. It goes on trying to write for as long
    /// as the caller waits, and fails if it cannot tidy up.
    fn close(&self) -> BoxFuture<'_, Result<(), Unavailable>> {
        future::ok(()).boxed()
    }
}

/// What came of a settlement. It is `None` if the reservation was not open.
pub enum Settling {
    Done(Option<Settled>),
    /// A remote store has yet to say. It is told whether or not anyone waits.
    Later(BoxFuture<'static, Option<Settled>>),
}

#[derive(Debug, thiserror::Error)]
#[error("{store} is unavailable")]
pub struct Unavailable {
    pub store: &'static str,
}

#[derive(Clone, Copy)]
pub struct Timing {
    /// The time to decide at, if not the present.
    pub recorded: Option<Moment>,
    /// How long the store may take, so that there is time left to answer without it.
    pub timeout: Option<Duration>,
    /// Whether to ask a remote store even in the mode in which calls do not wait for it.
    pub must_ask: bool,
}

impl Timing {
    /// The gateway's clock started before ours, and an answer that is late lets the request through. So the
    /// store gets only three fifths of the deadline, and a recorded one does not hurry a replay.
    pub fn new(recorded: Option<Moment>, deadline: Option<Duration>) -> Self {
        Self {
            recorded,
            must_ask: false,
            timeout: deadline.filter(|_| recorded.is_none()).map(|deadline| deadline / 5 * 3),
        }
    }

    pub fn within(timeout: Option<Duration>) -> Self {
        Self { recorded: None, timeout, must_ask: false }
    }
}

/// Left beside a counter when a queued call is charged, since whoever asked may die and another ask again. It
/// holds one call at a time.
#[derive(Clone, Copy)]
pub struct Receipt<'a> {
    /// From [`Checks::counter_name`].
    pub counter: &'a str,
    pub id: &'a str,
}

#[derive(Default)]
pub struct StoreStatus {
    /// As the status page and the log show it, such as `memory`.
    pub kind: &'static str,
    /// As sentences name it, such as `Redis`.
    pub title: &'static str,
    /// Why some calls are being decided without the store, if they are.
    pub trouble: Option<String>,
    /// Whether that is because the store is down, and not only slow.
    pub is_down: bool,
    /// In this process's memory, a long log counting as several.
    pub counters: usize,
    pub max_counters: usize,
    pub evictions: u64,
    pub reservations: Arc<ReservationStats>,
    /// Attempts to save the counters that worked and that failed, if there is a state folder.
    pub saves: Option<[u64; 2]>,
    /// For a store on another machine.
    pub remote: Option<Arc<RemoteStats>>,
}

#[derive(Default)]
pub struct RemoteStats {
    /// Calls that had a counter to check.
    pub calls: StripedCounter,
    /// Those that were decided without the store.
    pub fallbacks: StripedCounter,
    /// Those that were refused from a recent report, without asking again.
    pub cached_refusals: StripedCounter,
    /// Attempts to reach it that failed.
    pub errors: AtomicU64,
    pub round_trips: Histogram,
    /// For each server that tells us, by address, the share of its memory limit that it uses.
    pub memory_shares: Mutex<HashMap<String, f64>>,
    /// Keys, ours or not, that its servers have dropped to make room.
    pub evictions: AtomicU64,
    /// Replies that came after their call had been answered.
    pub late_replies: AtomicU64,
    last_late_reply: [AtomicU64; 2],
    /// Counters with hits that the store may not have, and those that were dropped for lack of room.
    pub pending_counters: AtomicU64,
    pub dropped_counters: AtomicU64,
    /// How often this replica has put back hits that the store had lost.
    pub restored_counters: AtomicU64,
    /// How often it has hung up, gone, come back or moved. It may have lost data each time.
    pub interruptions: AtomicU64,
}

impl RemoteStats {
    pub fn note_late_reply(&self, took: Duration, timeout: Duration) {
        self.last_late_reply[0].store(clock::micros(took), Relaxed);
        self.last_late_reply[1].store(clock::micros(timeout), Relaxed);
        self.late_replies.fetch_add(1, Relaxed);
    }

    /// How long it took, and how long its call waited.
    pub fn last_late_reply(&self) -> [Duration; 2] {
        self.last_late_reply.each_ref().map(|micros| Duration::from_micros(micros.load(Relaxed)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_store_gets_what_a_live_deadline_leaves_and_a_recorded_one_does_not_count() {
        let timeout = |recorded, millis| Timing::new(recorded, Some(Duration::from_millis(millis))).timeout;
        assert_eq!(timeout(None, 20), Some(Duration::from_millis(12)));
        assert_eq!(timeout(None, 200), Some(Duration::from_millis(120)));
        assert_eq!(timeout(Some(Moment(0)), 20), None);
    }
}
