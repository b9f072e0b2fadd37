//! One writer's running totals, and how far each shard has them. Nothing here waits.

use std::{collections::VecDeque, mem, sync::Arc, time::Duration};

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{
    events::Alert,
    journal::Journal,
    ledger::Item,
    record::{Part, Record, Totals, WriterId, shard_of, stable_hash},
    roster::Loss,
};
use crate::engine::{
    algorithm::Period,
    budget::Room,
    checks::{Key, Secret},
    clock::{self, Moment},
};

/// What a tally takes beside its key's text, with the slack of the tables that hold it.
pub const BYTES_PER_TALLY: usize = 2 * size_of::<(TallyId, Tally)>();

/// A process, or a part of its life: when its tallies fill their memory, it goes on as a new writer.
pub struct Writer {
    pub id: WriterId,
    /// The replica's, for messages.
    pub name: String,
    pub tallies: Mutex<Tallies>,
    pub journal: Option<Journal>,
    /// One for each shard that it writes to.
    pub shards: Box<[ShardLink]>,
}

#[derive(Default)]
pub struct ShardLink {
    /// Held while a batch is on its way, so that there is one at a time.
    pub sending: tokio::sync::Mutex<()>,
    pub progress: watch::Sender<Progress>,
}

/// Whoever waits for a shard has a ticket, and tickets are served in their order.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The tallies that these tickets were for are stored.
    pub answered: u64,
    /// So is everything else from before these.
    pub caught_up: u64,
    pub is_failing: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TallyId {
    pub counter: Key,
    /// A hash of the limit's name.
    pub name: u64,
    pub end: u64,
}

/// A record that has this writer's part alone.
pub struct Tally {
    pub record: Record,
    pub alerts: Vec<Alert>,
    pub has_new_alerts: bool,
    /// The counter as its last call left it.
    pub count: u64,
    /// `None` if it was not made by a call.
    pub period: Option<Arc<Period>>,
    pub shard: usize,
    pub room: Option<Room>,
    queue: Option<Queue>,
    /// The sequence of the batch that last stored it.
    stored_in: u64,
    /// Its hits that have been counted as unmetered.
    unmetered: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Queue {
    /// A call waits for it.
    Urgent,
    Backlog,
}

pub struct Tallies {
    pub all: IndexMap<TallyId, Tally, foldhash::fast::RandomState>,
    pub outboxes: Vec<Outbox>,
    pub since: Moment,
    pub loss: Option<Loss>,
    /// Whether calls have gone on to the next writer.
    pub is_retired: bool,
    /// Whether its records were already kept elsewhere, so that no bound turns them away.
    pub is_moved: bool,
    pub bytes: usize,
    /// The latest expiry of a record, and the latest start of a window.
    pub expires: u64,
    pub latest_start: u64,
    /// Most tallies share it.
    last_period: Option<Arc<Period>>,
}

/// What is still to be sent to one shard. It names tallies by their places.
#[derive(Default)]
pub struct Outbox {
    /// One for each ticket that has not been taken. `None` only asks for a batch.
    urgent: VecDeque<Option<usize>>,
    backlog: VecDeque<usize>,
    in_flight: Vec<usize>,
    tickets: u64,
    /// Once this is stored and the backlog is empty, the shard has everything from before it.
    checkpoint: Option<Checkpoint>,
    /// The shard has everything from before this time.
    pub through: Option<Moment>,
    /// The sequence that the shard should have, and the highest that it has ever had.
    pub stored: u64,
    pub highest: u64,
    /// What the ledger's clock showed, and when we heard so.
    pub clock: Option<(Moment, Instant)>,
    pub has_witnessed: bool,
    pub roster_at: Option<Instant>,
    pub is_failing: bool,
    pub has_left: bool,
}

#[derive(Clone, Copy)]
pub struct Checkpoint {
    pub ticket: u64,
    /// `None` until the ledger's clock is known.
    pub time: Option<Moment>,
}

/// A batch's items, and what will be true once they are stored.
pub struct Taken {
    pub items: Vec<Item>,
    pub answers: u64,
    pub reaches: Option<Checkpoint>,
    pub is_last: bool,
}

/// It is never [`FOLDED`](super::record::FOLDED), nor any other small number.
pub fn new_writer_id() -> WriterId {
    u128::from_le_bytes(Secret::random().0) as u64 | 1 << 63
}

impl Writer {
    pub fn new(id: WriterId, name: String, width: usize, since: Moment, journal: Option<Journal>) -> Self {
        let tallies = Tallies {
            all: IndexMap::default(),
            outboxes: (0..width).map(|_| Outbox::default()).collect(),
            since,
            loss: None,
            is_retired: false,
            is_moved: false,
            bytes: 0,
            expires: 0,
            latest_start: 0,
            last_period: None,
        };
        let shards = (0..width).map(|_| ShardLink::default()).collect();
        Self { id, name, tallies: Mutex::new(tallies), journal, shards }
    }

