//! Everything that is known about a decided call.

use std::{cmp::Reverse, time::Duration};

use smallvec::SmallVec;

use super::{
    ActiveRules, Matched, Matches, Overridden,
    matching::{is_unlimited, rule_limits_of},
};
use crate::engine::{
    algorithm::Algorithm,
    checks::{Check, CheckResult, Checks, LimitRequest, Outcome},
    clock::Moment,
    rules::RuleLimit,
    stats::LimitStats,
};

/// A call's verdict, and what each limit made of it.
#[derive(Clone, Copy)]
pub struct Decision<'a> {
    pub rules: &'a ActiveRules,
    /// One for each descriptor.
    pub matched: &'a [Matched<'a>],
    /// What the caller is told.
    pub admitted: bool,
    /// What it would be told without the service's shadow mode.
    pub passed: bool,
    /// Whether the whole service is in shadow mode.
    pub shadow_mode: bool,
    /// Whether a rule or a route frees the whole call of its limits.
    pub exempt: bool,
    /// Whether an override or a route refuses the whole call.
    pub blocked: bool,
    overridden: &'a [Option<Overridden<'a>>],
    domain: &'a [u8],
    checks: &'a [Check<'a>],
    outcomes: &'a [Outcome],
}

/// What one limit of one descriptor made of the call.
#[derive(Clone, Copy)]
pub struct LimitResult<'a> {
    pub request: &'a LimitRequest<'a>,
    /// `None` if the descriptor brought the limit itself.
    pub rule_limit: Option<&'a RuleLimit>,
    pub stats: &'a LimitStats,
    pub outcome: &'a Outcome,
    /// The hits of all descriptors that reach its counter.
    pub counter_hits: i64,
}

impl<'a> Decision<'a> {
    /// Reads what the store made of a call's checks.
    #[inline(always)]
    pub fn new(matches: &'a Matches<'_>, checks: &'a Checks<'_>, checked: &'a CheckResult) -> Self {
        debug_assert_eq!(checks.len(), checked.outcomes.len(), "each check has an outcome");
        debug_assert!(checks.is_sorted_by_key(|check| check.request.descriptor));
        let blocked = matches.is_blocked();
        let passed = !blocked && (checked.admitted || matches.has_endless_quota(checks));
        Self {
            rules: matches.rules,
            matched: &matches.matched,
            admitted: passed || matches.policy.shadow_mode,
            passed,
            shadow_mode: matches.policy.shadow_mode,
            exempt: matches.is_exempt(),
            blocked,
            overridden: &matches.overridden,
            domain: matches.domain,
            checks,
            outcomes: &checked.outcomes,
        }
    }

    /// What each limit made of the call, in the order of the descriptors.
    pub fn results(&self) -> impl Iterator<Item = LimitResult<'a>> + use<'a> {
        self.results_from(0)
    }

    /// Whether it fits every limit, dry runs included.
    #[inline]
    pub fn fits_all(&self) -> bool {
        self.outcomes.iter().all(|outcome| outcome.fits)
    }

    /// The results from this check on.
    fn results_from(&self, first: usize) -> impl Iterator<Item = LimitResult<'a>> + use<'a> {
        let Self { rules, matched, overridden, domain, .. } = *self;
        self.checks[first..].iter().zip(&self.outcomes[first..]).filter_map(move |(check, outcome)| {
            let request = &check.request;
            let rule_limit =
                rule_limits_of(matched, overridden, request.descriptor).get(usize::from(request.position));
            let active = rule_limit
                .map_or_else(|| rules.own_limits_of(domain), |rule_limit| rules.active(rule_limit))?;
            Some(LimitResult {
                request,
                rule_limit,
                stats: &active.stats,
                outcome,
                counter_hits: check.hits(),
            })
        })
    }

    fn overridden(&self, descriptor: usize) -> Option<&'a Overridden<'a>> {
        self.overridden.get(descriptor)?.as_ref()
    }

    /// Whether an override blocks this descriptor.
    pub fn blocks(&self, descriptor: usize) -> bool {
        self.overridden(descriptor).is_some_and(|overridden| overridden.blocked)
    }

    /// Whether this descriptor is meant to have no limit.
    pub fn is_unlimited(&self, descriptor: usize) -> bool {
        self.exempt || is_unlimited(self.matched, self.overridden, descriptor)
    }

