//! What this replica has seen lately, for the status page and the commands.

mod cause;
mod history;
mod ranking;
mod sketch;
mod timeline;

use std::{
    hash::{BuildHasher, Hash, Hasher},
    sync::Arc,
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use foldhash::quality::RandomState;
use parking_lot::{Mutex, MutexGuard};
use tokio::{task::spawn_blocking, time::sleep};

pub use self::{
    cause::{Cause, RefusingLimit},
    history::{History, POINTS, RatePoint, RateSeries, STEP, totals},
    ranking::{Listing, RankedDescriptor},
    sketch::{DescriptorSample, EventCounts, REFUSED, SHADOWED, add_counts, total},
    timeline::{HOUR, RECENT},
};
use self::{ranking::Ranking, sketch::Sighting};
use crate::{
    engine::{
        clock,
        decision::{ActiveDomain, ActiveRules, Decision, LimitResult, Matched},
        descriptor::{Descriptor, Part, Pooling, Request, notation},
        requests::key,
        rules::Rule,
        stats::StripedCounter,
    },
    server::decider::{Call, Observer},
};

const MAX_REFUSED: usize = 4_096;
const MAX_UNMATCHED: usize = 1_024;

pub struct Activity {
    started: Instant,
    hasher: RandomState,
    admitted_calls: StripedCounter,
    refused_calls: StripedCounter,
    /// Those of the rules in force.
    domains: ArcSwap<Vec<Arc<ActiveDomain>>>,
    refused: Ranking,
    unmatched: Ranking,
    history: Mutex<History>,
    /// Apart from the history, which a view of many rules holds for a while.
    call_rates: ArcSwap<RatePoint>,
}

impl Activity {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            started: Instant::now(),
            hasher: RandomState::default(),
            admitted_calls: StripedCounter::default(),
            refused_calls: StripedCounter::default(),
            domains: ArcSwap::default(),
            refused: Ranking::new(HOUR, MAX_REFUSED, |_, cause| cause.rule.clone()),
            unmatched: Ranking::new(RECENT, MAX_UNMATCHED, |sample, _| keys_of(&sample.descriptor)),
            call_rates: ArcSwap::default(),
            history: Mutex::new(History::since(clock::wall())),
        })
    }

    /// Takes a reading every [`STEP`], for good.
    pub async fn collect(self: Arc<Self>) {
        let mut last = Instant::now();
        loop {
            sleep(STEP).await;
            let this = self.clone();
            let Ok(read_at) = spawn_blocking(move || this.read(last)).await else { return };
            last = read_at;
        }
    }

    fn read(&self, last: Instant) -> Instant {
        self.refused.collect(self.minute());
        self.unmatched.collect(self.minute());
        let mut history = self.history();
        let now = Instant::now();
        history.ends_at = clock::wall();
        history.calls.advance([self.admitted_calls.get(), self.refused_calls.get(), 0], now - last);
        self.call_rates.store(Arc::new(history.calls.rates()));
        history.advance(self.domains.load_full().iter().flat_map(|domain| domain.stats()), now - last);
        now
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn call_rates(&self) -> RatePoint {
        **self.call_rates.load()
    }

    /// It may block.
    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    /// The callers of the last hour, grouped by their rule's path.
    pub fn refused(&self, most: usize) -> Listing {
        self.refused.list(self.minute(), most)
    }

    /// The descriptors that reached no limit in the last minutes, grouped by their keys.
    pub fn unmatched(&self, most: usize) -> Listing {
        self.unmatched.list(self.minute(), most)
    }

    fn minute(&self) -> u64 {
        self.uptime().as_secs() / 60
    }

    fn id(&self, domain: &[u8], entries: impl Iterator<Item: Hash>) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        domain.hash(&mut hasher);
        entries.for_each(|entry| entry.hash(&mut hasher));
        hasher.finish()
    }

    fn descriptor_id(&self, domain: &[u8], descriptor: &Descriptor) -> u64 {
        self.id(domain, descriptor.entries.iter().map(|it| (&it.key, &it.value)))
    }

    /// Callers are told apart as their counters are, so that a whole network is one.
    fn caller_id(&self, domain: &[u8], subject: &[Part<'_>], own_period: Option<u64>) -> u64 {
        self.id(domain, subject.iter().map(|part| (part.key, &part.value, part.pooling as u8, own_period)))
    }

    /// Counts requests that a gateway decided from a quota. `call` has one descriptor.
    pub fn count_reported(
        &self,
        call: &Request,
        matched: &Matched<'_>,
        cause: &Cause<'_>,
        [allowed, denied, shadowed]: [u64; 3],
    ) {
        self.admitted_calls.add(allowed);
        self.refused_calls.add(denied);
        let domain = &call.domain;
        let descriptor = &call.descriptors[0];
        let at = Instant::now();
        let id = match matched {
            Matched::Rule(found) => self.caller_id(domain, &found.subject, None),
            _ => self.descriptor_id(domain, descriptor),
        };
        if denied == 0 && is_unmatched(matched) {
            self.count_unmatched(domain, descriptor, allowed, at);
        }
        let seen = Sighting { id, domain, descriptor, counts: [denied, shadowed], at, cause: Some(cause) };
        self.refused.add(&seen, || cause.group());
    }

    fn count_unmatched(&self, domain: &[u8], descriptor: &Descriptor, calls: u64, at: Instant) {
        let id = self.descriptor_id(domain, descriptor);
        let seen = Sighting { id, domain, descriptor, counts: [calls, 0], at, cause: None };
        self.unmatched.add(&seen, || self.id(domain, descriptor.entries.iter().map(|entry| &entry.key)));
    }

    fn count_refusal(&self, call: &Call, index: usize, id: u64, column: usize, cause: &Cause<'_>) {
        let descriptor = &call.request.descriptors[index];
        let domain = descriptor.domain(&call.request.domain);
        let counts = [REFUSED, SHADOWED].map(|it| u64::from(it == column));
        let seen = Sighting { id, domain, descriptor, counts, at: call.received, cause: Some(cause) };
        self.refused.add(&seen, || cause.group());
    }

    /// A descriptor counts once in a column, for the limit that holds it back longest.
    fn count_refusals(&self, call: &Call, decision: &Decision<'_>, column: usize) {
        let is_counted = |result: &LimitResult<'_>| {
            let is_shadowed = decision.shadow_mode || !result.request.enforced();
            !result.outcome.fits && !result.is_overdrawn() && is_shadowed == (column == SHADOWED)
        };
        let mut results = decision.results().filter(is_counted).peekable();
        while let Some(mut longest) = results.next() {
            let index = longest.request.descriptor;
            while let Some(next) = results.next_if(|next| next.request.descriptor == index) {
                if next.outcome.reset_seconds > longest.outcome.reset_seconds {
                    longest = next;
                }
            }
            let LimitResult { request, rule_limit, .. } = longest;
            let own_period = rule_limit.is_none().then(|| request.limit.period.seconds());
            let id = self.caller_id(
                request.handed_to.unwrap_or(&call.request.domain),
                request.subject,
                own_period,
            );
            let cause =
                Cause { rule: decision.matched[index].rule(), rule_limit, limit: Some(request.limit) };
            self.count_refusal(call, index, id, column, &cause);
        }
    }
}

