//! Where the limits of a call's checks come from, for a caller that does not go on to a [`Decision`](super::Decision).

use super::{Matched, Matches};
use crate::engine::{checks::LimitRequest, rules::RuleLimit, stats::LimitStats};

impl<'a> Matches<'a> {
    pub fn of_descriptor(&self, descriptor: usize) -> &Matched<'a> {
        &self.matched[descriptor]
    }

    /// `None` for a limit that a descriptor brought itself.
    pub fn source_of(&self, request: &LimitRequest<'_>) -> Option<(&'a RuleLimit, &'a LimitStats)> {
        let rule_limit = self.rule_limits(request.descriptor).get(usize::from(request.position))?;
        Some((rule_limit, self.rules.stats(rule_limit)?))
    }
}
