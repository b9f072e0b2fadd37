//! The connections of one port, and which of them is evicted when it is full.

use std::sync::{
    Arc,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use tokio_util::sync::CancellationToken;

use super::resets::RecentLeases;

/// How one connection is used. Only its own thread writes to it.
#[derive(Default)]
pub struct ConnectionActivity {
    begun: AtomicU64,
    ended: AtomicU64,
    streams: AtomicUsize,
    /// The pieces of answers that wait to be written, by the period in which they were made: this one
    /// or the last. Two counts tell the age of the oldest, with no timer for each.
    unwritten: [AtomicUsize; 2],
    period: AtomicUsize,
    pub(super) leases: RecentLeases,
    pub evicted: CancellationToken,
}

/// Keeps its connection from counting as idle.
pub struct ActiveCall(Arc<ConnectionActivity>);

/// Likewise, but a connection that is closing does not wait for it, since it would never end.
pub struct ActiveStream(Arc<ConnectionActivity>);

/// Kept with a piece of an answer until that is written.
pub struct Unwritten(Arc<ConnectionActivity>, usize);

impl ConnectionActivity {
    /// Counts a piece of an answer as unwritten, until the guard is dropped.
    pub fn begin_write(self: Arc<Self>) -> Unwritten {
        let period = self.period.load(Relaxed);
        self.unwritten[period].fetch_add(1, Relaxed);
        Unwritten(self, period)
    }

    /// Starts a new period, and says whether something has stayed unwritten for the whole of the last.
    pub fn has_stale_writes(&self) -> bool {
        let next = self.period.fetch_xor(1, Relaxed) ^ 1;
        self.unwritten[next].load(Relaxed) > 0
    }

    /// Counts a call as in flight, until the guard is dropped.
    pub fn begin_call(self: &Arc<Self>) -> ActiveCall {
        self.begun.fetch_add(1, Relaxed);
        ActiveCall(self.clone())
    }

    pub fn begin_stream(self: &Arc<Self>) -> ActiveStream {
        self.streams.fetch_add(1, Relaxed);
        ActiveStream(self.clone())
    }

    pub fn has_streams(&self) -> bool {
        self.streams.load(Relaxed) > 0
    }

    /// Changes whenever a call begins or ends, and is 0 before the first.
    pub fn events(&self) -> u64 {
        self.begun.load(Relaxed) + self.ended.load(Relaxed)
    }

    pub fn is_busy(&self) -> bool {
        self.begun.load(Relaxed) != self.ended.load(Relaxed)
    }
}

impl Drop for Unwritten {
    fn drop(&mut self) {
        let before = self.0.unwritten[self.1].fetch_sub(1, Relaxed);
        debug_assert!(before > 0, "each piece is counted in the period that it names");
    }
}

impl Drop for ActiveCall {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
    }
}

impl Drop for ActiveStream {
    fn drop(&mut self) {
        self.0.streams.fetch_sub(1, Relaxed);
    }
}

struct TrackedConnection {
    /// Its connection has ended when this is the last reference.
    activity: Arc<ConnectionActivity>,
    events: u64,
    /// The arrival at which `events` was last seen to change. It spares each call reading the clock.
    active_at: u64,
    closing: bool,
}

pub struct ConnectionTable {
    connections: Vec<TrackedConnection>,
    capacity: usize,
    arrivals: u64,
}

impl ConnectionTable {
    pub fn new(capacity: usize) -> Self {
        Self { connections: Vec::new(), capacity, arrivals: 0 }
    }

    /// False while as many evicted connections are still closing as the port may keep open.
    pub fn can_admit(&mut self) -> bool {
        // Now and then at least, or a large capacity would fill up with ended connections.
        if self.connections.len() >= self.capacity || self.arrivals.is_multiple_of(256) {
            self.connections.retain(|connection| Arc::strong_count(&connection.activity) > 1);
        }
        self.connections.len() < self.capacity.saturating_mul(2)
    }

    /// Also says whether another connection had to be evicted.
    pub fn admit(&mut self) -> (Arc<ConnectionActivity>, bool) {
        self.can_admit();
        self.arrivals += 1;
        let full = self.connections.len() >= self.capacity && self.open().count() >= self.capacity;
        if full {
            self.evict_one();
        }
        let activity = Arc::<ConnectionActivity>::default();
        self.connections.push(TrackedConnection {
            activity: activity.clone(),
            events: 0,
            active_at: self.arrivals,
            closing: false,
        });
        (activity, full)
    }

    /// While many connections have never made a call, the oldest of them goes. While few have not, they
    /// are likely probes that just arrived, and the one that has been idle longest goes.
    fn evict_one(&mut self) {
        let arrivals = self.arrivals;
        let mut unused = 0;
        for connection in self.open() {
            let events = connection.activity.events();
            if events != connection.events {
                (connection.events, connection.active_at) = (events, arrivals);
            }
            unused += usize::from(events == 0);
        }
        let flooded = unused > self.capacity / 4;
        let priority = |connection: &&mut TrackedConnection| match connection.events {
            0 => (if flooded { 0 } else { 3 }, connection.active_at),
            _ => (
                1 + u8::from(connection.activity.is_busy() || connection.activity.has_streams()),
                connection.active_at,
            ),
        };
        if let Some(connection) = self.open().min_by_key(priority) {
            connection.closing = true;
            connection.activity.evicted.cancel();
        }
    }

    fn open(&mut self) -> impl Iterator<Item = &mut TrackedConnection> {
        self.connections.iter_mut().filter(|connection| !connection.closing)
    }
}
