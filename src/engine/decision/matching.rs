//! From a call's descriptors to the limits that apply to it.

use std::slice;

use smallvec::SmallVec;

use super::{Expansion, Overridden, active_rules::ActiveRules};
use crate::engine::{
    Capabilities,
    algorithm::{Algorithm, Calendar, CountRejected, Limit, Period},
    checks::{Check, Checks, HandedTo, LimitRequest, Secret},
    clock::Moment,
    descriptor::{BorrowedEntry, Descriptor, KeyValue, OwnLimit, Stage, Subject},
    overrides::{OverrideMode, OverrideTable},
    requests::Action,
    rules::{Domain, Match, Rule, RuleLimit},
    stats::LimitStats,
};

/// What holds for all rules.
#[derive(Clone, Copy)]
pub struct Policy {
    /// For a fixed window whose rule does not say.
    pub count_rejected: CountRejected,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub calendar: Calendar,
    /// Whether the store keeps plain windows under the Go service's keys, which cannot follow an anchor.
    pub go_keys: bool,
    /// Whether every fixed window counts its own refusals without end, as the Go service does.
    pub counts_as_go: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            count_rejected: CountRejected::Own,
            shadow_mode: false,
            quota_mode: false,
            calendar: Calendar::default(),
            go_keys: false,
            counts_as_go: false,
        }
    }
}

/// Where one descriptor ended up.
pub enum Matched<'a> {
    Nothing,
    Rule(Match<'a>),
    OwnLimit(Box<Limit>, Subject<'a>),
    /// It holds a lease's token, and reaches no limit.
    Release,
}

impl<'a> Matched<'a> {
    /// The rule that it reached, if any.
    #[inline]
    pub fn rule(&self) -> Option<&'a Rule> {
        match self {
            Self::Rule(found) => Some(found.rule),
            _ => None,
        }
    }

    #[inline]
    fn is_exempt(&self) -> bool {
        self.rule().is_some_and(|rule| rule.exempt)
    }
}

/// A call, and where each of its descriptors ended up.
pub struct Matches<'a> {
    pub(super) rules: &'a ActiveRules,
    pub(super) policy: Policy,
    pub(super) domain: &'a [u8],
    pub(super) descriptors: &'a [Descriptor],
    /// What the route of the call's request does with it.
    action: Action,
    pub(super) matched: SmallVec<[Matched<'a>; 2]>,
    /// By descriptor, as far as the last that an override reaches.
    pub(super) overridden: Vec<Option<Overridden<'a>>>,
}

impl<'a> Matches<'a> {
    /// Takes each descriptor down its domain's rules.
    #[inline]
    pub fn find(
        rules: &'a ActiveRules,
        policy: Policy,
        domain: &'a [u8],
        descriptors: &'a [Descriptor],
    ) -> Self {
        let mut matches = Self::before_matching(rules, policy, domain, descriptors);
        let own_tree = rules.domain(domain);
        for descriptor in descriptors {
            let tree = descriptor.handed_to.as_ref().map_or(own_tree, |name| rules.domain(name));
            match (tree, descriptor.limit.and_then(|sent| own_limit(sent, policy))) {
                _ if descriptor.lease_token().is_some() => matches.matched.push(Matched::Release),
                (Some(tree), Some(limit)) => {
                    let subject = tree.plain_subject(&descriptor.entries);
                    matches.matched.push(Matched::OwnLimit(limit.into(), subject));
                }
                _ => matches.walk(tree, &descriptor.entries),
            }
        }
        matches
    }

