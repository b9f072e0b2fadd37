//! Makes it loud when a gateway and the rules have drifted apart, since nothing is then limited.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use prometheus_client::{encoding::NoLabelSet, metrics::MetricType};
use tracing::warn;

use super::{Call, Origin};
use crate::{
    engine::{
        decision::{Decision, Matches, Miss},
        descriptor::{Descriptor, notation},
        requests::key,
        rules::RuleSet,
    },
    server::telemetry::Metrics,
};

/// The label for all domains that the rules lack, so that callers cannot add series.
const UNKNOWN_DOMAIN: &str = "(unknown)";

const MAX_KEYS_LOGGED: usize = 16;

#[derive(Default)]
pub(super) struct Drift {
    by_domain: ArcSwap<BTreeMap<Box<[u8]>, Arc<Tallies>>>,
    of_unknown_domains: Tally,
}

/// One for each of [`Miss::ALL`].
type Tallies = [Tally; Miss::ALL.len()];

#[derive(Default)]
struct Tally {
    count: AtomicU64,
    /// Whether the log has a line about it since the rules were loaded.
    is_logged: AtomicBool,
}

impl Drift {
    pub fn new(metrics: &Metrics) -> Arc<Self> {
        let drift = Arc::<Self>::default();
        let shared = drift.clone();
        metrics.collect(move |page| {
            let help = "Descriptors that reached no limit, and requests that lacked a field, by the reason.";
            let mut metric =
                page.encode_descriptor("ratelimitd_unmatched", help, None, MetricType::Counter)?;
            let mut encode = |domain: &str, miss: Miss, tally: &Tally| {
                let labels = [("domain", domain), ("reason", miss.name())];
                metric
                    .encode_family(&labels)?
                    .encode_counter::<NoLabelSet, _, u64>(&tally.count.load(Relaxed), None)
            };
            encode(UNKNOWN_DOMAIN, Miss::UnknownDomain, &shared.of_unknown_domains)?;
            for (domain, tallies) in shared.by_domain.load().iter() {
                for miss in Miss::ALL.into_iter().filter(|miss| *miss != Miss::UnknownDomain) {
                    encode(&String::from_utf8_lossy(domain), miss, &tallies[miss as usize])?;
                }
            }
            Ok(())
        });
        drift
    }

    /// Gives each domain of new rules its series. The counts go on, and each miss is logged again.
    pub fn follow(&self, rules: &RuleSet) {
        let old = self.by_domain.load();
        let mut new = BTreeMap::new();
        for domain in rules.domains() {
            let tallies = old.get(domain.name().as_bytes()).cloned().unwrap_or_default();
            for tally in tallies.iter() {
                tally.is_logged.store(false, Relaxed);
            }
            new.insert(domain.name().as_bytes().into(), tallies);
        }
        self.of_unknown_domains.is_logged.store(false, Relaxed);
        self.by_domain.store(Arc::new(new));
    }

    /// Counts the call's descriptors that reach no limit.
    #[inline]
    pub fn count_misses(&self, call: &Call, matches: &Matches<'_>, decision: &Decision<'_>) {
        // A descriptor with no rule is the way to tell a queue's webhook about the request.
        let may_be_queued = || decision.results().any(|result| result.request.enqueue);
        for (place, miss) in matches.misses().filter(|&(_, miss)| miss != Miss::NoRule || !may_be_queued()) {
            let descriptor = &call.request.descriptors[place];
            let domain = descriptor.domain(&call.request.domain);
            if self.count(call, domain, miss) {
                log_miss(domain, descriptor, miss);
            }
        }
    }

    /// Counts a request whose gateway is out of date.
    pub fn count_fields_not_sent(&self, call: &Call, domain: &[u8], fields: &[&str]) {
        if !self.count(call, domain, Miss::FieldNotSent) {
            return;
        }
        let advice = match call.origin {
            Origin::ForwardAuth if fields.contains(&key::REMOTE_ADDRESS) => {
                "a request to /auth has no X-Forwarded-For, so limits on {client_ip} do not apply; have the proxy send it"
            }
            Origin::ForwardAuth => {
                "the rules need a field that /auth cannot get, so it is taken to be absent"
            }
            _ => {
                "the rules need a field that the gateway does not send, so it is taken to be absent; \
                 print its configuration again with `ratelimitd gateway`"
            }
        };
        let domain = notation::write_short_text(domain);
        warn!(domain, field = fields.join(","), reason = Miss::FieldNotSent.name(), "{advice}");
    }

    /// Returns whether to log it. A replay has a report for that.
    fn count(&self, call: &Call, domain: &[u8], miss: Miss) -> bool {
        let by_domain = self.by_domain.load();
        let tally = match by_domain.get(domain) {
            _ if miss == Miss::UnknownDomain => &self.of_unknown_domains,
            Some(tallies) => &tallies[miss as usize],
            None => return false,
        };
        tally.count.fetch_add(1, Relaxed);
        call.origin != Origin::Recording
            && !tally.is_logged.load(Relaxed)
            && !tally.is_logged.swap(true, Relaxed)
    }
}

/// Names the keys and not the values, which may be secrets.
fn log_miss(domain: &[u8], descriptor: &Descriptor, miss: Miss) {
    let cause = match miss {
        Miss::UnknownDomain => "a call or a route names a domain that the rules lack",
        Miss::NoRequests => "a gateway sends a request, but its domain has no `requests`",
        Miss::NoRule => "a descriptor has a key that no rule has in that place",
        Miss::NoLimit => "a descriptor stops short of the rules that have limits",
        Miss::NoRuleForValue | Miss::FieldNotSent => return,
    };
    let keys =
        descriptor.entries.iter().take(MAX_KEYS_LOGGED).map(|entry| notation::write_short_text(&entry.key));
    warn!(
        domain = notation::write_short_text(domain),
        keys = keys.collect::<Vec<_>>().join(","),
        reason = miss.name(),
        "{cause}, so it is not limited; `ratelimitd unmatched` lists such descriptors"
    );
}