    /// Notes that hits are lost, so that the exports of their time say so.
    pub fn lose(&self, tallies: &mut Tallies, from: Moment, until: Moment, cause: &str) {
        // To the end of its second, so that it changes only once a second.
        let until = Moment(Moment::from_seconds(until.seconds() + 1).0 - 1);
        let loss = Loss { from, until, cause: format!("{} {cause}", self.name) };
        let before = tallies.loss.clone();
        loss.add_to(&mut tallies.loss);
        if let (Some(journal), Some(loss)) = (&self.journal, &tallies.loss)
            && before.as_ref() != Some(loss)
        {
            journal.append_loss(loss);
        }
    }

    /// Puts a tally that has changed in the journal, and in the backlog.
    pub fn changed(&self, tallies: &mut Tallies, place: usize) {
        self.append(tallies, place, Queue::Backlog);
        self.flush_journal();
    }

    /// Puts it in a queue, and gives the journal a line to flush. Returns the ticket to wait for, if any.
    pub fn append(&self, tallies: &mut Tallies, place: usize, queue: Queue) -> Option<u64> {
        let tally = &tallies.all[place];
        if let Some(journal) = &self.journal {
            journal.append(&tally.record, &tally.alerts);
        }
        tallies.enqueue(place, queue)
    }

    pub fn flush_journal(&self) {
        if let Some(journal) = &self.journal {
            journal.flush();
        }
    }

    /// Ends when this ticket's tally is stored, or when the shard fails.
    pub async fn answered(&self, shard: usize, ticket: u64) {
        let mut progress = self.shards[shard].progress.subscribe();
        let _ = progress.wait_for(|progress| progress.answered >= ticket || progress.is_failing).await;
    }
}

impl TallyId {
    pub fn new(counter: Key, name: &str, end: u64) -> Self {
        Self { counter, name: stable_hash(&[name]), end }
    }

    /// For a record that does not come with its counter.
    fn of(record: &Record) -> Self {
        let hash = stable_hash(&["counter", &record.key]);
        Self::new(Key([hash as u32, (hash >> 32) as u32, 0]), &record.key, record.end)
    }
}

impl Tally {
    pub fn add(&mut self, totals: Totals) {
        let part = &mut self.record.parts[0];
        part.totals.add(totals);
        part.version += 1;
    }

    fn item(&mut self) -> Item {
        let alerts =
            if mem::take(&mut self.has_new_alerts) { Alert::encode_all(&self.alerts) } else { String::new() };
        Item { field: self.record.field(), value: self.record.value(), alerts }
    }
}

impl Outbox {
    /// The ledger's time, or a little less.
    pub fn now(&self) -> Option<Moment> {
        self.clock.map(|(time, heard_at)| time.plus(clock::micros(heard_at.elapsed())))
    }

    /// Asks for a batch, and returns its ticket.
    pub fn ask(&mut self) -> u64 {
        if self.urgent.is_empty() {
            self.urgent.push_back(None);
            self.tickets += 1;
        }
        self.tickets
    }

    /// Whether it has tallies that the shard may lack.
    pub fn holds_hits(&self) -> bool {
        !self.has_left
            && (!self.backlog.is_empty()
                || !self.in_flight.is_empty()
                || self.urgent.iter().any(Option::is_some))
    }

