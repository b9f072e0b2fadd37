//! Where calls leave their hits.

use std::{
    collections::{HashMap, VecDeque},
    env, fs, process, ptr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};
use tracing::warn;

use super::{
    events::Alert,
    journal::{Journal, Journals},
    ledger::Ledger,
    record::{Part, Record, Totals, key_of},
    redis::RedisLedger,
    roster::{Loss, Roster},
    upkeep::Earlier,
    waiting_settlements::WaitingSettlements,
    writer::{BYTES_PER_TALLY, Queue, Tallies, TallyId, Writer, new_writer_id},
};
use crate::{
    engine::{
        algorithm::{MAX_HITS, Period},
        budget::{Account, MemoryBudget, Room, Size},
        checks::{Check, CheckResult, Checks, Key, LimitRequest, Outcome},
        clock::{self, Moment},
        decision::{Decision, Matches},
        rules::{Rule, RuleLimit},
    },
    store::{RedisScripts, SharedStoreOptions, Store},
};

/// However large the budget is.
const MAX_BYTES_OF_ONE_WRITER: usize = 256 << 20;

const TIME_BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct MeterOptions {
    /// This replica's, for the messages of other replicas.
    pub name: String,
    pub retention: Duration,
    pub max_records: u64,
    pub budget: MemoryBudget,
    /// Whether calls never wait for the counters' store, so that their hits reach it later.
    pub counts_later: bool,
    /// The longest that a call waits for the ledger.
    pub timeout: Duration,
}

impl MeterOptions {
    pub const DEFAULT_RETENTION: Duration = Duration::from_secs(100 * 86_400);

    /// The defaults, for a process that exports call by its role, its host and its id.
    pub fn named(role: &str) -> Self {
        let host = env::var("HOSTNAME").or_else(|_| fs::read_to_string("/proc/sys/kernel/hostname"));
        let host: String = host.unwrap_or_default().chars().filter(char::is_ascii_graphic).collect();
        Self {
            name: format!("{role} {host}:{}", process::id()),
            retention: Self::DEFAULT_RETENTION,
            max_records: 2_000_000,
            budget: MemoryBudget::default(),
            counts_later: false,
            timeout: Duration::from_secs(5),
        }
    }

    /// Waits for Redis as the counters do.
    pub fn on_redis(self, counters: &SharedStoreOptions) -> Self {
        Self { counts_later: counters.sync_interval.is_some(), timeout: counters.timeout, ..self }
    }
}

pub struct Meter {
    pub(super) ledger: Box<dyn Ledger>,
    /// Where the counters are.
    pub(super) store: Arc<dyn Store>,
    pub(super) journals: Option<Journals>,
    pub(super) options: MeterOptions,
    pub(super) account: Arc<Account>,

    /// The one that calls add to.
    pub(super) writer: ArcSwap<Writer>,
    /// Those that are still to be sent, the oldest first.
    pub(super) earlier: Mutex<VecDeque<Earlier>>,
    pub(super) delivery: watch::Sender<Delivery>,
    pub(super) delivering: tokio::sync::Mutex<()>,
    /// What each shard last said, and whether the folder lacks that.
    pub(super) rosters: Mutex<(Vec<Roster>, bool)>,
    /// How often each counter has been compared with its record, or `u8::MAX` once that is done.
    pub(super) compared: Mutex<HashMap<Key, u8, foldhash::fast::RandomState>>,
    /// Whether a counter can be below its record at all.
    pub(super) compares: AtomicBool,

    /// Whether it reports to the ledger. One that never meters anything writes nothing.
    pub(super) is_active: AtomicBool,
    pub(super) is_leaving: AtomicBool,
    pub(super) is_short_of_room: AtomicBool,
    pub(super) wake_shards: Box<[Notify]>,
    pub(super) wake_upkeep: Notify,
    pub(super) new_alerts: Notify,
    /// Tells this process's claims on alerts from those of others.
    pub(super) claimer: u64,

