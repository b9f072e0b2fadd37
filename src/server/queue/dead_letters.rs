//! What an operator may do with the calls that were given up on.

use serde::Serialize;

use super::{
    Queue, QueuedEvent,
    confined::Pager,
    queue_store::{DeadLetter, IDS_AT_ONCE},
    record::{QueuedCall, WebhookBody},
};
use crate::engine::confinement::Confinement;

#[derive(Serialize)]
pub struct DeadLetterPage {
    total: u64,
    dead_letters: Vec<DeadLetterView>,
}

#[derive(Serialize)]
struct DeadLetterView {
    id: String,
    died: String,
    cause: String,
    attempts: u32,
    /// `None` if it is an event, or this release cannot read it.
    call: Option<WebhookBody>,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<QueuedEvent>,
}

#[derive(Default, Serialize)]
pub struct Retried {
    pub retried: u64,
    /// Those that stay dead letters, because their queue is full.
    pub no_room: u64,
}

impl From<DeadLetter> for DeadLetterView {
    fn from(DeadLetter { id, record, cause, attempts, died }: DeadLetter) -> Self {
        Self {
            call: QueuedCall::decode(&record).ok().map(|record| record.into_webhook_body(&id)),
            event: QueuedEvent::decode(&record),
            id,
            died: died.to_timestamp().to_string(),
            cause,
            attempts,
        }
    }
}

impl Queue {
    /// Oldest first.
    pub async fn dead_letters(
        &self,
        confinement: &Confinement,
        skip: u32,
        limit: u32,
    ) -> anyhow::Result<DeadLetterPage> {
        if confinement.is_confined() {
            let mut pager = Pager::new(skip, limit);
            self.visit_dead(confinement, |letter| pager.offer(letter)).await?;
            return Ok(DeadLetterPage { total: pager.total, dead_letters: pager.items });
        }
        let mut dead_letters = Vec::new();
        while let count = dead_letters.len() as u32
            && count < limit
        {
            let most = (limit - count).min(IDS_AT_ONCE);
            let more = self.queue_store.dead_letters(skip.saturating_add(count), most).await?;
            if more.is_empty() {
                break;
            }
            dead_letters.extend(more.into_iter().map(DeadLetterView::from));
        }
        Ok(DeadLetterPage { total: self.queue_store.stats().await?.dead_letters, dead_letters })
    }

    /// Queues one dead letter again, or all.
    pub async fn retry(&self, confinement: &Confinement, id: Option<String>) -> anyhow::Result<Retried> {
        let mut all = Retried::default();
        for ids in self.chosen(confinement, id).await?.chunks(IDS_AT_ONCE as usize) {
            let (retried, no_room) = self.queue_store.requeue(ids.to_vec()).await?;
            all = Retried { retried: all.retried + retried, no_room: all.no_room + no_room };
            self.wake.notify_one();
        }
        Ok(all)
    }

    /// Deletes one dead letter, or all. Returns how many that was.
    pub async fn clear(&self, confinement: &Confinement, id: Option<String>) -> anyhow::Result<u64> {
        let mut cleared = 0;
        for ids in self.chosen(confinement, id).await?.chunks(IDS_AT_ONCE as usize) {
            cleared += self.queue_store.discard(ids.to_vec()).await?;
        }
        Ok(cleared)
    }

    async fn chosen(&self, confinement: &Confinement, id: Option<String>) -> anyhow::Result<Vec<String>> {
        if let Some(id) = id {
            return Ok(Vec::from_iter(self.allows(confinement, &id).await?.then_some(id)));
        }
        let mut ids = Vec::new();
        if confinement.is_confined() {
            self.visit_dead(confinement, |letter| ids.push(letter.id)).await?;
            return Ok(ids);
        }
        loop {
            let more = self.queue_store.dead_ids(ids.len() as u32, IDS_AT_ONCE).await?;
            if more.is_empty() {
                return Ok(ids);
            }
            ids.extend(more);
        }
    }
}
