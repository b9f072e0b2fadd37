//! A limiter that counts in memory.

use std::{fmt, slice};

use arc_swap::ArcSwap;
use smallvec::SmallVec;

use super::{LimiterConfig, Rules, Verdict};
use crate::{
    engine::{
        checks::{CheckResult, Checks, LeaseToken},
        clock::{Moment, TimeSource},
        decision::{ActiveRules, Block, Decision, Expansion, Matches, Policy, Settlements},
        descriptor::{BorrowedEntry, Descriptor, LEASE_KEY},
        overrides::{Override, OverrideError, OverrideTable},
        requests::{HttpRequest, REQUEST_KEY},
    },
    store::{MemoryStore, Store},
};

/// There is no thread to free expired counters on, so one call in this many sweeps a shard.
const CALLS_PER_SWEEP: u32 = 64;

/// Decides calls from counters in this process's memory. Share it between threads by reference or in an `Arc`.
///
/// ```
/// use ratelimitd::{Descriptor, Limiter, Rules};
///
/// let rules = |limit: u32| {
///     let rule = format!("{{key: user, rate_limit: {{unit: week, requests_per_unit: {limit}}}}}");
///     Rules::from_yaml(&format!("{{domain: shop, descriptors: [{rule}]}}"))
/// };
/// let limiter = Limiter::new(rules(10)?);
/// let ada = [Descriptor::new([("user", "ada")])];
/// std::thread::scope(|scope| {
///     for _ in 0..4 {
///         scope.spawn(|| assert!(limiter.check("shop", &ada).admitted));
///     }
/// });
///
/// limiter.set_rules(rules(100)?);
/// assert_eq!(limiter.check("shop", &ada).remaining, Some(95));
/// # Ok::<(), ratelimitd::RulesError>(())
/// ```
pub struct Limiter {
    rules: ArcSwap<ActiveRules>,
    overrides: OverrideTable,
    store: MemoryStore,
    time: TimeSource,
}

impl Limiter {
    /// A limiter on the system's clock, with empty counters.
    pub fn new(rules: Rules) -> Self {
        Self::with_config(rules, LimiterConfig::default())
    }

    /// Likewise, with a clock or a number of counters of your own.
    pub fn with_config(rules: Rules, config: LimiterConfig) -> Self {
        Self {
            rules: rules.active.into(),
            overrides: OverrideTable::default(),
            store: config.memory(),
            time: config.time,
        }
    }

    /// Checks every limit that the descriptors reach, and charges them, as one step. A descriptor that reaches
    /// no rule has no limit, and neither has an unknown domain.
    pub fn check(&self, domain: &str, descriptors: &[Descriptor]) -> Verdict {
        let rules = self.rules.load();
        let now = self.time.now();
        let expansion = Expansion::of(&rules, Block::Requests, domain.as_bytes(), descriptors, 1);
        let descriptors = expansion.as_ref().map_or(descriptors, |expansion| &expansion.descriptors);
        if descriptors.iter().any(|descriptor| descriptor.lease_token().is_some()) {
            self.end_leases(&rules, domain, descriptors, now);
        }
        let mut matches = Matches::find(&rules, Policy::default(), domain.as_bytes(), descriptors)
            .on_route(expansion.as_ref());
        matches.apply(&self.overrides, || now);
        self.decide(&matches, now)
    }