    /// Records that are in the folder's own ledger while the shared one is in use, or the other way round.
    pub(super) unmoved: Option<Loss>,
    /// With a shared ledger and a state folder.
    pub waiting_settlements: Option<WaitingSettlements>,
    pub(super) records: AtomicU64,
    unmetered: AtomicU64,
    warned_at: Mutex<Option<Instant>>,
}

/// How the earlier writers are getting on.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Delivery {
    /// When the oldest of them began. `None` if all are sent.
    pub since: Option<Moment>,
    pub is_failing: bool,
}

/// Requests that a gateway decided by itself, under one limit.
pub struct Reported {
    pub allowed: u64,
    pub denied: u64,
    /// The hits that were then charged to the counter, what came of it, and whether that was without the store.
    pub charge: Option<(u64, Outcome, bool)>,
}

/// A counter as its store had it, before a charge and after it.
#[derive(Clone, Copy)]
pub(super) struct Count {
    pub before: u64,
    pub after: u64,
}

/// A metered limit that a call reaches.
pub(super) struct Metered<'a> {
    pub domain: &'a [u8],
    pub counter: Key,
    pub request: &'a LimitRequest<'a>,
    pub name: &'a str,
    pub plan: &'a str,
    pub notify_at: &'a [u64],
}

/// The shards that a call waits for, each with its ticket. Its lines are in the journal once this is dropped, so
/// calls that wait together share a write.
#[derive(Default)]
pub(super) struct Tickets(pub SmallVec<[(Arc<Writer>, usize, u64); 1]>);

impl<'a> Metered<'a> {
    /// `None` unless the check's limit is metered.
    pub fn of(matches: &'a Matches<'_>, checks: &'a Checks<'_>, check: &'a Check<'_>) -> Option<Self> {
        let request = &check.request;
        let rule_limit = matches.rule_limits(request.descriptor).get(usize::from(request.position))?;
        let metering = rule_limit.metering.as_ref()?;
        Some(Self {
            domain: checks.domain_of(request),
            counter: checks.counters[check.counter].key,
            request,
            name: &rule_limit.name,
            plan: plan_of(matches.of_descriptor(request.descriptor).rule(), rule_limit),
            notify_at: &metering.notify_at,
        })
    }

    pub fn period(&self) -> &'a Period {
        &self.request.limit.period
    }

    pub fn key(&self) -> String {
        key_of(self.domain, self.request, self.name)
    }
}

/// The plan that has this limit of a rule. It is empty for the rule's own limit.
pub fn plan_of<'a>(rule: Option<&'a Rule>, rule_limit: &RuleLimit) -> &'a str {
    let mut plans = rule.into_iter().flat_map(|rule| &rule.plans);
    let plan = plans.find(|plan| plan.limits.as_ptr_range().contains(&ptr::from_ref(rule_limit)));
    plan.map_or("", |plan| &plan.name)
}

/// What a call adds under one limit. `is_in_store` says whether the outcome is the store's own.
fn totals_of(decision: &Decision<'_>, check: &Check<'_>, outcome: &Outcome, is_in_store: bool) -> Totals {
    let request = &check.request;
    let is_charged = outcome.used != outcome.used_before;
    let mut totals = Totals::default();
    if request.hits < 0 {
        // A counter stops at 0. The descriptors that reach it share what it could not give back.
        let lacking = (check.hits.min(0).unsigned_abs()).saturating_sub(outcome.used_before);
        let share = u128::from(request.hits.unsigned_abs()) * u128::from(lacking);
        let excess = ((share / u128::from(check.hits.unsigned_abs().max(1))) as i64).min(-request.hits);
        totals.counted = request.hits + excess;
        // Without the store, we cannot know that the hits are not there.
        totals.excess = if is_in_store { excess } else { 0 };
        totals.used = request.hits + totals.excess;
    } else if request.hits > 0 && request.postpaid {
        totals.used = request.hits;
    } else if !outcome.fits && request.enforced() && !decision.shadow_mode {
        // Before a postpaid report, a peek stands for the request.
        totals.refused = request.hits.max(request.postpaid.into());
    } else if decision.admitted {
        totals.used = request.hits;
    }
    if totals.used > 0 && is_charged {
        totals.counted = totals.used;
    }
    totals
}