    /// Matches one plain descriptor whose entries are borrowed, applies its overrides, and lends the result to
    /// `decide`. `cost` is a descriptor with no entries, which has its hits.
    #[inline(always)]
    pub fn with_borrowed<T>(
        rules: &'a ActiveRules,
        domain: &'a [u8],
        entries: &'a [BorrowedEntry<'a>],
        cost: &'a Descriptor,
        overrides: &OverrideTable,
        now: Moment,
        decide: impl FnOnce(&Self) -> T,
    ) -> T {
        let mut matches = Self::before_matching(rules, Policy::default(), domain, slice::from_ref(cost));
        matches.walk(rules.domain(domain), entries);
        if matches.may_be_overridden(overrides) {
            matches.apply_to(0, entries, overrides, &|| now);
        }
        decide(&matches)
    }

    #[inline(always)]
    fn before_matching(
        rules: &'a ActiveRules,
        policy: Policy,
        domain: &'a [u8],
        descriptors: &'a [Descriptor],
    ) -> Self {
        let matched = SmallVec::new();
        Self { rules, policy, domain, descriptors, action: Action::Limit, matched, overridden: Vec::new() }
    }

    /// Notes where the next descriptor ends up in this tree.
    #[inline(always)]
    fn walk(&mut self, tree: Option<Domain<'a>>, entries: &'a [impl KeyValue]) {
        let mut subject = Subject::new();
        match tree.and_then(|tree| tree.walk(entries, &mut subject)) {
            Some(rule) => self.matched.push(Matched::Rule(Match { rule, subject })),
            None => self.matched.push(Matched::Nothing),
        }
    }

    /// Lets the route exempt or refuse the call, if its descriptors were made of a request.
    #[inline]
    pub fn on_route(mut self, expansion: Option<&Expansion<'_>>) -> Self {
        self.action = expansion.map_or(Action::Limit, |expansion| expansion.action);
        self
    }

    /// Applies the overrides that reach each descriptor. The time is asked for only if an override has an end.
    #[inline]
    pub fn apply(&mut self, overrides: &OverrideTable, now: impl Fn() -> Moment) {
        debug_assert!(self.overridden.is_empty(), "overrides are applied once");
        if self.may_be_overridden(overrides) {
            for (index, descriptor) in self.descriptors.iter().enumerate() {
                self.apply_to(index, &descriptor.entries, overrides, &now);
            }
        }
    }

    #[inline]
    fn may_be_overridden(&self, overrides: &OverrideTable) -> bool {
        !overrides.is_empty() && self.rules.domain(self.domain).is_some()
    }

    fn apply_to(
        &mut self,
        index: usize,
        entries: &[impl KeyValue],
        overrides: &OverrideTable,
        now: &impl Fn() -> Moment,
    ) {
        let matched = &self.matched[index];
        let rule = matched.rule();
        let domain = self.descriptors[index].domain(self.domain);
        let candidates = overrides.find(domain, entries, rule.map(|rule| &*rule.path));
        if !candidates.is_empty() && !matches!(matched, Matched::Release) {
            let own_limit = if let Matched::OwnLimit(limit, _) = matched { Some(&**limit) } else { None };
            let go_keys = self.policy.go_keys && rule.is_none_or(Rule::has_sole_limit);
            self.overridden.resize_with(index, || None);
            self.overridden.push(Some(Overridden::new(candidates, rule, own_limit, go_keys, now)));
        }
    }

    /// Ignores blocks, `shadow` and `off`, so that the checks have the counters of a caller who is blocked, or whose limit is off.
    pub fn drop_modes(&mut self) {
        self.overridden.iter_mut().flatten().for_each(Overridden::drop_modes);
    }

    /// The call's own.
    #[inline]
    pub fn domain(&self) -> &'a [u8] {
        self.domain
    }

    /// Whether any of the rules in force is metered.
    #[inline]
    pub fn has_metered_rules(&self) -> bool {
        self.rules.has_metered
    }

    /// Where a descriptor ended up.
    pub fn of_descriptor(&self, descriptor: usize) -> &Matched<'a> {
        &self.matched[descriptor]
    }

    /// The rule's limit that a check comes from, and its figures. `None` if the descriptor brought it itself.
    pub fn source_of(&self, request: &LimitRequest<'_>) -> Option<(&'a RuleLimit, &'a LimitStats)> {
        let rule_limit = self.rule_limits(request.descriptor).get(usize::from(request.position))?;
        Some((rule_limit, self.rules.stats(rule_limit)?))
    }

    /// What overrides make of a descriptor, if any reach it.
    #[inline]
    pub(super) fn overridden(&self, descriptor: usize) -> Option<&Overridden<'a>> {
        self.overridden.get(descriptor)?.as_ref()
    }

    /// Whether an override or a route refuses the whole call.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.action == Action::Refuse || self.overridden.iter().flatten().any(|overridden| overridden.blocked)
    }

    /// The limits of a descriptor's plan, or else of its rule.
    #[inline]
    pub fn rule_limits(&self, descriptor: usize) -> &'a [RuleLimit] {
        rule_limits_of(&self.matched, &self.overridden, descriptor)
    }

    /// A limit as overrides leave it, and whether they shadow it. `None` if they turn it off.
    #[inline]
    fn in_force<'s>(
        &'s self,
        descriptor: usize,
        position: usize,
        limit: &'s Limit,
    ) -> Option<(&'s Limit, bool)> {
        let Some(overridden) = self.overridden(descriptor) else { return Some((limit, false)) };
        let change = &overridden.limits[position];
        let limit = change.resized.as_ref().unwrap_or(limit);
        (change.mode != Some(OverrideMode::Off)).then_some((limit, change.mode.is_some()))
    }

    pub(super) fn handed_to(&self, descriptor: usize) -> HandedTo<'a> {
        self.descriptors[descriptor].handed_to.as_deref()
    }

    /// The domains of the descriptors for which `applies` holds.
    #[inline]
    fn domains_where(&self, applies: impl Fn(usize) -> bool) -> SmallVec<[HandedTo<'a>; 1]> {
        let mut domains = SmallVec::new();
        for descriptor in (0..self.matched.len()).filter(|&descriptor| applies(descriptor)) {
            if !domains.contains(&self.handed_to(descriptor)) {
                domains.push(self.handed_to(descriptor));
            }
        }
        domains
    }

    /// An exempt rule frees the call of its own domain's limits, and of no other's.
    fn exempt_domains(&self) -> SmallVec<[HandedTo<'a>; 1]> {
        self.domains_where(|descriptor| self.matched[descriptor].is_exempt())
    }

    /// Whether rules or a route free the whole call of its limits.
    #[inline]
    pub(super) fn is_exempt(&self) -> bool {
        let by_rules = self.matched.iter().any(Matched::is_exempt) && self.is_exempt_in_each_domain();
        (by_rules || self.action == Action::Exempt) && !self.is_blocked()
    }

    fn is_exempt_in_each_domain(&self) -> bool {
        let exempt = self.exempt_domains();
        (0..self.matched.len()).all(|it| exempt.contains(&self.handed_to(it)))
    }

    /// Takes out the limits of exempt domains, and those that others replace.
    fn drop_lifted(&self, checks: &mut Checks<'_>) {
        let exempt = self.exempt_domains();
        let replaced = self.replaced_names();
        checks.retain(|request| {
            let rule_limit = self.rule_limits(request.descriptor).get(usize::from(request.position));
            let handed_to = self.handed_to(request.descriptor);
            !exempt.contains(&handed_to)
                && rule_limit.is_none_or(|limit| replaced.binary_search(&(handed_to, &*limit.name)).is_err())
        });
    }

    fn is_handed_on(&self) -> bool {
        self.descriptors.iter().any(|descriptor| descriptor.handed_to.is_some())
    }

    /// Whether a descriptor that has no limit in quota mode is a quota that is never used up.
    fn is_endless_without_limit(&self, descriptor: usize) -> bool {
        !is_unlimited(&self.matched, &self.overridden, descriptor)
            && !matches!(self.matched[descriptor], Matched::Release)
    }

    /// In a call to several domains, an endless quota lifts only the limits of its own.
    fn lift_endless_quotas(&self, checks: &mut [Check<'_>]) {
        let mut has_limit = vec![false; self.matched.len()];
        for Check { request, .. } in &*checks {
            has_limit[request.descriptor] |= request.quota;
        }
        let endless = self.domains_where(|it| !has_limit[it] && self.is_endless_without_limit(it));
        for Check { request, .. } in checks {
            request.shadow |= endless.contains(&request.handed_to);
        }
    }

    /// Whether the call has a quota that is never used up. In quota mode, a descriptor with no limit is
    /// one, but a descriptor that says `unlimited` is no quota at all.
    #[inline]
    pub fn has_endless_quota(&self, checks: &Checks<'_>) -> bool {
        let has_limit = |descriptor: usize| {
            let from = &checks[checks.partition_point(|check| check.request.descriptor < descriptor)..];
            from.iter()
                .take_while(|check| check.request.descriptor == descriptor)
                .any(|check| check.request.quota)
        };
        self.policy.quota_mode
            && !self.is_handed_on()
            && (0..self.matched.len()).any(|index| !has_limit(index) && self.is_endless_without_limit(index))
    }

    /// Lists what the store must check and charge. `hits_addend` is the call's, and `deadline` is in microseconds.
    #[inline]
    pub fn plan(&self, hits_addend: u32, secret: &Secret, deadline: Option<u64>) -> Checks<'_> {
        let mut checks = Checks::empty(self.domain);
        self.plan_into(&mut checks, hits_addend, secret, deadline);
        checks
    }

    /// The same into empty checks, which are too large to move cheaply.
    #[inline(always)]
    pub fn plan_into<'s>(
        &'s self,
        checks: &mut Checks<'s>,
        hits_addend: u32,
        secret: &Secret,
        deadline: Option<u64>,
    ) {
        if self.action == Action::Exempt || self.is_blocked() {
            return;
        }
        let may_lift = self.add_limits(hits_addend, checks);
        if may_lift {
            self.drop_lifted(checks);
        }
        if self.policy.counts_as_go || self.policy.go_keys {
            for Check { request, .. } in checks.iter_mut() {
                request.counts_as_go = self.policy.counts_as_go || request.fits_go_key();
            }
        }
        if self.policy.quota_mode && self.is_handed_on() {
            self.lift_endless_quotas(checks);
        }
        checks.find_counters(secret, deadline);
    }

    /// Adds a check for each limit in force, in the order of the descriptors. Returns whether a rule is exempt or
    /// has a limit that replaces another, which may lift some of them.
    #[inline(always)]
    fn add_limits<'s>(&'s self, hits_addend: u32, checks: &mut Checks<'s>) -> bool {
        let mut may_lift = false;
        for (index, (descriptor, matched)) in self.descriptors.iter().zip(&self.matched).enumerate() {
            let handed_to = descriptor.handed_to.as_deref();
            let plain = |subject, limit: &'s Limit, owner| LimitRequest {
                handed_to,
                count_rejected: self.policy.count_rejected_for(descriptor, limit.algorithm),
                quota: self.policy.quota_mode,
                ..LimitRequest::plain(index, subject, limit, descriptor.hits(hits_addend), owner)
            };
            match matched {
                Matched::Nothing | Matched::Release => {}
                Matched::OwnLimit(limit, subject) => {
                    if let Some(active) = self.rules.own_limits_of(self.domain)
                        && let Some((limit, shadow)) = self.in_force(index, 0, limit)
                    {
                        checks.add(LimitRequest { shadow, ..plain(subject, limit, active.owner) });
                    }
                }
                Matched::Rule(Match { rule, subject }) => {
                    may_lift |= rule.exempt;
                    let sole_limit = rule.has_sole_limit();
                    for (position, rule_limit) in self.rule_limits(index).iter().enumerate() {
                        may_lift |= !rule_limit.replaces.is_empty();
                        let Some((limit, active)) =
                            rule_limit.limit.as_ref().zip(self.rules.active(rule_limit))
                        else {
                            continue;
                        };
                        let Some((limit, shadow)) = self.in_force(index, position, limit) else { continue };
                        let mut plain = plain(subject, limit, active.owner);
                        match descriptor.stage {
                            Stage::Estimate if rule_limit.postpaid => plain.hits = 0,
                            Stage::Report if !rule_limit.postpaid || plain.hits == 0 => continue,
                            _ => {}
                        }
                        debug_assert!(u8::try_from(position).is_ok(), "a rule has few limits");
                        checks.add(LimitRequest {
                            position: position as u8,
                            count_by: rule_limit.count_by.as_deref(),
                            lockout: rule_limit.lockout.as_deref(),
                            fair_by: rule_limit.fair_by.as_deref().map(|(_, place)| *place),
                            count_rejected: rule_limit.count_rejected.unwrap_or(plain.count_rejected),
                            postpaid: rule_limit.postpaid,
                            dry_run: rule_limit.dry_run,
                            shadow: shadow || rule.shadow_mode,
                            quota: (plain.quota || rule.quota_mode) && !rule_limit.dry_run,
                            sole_limit,
                            enqueue: rule_limit.enqueue,
                            ..plain
                        });
                    }
                }
            }
        }
        may_lift
    }

    /// The names of the limits that others of their domain replace in this call, sorted.
    pub(super) fn replaced_names(&self) -> Vec<(HandedTo<'a>, &'a str)> {
        let mut names = Vec::new();
        for descriptor in 0..self.matched.len() {
            for name in self.rule_limits(descriptor).iter().flat_map(|limit| &limit.replaces) {
                names.push((self.handed_to(descriptor), name.as_str()));
            }
        }
        names.sort_unstable();
        names
    }
}

