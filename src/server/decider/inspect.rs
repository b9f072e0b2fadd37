//! What an operator may do to a call's counters, outside of any metrics.

use super::{Decider, queue};
use crate::{
    engine::{
        decision::{Decision, Matches},
        descriptor::Request,
    },
    store::{Timing, Unavailable},
};

impl Decider {
    /// Decides a call as it would be decided now, but charges nothing. The figures in the outcomes are
    /// therefore those before the call.
    pub async fn peek<T>(
        &self,
        request: &Request,
        read: impl FnOnce(&Matches<'_>, &Decision<'_>) -> T,
    ) -> Result<T, Unavailable> {
        let rules = self.rules();
        let matches = self.matches(&rules, request, None);
        let mut checks = matches.plan(request.hits_addend, self.store().secret(), None);
        checks.charge_nothing();
        if let Some(queue) = self.queue_for(&checks) {
            queue::hold_back_backlogs(queue, &mut checks, None).await;
        }
        let checked =
            self.store().check_and_charge(&checks, Timing { must_ask: true, ..Timing::within(None) }).await?;
        Ok(read(&matches, &Decision::new(&matches, &checks, &checked)))
    }

    /// Empties the counters that this call would be charged to, and returns how many held hits.
    pub async fn reset(&self, request: &Request) -> Result<usize, Unavailable> {
        let rules = self.rules();
        let mut matches = self.matches(&rules, request, None);
        matches.drop_modes();
        self.store().reset(&matches.plan(request.hits_addend, self.store().secret(), None)).await
    }
}
