//! A call whose descriptors stand for requests, with what its domain's `requests` make of them in their place.

use std::{collections::HashSet, mem, ops::Range};

use bytes::Bytes;
use smallvec::{SmallVec, smallvec};

use crate::engine::{
    descriptor::{Descriptor, Request},
    requests::{Action, Requests, Routing},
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

    /// This block of a domain, and the `requests` of every domain that its routes can lead to.
    pub fn reachable_from<'a>(
        self,
        rules: &'a RuleSet,
        domain: Domain<'a>,
    ) -> Vec<(Domain<'a>, &'a Requests)> {
        let mut found = Vec::from_iter(self.of(domain).map(|requests| (domain, requests)));
        let mut seen = HashSet::from([domain.name()]);
        let mut next = 0;
        while let Some(&(_, requests)) = found.get(next) {
            let targets = requests.targets().filter(|(name, _)| seen.insert(name));
            let targets = targets.filter_map(|(name, _)| rules.domain(name.as_bytes()));
            found.extend(targets.filter_map(|target| Some((target, target.requests()?))));
            next += 1;
        }
        found
    }
}

/// A request that would give its call more descriptors is refused.
const MAX_DESCRIPTORS: usize = 4_096;

pub struct Expansion<'a> {
    /// The call's descriptors from now on.
    pub descriptors: Vec<Descriptor>,
    /// One for each descriptor that was sent.
    pub parts: SmallVec<[ExpandedPart<'a>; 1]>,
    /// By domain, the fields that its rules need and that the gateway is not set up to send.
    pub fields_not_sent: Vec<(&'a str, Vec<&'a str>)>,
    /// What the routes do with the whole call: the strictest action among its requests.
    pub action: Action,
}

/// What has become of one descriptor that was sent.
pub struct ExpandedPart<'a> {
    /// The places of those that stand in for it.
    pub descriptors: Range<usize>,
    /// The domains whose `requests` applied to it, in order.
    pub stops: SmallVec<[Stop<'a>; 1]>,
    /// `None` unless it is a request at its start, and `requests` applied to it.
    pub action: Option<Action>,
}

/// One domain on a request's way.
pub struct Stop<'a> {
    pub domain: &'a str,
    pub requests: &'a Requests,
    pub routing: Routing<'a>,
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
        sent.iter().any(Descriptor::is_request).then(|| Self::new(rules, block, domain, sent, hits_addend))
    }

    /// The same, but the descriptors go into the call.
    #[inline]
    pub fn in_place(rules: &'a RuleSet, block: Block, call: &mut Request) -> Option<Self> {
        let mut expansion = Self::of(rules, block, &call.domain, &call.descriptors, call.hits_addend)?;
        call.descriptors = mem::take(&mut expansion.descriptors);
        Some(expansion)
    }

    fn new(rules: &'a RuleSet, block: Block, domain: &[u8], sent: &[Descriptor], hits_addend: u32) -> Self {
        let first = rules.domain(domain).and_then(|domain| Some((domain, block.of(domain)?)));
        let mut expansion = Self {
            descriptors: Vec::new(),
            parts: SmallVec::new(),
            fields_not_sent: Vec::new(),
            action: Action::Limit,
        };
        for descriptor in sent {
            let start = expansion.descriptors.len();
            let mut stops = SmallVec::new();
            let mut action = None;
            if !descriptor.is_request() {
                expansion.descriptors.push(descriptor.clone());
            } else if descriptor.has_ended() {
                // Whatever its route now says, the request is over, and there is nothing left to refuse.
                if let Some(first) = first {
                    expansion.follow(rules, first, descriptor, hits_addend, &mut stops);
                }
                expansion.descriptors.extend(descriptor.release_of_request());
            } else if let Some(first) = first {
                action = Some(expansion.follow(rules, first, descriptor, hits_addend, &mut stops));
            } else {
                expansion.descriptors.push(without_fields(descriptor));
            }
            expansion.parts.push(ExpandedPart {
                descriptors: start..expansion.descriptors.len(),
                stops,
                action,
            });
        }
        expansion.action =
            expansion.parts.iter().filter_map(|part| part.action).max().unwrap_or(Action::Limit);
        expansion
    }

    /// Applies a domain's `requests`, and then those of each domain that a route hands the request on to. A later
    /// domain can refuse the request, but cannot free it of an earlier one's limits.
    fn follow(
        &mut self,
        rules: &'a RuleSet,
        first: (Domain<'a>, &'a Requests),
        request: &Descriptor,
        hits_addend: u32,
        stops: &mut SmallVec<[Stop<'a>; 1]>,
    ) -> Action {
        let first_made = self.descriptors.len();
        let mut names: SmallVec<[&str; 4]> = smallvec![first.0.name()];
        let mut first_action = Action::Limit;
        let mut next = 0;
        while let Some(&name) = names.get(next) {
            let handed_to = (next > 0).then(|| Bytes::copy_from_slice(name.as_bytes()));
            next += 1;
            let found = match handed_to {
                None => Some(first),
                Some(_) => rules.domain(name.as_bytes()).and_then(|it| Some((it, it.requests()?))),
            };
            let Some((domain, requests)) = found else {
                if !request.has_ended() {
                    self.descriptors.push(Descriptor { handed_to, ..without_fields(request) });
                }
                continue;
            };
            let start = self.descriptors.len();
            let (action, routing) = match requests.apply(request, hits_addend, domain, &mut self.descriptors)
            {
                Ok(routing) if self.descriptors.len() <= MAX_DESCRIPTORS => (routing.action(), routing),
                too_large => (Action::Refuse, too_large.unwrap_or_default()),
            };
            for target in routing.routes().filter_map(|route| route.domain.as_deref()) {
                if action == Action::Limit && !names.contains(&target) {
                    names.push(target);
                }
            }
            stops.push(Stop { domain: name, requests, routing });
            self.note_fields_not_sent(name, requests, request);
            if action == Action::Refuse {
                if !request.has_ended() {
                    self.descriptors.truncate(first_made);
                    return action;
                }
                // A request that has ended still owes the other domains.
                self.descriptors.truncate(start);
            }
            if handed_to.is_none() {
                first_action = action;
                continue;
            }
            for descriptor in &mut self.descriptors[start..] {
                descriptor.handed_to.clone_from(&handed_to);
            }
        }
        first_action
    }

    fn note_fields_not_sent(&mut self, domain: &'a str, requests: &'a Requests, request: &Descriptor) {
        let mut fields = requests.fields_not_sent(request).peekable();
        if fields.peek().is_some()
            && !request.has_ended()
            && self.fields_not_sent.iter().all(|(noted, _)| *noted != domain)
        {
            self.fields_not_sent.push((domain, fields.collect()));
        }
    }

    /// Every domain that the call's requests have come to.
    pub fn stops(&self) -> impl Iterator<Item = &Stop<'a>> {
        self.parts.iter().flat_map(|part| &part.stops)
    }
}

/// A request that no `requests` apply to reaches no rule, and is shown as such. Its fields may be secrets.
fn without_fields(request: &Descriptor) -> Descriptor {
    Descriptor { entries: request.entries[..1].to_vec(), ..Descriptor::default() }
}
