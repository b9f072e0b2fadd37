//! The first step of a call that holds requests: they give way to their descriptors.

use super::{Call, DecideError, Decider, Origin};
use crate::engine::{
    decision::{ActiveRules, Block, Expansion},
    descriptor::Request,
    rules::RuleSet,
};

/// Each can become 128 descriptors, and a call may have 4,096.
const MAX_REQUESTS: usize = 32;

impl Call {
    /// Applies the domain's `requests`. `None` if none of its descriptors stands for a request.
    #[inline]
    pub(super) fn expand<'a>(&mut self, rules: &'a RuleSet) -> Result<Option<Expansion<'a>>, DecideError> {
        let block = if self.origin == Origin::ForwardAuth { Block::ForwardAuth } else { Block::Requests };
        expand(rules, block, &mut self.request)
    }
}

impl Decider {
    /// Expands a gateway's call, and counts the fields that the gateway is not set up to send.
    #[inline]
    pub(super) fn expand<'a>(
        &self,
        rules: &'a RuleSet,
        call: &mut Call,
    ) -> Result<Option<Expansion<'a>>, DecideError> {
        let expansion = call.expand(rules)?;
        for (domain, fields) in expansion.iter().flat_map(|it| &it.fields_not_sent) {
            self.drift.count_fields_not_sent(call, domain.as_bytes(), fields);
            for observer in &self.observers {
                observer.lacked_fields(call, domain.as_bytes(), fields);
            }
        }
        Ok(expansion)
    }

    /// Refuses a call if any part of it would miss the rules, and says which part and why.
    pub fn check_strictly(&self, request: &Request) -> Result<(), String> {
        let rules: &ActiveRules = &self.rules();
        let mut request = request.clone();
        let expansion = expand(rules, Block::Requests, &mut request).map_err(|error| error.to_string())?;
        if let Some(field) = expansion.as_ref().and_then(|it| it.fields_not_sent.first()?.1.first()) {
            return Err(format!("the rules need the field {field}, which is not in the request's list"));
        }
        let matches = self.matches(rules, &request, None);
        let Some((place, _)) = matches.misses().next() else { return Ok(()) };
        let walk = rules.walk(&request.domain, &request.descriptors[place]);
        Err(format!("a descriptor reaches no limit: {}", walk.summary))
    }
}

#[inline]
fn expand<'a>(
    rules: &'a RuleSet,
    block: Block,
    request: &mut Request,
) -> Result<Option<Expansion<'a>>, DecideError> {
    let sent = &request.descriptors;
    if sent.len() > MAX_REQUESTS && sent.iter().filter(|it| it.is_request()).count() > MAX_REQUESTS {
        return Err(DecideError::Invalid("a call is limited to 32 requests"));
    }
    Ok(Expansion::in_place(rules, block, request))
}
