//! The calls that this replica has lately queued. A master that is being replaced goes on acknowledging writes
//! that its successor never gets, so they are kept until they can no longer be lost that way.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use crate::{net::Address, server::queue::queue_store::NewCall};

/// Long enough for a failover to come to our notice.
const KEPT_FOR: Duration = Duration::from_secs(30);

/// While Redis does not answer. A call must not outlast its receipt, or it could be delivered and queued again.
const KEPT_AT_MOST: Duration = Duration::from_secs(100);
pub const RECEIPTS_KEPT_FOR: Duration = Duration::from_secs(120);

/// Past this, the oldest make room.
const MAX_BYTES: usize = 16 << 20;
const BYTES_PER_CALL: usize = 256;

#[derive(Default)]
pub struct RecentCalls {
    /// Oldest first.
    calls: VecDeque<RecentCall>,
    /// The ids of those that we have not seen leave the queue.
    waiting: HashSet<String>,
    bytes: usize,
}

struct RecentCall {
    call: Arc<NewCall>,
    /// The last that we know to have had it.
    master: Address,
    queued: Instant,
}

impl RecentCalls {
    pub fn add(&mut self, call: NewCall, master: Address) {
        self.bytes += bytes_of(&call);
        self.waiting.insert(call.id.clone());
        self.calls.push_back(RecentCall { call: Arc::new(call), master, queued: Instant::now() });
        while self.bytes > MAX_BYTES {
            self.drop_oldest();
        }
    }

    /// For a call that has left the queue.
    pub fn forget(&mut self, id: &str) {
        self.waiting.remove(id);
    }

    /// The calls that another master than this one took, oldest first.
    pub fn in_doubt(&mut self, master: &Address) -> Vec<Arc<NewCall>> {
        self.drop_while(|oldest| oldest.queued.elapsed() > KEPT_AT_MOST);
        let doubtful = self.calls.iter().filter(|recent| recent.master != *master);
        doubtful
            .filter(|recent| self.waiting.contains(&recent.call.id))
            .map(|recent| recent.call.clone())
            .collect()
    }

    /// Notes that this master has answered, and has these calls.
    pub fn confirm(&mut self, master: &Address, calls: &[Arc<NewCall>]) {
        let confirmed: HashSet<_> = calls.iter().map(|call| &call.id).collect();
        for recent in self.calls.iter_mut().filter(|recent| confirmed.contains(&recent.call.id)) {
            recent.master = master.clone();
        }
        self.drop_while(|oldest| oldest.queued.elapsed() > KEPT_FOR);
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    fn drop_while(&mut self, is_old: impl Fn(&RecentCall) -> bool) {
        while self.calls.front().is_some_and(&is_old) {
            self.drop_oldest();
        }
    }

    fn drop_oldest(&mut self) {
        if let Some(oldest) = self.calls.pop_front() {
            self.bytes -= bytes_of(&oldest.call);
            self.waiting.remove(&oldest.call.id);
        }
    }
}

fn bytes_of(call: &NewCall) -> usize {
    call.counter.len() + call.record.len() + BYTES_PER_CALL
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(id: &str, bytes: usize) -> NewCall {
        NewCall { counter: String::new(), id: id.to_owned(), record: vec![0; bytes] }
    }

    fn master(port: u16) -> Address {
        Address::Unix(port.to_string().into())
    }

    fn doubted(recent: &mut RecentCalls, port: u16) -> Vec<String> {
        recent.in_doubt(&master(port)).iter().map(|call| call.id.clone()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_is_in_doubt_under_a_new_master_until_that_has_it_or_it_has_left_or_is_old() {
        let mut recent = RecentCalls::default();
        for id in ["a", "delivered", "b"] {
            recent.add(call(id, 1), master(1));
        }
        recent.forget("delivered");
        assert!(doubted(&mut recent, 1).is_empty());
        let first = recent.in_doubt(&master(2))[0].clone();
        recent.confirm(&master(2), &[first]);
        tokio::time::sleep(2 * KEPT_FOR).await;
        assert_eq!(doubted(&mut recent, 2), ["b"]);
        tokio::time::sleep(KEPT_AT_MOST).await;
        assert!(doubted(&mut recent, 2).is_empty() && recent.bytes == 0);
    }

    #[test]
    fn the_oldest_make_room() {
        let mut recent = RecentCalls::default();
        for id in ["a", "b", "c"] {
            recent.add(call(id, MAX_BYTES / 3), master(1));
        }
        assert_eq!(doubted(&mut recent, 2), ["b", "c"]);
    }
}