/// The limits of a descriptor's plan, or else of its rule.
#[inline]
pub(super) fn rule_limits_of<'a>(
    matched: &[Matched<'a>],
    overridden: &[Option<Overridden<'a>>],
    descriptor: usize,
) -> &'a [RuleLimit] {
    match overridden.get(descriptor) {
        Some(Some(overridden)) => overridden.rule_limits,
        _ => matched[descriptor].rule().map_or(&[], |rule| &rule.limits),
    }
}

/// Whether a descriptor is meant to have no limit, rather than having reached none.
pub(super) fn is_unlimited<'a>(
    matched: &[Matched<'a>],
    overridden: &[Option<Overridden<'a>>],
    descriptor: usize,
) -> bool {
    rule_limits_of(matched, overridden, descriptor)
        .iter()
        .any(|rule_limit| rule_limit.limit.is_none() && !rule_limit.dry_run)
        || matches!(overridden.get(descriptor), Some(Some(overridden)) if overridden.has_limit_off())
}

impl Policy {
    /// Adapts it to how a store keeps its counters. One that has only the Go service's windows counts as that does.
    pub fn for_store(self, store: Capabilities) -> Self {
        Self { go_keys: store.go_keys, counts_as_go: self.counts_as_go || !store.any_limit, ..self }
    }

    /// Which refusals a limit is charged for, if its rule does not say.
    #[inline]
    fn count_rejected_for(self, descriptor: &Descriptor, algorithm: Algorithm) -> CountRejected {
        match algorithm {
            _ if descriptor.has_known_cost => CountRejected::Never,
            Algorithm::FixedWindow => self.count_rejected,
            Algorithm::SlidingWindowLog => CountRejected::Own,
            _ => CountRejected::Never,
        }
    }
}

/// The limit that a descriptor brings. `None` if we do not know its unit.
fn own_limit(sent: OwnLimit, policy: Policy) -> Option<Limit> {
    let unit = sent.unit?;
    // Out of range, it is brought into range: an error would let the call through.
    let longest = (Period::MAX_SECONDS / unit.seconds()) as u32;
    let period = Period::new(unit, sent.unit_multiplier.unwrap_or(1).clamp(1, longest))?;
    let period = policy.calendar.window(&period).unwrap_or(period);
    Some(Limit::new(Algorithm::FixedWindow, sent.requests_per_unit.into(), period))
}
