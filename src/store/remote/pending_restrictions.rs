//! Changes to restrictions that the remote store may not have yet. Unlike hits they can be sent twice, so each
//! is sent until the store has answered. Only a lease that the store may have is not sent again.

use std::{
    collections::BTreeMap,
    ops::{
        Bound::{Excluded, Unbounded},
        RangeInclusive,
    },
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use super::interface::{Failure, RemoteCounter, RemoteStore, Reported, RestrictionWrite};
use crate::{
    engine::{
        algorithm::LeaseId,
        checks::{Checks, Key, LoadedCounter, Restrictions},
    },
    net::Backoff,
    store::RemoteStats,
};

/// Lockouts may take as many again, so that leases cannot crowd them out.
const MAX_WRITES: usize = 65_536;
const INTERVAL: Duration = Duration::from_millis(100);
const WRITES_AT_ONCE: usize = 100;
/// Bounds the work of one call, far above the slots that a limit usually has.
const MAX_WRITES_APPLIED: usize = 4_096;
const PAUSE: Duration = Duration::from_millis(10);

/// A release that finds no lease is tried again for about 20 s: another replica may be about to write it.
const RELEASE_RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(8));
const RELEASE_RETRIES: u32 = 5;

/// A counter, and one of its leases. Its lockout has [`LeaseId::UNKNOWN`].
type WriteId = (Key, LeaseId);

struct PendingWrite<K> {
    key: K,
    write: RestrictionWrite,
    due: Instant,
    was_sent: bool,
    misses: u32,
}

pub struct PendingRestrictions<K> {
    writes: Mutex<BTreeMap<WriteId, PendingWrite<K>>>,
    /// While the store is healthy there is none, and calls take no lock here.
    has_writes: AtomicBool,
    stats: Arc<RemoteStats>,
}

impl<K: Clone> PendingRestrictions<K> {
    pub fn new(stats: Arc<RemoteStats>) -> Self {
        Self { writes: Mutex::default(), has_writes: false.into(), stats }
    }

