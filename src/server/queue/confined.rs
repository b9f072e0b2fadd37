//! The part of the queue that belongs to some domains. The store knows no domains, so each record is read.

use super::{
    Queue, QueuedEvent,
    queue_store::{DeadLetter, IDS_AT_ONCE, WaitingCall},
    record::QueuedCall,
};
use crate::engine::confinement::Confinement;

/// A record that this release cannot read belongs to no domain.
fn is_allowed(confinement: &Confinement, record: &[u8]) -> bool {
    match QueuedEvent::decode(record) {
        Some(event) => {
            let domain = event.details.get("domain").and_then(|domain| domain.as_str());
            domain.is_some_and(|domain| confinement.allows(domain))
        }
        None => {
            QueuedCall::decode(record).is_ok_and(|queued| confinement.allows(&queued.call.request.domain))
        }
    }
}

/// Keeps one page of the items that it is offered, and counts them all.
pub(super) struct Pager<T> {
    skip: u64,
    limit: usize,
    pub total: u64,
    pub items: Vec<T>,
}

impl<T> Pager<T> {
    pub fn new(skip: u32, limit: u32) -> Self {
        Self { skip: skip.into(), limit: limit as usize, total: 0, items: Vec::new() }
    }

    pub fn offer(&mut self, item: impl Into<T>) {
        if self.total >= self.skip && self.items.len() < self.limit {
            self.items.push(item.into());
        }
        self.total += 1;
    }
}

impl Queue {
    /// Whether the waiting call or the dead letter with this id may be touched.
    pub(super) async fn allows(&self, confinement: &Confinement, id: &str) -> anyhow::Result<bool> {
        Ok(!confinement.is_confined()
            || is_allowed(confinement, &self.queue_store.record(id.to_owned()).await?))
    }

    /// Visits the allowed calls behind one counter, or behind each in turn, in the order of their delivery.
    pub(super) async fn visit_waiting(
        &self,
        confinement: &Confinement,
        counter: Option<&str>,
        mut visit: impl FnMut(WaitingCall),
    ) -> anyhow::Result<()> {
        let mut place = (counter.unwrap_or_default().to_owned(), 0);
        // It stops at twice what the queue can hold, so that it ends even while more arrive.
        let mut left =
            self.queue_store.stats().await?.depth.max(self.settings.overflow_max_calls).saturating_mul(2);
        while left > 0 {
            let mut calls = self.queue_store.waiting_from(place, IDS_AT_ONCE).await?;
            calls.retain(|call| counter.is_none_or(|counter| counter == call.counter));
            let Some(last) = calls.last() else { break };
            place = (last.counter.clone(), last.sequence + 1);
            left = left.saturating_sub(calls.len() as u64);
            calls.into_iter().filter(|call| is_allowed(confinement, &call.record)).for_each(&mut visit);
        }
        Ok(())
    }

    /// Visits the allowed dead letters, oldest first.
    pub(super) async fn visit_dead(
        &self,
        confinement: &Confinement,
        mut visit: impl FnMut(DeadLetter),
    ) -> anyhow::Result<()> {
        let mut skip = 0;
        loop {
            let letters = self.queue_store.dead_letters(skip, IDS_AT_ONCE).await?;
            if letters.is_empty() {
                return Ok(());
            }
            skip += letters.len() as u32;
            letters.into_iter().filter(|letter| is_allowed(confinement, &letter.record)).for_each(&mut visit);
        }
    }
}
