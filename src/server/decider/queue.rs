//! `on_reject: enqueue`: which refused calls are kept for later, and charging them when their turn comes.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time;

use super::{Call, Decider};
use crate::{
    engine::{
        checks::{CheckResult, Checks, LimitRequest, Outcome},
        clock,
        decision::Decision,
    },
    store::{Receipt, Store, Timing, Unavailable},
};

/// Carries the id of a call that has been stored.
pub const QUEUED_HEADER: &str = "x-ratelimit-queued";

/// The longest that any caller waits for the queue's store.
const MAX_TIMEOUT: Duration = Duration::from_secs(5);

/// Well within the time for which the call is claimed.
const METER_TIMEOUT: Duration = Duration::from_secs(1);

/// The calls that wait behind one counter.
#[derive(Clone, Copy)]
pub struct Backlog {
    /// Those that are still to be charged.
    pub uncharged: u64,
    /// Whether the first is kept by its limits, rather than by the webhook.
    pub waits_for_room: bool,
    /// How long one delivery takes.
    pub pace: Duration,
}

impl Backlog {
    /// For how many of these calls a new one must leave room; `None` if it must join them.
    fn room_needed(&self, request: &LimitRequest<'_>) -> Option<u64> {
        // Room that is kept for a queue that is slower than its limit goes unused, and the queue then grows
        // although its caller is under the limit. The pace leaves out some of the store's time, hence the 2.
        let limit = request.limit;
        let time_per_call = u128::from(limit.period.micros()) * u128::from(request.hits.unsigned_abs());
        let keeps_up = 2 * u128::from(clock::micros(self.pace)) * u128::from(limit.rate) <= time_per_call;
        (!self.waits_for_room).then_some(if keeps_up { self.uncharged } else { 0 })
    }
}

/// Where refused calls wait, each behind a counter that [`Checks::counter_name`] names.
pub trait CallQueue: Send + Sync {
    /// What waits behind each of these counters; `None` if there is no telling.
    fn backlogs<'a>(&'a self, counters: &'a [String]) -> BoxFuture<'a, Option<Vec<Option<Backlog>>>>;

    /// Stores the call within `timeout` and returns its id, or else does not keep it.
    fn keep<'a>(
        &'a self,
        counter: String,
        call: &'a Call,
        timeout: Duration,
    ) -> BoxFuture<'a, Option<String>>;
}

/// Checks and charges a call that may be queued. Also returns the call's id, if it was.
pub(super) async fn charge_or_enqueue(
    store: &dyn Store,
    queue: &dyn CallQueue,
    call: &Call,
    checks: &mut Checks<'_>,
) -> Result<(CheckResult, Option<String>), Unavailable> {
    // The steps share one timeout, so that together they still leave time to answer.
    let left = || call.time_left_for_stores();
    let withheld = hold_back_backlogs(queue, checks, left().map(|left| left / 2)).await;
    checks.set_provisional(true);
    let mut checked = store.check_and_charge(checks, Timing::within(left())).await?;
    let withhold_room = |checked: &mut CheckResult| {
        for &(check, hits) in &withheld {
            let outcome = &mut checked.outcomes[check];
            outcome.remaining = outcome.remaining.saturating_sub(hits);
            // The store takes room that was kept back for room that the deadline has cost.
            outcome.too_late &= hits == 0;
        }
    };
    withhold_room(&mut checked);
    if checked.admitted {
        return Ok((checked, None));
    }
    if let Some(check) = waits_behind(checks, &checked.outcomes)
        && let Some(id) = queue.keep(checks.counter_name(check), call, capped(left())).await
    {
        return Ok((checked, Some(id)));
    }
    if !checks.charges_refusal(&checked.outcomes) {
        return Ok((checked, None));
    }
    // The refusal is final, and stands even if room has come since.
    checks.set_provisional(false);
    let results = checks.iter_mut().zip(&checked.outcomes);
    results.filter(|(_, outcome)| !outcome.fits).for_each(|(check, _)| check.hold_back());
    let charged =
        store.check_and_charge(checks, Timing::within(left())).await.map(|charged| charged.outcomes);
    checked = checked.with_figures_of(charged.as_deref().unwrap_or_default());
    withhold_room(&mut checked);
    Ok((checked, None))
}