impl Meter {
    /// A meter whose records are in Redis, and which has no state folder.
    pub fn on_redis(scripts: RedisScripts, store: Arc<dyn Store>, options: MeterOptions) -> Self {
        let is_sharded = scripts.is_sharded();
        Self::new(Box::new(RedisLedger { scripts, is_sharded }), store, None, options)
    }

    /// It takes on the writers whose journals it finds. Blocks while it lists them.
    pub(super) fn new(
        ledger: Box<dyn Ledger>,
        store: Arc<dyn Store>,
        journals: Option<Journals>,
        options: MeterOptions,
    ) -> Self {
        let saved =
            journals.as_ref().filter(|_| ledger.is_shared()).map(|it| it.load_rosters(ledger.shards()));
        let saved = saved.unwrap_or_else(|| vec![String::new(); ledger.shards()]);
        let has_saved_rosters = saved.iter().any(|text| !text.is_empty());
        let rosters = saved.into_iter().map(|text| Roster::decode(text).unwrap_or_default()).collect();
        let meter = Self {
            writer: ArcSwap::from_pointee(new_writer(&*ledger, journals.as_ref(), &options, clock::now())),
            account: options.budget.account("usage", usize::MAX),
            earlier: Mutex::default(),
            delivery: watch::Sender::default(),
            delivering: tokio::sync::Mutex::default(),
            rosters: Mutex::new((rosters, false)),
            compared: Mutex::default(),
            compares: true.into(),
            is_active: has_saved_rosters.into(),
            is_leaving: false.into(),
            is_short_of_room: false.into(),
            wake_shards: (0..ledger.width()).map(|_| Notify::new()).collect(),
            wake_upkeep: Notify::new(),
            new_alerts: Notify::new(),
            claimer: new_writer_id(),
            unmoved: None,
            waiting_settlements: None,
            records: 0.into(),
            unmetered: 0.into(),
            warned_at: Mutex::default(),
            ledger,
            store,
            journals,
            options,
        };
        meter.take_on_journals(|_| true);
        meter
    }