    /// The limit that a descriptor's status shows.
    pub fn shown_for(&self, descriptor: usize) -> Option<LimitResult<'a>> {
        let first = self.checks.partition_point(|check| check.request.descriptor < descriptor);
        let its_own = self.results_from(first).take_while(|result| result.request.descriptor == descriptor);
        LimitResult::tightest(its_own.filter(|result| !result.request.dry_run))
    }

    /// The limit that holds the caller back most, of those that can refuse the call.
    pub fn binding(&self) -> Option<LimitResult<'a>> {
        self.results_from(self.binding_check()?).next()
    }

    /// The place of that limit's check.
    #[inline(always)]
    pub fn binding_check(&self) -> Option<usize> {
        match self.checks {
            [only] => only.request.enforced().then_some(0),
            _ => self.binding_among_several(),
        }
    }

    fn binding_among_several(&self) -> Option<usize> {
        let has_quotas = self.checks.iter().any(|check| check.request.quota);
        let quotas = if has_quotas { self.most_generous_quotas() } else { SmallVec::new() };
        let binds = |request: &LimitRequest<'_>| {
            request.enforced() && (!request.quota || quotas.contains(&request.descriptor))
        };
        let results = self.checks.iter().map(|check| &check.request).zip(self.outcomes).enumerate();
        let binding = results.filter(|(_, (request, _))| binds(request));
        let hopeless =
            binding.clone().find(|(_, (request, outcome))| never_fits(request, outcome, request.hits));
        // Of two with as little left, a client must wait for the slower.
        let rank = |outcome: &Outcome| (looseness(outcome), Reverse(outcome.more_in_seconds));
        hopeless.or_else(|| binding.min_by_key(|(_, (_, outcome))| rank(outcome))).map(|(place, _)| place)
    }

    /// One quota with room is enough, so of a domain's quotas only the most generous counts. Gives their descriptors.
    fn most_generous_quotas(&self) -> SmallVec<[usize; 2]> {
        let shown = (0..self.matched.len()).filter_map(|descriptor| self.shown_for(descriptor));
        let mut quotas: SmallVec<[_; 2]> = shown.filter(|result| result.request.quota).collect();
        quotas.sort_by_key(|result| {
            let LimitResult { request, outcome, .. } = *result;
            let wait = if outcome.fits { 0 } else { outcome.reset_seconds };
            (
                request.handed_to,
                request.enforced(),
                result.never_fits(request.hits),
                wait,
                Reverse(outcome.remaining),
                outcome.more_in_seconds,
            )
        });
        quotas.dedup_by_key(|result| result.request.handed_to);
        quotas.iter().map(|result| result.request.descriptor).collect()
    }

    /// Whether it is not admitted only because it reports more usage than was left. Nobody was refused:
    /// the request that it reports on is over.
    pub fn is_overdrawn(&self) -> bool {
        !self.admitted
            && !self.blocked
            && self.results().filter(LimitResult::is_over).all(|result| result.is_overdrawn())
    }

    /// How long the caller must wait before it goes ahead.
    #[inline(always)]
    pub fn delay(&self) -> Duration {
        if !self.admitted || self.shadow_mode {
            return Duration::ZERO;
        }
        let mut longest = 0;
        for (check, outcome) in self.checks.iter().zip(self.outcomes) {
            if check.request.enforced() {
                longest = outcome.delay.max(longest);
            }
        }
        Duration::from_micros(longest)
    }
}

impl<'a> LimitResult<'a> {
    /// The unfitting one with the longest reset, else the one with the least remaining.
    pub fn tightest(results: impl Iterator<Item = Self>) -> Option<Self> {
        results.min_by_key(|result| looseness(result.outcome))
    }

    /// Whether this limit puts its descriptor over.
    pub fn is_over(&self) -> bool {
        is_over(self.request, self.outcome)
    }

    /// Whether it is a report of usage that did not fit, and was charged all the same.
    pub fn is_overdrawn(&self) -> bool {
        !self.outcome.fits && self.request.postpaid && self.request.hits > 0
    }

    /// Whether it is over, and no wait will make room for this many hits.
    pub fn never_fits(&self, hits: i64) -> bool {
        never_fits(self.request, self.outcome, hits)
    }

    /// When its count starts afresh, if it is a fixed window that ever does.
    pub fn window_end(&self) -> Option<Moment> {
        let limit = self.request.limit;
        (limit.algorithm == Algorithm::FixedWindow && !limit.period.is_lifetime())
            .then_some(self.outcome.window_end)
    }

    /// The limit's name, which may be empty.
    pub fn name(&self) -> &'a str {
        self.rule_limit.map_or("", |rule_limit| &rule_limit.name)
    }
}

/// Sorts the outcomes that hold a caller back most to the front.
fn looseness(outcome: &Outcome) -> (bool, Reverse<u64>, u64) {
    match *outcome {
        Outcome { fits: false, reset_seconds, .. } => (false, Reverse(reset_seconds), 0),
        Outcome { remaining, .. } => (true, Reverse(0), remaining),
    }
}

fn is_over(request: &LimitRequest<'_>, outcome: &Outcome) -> bool {
    !outcome.fits && request.enforced()
}

fn never_fits(request: &LimitRequest<'_>, outcome: &Outcome, hits: i64) -> bool {
    let limit = request.limit;
    is_over(request, outcome) && (limit.period.is_lifetime() || limit.room_for(hits.max(1), None).is_none())
}
