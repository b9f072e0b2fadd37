//! Putting a call's cost in place of its estimate.
//!
//! A record has the estimate from the start, since that stands if no cost comes. But only settlements raise events,
//! and only costs are `counted`: a counter is raised to that sum, which must therefore never fall.

use std::time::Duration;

use super::{
    events::Alert,
    meter::{Count, Meter, Metered, Tickets},
    record::Totals,
    writer::TallyId,
};
use crate::{
    engine::{
        algorithm::Settled,
        checks::{Checks, LimitRequest},
        clock::Moment,
        decision::Matches,
    },
    store::Timing,
};

impl Meter {
    /// Takes note of what the store has settled under one of these checks, if that is metered. It ends when a shared
    /// ledger has it, or after `time_left`.
    pub async fn note_settlement(
        &self,
        matches: &Matches<'_>,
        checks: &Checks<'_>,
        check: usize,
        Settled { estimate, window_end, used, was_reset, .. }: Settled,
        cost: Option<u64>,
        time_left: Option<Duration>,
    ) {
        let Some(metered) = Metered::of(matches, checks, &checks[check]) else { return };
        let cost = cost.unwrap_or(estimate) as i64;
        let counted = if was_reset { 0 } else { cost };
        let pending = if used.is_some() { 0 } else { counted };
        let totals = Totals { used: cost - estimate as i64, counted, pending, ..Totals::default() };
        let after = match used {
            Some(used) if self.would_alert(&metered, window_end, used) => self.settled_count(&metered).await,
            used => used,
        };
        let mut tickets = Tickets::default();
        self.add(
            &metered,
            window_end,
            totals,
            after.map(|after| Count { before: estimate, after }),
            &mut tickets,
        );
        if let Some(stored) = self.wait_for(tickets, time_left) {
            stored.await;
        }
    }

    /// Whether a counter with so many hits has reached a percentage for which this writer has raised no alert.
    fn would_alert(&self, metered: &Metered<'_>, window_end: Moment, used: u64) -> bool {
        let id = TallyId::new(metered.counter, metered.name, window_end.seconds());
        let alerts = || self.with_writer(|_, tallies| tallies.all.get(&id).map(|tally| tally.alerts.clone()));
        let rate = metered.request.limit.rate;
        !metered.notify_at.is_empty()
            && Alert::raise(&mut alerts().unwrap_or_default(), rate, metered.notify_at, Some(used), true)
    }

    /// The counter without the estimates of requests that still run. `None` if the store does not say.
    async fn settled_count(&self, metered: &Metered<'_>) -> Option<u64> {
        let peek = LimitRequest { hits: 0, ..*metered.request };
        let mut checks = Checks::new(self.store.secret(), metered.domain, &[peek], None);
        checks.charge_nothing();
        let checked = self.store.check_and_charge(&checks, Timing::within(None)).await.ok()?;
        let outcome = checked.outcomes.first().filter(|_| !checked.degraded)?;
        Some(outcome.used.saturating_sub(outcome.held))
    }
}
