//! The section of a summary that has the traffic of the busiest limits.

use std::{
    cmp::Reverse,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    MemberState, Plot, Section, ThisReplica,
    plot::{add_rates, round},
    section::FIVE_MINUTES,
};
use crate::{
    engine::{clock::Moment, stats::LimitStats},
    server::status::{activity, activity::RatePoint},
};

/// Of the limits in a section, one in so many has its plot.
const PLOTTED_SHARE: usize = 20;

#[derive(Serialize, Deserialize)]
pub struct LimitSection {
    pub limits: Vec<(LimitKey, LimitTraffic)>,
}

/// The same on all replicas: a limit's labels in the metrics.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LimitKey {
    domain: String,
    rule: String,
    limit: String,
    dry_run: bool,
}

impl From<&LimitStats> for LimitKey {
    fn from(LimitStats { labels, .. }: &LimitStats) -> Self {
        let [domain, rule, limit] = [&*labels.domain, &*labels.rule, &*labels.limit].map(str::to_owned);
        Self { domain, rule, limit, dry_run: labels.dry_run }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LimitTraffic {
    /// Admitted, refused and shadowed hits since the start.
    pub totals: [u64; 3],
    pub overdrawn: u64,
    /// The sums of its rates over the last minutes, which it has even without a plot.
    pub volumes: RatePoint,
    pub plot: Plot,
}

impl LimitTraffic {
    pub fn of(stats: &LimitStats, volumes: RatePoint, plot: Plot) -> Self {
        let overdrawn = stats.overdrawn.load(Relaxed);
        Self { totals: activity::totals(stats), overdrawn, volumes: round(volumes), plot }
    }

    pub fn none(ends_at: Moment) -> Self {
        Self { plot: Plot::zeros(0, ends_at), ..Self::default() }
    }

    pub fn add(&mut self, other: &Self, state: MemberState) {
        self.add_counts(other);
        self.plot.add(&other.plot, state);
    }

    /// Adds traffic whose plot ends when this one's does.
    pub fn add_aligned(&mut self, other: &Self) {
        self.add_counts(other);
        self.plot.add_aligned(&other.plot);
    }

    fn add_counts(&mut self, other: &Self) {
        self.totals = [0, 1, 2].map(|column| self.totals[column].saturating_add(other.totals[column]));
        self.overdrawn = self.overdrawn.saturating_add(other.overdrawn);
        add_rates(&mut self.volumes, other.volumes);
    }
}

impl Section for LimitSection {
    const NAME: &str = "limits";
    const COVERS: Duration = FIVE_MINUTES;

    /// Those that refuse most take turns with the busiest, since a view may lead with either.
    fn of(this: &ThisReplica, most: usize) -> Self {
        let history = this.activity.history();
        let mut limits: Vec<_> =
            history.limits().map(|(stats, series)| (usize::MAX, series.volumes(), stats, series)).collect();
        let (most, plots) = (most.min(limits.len()), most / PLOTTED_SHARE);
        for turn in 0..2 {
            let rank = |(_, [admitted, refused, shadowed], stats, _): &(_, RatePoint, Arc<LimitStats>, _)| {
                let unfitting = if turn == 0 { refused + shadowed } else { 0.0 };
                // The bits of floats that are not negative sort as the floats do.
                let volumes = [unfitting, admitted + refused + shadowed].map(f32::to_bits);
                Reverse((volumes, Arc::as_ptr(stats)))
            };
            if most < limits.len() {
                limits.select_nth_unstable_by_key(most, rank);
            }
            let first = &mut limits[..most];
            first.sort_unstable_by_key(rank);
            first.iter_mut().zip(0..).for_each(|(limit, place)| limit.0 = limit.0.min(2 * place + turn));
        }
        limits.retain(|(place, ..)| *place < usize::MAX);
        limits.sort_unstable_by_key(|(place, ..)| *place);
        let rows = limits.into_iter().take(most).enumerate().map(|(place, (_, volumes, stats, series))| {
            let is_plotted = place < plots;
            let plot =
                if is_plotted { Plot::unless_idle(series, history.ends_at) } else { Plot::rates_of(series) };
            (LimitKey::from(&*stats), LimitTraffic::of(&stats, volumes, plot))
        });
        Self { limits: rows.collect() }
    }
}
