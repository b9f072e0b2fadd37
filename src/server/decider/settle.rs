//! The step of a call that brings tokens back: its slots are freed, and its reservations settled.

use futures_util::future::{BoxFuture, join, join_all};

use super::{Call, Decider};
use crate::{
    engine::{
        clock::{self, Moment},
        decision::Settlements,
    },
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
        // The call's own check follows, so these get a third of its time.
        let mut timing = Timing::new(recorded, call.deadline);
        timing.timeout = timing.timeout.map(|timeout| timeout / 3);
        Some(Box::pin(async move {
            join(self.settle(call, timing), self.leases.release_all(descriptors, timing)).await;
        }))
    }

    async fn settle(&self, call: &Call, timing: Timing) {
        let request = &call.request;
        let Some(settlements) = Settlements::of(&request.descriptors, request.hits_addend) else { return };
        let rules = self.rules();
        let now = || timing.recorded.unwrap_or_else(clock::now);
        let matches = settlements.matches(&rules, self.policy, &request.domain, self.overrides(), now);
        let checks = matches.plan(0, self.store().secret(), None);
        join_all(settlements.list(&checks).into_iter().map(|it| self.store().settle(&checks, it, timing)))
            .await;
    }
}
