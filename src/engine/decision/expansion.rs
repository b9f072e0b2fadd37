//! A call whose descriptors stand for requests, with what its domain's `requests` make of them in their place.

use std::{mem, ops::Range};

use smallvec::SmallVec;

use crate::engine::{
    descriptor::{Descriptor, Entry, Request},
    requests::{Action, Requests, Route},
    rules::{Domain, RuleSet},
};

/// Which of a domain's blocks applies to a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Block {
    Requests,
    /// The list in `forward_auth` if there is one, and otherwise `requests`.
    ForwardAuth,
    /// `requests` if there are any, and otherwise that list. A log or a test does not say by which way a request came.
    Either,
}

impl Block {
    pub fn of(self, domain: Domain<'_>) -> Option<&Requests> {
        let own_list = || domain.forward_auth()?.requests.as_ref();
        match self {
            Self::Requests => domain.requests(),
            Self::ForwardAuth => own_list().or(domain.requests()),
            Self::Either => domain.requests().or_else(own_list),
        }
    }
}

pub struct Expansion<'a> {
    /// The call's descriptors from now on.
    pub descriptors: Vec<Descriptor>,
    /// One for each descriptor that was sent.
    pub parts: SmallVec<[ExpandedPart<'a>; 1]>,
    /// The fields that the rules need, and that the gateway is not set up to send.
    pub fields_not_sent: Vec<&'a str>,
    /// What the routes do with the whole call: the strictest action among its requests.
    pub action: Action,
}

/// What has become of one descriptor that was sent.
pub struct ExpandedPart<'a> {
    /// The places of those that stand in for it.
    pub descriptors: Range<usize>,
    pub route: Option<&'a Route>,
}

impl<'a> Expansion<'a> {
    /// `None` if no descriptor stands for a request. `hits_addend` is the call's.
    #[inline]
    pub fn of(
        rules: &'a RuleSet,
        block: Block,
        domain: &[u8],
        sent: &[Descriptor],
        hits_addend: u32,
    ) -> Option<Self> {
        sent.iter()
            .any(Descriptor::is_request)
            .then(|| Self::new(rules.domain(domain), block, sent, hits_addend))
    }

    /// The same, but the descriptors go into the call.
    #[inline]
    pub fn in_place(rules: &'a RuleSet, block: Block, call: &mut Request) -> Option<Self> {
        let mut expansion = Self::of(rules, block, &call.domain, &call.descriptors, call.hits_addend)?;
        call.descriptors = mem::take(&mut expansion.descriptors);
        Some(expansion)
    }

    fn new(domain: Option<Domain<'a>>, block: Block, sent: &[Descriptor], hits_addend: u32) -> Self {
        let requests = domain.and_then(|domain| block.of(domain));
        let is_exempt = |entries: &[Entry]| {
            domain.and_then(|domain| domain.find(entries)).is_some_and(|found| found.rule.exempt)
        };
        let mut descriptors = Vec::new();
        let mut parts = SmallVec::new();
        let mut fields_not_sent = Vec::new();
        let mut action = None;
        for descriptor in sent {
            let start = descriptors.len();
            let mut route = None;
            if !descriptor.is_request() {
                descriptors.push(descriptor.clone());
            } else if let Some(release) = descriptor.release_of_request() {
                descriptors.push(release);
            } else if let Some(requests) = requests {
                route = requests.apply(descriptor, hits_addend, is_exempt, &mut descriptors);
                action = action.max(Some(route.map_or(Action::Limit, |route| route.action)));
                if fields_not_sent.is_empty() {
                    fields_not_sent.extend(requests.fields_not_sent(descriptor));
                }
            } else {
                // It reaches no rule, and will be shown as such. Its fields may be secrets, so they are dropped.
                descriptors
                    .push(Descriptor { entries: descriptor.entries[..1].to_vec(), ..Descriptor::default() });
            }
            parts.push(ExpandedPart { descriptors: start..descriptors.len(), route });
        }
        Self { descriptors, parts, fields_not_sent, action: action.unwrap_or(Action::Limit) }
    }
}
