//! `--suggest`: the smallest rates that admit a share of the requests, found by playing the log again.

use std::{collections::BTreeMap, fmt, str::FromStr};

use indicatif::ProgressBar;

use super::{
    RunConfig,
    callers::RequestCounts,
    log::Templates,
    record_file::RecordFile,
    stats::{KeptCallers, RunStats},
};
use crate::engine::rules::RuleSet;

/// Past this, it is not the rate that refuses.
const MAX_RATE: u64 = 1 << 40;

/// Limits that share requests could go on moving each other for ever.
const MAX_ROUNDS: usize = 10;

/// Each holds figures for every limit.
const MAX_PASSES_KEPT: usize = 200;

/// A percentage, held exactly.
#[derive(Clone, Copy)]
pub struct Percentage {
    billionths: u64,
}

impl Percentage {
    const ALL: u64 = 1_000_000_000;
    const ONE_PERCENT: f64 = 1e7;

    pub fn percent(self) -> f64 {
        self.billionths as f64 / Self::ONE_PERCENT
    }

    /// The share for each of so many limits, if together they may refuse no more than one may.
    fn split_among(self, limits: usize) -> Self {
        Self { billionths: Self::ALL - (Self::ALL - self.billionths) / limits as u64 }
    }

    fn is_met(self, counts: RequestCounts) -> bool {
        let admitted = u128::from(counts.requests - counts.refused);
        admitted * u128::from(Self::ALL) >= u128::from(counts.requests) * u128::from(self.billionths)
    }
}

impl FromStr for Percentage {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent =
            text.trim_end_matches('%').parse().ok().filter(|percent| (1e-7..=100.0).contains(percent));
        let percent: f64 = percent.ok_or("expected a percentage above 0 and up to 100, such as 99.9")?;
        Ok(Self { billionths: (percent * Self::ONE_PERCENT).round() as u64 })
    }
}

impl fmt::Display for Percentage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.percent())
    }
}

/// By `RuleLimit::index`. `None` where no rate is enough, and the limit is left as it is.
type RatesByLimit = BTreeMap<usize, Option<u64>>;

pub struct Suggestions {
    pub share: Percentage,
    /// Each rule's rates hold while the other rules stay as they are written.
    pub alone: RatesByLimit,
    /// These hold when all of them are applied.
    pub together: RatesByLimit,
    /// Whether each is known to be the smallest, given the others.
    pub converged: bool,
}

/// A limit whose rate is searched for.
#[derive(Clone, Copy)]
struct SearchedLimit {
    index: usize,
    /// Its rule, whose limits must admit the share between them. A dry run has no part in that.
    rule: Option<usize>,
}

/// What one pass over the log gave.
struct PassCounts {
    rules: Vec<RequestCounts>,
    limits: Vec<RequestCounts>,
}

pub struct Suggester<'a> {
    pub config: &'a RunConfig,
    pub templates: &'a Templates,
    pub records: RecordFile,
    pub share: Percentage,
    pub progress: &'a ProgressBar,
}

impl Suggester<'_> {
    /// `stats` is that of the rules as they are.
    pub async fn suggest(mut self, stats: &RunStats) -> anyhow::Result<Suggestions> {
        let rules = &self.config.rules;
        let groups = group_by_rule(rules, stats);
        let guesses = self.without_other_limits(rules, &groups).await?;

        // What one limit refuses is not charged to another, which may then get by with less.
        let shares_requests = |limit: &SearchedLimit| stats.limits[limit.index].shares_requests;
        let mut alone = guesses.clone();
        let mut converged = true;
        for group in groups.iter().filter(|group| group.iter().any(shares_requests)) {
            let mut rates = group.iter().map(|limit| (limit.index, guesses[&limit.index])).collect();
            converged &= self.adjust_in_turn(group, &mut rates).await?;
            alone.extend(rates);
        }
        let sharing: Vec<_> = groups.into_iter().filter(|group| group.iter().any(shares_requests)).collect();
        let mut together = alone.clone();
        if sharing.len() > 1 {
            together = guesses;
            converged &= self.adjust_in_turn(&sharing.concat(), &mut together).await?;
        }
        Ok(Suggestions { share: self.share, alone, together, converged })
    }

    /// In shadow mode no limit affects another, so each pass serves all of the searches.
    async fn without_other_limits(
        &mut self,
        rules: &RuleSet,
        groups: &[Vec<SearchedLimit>],
    ) -> anyhow::Result<RatesByLimit> {
        let rule_limit: Vec<_> = rules.rules().iter().flat_map(|rule| rule.all_limits()).collect();
        let mut searches = BTreeMap::new();
        for group in groups {
            for limit in group {
                let rate = rule_limit[limit.index].limit.as_ref().map_or(1, |limit| limit.rate);
                searches.insert(limit.index, (Search::far_from(rate), self.share.split_among(group.len())));
            }
        }
        while searches.values().any(|(search, _)| search.probe.is_some()) {
            let probes = searches.iter().map(|(&limit, (search, _))| (limit, search.probe)).collect();
            let counts = self.pass(&probes, true).await?;
            for (&limit, (search, share)) in &mut searches {
                search.record(share.is_met(counts.limits[limit]));
            }
        }
        Ok(searches.into_iter().map(|(limit, (search, _))| (limit, search.enough)).collect())
    }

    /// Gives each of `limits` its smallest rate, given the others, until none changes. Returns whether
    /// that came about. A limit that is not in `rates` stays as it is written.
    async fn adjust_in_turn(
        &mut self,
        limits: &[SearchedLimit],
        rates: &mut RatesByLimit,
    ) -> anyhow::Result<bool> {
        let mut unchanged = 0;
        let mut known = BTreeMap::new();
        for limit in limits.iter().cycle().take(MAX_ROUNDS * limits.len()) {
            if unchanged == limits.len() {
                break;
            }
            let rate = self.smallest_rate(*limit, rates, &mut known).await?;
            unchanged = if rates.insert(limit.index, rate) == Some(rate) { unchanged + 1 } else { 1 };
        }
        Ok(unchanged == limits.len())
    }

    async fn smallest_rate(
        &mut self,
        limit: SearchedLimit,
        rates: &RatesByLimit,
        known: &mut BTreeMap<RatesByLimit, PassCounts>,
    ) -> anyhow::Result<Option<u64>> {
        if known.len() > MAX_PASSES_KEPT {
            known.clear();
        }
        let mut search = Search::close_to(rates[&limit.index].unwrap_or(MAX_RATE));
        while search.probe.is_some() {
            let mut probes = rates.clone();
            probes.insert(limit.index, search.probe);
            if !known.contains_key(&probes) {
                known.insert(probes.clone(), self.pass(&probes, false).await?);
            }
            let counts = &known[&probes];
            let own = counts.limits[limit.index];
            // If this limit refuses nothing, it is another of the rule's limits that is too low.
            let suits_rule =
                own.refused == 0 || limit.rule.is_none_or(|rule| self.share.is_met(counts.rules[rule]));
            search.record(self.share.is_met(own) && suits_rule);
        }
        Ok(search.enough)
    }

    async fn pass(&mut self, rates: &RatesByLimit, in_shadow_mode: bool) -> anyhow::Result<PassCounts> {
        self.progress.inc(1);
        let rules = self.config.fresh_rules()?.with_rates(|limit| *rates.get(&limit)?);
        let rules = if in_shadow_mode { rules.in_shadow_mode() } else { rules };
        let mut run = self.config.variant(rules, KeptCallers::None).await?;
        let mut reader = self.records.play()?;
        while let Some(record) = reader.read()? {
            let time = record.time;
            let duration = record.duration;
            run.play(self.templates.request(record), time, duration).await?;
        }
        let stats = run.finish().await?;
        Ok(PassCounts {
            rules: stats.rules.iter().map(|rule| rule.traffic.counts).collect(),
            limits: stats.limits.iter().map(|limit| limit.counts).collect(),
        })
    }
}