    /// As [`Self::check`], for one descriptor that costs `hits`. It borrows the entries, and so is faster.
    ///
    /// ```
    /// use ratelimitd::{Limiter, Rules};
    ///
    /// let limiter = Limiter::new(Rules::from_yaml(
    ///     "{domain: shop, descriptors: [{key: user, rate_limit: {unit: day, requests_per_unit: 100}}]}",
    /// )?);
    /// assert_eq!(limiter.check_one("shop", &[("user", "ada")], 1).remaining, Some(99));
    /// # Ok::<(), ratelimitd::RulesError>(())
    /// ```
    #[inline]
    pub fn check_one(
        &self,
        domain: &str,
        entries: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)],
        hits: u64,
    ) -> Verdict {
        let mut borrowed = SmallVec::<[_; 4]>::new();
        for (key, value) in entries {
            borrowed.push((key.as_ref(), value.as_ref()));
        }
        self.check_borrowed(domain, &borrowed, hits)
    }

    fn check_borrowed(&self, domain: &str, entries: &[BorrowedEntry<'_>], hits: u64) -> Verdict {
        // A request and a lease's token each become other descriptors, which own their entries.
        if entries.iter().any(|&(key, _)| key == REQUEST_KEY.as_bytes() || key == LEASE_KEY.as_bytes()) {
            return self.check(domain, &[Descriptor::new(entries.iter().copied()).with_hits(hits)]);
        }
        let rules = self.rules.load();
        let now = self.time.now();
        let cost = Descriptor::default().with_hits(hits);
        Matches::with_borrowed(&rules, domain.as_bytes(), entries, &cost, &self.overrides, now, |matches| {
            self.decide(matches, now)
        })
    }

    /// Plans, charges and judges a call that has been matched.
    #[inline(always)]
    fn decide(&self, matches: &Matches<'_>, now: Moment) -> Verdict {
        if fastrand::u32(..).is_multiple_of(CALLS_PER_SWEEP) {
            self.store.sweep_any_shard(now);
        }
        let mut checks = Checks::empty(matches.domain());
        matches.plan_into(&mut checks, 1, self.store.secret(), None);
        let mut checked = CheckResult::empty();
        self.store.check_and_charge_now(&mut checked, &checks, now);
        Verdict::new(&Decision::new(matches, &checks, &checked), &checks, &checked)
    }

    /// As [`Self::check`], for the descriptors that the domain's `requests` make of a request.
    ///
    /// ```
    /// use ratelimitd::{HttpRequest, Limiter, Rules};
    ///
    /// let limiter = Limiter::new(Rules::from_yaml(
    ///     "
    /// domain: shop
    /// requests:
    ///   descriptors: ['user={header.x-user}']
    ///   routes: [{path: /search, cost: 5}]
    /// descriptors: [{key: user, rate_limit: {unit: day, requests_per_unit: 100}}]",
    /// )?);
    /// let search = HttpRequest::new("GET", "/search?q=tea").header("x-user", "ada");
    /// assert_eq!(limiter.check_request("shop", &search).remaining, Some(95));
    /// # Ok::<(), ratelimitd::RulesError>(())
    /// ```
    pub fn check_request(&self, domain: &str, request: &HttpRequest) -> Verdict {
        self.check(domain, slice::from_ref(&request.0))
    }

    /// Frees the slots of a [`Verdict::lease`]. Returns `false` if they were free already.
    ///
    /// ```
    /// use ratelimitd::{Descriptor, Limiter, Rules};
    ///
    /// let limiter = Limiter::new(Rules::from_yaml(
    ///     "{domain: shop, descriptors: [{key: user, rate_limit: {algorithm: concurrency, max_in_flight: 1}}]}",
    /// )?);
    /// let ada = [Descriptor::new([("user", "ada")])];
    /// let lease = limiter.check("shop", &ada).lease.unwrap();
    /// assert!(!limiter.check("shop", &ada).admitted);
    /// assert!(limiter.release(&lease));
    /// assert!(limiter.check("shop", &ada).admitted);
    /// # Ok::<(), ratelimitd::RulesError>(())
    /// ```
    pub fn release(&self, lease: &str) -> bool {
        LeaseToken::parse(lease.as_bytes())
            .is_some_and(|token| self.store.release_at(&token, self.time.now()))
    }

    /// Charges what a request cost in place of its estimate, and frees its slots. `costs` has the descriptors that
    /// reserved, each with its cost. Returns `false` if none of them had anything left to settle.
    ///
    /// ```
    /// use ratelimitd::{Descriptor, Limiter, Rules};
    ///
    /// let limiter = Limiter::new(Rules::from_yaml(
    ///     "{domain: llm, descriptors: [{key: team, rate_limit: {unit: week, requests_per_unit: 900, reserve: true}}]}",
    /// )?);
    /// let team = Descriptor::new([("team", "search")]);
    /// let lease = limiter.check("llm", &[team.clone().with_hits(500)]).lease.unwrap();
    /// assert!(limiter.settle("llm", &lease, &[(team.clone(), 120)]));
    /// assert_eq!(limiter.check("llm", &[team.with_hits(0)]).remaining, Some(780));
    /// # Ok::<(), ratelimitd::RulesError>(())
    /// ```
    pub fn settle(&self, domain: &str, lease: &str, costs: &[(Descriptor, u64)]) -> bool {
        self.end_leases(&self.rules.load(), domain, &super::settling(lease, costs), self.time.now())
    }

    /// Frees the slots of the tokens that these descriptors bring back. Returns whether it also settled anything.
    fn end_leases(&self, rules: &ActiveRules, domain: &str, descriptors: &[Descriptor], now: Moment) -> bool {
        for token in LeaseToken::all_in(descriptors).flatten() {
            self.store.release_at(&token, now);
        }
        let Some(settlements) = Settlements::of(descriptors, 0) else { return false };
        let matches =
            settlements.matches(rules, Policy::default(), domain.as_bytes(), &self.overrides, || now);
        let checks = matches.plan(0, self.store.secret(), None);
        let settle = |settlement| self.store.settle_at(&checks, settlement, now);
        settlements.list(&checks).into_iter().filter_map(settle).count() > 0
    }

    /// Puts other rules in force. A limit keeps its counts unless its algorithm or period changes.
    pub fn set_rules(&self, rules: Rules) {
        self.rules.store(rules.active);
    }

    /// Puts an override in force, in place of any with this id. It is refused if it names a domain, rule, limit
    /// or plan that the rules lack.
    pub fn set_override(&self, id: &str, change: Override) -> Result<(), OverrideError> {
        let change = Rules::checked(&self.rules.load(), id, change, false)?;
        let now = self.time.now();
        if self.overrides.room() == 0 {
            self.overrides.long_ended(now).iter().for_each(|ended| _ = self.remove_override(&ended.id));
        }
        self.overrides.change(&change, now).map(drop).map_err(OverrideError)
    }

    /// Returns whether there was an override with this id.
    pub fn remove_override(&self, id: &str) -> bool {
        self.overrides.change(&(id.to_owned(), None), self.time.now()).is_ok_and(|existed| existed)
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter").field("counters", &self.store.counters()).finish_non_exhaustive()
    }
}
