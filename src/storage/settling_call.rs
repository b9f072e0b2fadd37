//! Settling a call's reservations in the counters' store, and then in the records of usage.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{FutureExt, future::join_all};
use tokio::sync::oneshot;

use super::usage::Meter;
use crate::{
    engine::{
        algorithm::Settled,
        checks::Settlement,
        clock::Moment,
        decision::{ActiveRules, Policy, Settlements},
        overrides::OverrideTable,
    },
    store::{Settling, Store, Timing},
};

/// It owns all that it needs, since the store may answer long after the call has ended.
pub struct SettlingCall {
    pub rules: Arc<ActiveRules>,
    pub policy: Policy,
    pub overrides: Arc<OverrideTable>,
    pub store: Arc<dyn Store>,
    pub meter: Option<Arc<Meter>>,
    pub domain: Bytes,
    /// The time by which overrides apply.
    pub now: Moment,
    pub timing: Timing,
}

impl SettlingCall {
    /// Begins at once, and goes on if the future is dropped. That gives whether anything was settled in time.
    pub fn settle(self, settlements: Settlements) -> impl Future<Output = bool> {
        let (answer, answered) = oneshot::channel();
        let mut work = Box::pin(self.run(settlements, answer));
        if (&mut work).now_or_never().is_none() {
            tokio::spawn(work);
        }
        answered.map(|any| any == Ok(true))
    }

    async fn run(self, settlements: Settlements, answer: oneshot::Sender<bool>) {
        let matches =
            settlements.matches(&self.rules, self.policy, &self.domain, &self.overrides, || self.now);
        let checks = matches.plan(0, self.store.secret(), None);
        let meter = |check: usize| {
            let request = &checks[check].request;
            let rule_limit = matches.rule_limits(request.descriptor).get(usize::from(request.position))?;
            self.meter.as_deref().filter(|_| rule_limit.metering.is_some())
        };
        let record = async |Settlement { check, cost, .. }, settled: Option<Settled>| {
            if let Some((meter, settled)) = meter(check).zip(settled) {
                meter.note_settlement(&matches, &checks, check, settled, cost, self.timing.timeout).await;
            }
            settled.is_some()
        };
        let settle = async |settlement: Settlement| {
            let is_metered = meter(settlement.check).is_some();
            match self.store.settle(&checks, Settlement { is_metered, ..settlement }, self.timing).await {
                Settling::Done(settled) => (record(settlement, settled).await, None),
                Settling::Later(settled) => (false, is_metered.then_some((settlement, settled))),
            }
        };
        let first = join_all(settlements.list(&checks).into_iter().map(settle)).await;
        let any_is_settled = first.iter().any(|(is_settled, _)| *is_settled);
        let waiting = self.meter.as_ref().and_then(|meter| meter.waiting_settlements.as_ref());
        let mut later = Vec::new();
        for (settlement, settled) in first.into_iter().filter_map(|(_, later)| later) {
            if let Some(waiting) = waiting {
                waiting.begin(self.now.minus(checks[settlement.check].request.limit.lease));
            }
            let record = &record;
            later.push(async move {
                record(settlement, settled.await).await;
                if let Some(waiting) = waiting {
                    waiting.end();
                }
            });
        }
        let _ = answer.send(any_is_settled);
        join_all(later).await;
    }
}