/// The limits that requests reached: those of each rule together, and each dry run by itself.
fn group_by_rule(rules: &RuleSet, stats: &RunStats) -> Vec<Vec<SearchedLimit>> {
    let mut groups = Vec::new();
    for rule in rules.rules() {
        let reached =
            rule.all_limits().filter(|rule_limit| stats.limits[rule_limit.index].counts.requests > 0);
        let limits =
            reached.map(|it| SearchedLimit { index: it.index, rule: (!it.dry_run).then_some(rule.index) });
        let (enforced, dry_runs): (Vec<_>, Vec<_>) = limits.partition(|limit| limit.rule.is_some());
        groups.extend([enforced].into_iter().filter(|group| !group.is_empty()));
        groups.extend(dry_runs.into_iter().map(|limit| vec![limit]));
    }
    groups
}

/// Strides away from a guess until the answer is enclosed, and then halves the gap.
struct Search {
    /// The rate to try next; `None` once `enough` is the answer.
    probe: Option<u64>,
    too_low: u64,
    enough: Option<u64>,
    stride: u64,
}

impl Search {
    fn close_to(guess: u64) -> Self {
        Self { probe: Some(guess.clamp(1, MAX_RATE)), too_low: 0, enough: None, stride: 1 }
    }

    fn far_from(guess: u64) -> Self {
        Self { stride: guess.clamp(1, MAX_RATE), ..Self::close_to(guess) }
    }

    fn record(&mut self, is_enough: bool) {
        let Some(tried) = self.probe else { return };
        if is_enough {
            self.enough = Some(tried);
        } else {
            self.too_low = tried;
        }
        let low = self.too_low;
        self.probe = match self.enough {
            None => (low < MAX_RATE).then(|| low.saturating_add(self.stride).min(MAX_RATE)),
            Some(high) if high - low == 1 => None,
            Some(high) if low == 0 && self.stride < high / 2 => Some(high - self.stride),
            // Across orders of magnitude, it is those that are halved.
            Some(high) if high / 4 > low => Some((u128::from(low + 1) * u128::from(high)).isqrt() as u64),
            Some(high) => Some(low.midpoint(high)),
        };
        self.stride = self.stride.saturating_mul(4);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_ends_on_the_smallest_rate_from_any_guess() {
        for answer in (1..70).chain([999, 123_456, MAX_RATE, MAX_RATE + 1]) {
            for guess in [0, 1, 7, 64, 1_000_000, u64::MAX] {
                for mut search in [Search::close_to(guess), Search::far_from(guess)] {
                    for _ in 0..80 {
                        search.record(search.probe >= Some(answer));
                    }
                    assert_eq!((search.probe, search.enough), (None, (answer <= MAX_RATE).then_some(answer)));
                }
            }
        }
    }

    #[test]
    fn a_share_is_met_by_exactly_that_share() {
        let share: Percentage = "99.9".parse().unwrap();
        assert!(share.is_met(RequestCounts { requests: 1_000, refused: 1 }));
        assert!(!share.is_met(RequestCounts { requests: 999, refused: 1 }));
    }
}