    /// Takes note of a decided call's hits. Its answer should wait for the future, which ends when a shared ledger
    /// has them, or after `time_left`. If the wait is cut short, they are still stored.
    pub fn note(
        &self,
        matches: &Matches<'_>,
        checks: &Checks<'_>,
        checked: &CheckResult,
        time_left: Option<Duration>,
    ) -> Option<BoxFuture<'static, ()>> {
        let decision = Decision::new(matches, checks, checked);
        let is_in_store = !checked.degraded && !self.options.counts_later;
        let mut tickets = Tickets::default();
        for (check, outcome) in checks.iter().zip(&checked.outcomes) {
            if let Some(mut metered) = Metered::of(matches, checks, check) {
                let mut totals = totals_of(&decision, check, outcome, is_in_store);
                // An estimate is neither counted nor announced: see `settlements`.
                if check.request.limit.reserves() {
                    totals.counted = totals.counted.min(0);
                    metered.notify_at = &[];
                }
                self.add_charge(&metered, totals, outcome, is_in_store, &mut tickets);
            }
        }
        // A call that the store did not answer has already waited for as long as it may.
        if checked.degraded { None } else { self.wait_for(tickets, time_left) }
    }

    pub(super) fn wait_for(
        &self,
        tickets: Tickets,
        time_left: Option<Duration>,
    ) -> Option<BoxFuture<'static, ()>> {
        if tickets.0.is_empty() {
            return None;
        }
        let time_left = self.timeout_within(time_left);
        Some(Box::pin(async move {
            let _ = timeout(time_left, tickets.answered()).await;
            drop(tickets);
        }))
    }

    /// Takes note of what a gateway reports under one of these checks, if that is metered. Nobody waits for it.
    pub fn note_reported(&self, matches: &Matches<'_>, checks: &Checks<'_>, check: usize, report: Reported) {
        let Some(metered) = Metered::of(matches, checks, &checks[check]) else { return };
        let [used, refused] = [report.allowed, report.denied].map(|hits| hits.min(MAX_HITS) as i64);
        let mut totals = Totals { used, refused, ..Totals::default() };
        let tickets = &mut Tickets::default();
        if let Some((hits, outcome, degraded)) = report.charge {
            totals.counted = hits.min(MAX_HITS) as i64;
            self.add_charge(&metered, totals, &outcome, !degraded && !self.options.counts_later, tickets);
        } else {
            self.add(&metered, metered.period().window_end(self.now()), totals, None, tickets);
        }
    }

    fn add_charge(
        &self,
        metered: &Metered<'_>,
        mut totals: Totals,
        outcome: &Outcome,
        is_in_store: bool,
        tickets: &mut Tickets,
    ) {
        if !is_in_store {
            totals.pending = totals.counted;
        }
        let count = is_in_store.then_some(Count { before: outcome.used_before, after: outcome.used });
        self.add(metered, outcome.window_end, totals, count, tickets);
    }

    /// Adds to the running totals of the window that ends then.
    pub(super) fn add(
        &self,
        metered: &Metered<'_>,
        end: Moment,
        totals: Totals,
        counter: Option<Count>,
        tickets: &mut Tickets,
    ) {
        if totals == Totals::default() {
            return;
        }
        self.with_writer(|writer, tallies| {
            let now = tallies.now();
            let id = TallyId::new(metered.counter, metered.name, end.seconds());
            let known = tallies.all.get_index_of(&id);
            let Some(place) = known.or_else(|| self.start_tally(writer, tallies, id, metered, now)) else {
                self.count_unmetered(totals.used.max(0).unsigned_abs(), "--max-memory");
                return writer.lose(tallies, now, now, "had no memory left to meter some callers");
            };
            let tally = &mut tallies.all[place];
            tally.add(totals);
            let record = &mut tally.record;
            record.last = record.within_window(now).max(record.last);
            record.rate = metered.request.limit.rate;
            metered.plan.clone_into(&mut record.plan);

            let is_all_in_counter = totals.pending <= 0 && totals.used <= totals.counted;
            let count = counter.map(|count| count.after);
            let raises =
                Alert::raise(&mut tally.alerts, record.rate, metered.notify_at, count, is_all_in_counter);
            tally.has_new_alerts |= raises;
            // A counter that has become empty behind our back may have been evicted.
            if let Some(Count { before, after }) = counter
                && std::mem::replace(&mut tally.count, after) > 0
                && before == 0
            {
                self.compared.lock().remove(&metered.counter);
                self.compares.store(true, Relaxed);
            }

            let shard = tally.shard;
            let is_urgent = self.ledger.is_shared() || raises && count.is_some() && is_all_in_counter;
            let ticket =
                writer.append(tallies, place, if is_urgent { Queue::Urgent } else { Queue::Backlog });
            if ticket.is_some() {
                self.wake_shards[shard].notify_one();
            }
            match ticket.filter(|_| self.ledger.is_shared()) {
                Some(ticket) => tickets.0.push((writer.clone(), shard, ticket)),
                None => writer.flush_journal(),
            }
        });
    }

    /// Stores that an anchor has moved a record's window, so that this outlasts the anchor.
    pub fn move_end(&self, record: &Record, period: &Period, end: Moment) {
        self.with_writer(|writer, tallies| {
            let mut moved =
                Record::new(record.key.clone(), period, end, tallies.now(), self.options.retention);
            moved.rate = record.rate;
            moved.plan.clone_from(&record.plan);
            moved.parts.push(Part { writer: writer.id, ..Part::default() });
            let place = tallies.take_in(moved, Vec::new());
            writer.changed(tallies, place);
        });
    }

    /// Works on the present writer's tallies, while they are locked.
    pub(super) fn with_writer<T>(&self, work: impl FnOnce(&Arc<Writer>, &mut Tallies) -> T) -> T {
        loop {
            let writer = self.writer.load();
            let mut tallies = writer.tallies.lock();
            if !tallies.is_retired {
                return work(&writer, &mut tallies);
            }
        }
    }

    /// `None` if there is no memory for it.
    fn start_tally(
        &self,
        writer: &Writer,
        tallies: &mut Tallies,
        id: TallyId,
        metered: &Metered<'_>,
        now: Moment,
    ) -> Option<usize> {
        let key = metered.key();
        let room = self.room_for(writer, tallies, metered, Size::one(BYTES_PER_TALLY + key.capacity()))?;
        let end = Moment::from_seconds(id.end);
        let record = Record::new(key, metered.period(), end, now, self.options.retention);
        let place = tallies.start(id, record, writer.id, metered.period());
        tallies.all[place].room = Some(room);
        self.is_active.store(true, Relaxed);
        Some(place)
    }

    /// While a new writer can take over, and so free this one's memory, no caller is turned away.
    fn room_for(
        &self,
        writer: &Writer,
        tallies: &Tallies,
        metered: &Metered<'_>,
        size: Size,
    ) -> Option<Room> {
        let owner = metered.request.owner;
        let room = self.account.take(owner, size);
        if room.is_none() || tallies.bytes > self.bytes_of_one_writer() {
            self.is_short_of_room.store(true, Relaxed);
            self.wake_upkeep.notify_one();
        }
        let may_overdraw =
            || self.can_retire(writer, tallies) && tallies.bytes < 2 * self.bytes_of_one_writer();
        room.or_else(|| may_overdraw().then(|| self.account.take_anyway(owner, size)))
    }

    pub(super) fn bytes_of_one_writer(&self) -> usize {
        (self.options.budget.size() / 4).min(MAX_BYTES_OF_ONE_WRITER)
    }

    pub(super) fn count_unmetered(&self, hits: u64, flag: &str) {
        self.unmetered.fetch_add(hits, Relaxed);
        let mut warned_at = self.warned_at.lock();
        if warned_at.is_none_or(|at| at.elapsed() > TIME_BETWEEN_WARNINGS) {
            *warned_at = Some(Instant::now());
            warn!("new callers are limited but not metered, since {flag} is reached; exports will say so");
        }
    }

    /// The longest that a call waits for the stores, all of its trips together.
    pub fn timeout(&self) -> Duration {
        self.options.timeout
    }

    pub(super) fn timeout_within(&self, time_left: Option<Duration>) -> Duration {
        time_left.map_or(self.options.timeout, |left| left.min(self.options.timeout))
    }

    /// The ledger's time, as far as it is known.
    pub fn now(&self) -> Moment {
        self.writer.load().tallies.lock().now()
    }

    /// Whether the records outlive the process.
    pub fn is_durable(&self) -> bool {
        self.ledger.is_shared() || self.journals.is_some()
    }

    /// Whether the state folder has every hit that the present writer has.
    pub fn has_whole_journal(&self) -> bool {
        self.writer.load().journal.as_ref().is_some_and(Journal::is_whole)
    }

    /// Whether hits wait because their records cannot be written.
    pub fn is_failing(&self) -> bool {
        let writer = self.writer.load();
        let tallies = writer.tallies.lock();
        tallies.outboxes.iter().any(|outbox| outbox.is_failing && outbox.holds_hits())
            || self.delivery.borrow().is_failing
    }

    /// Served hits that are in no record.
    pub fn unmetered_hits(&self) -> u64 {
        self.unmetered.load(Relaxed)
    }

    /// As the last sweep counted them.
    pub fn records(&self) -> u64 {
        self.records.load(Relaxed)
    }
}

impl Tickets {
    pub async fn answered(&self) {
        for (writer, shard, ticket) in &self.0 {
            writer.answered(*shard, *ticket).await;
        }
    }
}

impl Drop for Tickets {
    fn drop(&mut self) {
        self.0.iter().for_each(|(writer, ..)| writer.flush_journal());
    }
}

pub(super) fn new_writer(
    ledger: &dyn Ledger,
    journals: Option<&Journals>,
    options: &MeterOptions,
    since: Moment,
) -> Writer {
    let id = new_writer_id();
    let width = if ledger.is_shared() { ledger.width() } else { 0 };
    let journal = journals.map(|journals| Journal::new(journals.file_for(id, width, since, &options.name)));
    Writer::new(id, options.name.clone(), ledger.width(), since, journal)
}
