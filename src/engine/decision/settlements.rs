//! The descriptors of a call that settle reservations. They find their counters as the reserving call did.

use super::{ActiveRules, Matches, Policy};
use crate::engine::{
    algorithm::{LeaseId, MAX_HITS},
    checks::{Checks, LeaseToken, Settlement},
    clock::Moment,
    descriptor::Descriptor,
    overrides::OverrideTable,
};

#[derive(Clone)]
pub struct Settlements {
    /// Without their last entry, which held the token.
    descriptors: Vec<Descriptor>,
    /// One for each of them.
    terms: Vec<Terms>,
}

#[derive(Clone, Copy)]
struct Terms {
    lease: LeaseId,
    is_degraded: bool,
    cost: Option<u64>,
}

impl Settlements {
    /// `None` if no descriptor settles anything. `hits_addend` is the call's.
    pub fn of(sent: &[Descriptor], hits_addend: u32) -> Option<Self> {
        let settling = sent.iter().filter(|it| it.entries.len() > 1).filter_map(|descriptor| {
            let token = LeaseToken::parse(descriptor.lease_token()?).filter(|token| token.has_reserved)?;
            let cost = cost_of(descriptor, hits_addend);
            let mut reserving = descriptor.clone();
            reserving.entries.pop();
            Some((reserving, Terms { lease: token.id, is_degraded: token.is_degraded, cost }))
        });
        let (descriptors, terms): (Vec<_>, Vec<_>) = settling.unzip();
        (!terms.is_empty()).then_some(Self { descriptors, terms })
    }

    /// A caller who has been blocked or freed of a limit meanwhile still owes what the request cost.
    pub fn matches<'a>(
        &'a self,
        rules: &'a ActiveRules,
        policy: Policy,
        domain: &'a [u8],
        overrides: &OverrideTable,
        now: impl Fn() -> Moment,
    ) -> Matches<'a> {
        let mut matches = Matches::find(rules, policy, domain, &self.descriptors);
        matches.apply(overrides, now);
        matches.drop_modes();
        matches
    }

    /// What to ask of the store, given the checks of [`Self::matches`].
    pub fn list(&self, checks: &Checks<'_>) -> Vec<Settlement> {
        let ids = (0..checks.counters.len()).flat_map(|counter| {
            checks.reservation_ids(counter, |check| self.terms[check.request.descriptor].lease)
        });
        let settlement = |(check, id): (usize, LeaseId)| {
            let Terms { cost, is_degraded, .. } = self.terms[checks[check].request.descriptor];
            Settlement { check, id, cost, is_degraded, is_metered: false }
        };
        ids.map(settlement).collect()
    }
}

/// A cost that is absent or negative is none at all. Taking it for 1, as other calls do, would make a request free.
fn cost_of(descriptor: &Descriptor, of_call: u32) -> Option<u64> {
    let of_call = (of_call > 0 && !descriptor.has_known_cost).then_some(of_call.into());
    let cost = descriptor.hits_addend.or(of_call).filter(|_| !descriptor.is_negative_hits)?;
    Some(cost.min(MAX_HITS))
}
