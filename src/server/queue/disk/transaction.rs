//! The queue's operations within one transaction, which keeps the file and its index alike.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use prost::Message;
use redb::{ReadableTable, Table};

use super::{
    entry::CallEntry,
    index::{Index, QueueState},
};
use crate::{
    engine::{clock, clock::Moment},
    server::{
        queue::queue_store::{AfterSave, Claim, DeadLetter, NewCall, Pushed, WaitingCall},
        settings::QueueSettings,
    },
};

pub struct Transaction<'a> {
    pub index: &'a mut Index,
    pub entries: Table<'a, &'static str, &'static [u8]>,
    pub records: Table<'a, &'static str, &'static [u8]>,
    pub settings: &'a QueueSettings,
    pub changed: bool,
}

impl Transaction<'_> {
    pub fn push(&mut self, NewCall { counter, id, record }: NewCall) -> Result<Pushed> {
        let entry = CallEntry { counter, size: record.len() as u64, ..CallEntry::default() };
        let pushed = self.room_for(&entry);
        if matches!(pushed, Pushed::First | Pushed::Behind) {
            self.records.insert(&*id, &*record)?;
            self.append(&id, entry)?;
        }
        Ok(pushed)
    }

    pub fn withdraw(&mut self, ids: &[String]) -> Result<u64> {
        let mut withdrawn = 0;
        for id in ids {
            let Some(entry) = self.index.get(id).filter(|entry| entry.cause.is_none()) else { continue };
            let counter = entry.counter.clone();
            // The next call need not sit out this one's pause.
            if self.index.first_of(&counter).is_some_and(|(first, _)| first == id)
                && let Some((QueueState::DueAt(_), flow)) = self.index.state_of(&counter)
            {
                self.index.set_state(&counter, QueueState::DueAt(Instant::now()), flow);
            }
            self.erase(id)?;
            withdrawn += 1;
        }
        Ok(withdrawn)
    }

    pub fn waiting_calls(
        &self,
        counter: Option<&str>,
        skip: usize,
        limit: usize,
    ) -> Result<(u64, Vec<WaitingCall>)> {
        let total = counter.map_or(self.index.stats().depth, |counter| self.index.length_of(counter));
        let calls =
            self.index.waiting(counter, skip).take(limit).map(|(id, entry)| self.waiting_call(id, entry));
        Ok((total, calls.collect::<Result<_>>()?))
    }

    pub fn waiting_from(&self, counter: String, sequence: u64, limit: usize) -> Result<Vec<WaitingCall>> {
        let calls = self.index.waiting_from(counter, sequence).take(limit);
        calls.map(|(id, entry)| self.waiting_call(id, entry)).collect()
    }

    fn waiting_call(&self, id: &str, entry: &CallEntry) -> Result<WaitingCall> {
        let CallEntry { counter, sequence, paid, attempts, .. } = entry.clone();
        let record = self.record(id)?;
        Ok(WaitingCall { counter, id: id.to_owned(), sequence, record, age: entry.age(), paid, attempts })
    }

    pub fn oldest_ids(&self, counter: Option<&str>, limit: usize) -> Vec<String> {
        match counter {
            Some(_) => self.index.waiting(counter, 0).take(limit).map(|(id, _)| id.to_owned()).collect(),
            None => self.index.oldest_ids().take(limit).map(str::to_owned).collect(),
        }
    }

    pub fn claim(&mut self, limit: usize) -> Result<(Vec<Claim>, Option<Duration>)> {
        let mut claims = Vec::new();
        let now = Instant::now();
        let token = fastrand::u64(..);
        while claims.len() < limit
            && let Some((due, counter)) = self.index.next_due().filter(|(due, _)| *due <= now).cloned()
        {
            let (_, flow) = self.index.state_of(&counter).context("a due queue is missing")?;
            self.index.set_state(&counter, QueueState::Claimed { token }, flow);
            let (id, entry) = self.index.first_of(&counter).context("a queue has no first call")?;
            let &CallEntry { sequence, paid, attempts, .. } = entry;
            let record = self.record(id)?;
            claims.push(Claim {
                counter,
                id: id.to_owned(),
                sequence,
                record,
                age: entry.age(),
                paid,
                attempts,
                token,
                flow,
                overdue: now - due,
            });
        }
        Ok((claims, self.index.next_due().map(|(due, _)| due.saturating_duration_since(now))))
    }

    pub fn save(&mut self, claim: &Claim, after: AfterSave) -> Result<bool> {
        let Some(entry) = self.claimed(claim) else {
            self.release(claim, Duration::ZERO);
            return Ok(false);
        };
        if self.index.get(&claim.id) != Some(&entry) {
            self.write(&claim.id, entry)?;
        }
        let is_held = self.is_held(claim);
        match after {
            AfterSave::DueIn(wait) => self.release(claim, wait),
            AfterSave::Keep if is_held => {
                self.index.set_state(&claim.counter, QueueState::Claimed { token: claim.token }, claim.flow)
            }
            AfterSave::Keep => {}
        }
        Ok(is_held)
    }

    pub fn finish(&mut self, claim: &Claim, cause: Option<String>) -> Result<u64> {
        self.release(claim, Duration::ZERO);
        match self.claimed(claim) {
            Some(entry) if cause.is_some() => self.append(&claim.id, CallEntry { cause, ..entry })?,
            Some(_) => self.erase(&claim.id)?,
            None => {}
        }
        let excess = self.index.stats().dead_letters.saturating_sub(self.settings.overflow_max_dead_letters);
        let oldest: Vec<_> = self.index.dead(0).take(excess as usize).map(|(id, _)| id.to_owned()).collect();
        self.discard(&oldest)
    }

    pub fn dead_letters(&self, skip: usize, limit: usize) -> Result<Vec<DeadLetter>> {
        let letters = self.index.dead(skip).take(limit).map(|(id, entry)| {
            Ok(DeadLetter {
                id: id.to_owned(),
                record: self.record(id)?,
                cause: entry.cause.clone().unwrap_or_default(),
                attempts: entry.attempts,
                died: Moment(entry.since),
            })
        });
        letters.collect()
    }

    pub fn requeue(&mut self, ids: &[String]) -> Result<(u64, u64)> {
        let mut requeued = 0;
        let mut no_room = 0;
        for id in ids {
            let Some(entry) = self.dead_entry(id).cloned() else { continue };
            if matches!(self.room_for(&entry), Pushed::First | Pushed::Behind) {
                self.append(id, CallEntry { cause: None, attempts: 0, ..entry })?;
                requeued += 1;
            } else {
                no_room += 1;
            }
        }
        Ok((requeued, no_room))
    }

    pub fn discard(&mut self, ids: &[String]) -> Result<u64> {
        let dead: Vec<_> = ids.iter().filter(|id| self.dead_entry(id).is_some()).collect();
        dead.iter().try_for_each(|id| self.erase(id))?;
        Ok(dead.len() as u64)
    }

    fn room_for(&self, entry: &CallEntry) -> Pushed {
        let is_full = self.index.stats().depth >= self.settings.overflow_max_calls
            || self.index.bytes + entry.size > self.settings.overflow_max_bytes;
        match self.index.length_of(&entry.counter) {
            length if length >= self.settings.overflow_max_per_counter => Pushed::CounterFull,
            _ if is_full => Pushed::Full,
            0 => Pushed::First,
            _ => Pushed::Behind,
        }
    }

    /// The claimed call's entry with the claim's progress, if it still waits where it did.
    fn claimed(&self, claim: &Claim) -> Option<CallEntry> {
        let entry = self.index.get(&claim.id).filter(|entry| entry.sequence == claim.sequence)?;
        Some(CallEntry { paid: claim.paid || entry.paid, attempts: claim.attempts, ..entry.clone() })
    }

    fn is_held(&self, claim: &Claim) -> bool {
        self.index
            .state_of(&claim.counter)
            .is_some_and(|(state, _)| state == QueueState::Claimed { token: claim.token })
    }

    fn release(&mut self, claim: &Claim, wait: Duration) {
        if self.is_held(claim) {
            self.index.set_state(&claim.counter, QueueState::DueAt(Instant::now() + wait), claim.flow);
        }
    }

    fn dead_entry(&self, id: &str) -> Option<&CallEntry> {
        self.index.get(id).filter(|entry| entry.cause.is_some())
    }

    /// Empty if it is missing.
    pub fn record(&self, id: &str) -> Result<Vec<u8>> {
        Ok(self.records.get(id)?.map(|record| record.value().to_vec()).unwrap_or_default())
    }

    /// Makes it the newest of the waiting calls or, with a cause, of the dead letters.
    fn append(&mut self, id: &str, entry: CallEntry) -> Result<()> {
        self.index.remove(id);
        self.write(id, CallEntry { sequence: self.index.next_sequence(), since: clock::now().0, ..entry })
    }

    fn write(&mut self, id: &str, entry: CallEntry) -> Result<()> {
        self.changed = true;
        self.entries.insert(id, &*entry.encode_to_vec())?;
        self.index.insert(id, entry);
        Ok(())
    }

    fn erase(&mut self, id: &str) -> Result<()> {
        self.changed = true;
        self.entries.remove(id)?;
        self.records.remove(id)?;
        self.index.remove(id);
        Ok(())
    }
}
