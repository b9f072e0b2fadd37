//! A rule's plans: other limits, which an override can put in place of its own.

use super::{
    RuleLimit, RulePlan, limits,
    problem::{Fault, quoted},
    spec::PlanSpec,
};

pub fn check_name(spec: &PlanSpec) -> Result<(), Fault> {
    if spec.name.is_empty() || spec.name.contains(char::is_control) {
        let cause = format!("a plan cannot be named {}", quoted(&spec.name));
        return Err(spec.name.span.fault(cause, "give it a plain name, such as `pro`"));
    }
    Ok(())
}

/// A limit that looks the same as an earlier one, but on which a change of plan would start afresh.
pub fn count_that_is_lost(
    spec: &PlanSpec,
    plan: &RulePlan,
    own: &[RuleLimit],
    earlier: &[RulePlan],
) -> Option<Fault> {
    let others = || own.iter().chain(earlier.iter().flat_map(|plan| &plan.limits));
    let is_apart = |rule_limit: &&RuleLimit| {
        let namesakes = || others().filter(|other| other.name == rule_limit.name && other.limit.is_some());
        !rule_limit.name.is_empty()
            && rule_limit.limit.is_some()
            && namesakes().next().is_some()
            && !namesakes().any(|other| limits::share_a_counter(other, rule_limit))
    };
    let name = quoted(&plan.limits.iter().find(is_apart)?.name);
    let cause = format!("{name} has a counter of its own in this plan, so a change of plan starts it afresh");
    Some(spec.name.span.fault(cause, "give it the same algorithm, period and timezone in every plan"))
}
