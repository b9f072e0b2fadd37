//! Charging a queued call when its turn comes.

use std::time::Duration;

use super::{Call, Decider, meter};
use crate::{
    engine::{
        checks::{Checks, Outcome},
        decision::Decision,
    },
    store::{Receipt, Timing, Unavailable},
};

/// Well within the time for which the call is claimed.
const METER_TIMEOUT: Duration = Duration::from_secs(1);

/// What came of trying to charge a queued call.
pub enum Payment {
    /// It is charged, and may leave after this delay.
    Made(Duration),
    /// There is no room before this much time has passed.
    NotBefore(Duration),
    /// Only a change can make room: its domain has no rules, a limit is 0, or it is blocked.
    Paused,
    /// It is larger than one of its limits.
    NeverFits,
}

impl Decider {
    /// Charges a queued call under the rules in force, if it fits them. Backlogs do not count.
    pub async fn pay(&self, call: &Call, receipt: Receipt<'_>) -> Result<Payment, Unavailable> {
        let rules = self.rules();
        let request = &call.request;
        if rules.domain(&request.domain).is_none() {
            return Ok(Payment::Paused);
        }
        let matches = self.matches(&rules, request, None);
        if matches.is_blocked() {
            return Ok(Payment::Paused);
        }
        let mut checks = matches.plan(request.hits_addend, self.store().secret(), None);
        checks.set_provisional(true);
        let Some(checked) = self.store().check_and_charge_once(&checks, receipt).await? else {
            return Ok(Payment::Made(Duration::ZERO));
        };
        if !checked.admitted {
            return Ok(next_chance(&checks, &checked.outcomes));
        }
        // Nobody would say when its delivery has ended.
        if let Some(token) = checks.lease_token(&checked) {
            self.store().release(&token, Timing::within(None)).await;
        }
        let decision = Decision::new(&matches, &checks, &checked);
        self.recorder.count_hits(call, &decision, false);
        if let Some(stored) = self.meter(call, &decision) {
            meter::wait_for(stored, Some(METER_TIMEOUT)).await;
        }
        Ok(Payment::Made(decision.delay()))
    }
}

fn next_chance(checks: &Checks<'_>, outcomes: &[Outcome]) -> Payment {
    let can_fit = |check: usize| checks[check].can_ever_fit();
    if checks.is_admitted(can_fit) {
        let waits = checks.refusers(outcomes).into_iter().filter(|&check| can_fit(check));
        Payment::NotBefore(Duration::from_micros(
            waits.map(|check| outcomes[check].room_in).min().unwrap_or(0),
        ))
    } else if checks.is_admitted(|check| can_fit(check) || checks[check].request.limit.rate == 0) {
        Payment::Paused
    } else {
        Payment::NeverFits
    }
}