    pub fn has_work(&self) -> bool {
        !self.has_left && (!self.urgent.is_empty() || !self.backlog.is_empty())
    }

    pub fn has_urgent_work(&self) -> bool {
        !self.has_left && !self.urgent.is_empty()
    }
}

impl Tallies {
    /// The ledger's time, as far as it is known.
    pub fn now(&self) -> Moment {
        self.outboxes.iter().find_map(Outbox::now).unwrap_or_else(clock::now)
    }

    /// Adds a tally with no hits, and returns its place.
    pub fn start(&mut self, id: TallyId, mut record: Record, writer: WriterId, period: &Period) -> usize {
        record.parts.push(Part { writer, ..Part::default() });
        if self.last_period.as_deref() != Some(period) {
            self.last_period = Some(Arc::new(period.clone()));
            self.bytes += size_of::<Period>();
        }
        self.latest_start = self.latest_start.max(record.window.start);
        self.insert(id, record, self.last_period.clone())
    }

    /// Takes in a record that has this writer's part, and was not made by a call. Returns its place.
    pub fn take_in(&mut self, record: Record, alerts: Vec<Alert>) -> usize {
        debug_assert_eq!(record.parts.len(), 1);
        let id = TallyId::of(&record);
        let place = match self.all.get_full_mut(&id) {
            Some((place, _, tally)) => {
                tally.record.merge(record);
                place
            }
            None => self.insert(id, record, None),
        };
        let tally = &mut self.all[place];
        for alert in alerts {
            if !tally.alerts.contains(&alert) {
                tally.alerts.push(alert);
                tally.has_new_alerts = true;
            }
        }
        self.enqueue(place, Queue::Backlog);
        place
    }

    fn insert(&mut self, id: TallyId, record: Record, period: Option<Arc<Period>>) -> usize {
        self.bytes += BYTES_PER_TALLY + record.key.capacity();
        self.expires = self.expires.max(record.expires);
        let tally = Tally {
            shard: shard_of(&record.key, self.outboxes.len()),
            record,
            alerts: Vec::new(),
            has_new_alerts: false,
            count: 0,
            period,
            room: None,
            queue: None,
            stored_in: 0,
            unmetered: 0,
        };
        self.all.insert_full(id, tally).0
    }

    /// Nobody waits for a shard that is failing. Returns the ticket to wait for, if any.
    fn enqueue(&mut self, place: usize, queue: Queue) -> Option<u64> {
        let tally = &mut self.all[place];
        let outbox = &mut self.outboxes[tally.shard];
        if queue == Queue::Backlog || outbox.is_failing {
            if tally.queue.is_none() {
                tally.queue = Some(Queue::Backlog);
                outbox.backlog.push_back(place);
            }
            return None;
        }
        if tally.queue.replace(Queue::Urgent) != Some(Queue::Urgent) {
            outbox.urgent.push_back(Some(place));
            outbox.tickets += 1;
        }
        Some(outbox.tickets)
    }

    /// The next batch for a shard. The tallies that calls wait for go first, so that no backlog holds a call up.
    pub fn take(&mut self, shard: usize, most: usize) -> Taken {
        // A batch whose sender gave up may not have been stored.
        self.put_back(shard);
        let outbox = &mut self.outboxes[shard];
        let mut items = Vec::new();
        while items.len() < most {
            let (place, queue) = match (outbox.urgent.pop_front(), &mut outbox.backlog) {
                (Some(place), _) => (place, Queue::Urgent),
                (None, backlog) if backlog.is_empty() => break,
                (None, backlog) => (backlog.pop_front(), Queue::Backlog),
            };
            if let Some(place) = place
                && self.all[place].queue.take_if(|waits_in| *waits_in == queue).is_some()
            {
                items.push(self.all[place].item());
                outbox.in_flight.push(place);
            }
        }
        let answers = outbox.tickets - outbox.urgent.len() as u64;
        let is_last = outbox.urgent.is_empty() && outbox.backlog.is_empty();
        let present = Checkpoint { ticket: outbox.tickets, time: outbox.now() };
        // Under load the urgent queue may never be empty, and the shard then reaches an earlier checkpoint.
        let checkpoint = if is_last { present } else { outbox.checkpoint.unwrap_or(present) };
        let is_reached = checkpoint.ticket <= answers && outbox.backlog.is_empty();
        outbox.checkpoint = Some(if is_reached { present } else { checkpoint });
        Taken { items, answers, reaches: is_reached.then_some(checkpoint), is_last }
    }