    fn writes(&self) -> MutexGuard<'_, BTreeMap<WriteId, PendingWrite<K>>> {
        self.writes.lock()
    }

    pub fn add(&self, counter: Key, key: &K, write: RestrictionWrite) {
        let (id, most) = match write {
            RestrictionWrite::Lockout(_) => (LeaseId::UNKNOWN, 2 * MAX_WRITES),
            RestrictionWrite::Take(lease) => (lease.id, MAX_WRITES),
            RestrictionWrite::Release { id, .. } => (id, MAX_WRITES),
        };
        let mut writes = self.writes();
        // A token can come back before the late reply to the call that took it.
        if matches!(write, RestrictionWrite::Take(_)) && writes.contains_key(&(counter, id)) {
            return;
        }
        if writes.len() >= most && !writes.contains_key(&(counter, id)) {
            self.stats.dropped_counters.fetch_add(1, Relaxed);
            return;
        }
        let pending =
            PendingWrite { key: key.clone(), write, due: Instant::now(), was_sent: false, misses: 0 };
        writes.insert((counter, id), pending);
        self.has_writes.store(true, Relaxed);
    }

    /// Drops a lease that waits to be written. Returns whether the store has certainly never seen it.
    pub fn cancel(&self, counter: Key, id: LeaseId) -> bool {
        let removed = self.has_writes.load(Relaxed).then(|| self.writes().remove(&(counter, id))).flatten();
        matches!(removed, Some(PendingWrite { write: RestrictionWrite::Take(_), was_sent: false, .. }))
    }

    /// Adds to a state that the store has reported what the store does not know.
    pub fn apply(&self, counter: Key, state: &mut Restrictions) {
        if !self.has_writes.load(Relaxed) {
            return;
        }
        for (_, pending) in self.writes().range(all_of(counter)).take(MAX_WRITES_APPLIED) {
            match pending.write {
                RestrictionWrite::Lockout(lockout) => state.lockout.merge(lockout),
                RestrictionWrite::Take(lease) => state.leases.take(lease),
                RestrictionWrite::Release { id, .. } => drop(state.leases.release(id)),
            }
        }
    }

    /// Notes what a call did to the view of a counter, unless the store did the same.
    pub fn note(
        &self,
        checks: &Checks<'_>,
        counter: &RemoteCounter<K>,
        view: &LoadedCounter,
        reply: &Result<Reported, Failure>,
    ) {
        let (id, Some(restrictions)) = (checks.counters[counter.index].key, &view.restrictions) else {
            return;
        };
        if restrictions.lockout_changed
            && (reply.is_err() || self.writes().contains_key(&(id, LeaseId::UNKNOWN)))
        {
            self.add(id, &counter.key, RestrictionWrite::Lockout(restrictions.state.lockout));
        }
        let Some(lease) = checks.lease_on(counter.index, view.now) else { return };
        // A lease that the store may have is not written: that could come after its release.
        let write = match reply {
            Ok(Reported { charged: true, .. }) | Err(Failure::Late) => None,
            Err(Failure::Unknown) => (!view.charged).then_some(RestrictionWrite::release_of(lease)),
            _ => view.charged.then_some(RestrictionWrite::Take(lease)),
        };
        write.into_iter().for_each(|write| self.add(id, &counter.key, write));
    }

    pub fn forget(&self, counter: Key) {
        self.writes().extract_if(all_of(counter), |_, _| true).for_each(drop);
    }

    #[cfg(feature = "server")]
    pub fn all(&self) -> Vec<(Key, K, RestrictionWrite)> {
        self.writes().iter().map(|((id, _), pending)| (*id, pending.key.clone(), pending.write)).collect()
    }

    /// Whether the store has answered each write at least once.
    pub fn is_written(&self) -> bool {
        self.writes().values().all(|pending| pending.misses > 0)
    }

    pub async fn keep_sending<R: RemoteStore<Key = K>>(&self, remote: &R) {
        loop {
            sleep(INTERVAL).await;
            self.send(remote).await;
        }
    }

    /// Sends those that are due, a few at a time.
    pub async fn send<R: RemoteStore<Key = K>>(&self, remote: &R) {
        let mut after = None;
        while let Some(batch) = self.next_batch(remote, &mut after) {
            let replies = batch.iter().map(|(_, key, write)| remote.write_restriction(key, *write, None));
            let replies = join_all(replies.collect::<Vec<_>>()).await;
            for ((id, _, write), reply) in batch.into_iter().zip(replies) {
                self.take_reply(id, write, reply);
            }
            sleep(PAUSE).await;
        }
    }

    /// Looks at the writes that come `after` an id, and moves that on. `None` if there are no more.
    fn next_batch<R: RemoteStore<Key = K>>(
        &self,
        remote: &R,
        after: &mut Option<WriteId>,
    ) -> Option<Vec<(WriteId, K, RestrictionWrite)>> {
        let mut writes = self.writes();
        let now = Instant::now();
        let mut batch = Vec::new();
        self.has_writes.store(!writes.is_empty(), Relaxed);
        for (id, pending) in
            writes.range_mut((after.take().map_or(Unbounded, Excluded), Unbounded)).take(WRITES_AT_ONCE)
        {
            *after = Some(*id);
            if pending.due <= now && remote.is_up(&pending.key) {
                pending.was_sent = true;
                batch.push((*id, pending.key.clone(), pending.write));
            }
        }
        after.map(|_| batch)
    }

    fn take_reply(&self, id: WriteId, sent: RestrictionWrite, reply: Result<bool, Failure>) {
        let mut writes = self.writes();
        // A call may have replaced it meanwhile.
        let Some(pending) = writes.get_mut(&id).filter(|pending| pending.write == sent) else { return };
        match reply {
            // The store may have the lease, and writing it again could come after its release.
            Err(Failure::Unknown) if matches!(sent, RestrictionWrite::Take(_)) => drop(writes.remove(&id)),
            Err(_) => {}
            Ok(false) if pending.misses < RELEASE_RETRIES => {
                pending.misses += 1;
                pending.due = Instant::now() + RELEASE_RETRY.pause_after(pending.misses);
            }
            Ok(_) => drop(writes.remove(&id)),
        }
    }
}

fn all_of(counter: Key) -> RangeInclusive<WriteId> {
    (counter, LeaseId::UNKNOWN)..=(counter, LeaseId([u8::MAX; 16]))
}
