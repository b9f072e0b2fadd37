//! The step of a call that brings tokens back: its slots are freed, and its reservations settled.

use bytes::Bytes;
use futures_util::future::{BoxFuture, join};

use super::{Call, Decider};
use crate::{
    engine::{
        clock::{self, Moment},
        decision::Settlements,
    },
    storage::SettlingCall,
    store::Timing,
};

impl Decider {
    /// `None` if the call brings no token. Its own check must wait for the future.
    #[inline]
    pub(super) fn end_leases<'a>(
        &'a self,
        call: &'a Call,
        recorded: Option<Moment>,
    ) -> Option<BoxFuture<'a, ()>> {
        let descriptors = &call.request.descriptors;
        if descriptors.iter().all(|descriptor| descriptor.lease_token().is_none()) {
            return None;
        }
        // The record of usage and the call's own check follow, so these get a third of its time.
        let mut timing = Timing::new(recorded, call.deadline);
        timing.timeout = timing.timeout.map(|timeout| timeout / 3);
        Some(Box::pin(async move {
            join(self.settle(call, timing), self.leases.release_all(descriptors, timing)).await;
        }))
    }

    async fn settle(&self, call: &Call, timing: Timing) {
        let request = &call.request;
        let Some(settlements) = Settlements::of(&request.descriptors, request.hits_addend) else { return };
        let settling_call = SettlingCall {
            rules: self.rules(),
            policy: self.policy,
            overrides: self.overrides().clone(),
            store: self.store().clone(),
            meter: self.meter.clone(),
            domain: Bytes::copy_from_slice(&request.domain),
            now: timing.recorded.unwrap_or_else(clock::now),
            timing,
        };
        settling_call.settle(settlements).await;
    }
}