    /// The batch is stored, but for the items at the places in `refused`. Returns their hits that had not been
    /// counted as unmetered yet, and the span in which they were served.
    pub fn stored(
        &mut self,
        shard: usize,
        sequence: u64,
        refused: &[usize],
    ) -> Option<(u64, Moment, Moment)> {
        let in_flight = mem::take(&mut self.outboxes[shard].in_flight);
        for &place in &in_flight {
            self.all[place].stored_in = sequence;
        }
        let mut unmetered = None;
        for &place in refused.iter().filter_map(|&item| in_flight.get(item)) {
            let tally = &mut self.all[place];
            tally.has_new_alerts = true;
            let used = tally.record.totals().billed();
            let first = Moment(tally.record.first * 1_000);
            let last = Moment(tally.record.last * 1_000);
            let (hits, from, until) = unmetered.get_or_insert((0, first, last));
            *hits += used.saturating_sub(tally.unmetered);
            *from = first.min(*from);
            *until = last.max(*until);
            tally.unmetered = tally.unmetered.max(used);
        }
        unmetered
    }

    /// The batch may not have been stored, and nobody waits for this shard until one is.
    pub fn failed(&mut self, shard: usize) {
        let outbox = &mut self.outboxes[shard];
        outbox.is_failing = true;
        for place in mem::take(&mut outbox.urgent).into_iter().flatten() {
            self.all[place].queue = None;
            self.enqueue(place, Queue::Backlog);
        }
        self.put_back(shard);
    }

    /// The shard has lost the batches after this sequence, so what they held is sent again.
    pub fn roll_back(&mut self, shard: usize, sequence: u64) {
        let outbox = &mut self.outboxes[shard];
        outbox.stored = sequence;
        outbox.through = None;
        outbox.has_witnessed = false;
        self.put_back(shard);
        for place in 0..self.all.len() {
            if self.all[place].shard == shard && self.all[place].stored_in > sequence {
                self.send_again(place);
            }
        }
    }

    fn put_back(&mut self, shard: usize) {
        for place in mem::take(&mut self.outboxes[shard].in_flight) {
            self.send_again(place);
        }
    }

    fn send_again(&mut self, place: usize) {
        self.all[place].has_new_alerts = true;
        self.enqueue(place, Queue::Backlog);
    }

    /// Moves the totals of windows that have not begun to the windows that hold `now`: they were served while a
    /// clock was ahead. Returns the places of the tallies that have changed.
    pub fn bring_back(&mut self, now: Moment, margin: Duration, retention: Duration) -> Vec<usize> {
        let latest = now.plus(clock::micros(margin)).seconds();
        let mut changed = Vec::new();
        if self.latest_start <= latest || self.is_retired {
            return changed;
        }
        for place in 0..self.all.len() {
            let Some((&id, ahead)) = self.all.get_index_mut(place) else { continue };
            let Some(period) = ahead.period.clone().filter(|_| ahead.record.window.start > latest) else {
                continue;
            };
            let Part { writer, totals, .. } = ahead.record.parts[0];
            ahead.record.parts[0].totals = Totals::default();
            ahead.add(Totals::default());
            ahead.alerts.clear();
            let end = period.window_end(now);
            let record = Record {
                rate: ahead.record.rate,
                plan: ahead.record.plan.clone(),
                ..Record::new(ahead.record.key.clone(), &period, end, now, retention)
            };
            let id = TallyId { end: end.seconds(), ..id };
            let present =
                self.all.get_index_of(&id).unwrap_or_else(|| self.start(id, record, writer, &period));
            self.all[present].add(totals);
            changed.extend([place, present]);
        }
        self.latest_start = latest;
        changed
    }
}
