//! The one task that holds every divided limit, and keeps their allotments. It runs off the threads that serve calls.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    mem,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval},
};
use tracing::warn;

use super::{
    allotment::Allotment,
    context::RlqsContext,
    inbox::{ShareChange, ShareInbox, ShareUpdate, ShareUpdates},
    messages::BucketKey,
    redis::{AllotmentRound, LIMITS_PER_ROUND, RedisAllotments},
    shares::{Budget, SharedLimit},
};
use crate::{engine::decision::ActiveRules, server::telemetry::logs::Throttle};

const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_SECOND: u64 = 10;

/// A limit with more holders is divided on a tick and not at each report, which would take time and
/// messages by the square of their number.
const FEW_HOLDERS: usize = 32;

#[derive(Default)]
struct DividedLimit {
    shares: SharedLimit<(Arc<ShareInbox>, BucketKey)>,
    allotment: Allotment,
    has_changed: bool,
    is_queued: bool,
}

pub struct Coordinator {
    context: Arc<RlqsContext>,
    redis: Option<RedisAllotments>,
    limits: HashMap<Arc<str>, DividedLimit>,
    divide_now: HashSet<Arc<str>>,
    /// On every second tick. Other changes wait for a whole second.
    divide_soon: HashSet<Arc<str>>,
    to_renew: VecDeque<Arc<str>>,
    /// At most one, so that a limit's allotments are written in order.
    round: FuturesUnordered<BoxFuture<'static, AllotmentRound>>,
    last_change_seen: u64,
    ticks: u64,
    rules: Weak<ActiveRules>,
    overrides_checksum: (usize, u32),
}

impl Coordinator {
    pub fn new(context: Arc<RlqsContext>, redis: Option<RedisAllotments>) -> Self {
        Self {
            context,
            redis,
            limits: HashMap::new(),
            divide_now: HashSet::new(),
            divide_soon: HashSet::new(),
            to_renew: VecDeque::new(),
            round: FuturesUnordered::new(),
            last_change_seen: 0,
            ticks: 0,
            rules: Weak::new(),
            overrides_checksum: (0, 0),
        }
    }

