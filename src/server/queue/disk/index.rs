//! The file's entries in memory, in every order that is needed, and when each queue is due.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use dashmap::DashMap;

use super::entry::CallEntry;
use crate::server::{
    decider::Backlog,
    queue::queue_store::{QueueFlow, QueueStats},
};

/// The counters that have a queue.
pub type Backlogs = DashMap<String, QueueSummary>;

/// What is known of each queue, but is not in the file.
pub type Schedule = HashMap<String, (QueueState, QueueFlow)>;

pub struct QueueSummary {
    calls: u64,
    first_is_paid: bool,
    state: QueueState,
    flow: QueueFlow,
}

impl QueueSummary {
    pub fn backlog(&self) -> Backlog {
        let overdue = if let QueueState::DueAt(due) = self.state { due.elapsed() } else { Duration::ZERO };
        self.flow.backlog(self.calls, self.first_is_paid, overdue)
    }
}

#[derive(Default)]
pub struct Index {
    entries: HashMap<Arc<str>, CallEntry>,
    /// Ids, by their sequence.
    waiting: BTreeMap<u64, Arc<str>>,
    dead: BTreeMap<u64, Arc<str>>,
    queues: BTreeMap<String, CounterQueue>,
    /// The queues that nobody has claimed.
    due: BTreeSet<(Instant, String)>,
    /// How the queues that this transaction has changed were before it.
    before: Schedule,
    backlogs: Arc<Backlogs>,
    last_sequence: u64,
    /// Of the waiting calls.
    pub bytes: u64,
}

struct CounterQueue {
    sequences: BTreeSet<u64>,
    state: QueueState,
    flow: QueueFlow,
}

/// No other process has the file, so a claim never lapses.
#[derive(Clone, Copy, PartialEq)]
pub enum QueueState {
    DueAt(Instant),
    Claimed { token: u64 },
}

impl Index {
    pub fn new(backlogs: Arc<Backlogs>) -> Self {
        backlogs.clear();
        Self { backlogs, ..Self::default() }
    }

    pub fn mark_committed(&mut self) {
        self.before.clear();
    }

    /// As of the last commit.
    pub fn into_schedule(self) -> Schedule {
        let queues = self.queues.into_iter().map(|(counter, queue)| (counter, (queue.state, queue.flow)));
        queues.chain(self.before).collect()
    }

    pub fn get(&self, id: &str) -> Option<&CallEntry> {
        self.entries.get(id)
    }

    pub fn next_sequence(&self) -> u64 {
        self.last_sequence + 1
    }

    /// An entry that is there already must keep its position.
    pub fn insert(&mut self, id: &str, entry: CallEntry) {
        let counter = entry.counter.clone();
        if let Some(known) = self.entries.get_mut(id) {
            *known = entry;
            return self.publish(&counter);
        }
        let id = Arc::<str>::from(id);
        self.last_sequence = self.last_sequence.max(entry.sequence);
        if entry.cause.is_some() {
            self.dead.insert(entry.sequence, id.clone());
        } else {
            self.waiting.insert(entry.sequence, id.clone());
            self.bytes += entry.size;
            let queue = self.queues.entry(entry.counter.clone()).or_insert_with_key(|counter| {
                let now = Instant::now();
                self.due.insert((now, counter.clone()));
                CounterQueue {
                    sequences: BTreeSet::new(),
                    state: QueueState::DueAt(now),
                    flow: QueueFlow::NEW,
                }
            });
            queue.sequences.insert(entry.sequence);
        }
        self.entries.insert(id, entry);
        self.publish(&counter);
    }

    pub fn remove(&mut self, id: &str) -> Option<CallEntry> {
        let entry = self.entries.remove(id)?;
        self.dead.remove(&entry.sequence);
        if self.waiting.remove(&entry.sequence).is_some() {
            self.bytes -= entry.size;
            let queue = self.queues.get_mut(&entry.counter)?;
            queue.sequences.remove(&entry.sequence);
            if queue.sequences.is_empty() {
                if let QueueState::DueAt(due) = queue.state {
                    self.due.remove(&(due, entry.counter.clone()));
                }
                self.before.entry(entry.counter.clone()).or_insert((queue.state, queue.flow));
                self.queues.remove(&entry.counter);
            }
            self.publish(&entry.counter);
        }
        Some(entry)
    }