/// How long to wait for the queue's store.
fn capped(timeout: Option<Duration>) -> Duration {
    timeout.map_or(MAX_TIMEOUT, |timeout| timeout.min(MAX_TIMEOUT))
}

/// Makes a new call join those that wait for a counter, rather than take their room. Returns the checks on
/// such counters, each with the hits that are kept for the calls that wait.
pub(super) async fn hold_back_backlogs(
    queue: &dyn CallQueue,
    checks: &mut Checks<'_>,
    timeout: Option<Duration>,
) -> Vec<(usize, u64)> {
    let queuing: Vec<_> = (0..checks.len()).filter(|&check| checks[check].queues()).collect();
    let counters: Vec<_> = queuing.iter().map(|&check| checks.counter_name(check)).collect();
    let backlogs = time::timeout(capped(timeout), queue.backlogs(&counters)).await.ok().flatten();
    let asked = queuing.into_iter().zip(backlogs.unwrap_or_default());
    let withheld = asked.filter_map(|(index, backlog)| {
        let check = &mut checks[index];
        let Some(calls) = backlog?.room_needed(&check.request) else {
            check.hold_back();
            return Some((index, u64::MAX));
        };
        check.leave_room_for(calls);
        Some((index, calls.saturating_mul(check.request.hits.unsigned_abs())))
    });
    withheld.collect()
}

/// The first check that refused the call, if all that did ask for a queue and it can fit some day.
fn waits_behind(checks: &Checks<'_>, outcomes: &[Outcome]) -> Option<usize> {
    let refusers = checks.refusers(outcomes);
    let all_queue = refusers.iter().all(|&check| checks[check].queues());
    let can_fit = checks.is_admitted(|check| checks[check].can_ever_fit());
    refusers.first().copied().filter(|_| all_queue && can_fit)
}

/// What came of trying to charge a queued call.
pub enum QueuedCharge {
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
    pub async fn charge_queued(
        &self,
        call: &Call,
        receipt: Receipt<'_>,
    ) -> Result<QueuedCharge, Unavailable> {
        let rules = self.rules();
        let request = &call.request;
        if rules.domain(&request.domain).is_none() {
            return Ok(QueuedCharge::Paused);
        }
        let matches = self.matches(&rules, request, None);
        if matches.is_blocked() {
            return Ok(QueuedCharge::Paused);
        }
        let mut checks = matches.plan(request.hits_addend, self.store().secret(), None);
        checks.set_provisional(true);
        if let Some(restored) = self.restore(&matches, &checks, || Some(METER_TIMEOUT)) {
            restored.await;
        }
        let Some(checked) = self.store().check_and_charge_once(&checks, receipt).await? else {
            return Ok(QueuedCharge::Made(Duration::ZERO));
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
        if let Some(meter) = self.meter_for(&matches)
            && let Some(stored) = meter.note(&matches, &checks, &checked, Some(METER_TIMEOUT))
        {
            stored.await;
        }
        Ok(QueuedCharge::Made(decision.delay()))
    }
}

/// When a queued call that was refused should be tried again, if ever.
fn next_chance(checks: &Checks<'_>, outcomes: &[Outcome]) -> QueuedCharge {
    let can_fit = |check: usize| checks[check].can_ever_fit();
    if checks.is_admitted(can_fit) {
        let waits = checks.refusers(outcomes).into_iter().filter(|&check| can_fit(check));
        QueuedCharge::NotBefore(Duration::from_micros(
            waits.map(|check| outcomes[check].room_in).min().unwrap_or(0),
        ))
    } else if checks.is_admitted(|check| can_fit(check) || checks[check].request.limit.rate == 0) {
        QueuedCharge::Paused
    } else {
        QueuedCharge::NeverFits
    }
}