    pub async fn run(mut self, mut from_streams: mpsc::UnboundedReceiver<ShareUpdates>) {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let is_in_use = !self.limits.is_empty() || self.context.streams.in_use() > 0;
            let mut done = None;
            let mut has_ticked = false;
            tokio::select! {
                Some(received) = from_streams.recv() => {
                    self.update(&received.inbox, received.updates);
                    done = Some(received.done);
                }
                Some(round) = self.round.next() => self.finish_round(round),
                _ = ticks.tick(), if is_in_use => {
                    self.tick();
                    has_ticked = true;
                }
                else => return,
            }
            self.divide();
            drop(done);
            self.start_round(has_ticked);
        }
    }

    fn update(&mut self, inbox: &Arc<ShareInbox>, updates: Vec<ShareUpdate>) {
        let now = Instant::now();
        for ShareUpdate { counter, holder, change } in updates {
            let shares = &mut self.limits.entry(counter.clone()).or_default().shares;
            let is_urgent = match change {
                ShareChange::Request(bucket, request) => {
                    shares.request(holder, request, now, || (inbox.clone(), bucket))
                }
                ShareChange::Release { may_return } => {
                    shares.release(holder, may_return, now);
                    false
                }
            };
            self.note_change(counter, is_urgent);
        }
    }

    fn note_change(&mut self, counter: Arc<str>, is_urgent: bool) {
        let Some(limit) = self.limits.get_mut(&counter) else { return };
        limit.has_changed = true;
        if limit.shares.holders() <= FEW_HOLDERS {
            self.divide_now.insert(counter);
        } else if is_urgent {
            self.divide_soon.insert(counter);
        }
    }

    fn tick(&mut self) {
        self.follow_limits();
        self.ticks += 1;
        if self.ticks.is_multiple_of(2) {
            self.divide_now.extend(self.divide_soon.drain());
        }
        if !self.ticks.is_multiple_of(TICKS_PER_SECOND) {
            return;
        }
        let now = Instant::now();
        for (counter, limit) in &mut self.limits {
            if limit.has_changed || limit.shares.has_expired(now) {
                self.divide_now.insert(counter.clone());
            }
            if self.redis.is_some()
                && limit.allotment.needs_renewal(now)
                && !mem::replace(&mut limit.is_queued, true)
            {
                self.to_renew.push_back(counter.clone());
            }
        }
    }

    /// Looking spares the code that changes rules and overrides any knowledge of streams.
    fn follow_limits(&mut self) {
        let rules = Arc::downgrade(&self.context.decider.rules());
        let checksum = self.context.decider.overrides().checksum();
        if !rules.ptr_eq(&self.rules) || checksum != self.overrides_checksum {
            (self.rules, self.overrides_checksum) = (rules, checksum);
            self.context.limits_changed.send_replace(());
        }
    }

    fn divide(&mut self) {
        let now = Instant::now();
        let mut with_news = Vec::new();
        for counter in mem::take(&mut self.divide_now) {
            let Some(limit) = self.limits.get_mut(&counter) else { continue };
            let replicas = self.context.decider.store().replicas();
            let budget = self.redis.as_ref().map_or(Budget::Whole, |_| limit.allotment.budget(replicas));
            limit.has_changed = false;
            limit.shares.divide(budget, now, |(inbox, bucket), holder, share| {
                if inbox.put(bucket, holder, share) {
                    with_news.push(inbox.clone());
                }
            });
            if limit.shares.summary.is_waiting {
                self.divide_soon.insert(counter.clone());
            }
            let is_unused = limit.shares.holders() == 0;
            if self.redis.is_none() && is_unused {
                self.limits.remove(&counter);
            } else if self.redis.is_some()
                && (is_unused || limit.allotment.is_outdated(&limit.shares.summary))
            {
                self.renew_first(counter);
            }
        }
        with_news.iter().for_each(|inbox| inbox.has_news.notify_one());
    }

    /// Ahead of the plain renewals, since a gateway may be waiting.
    fn renew_first(&mut self, counter: Arc<str>) {
        if self.limits.get_mut(&counter).is_some_and(|limit| !mem::replace(&mut limit.is_queued, true)) {
            self.to_renew.push_front(counter);
        }
    }

    fn start_round(&mut self, has_ticked: bool) {
        let has_work = !self.to_renew.is_empty() || has_ticked && !self.limits.is_empty();
        let Some(redis) = self.redis.as_ref().filter(|_| has_work && self.round.is_empty()) else { return };
        let now = Instant::now();
        let mut requests = Vec::new();
        for counter in self.to_renew.drain(..self.to_renew.len().min(LIMITS_PER_ROUND)) {
            let Some(limit) = self.limits.get_mut(&counter) else { continue };
            limit.is_queued = false;
            requests.push((counter.clone(), limit.allotment.request(&limit.shares.summary, now)));
            if limit.shares.holders() == 0 {
                self.limits.remove(&counter);
            }
        }
        self.round.push(Box::pin(redis.clone().exchange(requests, self.last_change_seen)));
    }

    fn finish_round(&mut self, AllotmentRound { replies, changed, seen }: AllotmentRound) {
        static FAILURES: Throttle = Throttle::new();
        let now = Instant::now();
        self.last_change_seen = seen.unwrap_or(self.last_change_seen);
        for (counter, reply) in replies {
            let Some(limit) = self.limits.get_mut(&counter) else { continue };
            if let Some(reply) = reply {
                limit.allotment.succeeded(&reply, now);
                limit.shares.elsewhere = reply.elsewhere;
            } else {
                limit.allotment.failed();
                self.context.counts.allotment_errors.increment();
                if FAILURES.allows() {
                    warn!(
                        "quota allotments cannot be renewed in Redis, so this replica divides what it last held"
                    );
                }
            }
            let is_urgent = limit.allotment.is_outdated(&limit.shares.summary);
            self.note_change(counter, is_urgent);
        }
        for counter in changed {
            if let Some((counter, _)) = self.limits.get_key_value(&*counter) {
                self.renew_first(counter.clone());
            }
        }
    }
}