    pub fn length_of(&self, counter: &str) -> u64 {
        self.queues.get(counter).map_or(0, |queue| queue.sequences.len() as u64)
    }

    pub fn first_of(&self, counter: &str) -> Option<(&str, &CallEntry)> {
        let id = self.waiting.get(self.queues.get(counter)?.sequences.first()?)?;
        Some((id, self.get(id)?))
    }

    /// By counter, and then in order.
    pub fn waiting<'a>(
        &'a self,
        counter: Option<&str>,
        skip: usize,
    ) -> impl Iterator<Item = (&'a str, &'a CallEntry)> + use<'a> {
        let one = counter.and_then(|counter| self.queues.get(counter));
        let all = counter.is_none().then(|| self.queues.values()).into_iter().flatten();
        let sequences = one.into_iter().chain(all).flat_map(|queue| &queue.sequences).skip(skip);
        sequences.filter_map(|sequence| self.waiting_at(*sequence))
    }

    /// In the same order, from this counter and sequence on.
    pub fn waiting_from(&self, counter: String, first: u64) -> impl Iterator<Item = (&str, &CallEntry)> {
        let queues = self.queues.range(counter.clone()..);
        let sequences = queues
            .flat_map(move |(name, queue)| queue.sequences.range(if *name == counter { first } else { 0 }..));
        sequences.filter_map(|sequence| self.waiting_at(*sequence))
    }

    fn waiting_at(&self, sequence: u64) -> Option<(&str, &CallEntry)> {
        let id = self.waiting.get(&sequence)?;
        Some((id, self.get(id)?))
    }

    pub fn oldest_ids(&self) -> impl Iterator<Item = &str> {
        self.waiting.values().map(|id| &**id)
    }

    pub fn state_of(&self, counter: &str) -> Option<(QueueState, QueueFlow)> {
        self.queues.get(counter).map(|queue| (queue.state, queue.flow))
    }

    pub fn set_state(&mut self, counter: &str, state: QueueState, flow: QueueFlow) {
        let Some(queue) = self.queues.get_mut(counter) else { return };
        self.before.entry(counter.to_owned()).or_insert((queue.state, queue.flow));
        if let QueueState::DueAt(due) = queue.state {
            self.due.remove(&(due, counter.to_owned()));
        }
        if let QueueState::DueAt(due) = state {
            self.due.insert((due, counter.to_owned()));
        }
        (queue.state, queue.flow) = (state, flow);
        self.publish(counter);
    }

    fn publish(&self, counter: &str) {
        let Some(&CounterQueue { ref sequences, state, flow }) = self.queues.get(counter) else {
            self.backlogs.remove(counter);
            return;
        };
        let first_is_paid = self.first_of(counter).is_some_and(|(_, entry)| entry.paid);
        let summary = QueueSummary { calls: sequences.len() as u64, first_is_paid, state, flow };
        self.backlogs.insert(counter.to_owned(), summary);
    }

    pub fn next_due(&self) -> Option<&(Instant, String)> {
        self.due.first()
    }

    /// Oldest first.
    pub fn dead(&self, skip: usize) -> impl Iterator<Item = (&str, &CallEntry)> {
        self.dead.values().skip(skip).filter_map(|id| Some((&**id, self.get(id)?)))
    }

    pub fn stats(&self) -> QueueStats {
        let oldest = self.waiting.values().next().and_then(|id| self.get(id));
        QueueStats {
            depth: self.waiting.len() as u64,
            queues: self.queues.len() as u64,
            oldest_age: oldest.map(CallEntry::age).unwrap_or_default(),
            dead_letters: self.dead.len() as u64,
        }
    }
}
