//! One gateway's bucket: its limits, what its reports charge, and what it is assigned.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    mem,
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::{
    context::RlqsContext,
    demand,
    demand::{LONGEST_DIVIDED_SECONDS, MAX_SHARE, Rate, ReportedUsage},
    inbox::{ShareChange, ShareUpdate},
    messages::{Assignment, BucketKey},
    record,
    record::LimitUsage,
    share::BucketShare,
    shares::ShareRequest,
};
use crate::{
    engine::{
        algorithm::MAX_HITS,
        budget::{Room, Size},
        checks::{Checks, Few, LimitRequest, Owner},
        descriptor::{Descriptor, Request},
        rules::Rule,
    },
    store::Timing,
};

const ABANDON_AFTER: Duration = Duration::from_secs(60);
/// The first request of an abandoned bucket passes, so one that is denied is kept for longer.
const ABANDON_DENIED_AFTER: Duration = Duration::from_secs(3_600);

/// What a bucket takes beside its id, with its share at the coordinator and the spare room of their tables.
const BUCKET_BYTES: usize = 1_750;

pub struct RlqsBucket {
    pub key: BucketKey,
    /// Without room, the bucket is forgotten after each report, and so can hold no share.
    room: Option<Room>,
    shares: Vec<BucketShare>,
    /// Whether it is denied whatever its counters say.
    is_barred: bool,
    /// The place in its rule of a longer limit that is used up.
    spent: Option<u8>,
    /// A hash of the longer limits that `spent` was found for.
    charged_limits: u64,
    /// Allowed requests that the store has refused to take.
    uncharged: u64,
    idle_for: Duration,
    reported_at: Option<Instant>,
    /// When it is given up unless it is reported again.
    pub expires: Instant,
    pub sent: Option<Assignment>,
}

impl RlqsBucket {
    pub fn new(key: BucketKey, expires: Instant) -> Self {
        Self {
            key,
            room: None,
            shares: Vec::new(),
            is_barred: false,
            spent: None,
            charged_limits: 0,
            uncharged: 0,
            idle_for: Duration::ZERO,
            reported_at: None,
            expires,
            sent: None,
        }
    }

    pub fn is_tracked(&self) -> bool {
        self.room.is_some()
    }

    /// Matches it against the limits in force, and counts its report if there is one. Returns what the
    /// coordinator must be told.
    pub async fn evaluate(
        &mut self,
        context: &RlqsContext,
        domain: &Bytes,
        report: Option<ReportedUsage>,
    ) -> Vec<ShareUpdate> {
        let rules = context.decider.rules();
        let store = context.decider.store();
        let mut entries = self.key.entries();
        if let Some(tree) = rules.domain(domain) {
            tree.put_in_order(&mut entries);
        }
        let descriptors = vec![Descriptor { entries, ..Descriptor::default() }];
        let call = Request { domain: domain.clone(), descriptors, hits_addend: 0 };
        let matches = context.decider.matches(&rules, &call, None);
        let checks = matches.plan(0, store.secret(), None);

        let is_first = self.reported_at.is_none();
        if is_first {
            self.take_room(context, matches.of_descriptor(0).rule());
        }
        let usage = report.map(|report| self.note_report(report)).unwrap_or_default();
        // The denials came from what the gateway was last assigned.
        let refuser = self.spent.or_else(|| Some(self.tightest_share()?.position));
        let mut limits: Few<_> = checks.iter().map(|check| LimitUsage::of(check.request)).collect();
        let is_enforced = |request: &LimitRequest<'_>| request.enforced() && !context.policy.shadow_mode;

        if let Some(restored) = context.decider.restore(&matches, &checks, || None) {
            restored.await;
        }
        self.charge(context, &checks, &call, &mut limits, report.map(|_| usage.allowed)).await;
        let needs_share = limits.iter().any(|it| is_divided(&it.request) && is_enforced(&it.request));
        self.is_barred =
            matches.is_blocked() && !context.policy.shadow_mode || needs_share && !self.is_tracked();

        let mut earlier = mem::take(&mut self.shares);
        let takes_shares = self.is_tracked() && !self.is_denied();
        for (index, limit) in
            limits.iter_mut().enumerate().filter(|(_, it)| takes_shares && is_divided(&it.request))
        {
            let counter = checks.counter_name(index);
            let request = limit.request;
            let known = earlier.iter().position(|share| *share.counter == counter);
            let mut share =
                known.map_or_else(|| BucketShare::new(counter.into()), |at| earlier.swap_remove(at));
            (share.position, share.is_enforced) = (request.position, is_enforced(&request));
            (share.limit, share.limit_burst) = (demand::rate_of(request.limit), request.limit.capacity);
            share.has_count_by = request.count_by.is_some();
            share.meter.record(usage, request.limit);
            if is_first {
                share.meter.note_earlier_share(usage, request.limit);
            }
            if !share.is_enforced {
                limit.over = share.would_refuse(usage);
            }
            self.shares.reserve_exact(1);
            self.shares.push(share);
        }
        record::count(context, &call, &matches, &checks, &limits, usage, refuser);

        let released = earlier.iter().map(|share| share.update(ShareChange::Release { may_return: false }));
        released.chain(self.share_requests()).collect()
    }

