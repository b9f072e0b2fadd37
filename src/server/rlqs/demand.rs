//! From what a gateway reports of a bucket to what it asks of one limit.

use std::time::Duration;

use crate::engine::algorithm::Limit;

/// Requests in [`FILL_INTERVAL`].
pub type Rate = u64;

/// Envoy overlooks a change of a token bucket's interval, so all have this one. It is long, so that a small
/// limit can be divided finely.
pub const FILL_INTERVAL: Duration = Duration::from_secs(600);

/// The most that one token bucket can be given.
pub const MAX_SHARE: Rate = u32::MAX as Rate;

/// A limit with a longer period is charged, and not divided.
pub const LONGEST_DIVIDED_SECONDS: u64 = 60;

/// Sums of such rates stay exact in Lua.
const MAX_LIMIT_RATE: Rate = 1 << 48;

/// A gateway asks for a little more than it had, so that uneven traffic is served in full.
const HEADROOM: f64 = 1.2;

/// More than any gateway reports at once, and little enough that sums of it do not overflow.
const MAX_REQUESTS: u64 = 1 << 36;

const SHORTEST_MEASUREMENT: Duration = Duration::from_secs(1);

/// Envoy drops a part of a token at each change of a share, which adds up under a small limit. So the demand
/// follows the average only once the two have differed by this many requests in all, and noise cancels out.
const DRIFT_REQUESTS: f64 = 4.0;

/// A report that is this many standard deviations above the average is a real rise, and not chance.
const SURGE_DEVIATIONS: f64 = 3.0;

/// Time for all gateways of a lost replica to report again, and for that replica's allotments to end.
const CLAIM_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default)]
pub struct ReportedUsage {
    pub allowed: u64,
    pub denied: u64,
    pub elapsed: Duration,
}

impl ReportedUsage {
    pub fn plus(self, other: Self) -> Self {
        Self {
            allowed: self.allowed.saturating_add(other.allowed).min(MAX_REQUESTS),
            denied: self.denied.saturating_add(other.denied).min(MAX_REQUESTS),
            elapsed: self.elapsed.saturating_add(other.elapsed),
        }
    }

    pub fn requests(self) -> u64 {
        self.allowed.saturating_add(self.denied)
    }

    /// How many requests `rate` allows in the time of this report.
    pub fn allowance(self, rate: Rate) -> f64 {
        rate as f64 * self.elapsed.div_duration_f64(FILL_INTERVAL)
    }

    fn rate_of(self, requests: u64) -> f64 {
        requests as f64 * FILL_INTERVAL.div_duration_f64(self.elapsed)
    }
}

pub fn rate_of(limit: &Limit) -> Rate {
    let rate = u128::from(limit.rate) * FILL_INTERVAL.as_micros() / u128::from(limit.period.micros());
    rate.min(MAX_LIMIT_RATE.into()) as Rate
}

#[derive(Default)]
pub struct DemandMeter {
    unmeasured: ReportedUsage,
    average: Option<f64>,
    /// The average as it was when the demand last followed it.
    settled: Option<f64>,
    /// By how many requests the average has exceeded that since.
    drift: f64,
    /// With the reported time for which it still holds.
    claim: Option<(Rate, Duration)>,
}

impl DemandMeter {
    /// For the first report on a stream. If time has passed in it, the gateway comes from another stream and
    /// still has a share. What it allowed is our only sign of that share's size.
    pub fn note_earlier_share(&mut self, first: ReportedUsage, limit: &Limit) {
        let rate = rate_of(limit);
        let fits_a_share = first.allowed as f64 <= first.allowance(rate) + limit.capacity as f64;
        if first.elapsed.is_zero() || !fits_a_share {
            return;
        }
        let used = first.rate_of(first.allowed);
        let used_it_all = first.allowed > 0 && first.denied > 0;
        let claim = if used_it_all { used as Rate } else { ((used * HEADROOM) as Rate).max(rate / 10) };
        self.claim = Some((claim.max(1), CLAIM_TIME));
    }

    /// Averages over about one of the limit's periods, but follows a refused gateway's surge at once.
    pub fn record(&mut self, usage: ReportedUsage, limit: &Limit) {
        self.claim = self
            .claim
            .map(|(claim, left)| (claim, left.saturating_sub(usage.elapsed)))
            .filter(|(_, left)| !left.is_zero());
        let usage = self.unmeasured.plus(usage);
        if usage.elapsed < SHORTEST_MEASUREMENT {
            self.unmeasured = usage;
            return;
        }
        let latest = usage.rate_of(usage.requests());
        let seconds = usage.elapsed.as_secs_f64();
        let before = self.average.unwrap_or(latest);
        let average = before + (latest - before) * seconds / (seconds + limit.period.seconds() as f64);
        let requests_at = |rate: f64| rate * usage.elapsed.div_duration_f64(FILL_INTERVAL);
        let expected = requests_at(before);
        let by_chance = expected + SURGE_DEVIATIONS * expected.sqrt() + 1.0;
        let is_surge = usage.denied > 0 && usage.requests() as f64 > by_chance;
        let average = if is_surge { latest } else { average };

        self.drift += requests_at(average - self.settled.unwrap_or(average));
        if self.settled.is_none() || is_surge || self.drift.abs() >= DRIFT_REQUESTS {
            self.settled = Some(average);
            self.drift = 0.0;
        }
        self.average = Some(average);
        self.unmeasured = ReportedUsage::default();
    }

    /// Until it is measured, a gateway is taken to want all that it can get.
    pub fn demand(&self) -> Rate {
        self.settled.map_or(MAX_SHARE, |settled| (settled * HEADROOM).ceil() as Rate)
    }

    /// The share that the gateway is taken to have brought along.
    pub fn claim(&self) -> Option<Rate> {
        self.claim.map(|(claim, _)| claim)
    }
}
