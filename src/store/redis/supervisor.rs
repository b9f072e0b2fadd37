//! Keeps one installation's layout current, probes its nodes, and reports whether they can be reached.

use std::{ops::RangeInclusive, pin::pin, sync::Arc, time::Duration};

use futures_util::future::join_all;
use redis::Value;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    capacity, counters,
    discovery::Discovery,
    job::{Job, JobError, SendMode, Task},
    keys::{KeyLayout, KeySpace},
    router::{RedisNode, Router, SlotRoute},
    time::ServerClock,
};
use crate::{
    engine::clock::Moment,
    store::remote::{Reachability, Trouble},
};

const PASS_INTERVAL: Duration = Duration::from_millis(500);
/// However much trouble there is.
const MIN_PASS_INTERVAL: Duration = Duration::from_millis(50);
/// A node that has had no calls for this long is probed, so that its state is known all the same.
const IDLE_PROBE_INTERVAL: Duration = Duration::from_secs(5);

const PROBE_KEYS: u32 = 64;

pub struct Supervisor {
    pub router: Arc<Router>,
    pub discovery: Discovery,
    pub keys: KeySpace,
    pub clock: Arc<ServerClock>,
    pub reported: watch::Sender<Reachability>,
}

impl Supervisor {
    /// Keeps the routes current and watches the servers' memory, for good.
    pub async fn run(self) {
        tokio::join!(capacity::watch(self.router.clone()), self.keep_routes_current());
    }

    async fn keep_routes_current(mut self) {
        loop {
            let earlier = self.router.masters();
            let lost = self
                .discovery
                .layout(self.router.context.names)
                .await
                .map(|layout| self.router.set_layout(layout))
                .err();
            let masters = self.router.masters();
            log_new_masters(&earlier, &masters);
            self.probe_the_doubtful(&masters).await;

            // While the nodes that we know work, it does not matter that nobody can be asked for others.
            let trouble = if masters.is_empty() { lost } else { self.trouble() };
            if trouble.is_some() {
                self.discovery.ask_another_next();
            }
            self.report(trouble);
            sleep(MIN_PASS_INTERVAL).await;
            if timeout(PASS_INTERVAL, self.router.context.needs_check.notified()).await.is_ok()
                && let Some(trouble) = self.trouble()
            {
                self.report(Some(trouble));
            }
        }
    }

    async fn probe_the_doubtful(&self, masters: &[SlotRoute]) {
        let doubtful = masters.iter().filter(|(_, node)| !node.health.is_proven(IDLE_PROBE_INTERVAL));
        let mut probes = pin!(join_all(doubtful.map(|route| self.probe(route))));
        // A node may go down while a probe waits, and be back by the time that it ends.
        while timeout(MIN_PASS_INTERVAL, probes.as_mut()).await.is_err() {
            if let Some(trouble) = self.trouble() {
                self.report(Some(trouble));
            }
        }
    }

    fn trouble(&self) -> Option<Trouble> {
        let troubles = self.router.masters().into_iter().filter_map(|(_, node)| node.health.trouble());
        troubles.max_by_key(|trouble| trouble.needs_operator)
    }

    async fn probe(&self, (slots, node): &SlotRoute) {
        let key = self.key_in(slots, |number| self.keys.probe(number));
        // The Go service's user may not be allowed to run scripts.
        let job = if self.keys.layout == KeyLayout::Go {
            // Nor to write our keys, so this one starts as one of its own does.
            if let Some(refused) = node.health.refused_key() {
                let beside = |number| [&refused, format!("_probe_{number}").as_bytes()].concat();
                if still_refuses_writes(node, self.key_in(slots, beside)).await {
                    return;
                }
            }
            Job::on(key, Task::Ping)
        } else {
            counters::probe(key)
        };
        match node.run(Arc::new(job), SendMode::Probe).await {
            Ok(Value::Int(time)) => self.clock.note(Moment(time.unsigned_abs())),
            Ok(_) | Err(JobError::Redirected { .. }) => {}
            Err(_) => return,
        }
        node.health.recovered();
    }

    fn key_in(&self, slots: &RangeInclusive<u16>, numbered: impl Fn(u32) -> Vec<u8>) -> Vec<u8> {
        // Behind a proxy, the key decides which shard is asked, and one of them may hang.
        let mut keys = (fastrand::u32(..PROBE_KEYS)..).map(&numbered).take(100_000);
        // A prefix with a hash tag of its own puts every key in one slot, and the probe is redirected.
        keys.find(|key| slots.contains(&self.router.slot(key))).unwrap_or_else(|| numbered(0))
    }

    fn report(&self, trouble: Option<Trouble>) {
        let addresses = || {
            let masters = self.router.masters().into_iter();
            masters.map(|(_, node)| node.health.address.to_string()).collect::<Vec<_>>().join(",")
        };
        self.reported.send_replace(trouble.map_or_else(|| Reachability::Up(addresses()), Reachability::Down));
    }
}

/// A planned failover causes no error, but it can lose the last hits.
fn log_new_masters(earlier: &[SlotRoute], masters: &[SlotRoute]) {
    for (_, node) in masters.iter().filter(|_| !earlier.is_empty()) {
        if earlier.iter().all(|(_, known)| known.health.address != node.health.address) {
            tracing::info!(address = %node.health.address, "Redis has a new master");
        }
    }
}

/// A server that is full or read-only answers a ping.
async fn still_refuses_writes(node: &RedisNode, key: Vec<u8>) -> bool {
    let write = Job::on(key, Task::Increment { by: 0, expire_seconds: Some(1) });
    matches!(node.run(Arc::new(write), SendMode::Probe).await, Err(JobError::NotRun))
}
