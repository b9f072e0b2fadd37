//! A call in three steps. [`Matches::plan`] turns its descriptors into checks, a store checks and charges them,
//! and a [`Decision`] reads the result. Only the store may wait.

mod active_rules;
mod anchors;
mod expansion;
mod explain;
mod explain_requests;
mod matching;
mod miss;
mod overridden;
mod results;
mod settlements;
#[cfg(test)]
mod tests;

pub use self::{
    active_rules::{ActiveDomain, ActiveRules},
    expansion::{Block, ExpandedPart, Expansion, Stop},
    explain::RuleInForce,
    matching::{Matched, Matches, Policy},
    miss::Miss,
    overridden::Overridden,
    results::{Decision, LimitResult},
    settlements::Settlements,
};
