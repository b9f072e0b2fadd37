//! Removing and counting the reservations in a remote store that nobody has settled.
//!
//! A replica looks at each counter on which it has reserved when the oldest reservation there ends, and goes on
//! until none is left. So it also finds those of a replica that has died, and calls do none of this work.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashSet;
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::interface::{OwnedCounter, RemoteStore};
use crate::engine::{
    budget::{Account, Room, Size},
    checks::{Key, Owner},
    clock::{MICROS_PER_SECOND, Moment},
};

const ENTRY: Size = Size::one(512);
const VISITS_AT_ONCE: usize = 200;

/// Time for a settlement that was received just in time to get there.
const GRACE: u64 = MICROS_PER_SECOND;
/// After an outage, time for the settlements that have waited on any replica.
const GRACE_AFTER_OUTAGE: u64 = 30 * MICROS_PER_SECOND;

pub struct ExpiryWatch<K> {
    watched: Mutex<Watched<K>>,
    account: Arc<Account>,
}

struct Watched<K> {
    ids: HashSet<Key>,
    by_time: BTreeMap<(Moment, Key), Visit<K>>,
}

struct Visit<K> {
    key: K,
    has_seen_outage: bool,
    room: Room,
}

impl<K: Clone> ExpiryWatch<K> {
    pub fn new(account: Arc<Account>) -> Self {
        Self { watched: Mutex::new(Watched { ids: HashSet::default(), by_time: BTreeMap::new() }), account }
    }

    /// Notes a counter with a reservation that ends then. Without room, the store is left to drop its key.
    pub fn add(&self, id: Key, key: &K, owner: Owner, expiry: Moment) {
        let mut watched = self.watched.lock();
        if !watched.ids.contains(&id)
            && let Some(room) = self.account.take(owner, ENTRY)
        {
            watched.insert(expiry.plus(GRACE), id, Visit { key: key.clone(), has_seen_outage: false, room });
        }
    }

    /// Likewise, for a reservation that has waited out an outage.
    pub fn add_written(&self, counter: &OwnedCounter<K>, expiry: Moment) {
        self.add(counter.id, &counter.key, counter.owner, expiry.plus(GRACE_AFTER_OUTAGE));
    }

    /// Visits some of the counters that are due, and returns how many reservations had expired.
    pub async fn expire<R: RemoteStore<Key = K>>(&self, remote: &R) -> u64 {
        let now = remote.now(None);
        let due = self.watched.lock().take_due(now);
        let visits = due.into_iter().map(|(id, Visit { key, has_seen_outage, room })| async move {
            let is_up = remote.is_up(&key);
            let reply =
                if is_up && !has_seen_outage { remote.expire_reservations(&key).await.ok() } else { None };
            let next = reply.map_or(Some(now.plus(GRACE_AFTER_OUTAGE)), |expired| expired.next);
            if let Some(next) = next {
                let time = if next > now { next.plus(GRACE) } else { next };
                self.watched.lock().insert(time, id, Visit { key, has_seen_outage: !is_up, room });
            }
            reply.map_or(0, |expired| expired.count)
        });
        join_all(visits).await.into_iter().sum()
    }
}

impl<K> Watched<K> {
    fn insert(&mut self, time: Moment, id: Key, visit: Visit<K>) {
        if self.ids.insert(id) {
            self.by_time.insert((time, id), visit);
        }
    }

    /// They are no longer watched, so that a call which reserves during the visit is not missed.
    fn take_due(&mut self, now: Moment) -> Vec<(Key, Visit<K>)> {
        let mut due = Vec::new();
        while due.len() < VISITS_AT_ONCE
            && let Some(first) = self.by_time.first_entry().filter(|first| first.key().0 <= now)
        {
            let ((_, id), visit) = first.remove_entry();
            self.ids.remove(&id);
            due.push((id, visit));
        }
        due
    }
}