    /// Room is counted by rule, so that a flood of one rule's buckets leaves some for the others.
    fn take_room(&mut self, context: &RlqsContext, rule: Option<&Rule>) {
        if self.key.is_text() && !self.key.is_too_long() {
            let owner = Owner::named(rule.map_or([""; 3], |rule| [&*rule.domain, &*rule.path, ""]));
            self.room = context.buckets.take(owner, Size::one(BUCKET_BYTES + self.key.bytes()));
        }
    }

    /// Envoy rounds the elapsed time down to seconds, so our own clock supplies the rest.
    fn note_report(&mut self, mut usage: ReportedUsage) -> ReportedUsage {
        let now = Instant::now();
        if let Some(before) = self.reported_at.replace(now)
            && usage.elapsed.subsec_nanos() == 0
        {
            usage.elapsed = (now - before).clamp(usage.elapsed, usage.elapsed + Duration::from_secs(1));
        }
        self.idle_for = if usage.requests() > 0 { Duration::ZERO } else { self.idle_for + usage.elapsed };
        usage
    }

    /// Charges the longer limits, and finds out whether one is used up. With no report, the store is asked only
    /// if they have changed. If it fails, the last verdict stands.
    async fn charge(
        &mut self,
        context: &RlqsContext,
        checks: &Checks<'_>,
        call: &Request,
        limits: &mut [LimitUsage<'_>],
        allowed: Option<u64>,
    ) {
        let hits = (self.uncharged + allowed.unwrap_or(0)).min(MAX_HITS);
        let mut requests = Few::new();
        let mut hasher = DefaultHasher::new();
        for (index, LimitUsage { request, .. }) in
            limits.iter().enumerate().filter(|it| is_charged(&it.1.request))
        {
            requests.push(LimitRequest {
                hits: hits as i64,
                postpaid: true,
                enqueue: false,
                lockout: None,
                ..*request
            });
            (checks.counter_name(index), request.limit.ceiling, request.enforced()).hash(&mut hasher);
        }
        if requests.is_empty() {
            (self.spent, self.uncharged, self.charged_limits) = (None, 0, 0);
            return;
        }
        if allowed.is_none() && hasher.finish() == self.charged_limits {
            return;
        }
        let store = context.decider.store();
        let mut checks = Checks::new(store.secret(), &call.domain, &requests, None);
        // These hits have been served, so they are no estimates.
        checks.lease_id = None;
        let Ok(checked) = store.check_and_charge(&checks, Timing::within(None)).await else {
            self.uncharged = hits;
            return;
        };
        (self.spent, self.uncharged, self.charged_limits) = (None, 0, hasher.finish());
        for (limit, outcome) in limits.iter_mut().filter(|it| is_charged(&it.request)).zip(&checked.outcomes)
        {
            let ceiling = limit.request.limit.ceiling;
            limit.charge = Some((hits, *outcome, checked.degraded));
            limit.over =
                outcome.used_before.saturating_add(hits).saturating_sub(ceiling).min(allowed.unwrap_or(0));
            let is_spent = outcome.used >= ceiling || !outcome.fits && outcome.remaining == 0;
            if is_spent && limit.request.enforced() && !context.policy.shadow_mode {
                self.spent = Some(limit.request.position);
            }
        }
    }

    fn share_requests(&self) -> impl Iterator<Item = ShareUpdate> {
        let most = self.enforced_shares().map(|share| share.limit).fold(MAX_SHARE, Rate::min);
        self.shares.iter().map(move |share| {
            let request = ShareRequest {
                limit: share.limit,
                most: most.min(share.limit),
                demand: share.meter.demand(),
                claim: share.meter.claim(),
                expires: self.expires,
            };
            share.update(ShareChange::Request(self.key.clone(), request))
        })
    }

    pub fn releases(&self, may_return: bool) -> impl Iterator<Item = ShareUpdate> {
        self.shares.iter().map(move |share| share.update(ShareChange::Release { may_return }))
    }

    pub fn set_share(&mut self, holder: u64, rate: Rate) {
        self.shares
            .iter_mut()
            .filter(|share| share.holder == holder)
            .for_each(|share| share.rate = Some(rate));
    }

    fn enforced_shares(&self) -> impl Iterator<Item = &BucketShare> {
        self.shares.iter().filter(|share| share.is_enforced)
    }

    fn tightest_share(&self) -> Option<&BucketShare> {
        self.enforced_shares().min_by_key(|share| share.rate)
    }

    fn is_denied(&self) -> bool {
        self.is_barred || self.spent.is_some()
    }

    /// A new bucket starts full, so one is not abandoned before it would have refilled.
    pub fn is_idle(&self) -> bool {
        let refill = self.shares.iter().map(BucketShare::seconds_to_refill).max().unwrap_or(0);
        match self.room {
            None => !self.idle_for.is_zero(),
            Some(_) if self.is_denied() => self.idle_for >= ABANDON_DENIED_AFTER,
            Some(_) => {
                self.idle_for >= Duration::from_secs(refill).clamp(ABANDON_AFTER, ABANDON_DENIED_AFTER)
            }
        }
    }

    /// `None` while it waits for a share. A gateway has one token bucket for it, however many limits it has.
    pub fn assignment(&self) -> Option<Assignment> {
        if self.is_denied() {
            return Some(Assignment::DenyAll);
        }
        let Some(tightest) = self.tightest_share() else { return Some(Assignment::AllowAll) };
        // No share is faster than the slowest limit, so a faster limit's own share understates its burst.
        let slowest = self.enforced_shares().filter(|it| !it.has_count_by).min_by_key(|it| it.limit);
        let burst_of = |share: &BucketShare| match slowest {
            Some(slowest) if !share.has_count_by => slowest.part_of(share.limit_burst),
            _ => share.burst(),
        };
        let burst = self.enforced_shares().map(burst_of).fold(MAX_SHARE, u64::min) as u32;
        Some(match tightest.rate?.min(tightest.limit).min(MAX_SHARE) as u32 {
            rate if rate == 0 || burst == 0 => Assignment::DenyAll,
            rate => Assignment::Tokens { burst, rate },
        })
    }
}

/// A limit on requests in flight is neither divided nor charged, since reports do not say when requests end.
fn is_divided(request: &LimitRequest<'_>) -> bool {
    !is_charged(request) && !request.limit.is_concurrency()
}

fn is_charged(request: &LimitRequest<'_>) -> bool {
    request.limit.period.seconds() > LONGEST_DIVIDED_SECONDS
}
