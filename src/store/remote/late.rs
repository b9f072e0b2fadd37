//! Replies that come after their call has been answered.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    call::undo,
    interface::{Failure, OwnedCounter, RemoteReply, RemoteStore, Reports, RestrictionWrite},
    view::{InFlight, LocalView},
};
use crate::engine::algorithm::Lease;

pub struct LateCounter<K> {
    pub counter: OwnedCounter<K>,
    pub hits: i64,
    /// Whether the call, as it was answered, is charged to it.
    pub counts: bool,
    pub in_flight: Option<InFlight>,
    pub lease: Option<Lease>,
}

pub struct LateReply<R: RemoteStore> {
    pub remote: Arc<R>,
    pub view: Arc<LocalView<R::Key>>,
    pub decides_from_view: bool,
    pub counters: Vec<LateCounter<R::Key>>,
    pub sent_at: Instant,
    /// How long the call waited.
    pub timeout: Duration,
}

impl<R: RemoteStore> LateReply<R> {
    /// Makes the store and the view agree with the answer that was given.
    pub async fn wait_for(self, reply: RemoteReply<Reports>) {
        let (mut reports, failure) = match reply.await {
            Ok(reports) => {
                self.remote.stats().note_late_reply(self.sent_at.elapsed(), self.timeout);
                (reports.into_iter(), Failure::NotRun)
            }
            Err(failure) => (Reports::new().into_iter(), failure),
        };
        for LateCounter { counter, hits, counts, in_flight, lease } in self.counters {
            let mut report = reports.next();
            let was_charged = report.as_ref().is_some_and(|report| report.charged);
            match &mut report {
                Some(report) if was_charged && counts => {
                    report.state.advance(&counter.limit, report.now);
                    report.state.charge(&counter.limit, hits, report.now);
                }
                Some(report) if was_charged => {
                    let undoing = undo(&*self.remote, &counter.key, &counter.limit, hits, report, None);
                    self.view.follow_undo(undoing, counter.id, &counter.key, lease);
                }
                _ => {}
            }
            let write = match (lease, counts, failure == Failure::Unknown) {
                (Some(lease), true, false) if !was_charged && self.decides_from_view => {
                    Some(RestrictionWrite::Take(lease))
                }
                (Some(lease), false, true) => Some(RestrictionWrite::release_of(lease)),
                _ => None,
            };
            write
                .into_iter()
                .for_each(|write| self.view.pending_restrictions.add(counter.id, &counter.key, write));
            if self.decides_from_view {
                let in_flight = in_flight.map(|hits| (hits, (!was_charged).then_some(failure)));
                self.view.take_late_reply(&counter, self.remote.now(Some(&counter.key)), report, in_flight);
            }
        }
    }
}
