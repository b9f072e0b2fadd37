//! Which rules, plans and routes the tests of the rules reach.

use std::{collections::HashSet, ptr};

use crate::engine::{
    decision::{Expansion, Matches},
    requests::Route,
    rules::RuleSet,
};

#[derive(Default)]
pub struct Coverage {
    /// A rule's index, and the plan under which it was reached.
    limit_lists: HashSet<(usize, Option<String>)>,
    /// A route's domain and place.
    routes: HashSet<(String, usize)>,
}

/// Something that no test reaches.
pub struct Untested {
    /// `rule`, `plan` or `route`.
    pub kind: &'static str,
    pub name: String,
    pub location: String,
}

impl Coverage {
    /// Notes the rules of a call with this many descriptors, each under the plan that overrides give it.
    pub(super) fn add_rules(&mut self, matches: &Matches<'_>, descriptors: usize) {
        for place in 0..descriptors {
            let Some(rule) = matches.of_descriptor(place).rule() else { continue };
            let in_force =
                rule.limit_lists().find(|(_, limits)| ptr::eq(*limits, matches.rule_limits(place)));
            self.limit_lists.insert((rule.index, in_force.and_then(|(plan, _)| plan).map(str::to_owned)));
        }
    }

    pub(super) fn add_routes(&mut self, expansion: &Expansion<'_>) {
        for stop in expansion.stops() {
            self.routes.extend(stop.routing.routes().map(|route| (stop.domain.to_owned(), route.number)));
        }
    }

    /// The rules that limit or exempt, the plans that have limits, and the routes, where no test reaches them.
    pub fn untested(&self, rules: &RuleSet) -> Vec<Untested> {
        let mut untested = Vec::new();
        for rule in rules.rules() {
            for (plan, limits) in rule.limit_lists() {
                let has_effect = !limits.is_empty() || rule.exempt && plan.is_none();
                if has_effect && !self.limit_lists.contains(&(rule.index, plan.map(str::to_owned))) {
                    let (kind, name) = match plan {
                        Some(plan) => ("plan", format!("{plan} of the rule {}", rule.path)),
                        None => ("rule", rule.path.clone()),
                    };
                    untested.push(Untested { kind, name, location: rule.location.to_string() });
                }
            }
        }
        for domain in rules.domains() {
            let is_untested =
                |route: &&Route| !self.routes.contains(&(domain.name().to_owned(), route.number));
            for route in domain.requests().iter().flat_map(|it| &it.routes).filter(is_untested) {
                untested.push(Untested {
                    kind: "route",
                    name: route.name.clone(),
                    location: route.location.to_string(),
                });
            }
        }
        untested
    }
}