fn is_unmatched(matched: &Matched<'_>) -> bool {
    matches!(matched, Matched::Nothing) || matched.rule().is_some_and(says_nothing)
}

/// Whether a descriptor that ends on this rule is unlimited, though no `unlimited` or `exempt` says so.
pub fn says_nothing(rule: &Rule) -> bool {
    rule.all_limits().next().is_none() && !rule.exempt
}

fn keys_of(descriptor: &Descriptor) -> String {
    descriptor.entries.iter().map(|entry| notation::write_text(&entry.key)).collect::<Vec<_>>().join(",")
}

impl Observer for Activity {
    fn reloaded(&self, rules: Option<&ActiveRules>) {
        if let Some(rules) = rules {
            self.domains.store(Arc::new(rules.active_domains().cloned().collect()));
        }
    }

    fn lacked_fields(&self, call: &Call, domain: &[u8], fields: &[&str]) {
        let descriptor = Descriptor::new(fields.iter().map(|field| (key::NOT_SENT, field)));
        self.count_unmatched(domain, &descriptor, 1, call.received);
    }

    fn observe(&self, call: &Call, decision: &Decision<'_>) {
        // A report is counted with those that fit.
        let is_refused = !decision.admitted && !decision.is_overdrawn();
        if is_refused { &self.refused_calls } else { &self.admitted_calls }.increment();
        if !decision.fits_all() {
            // In quota mode, a call that one limit refuses may be admitted by another.
            if !decision.admitted {
                self.count_refusals(call, decision, REFUSED);
            }
            self.count_refusals(call, decision, SHADOWED);
        }
        let Request { domain, descriptors, .. } = &call.request;
        for (index, (descriptor, matched)) in descriptors.iter().zip(decision.matched).enumerate() {
            let domain = descriptor.domain(domain);
            if decision.blocks(index) {
                let column = if decision.shadow_mode { SHADOWED } else { REFUSED };
                let id = match matched {
                    Matched::Rule(found) if !is_pooled(&found.subject) => {
                        self.caller_id(domain, &found.subject, None)
                    }
                    _ => self.descriptor_id(domain, descriptor),
                };
                let cause = Cause { rule: matched.rule(), rule_limit: None, limit: None };
                self.count_refusal(call, index, id, column, &cause);
            } else if is_unmatched(matched) {
                self.count_unmatched(domain, descriptor, 1, call.received);
            }
        }
    }
}

/// A block is about one caller, and not about the pool that it is counted in.
fn is_pooled(subject: &[Part<'_>]) -> bool {
    subject.iter().any(|part| part.pooling != Pooling::None)
}
