//! What can be wrong with routes that hand requests on, which only a whole set of domains shows.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Domain, Location, Problems, RuleSet, problem::quoted};
use crate::engine::requests::Route;

/// A route that leads nowhere, back to its own domain, or into another team's.
pub struct HandingFault<'a> {
    /// The domain that has the route.
    pub domain: &'a str,
    pub location: &'a Location,
    pub cause: String,
    pub remedy: String,
}

impl Problems {
    pub fn add_faults(&mut self, faults: &[HandingFault<'_>]) {
        for HandingFault { location, cause, remedy, .. } in faults {
            self.add_at(location, cause.clone(), remedy);
        }
    }

    /// Fails with these as errors, if there are any.
    pub fn refuse(faults: &[HandingFault<'_>]) -> Result<(), Self> {
        let mut errors = Self::errors();
        errors.add_faults(faults);
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }
}

impl RuleSet {
    /// One for each domain that lies on a circle.
    pub fn circles(&self) -> Vec<HandingFault<'_>> {
        self.domains().filter_map(|domain| self.circle_through(domain)).collect()
    }

    fn circle_through<'a>(&'a self, start: Domain<'a>) -> Option<HandingFault<'a>> {
        // Each domain that has been found, with the domain and the route that led to it.
        let mut reached_by: HashMap<&str, (&str, &Route)> = HashMap::new();
        let mut open = vec![start];
        while let Some(domain) = open.pop().filter(|_| !reached_by.contains_key(start.name())) {
            for (target, route) in targets_of(domain) {
                reached_by.entry(target).or_insert_with(|| {
                    open.extend(self.domain(target.as_bytes()));
                    (domain.name(), route)
                });
            }
        }
        let mut names = vec![quoted(start.name())];
        let mut step = reached_by.get(start.name())?;
        while step.0 != start.name() {
            names.push(quoted(step.0));
            step = &reached_by[step.0];
        }
        names.push(quoted(start.name()));
        names.reverse();
        Some(HandingFault {
            domain: start.name(),
            location: &step.1.location,
            cause: format!("routes lead in a circle: {}", names.join(" to ")),
            remedy: "remove `domain` from one of them".to_owned(),
        })
    }

    /// The routes by which a domain that is handed requests hands them on to one that its giver also leads to.
    pub fn detours(&self) -> Vec<HandingFault<'_>> {
        let mut faults = BTreeMap::new();
        for giver in self.domains().filter(|giver| targets_of(*giver).nth(1).is_some()) {
            let direct: HashSet<_> = targets_of(giver).map(|(target, _)| target).collect();
            let mut seen = direct.clone();
            seen.insert(giver.name());
            let mut open: Vec<_> = direct.iter().filter_map(|name| self.domain(name.as_bytes())).collect();
            while let Some(domain) = open.pop() {
                for (target, route) in targets_of(domain) {
                    if seen.insert(target) {
                        open.extend(self.domain(target.as_bytes()));
                    } else if direct.contains(target) {
                        faults.entry((domain.name(), target)).or_insert_with(|| HandingFault {
                            domain: domain.name(),
                            location: &route.location,
                            cause: format!(
                                "by this route {} spends the limits of {}, which gets its own requests from {}",
                                quoted(domain.name()),
                                quoted(target),
                                quoted(giver.name())
                            ),
                            remedy: "remove `domain` from it, unless both teams want that".to_owned(),
                        });
                    }
                }
            }
        }
        faults.into_values().collect()
    }

    /// The routes to a domain that is not defined, or that has no `requests`.
    pub fn missing_targets(&self) -> Vec<HandingFault<'_>> {
        let mut faults = Vec::new();
        for domain in self.domains() {
            for (target, route) in targets_of(domain) {
                let (lack, remedy) = match self.domain(target.as_bytes()) {
                    Some(found) if found.requests().is_some() => continue,
                    Some(_) => ("has no `requests`", "add `requests` to that domain".to_owned()),
                    None => ("is not defined", "correct the name, or add the file of that domain".to_owned()),
                };
                let cause =
                    format!("this route hands requests on to the domain {}, which {lack}", quoted(target));
                faults.push(HandingFault { domain: domain.name(), location: &route.location, cause, remedy });
            }
        }
        faults
    }
}

pub(super) fn targets_of(domain: Domain<'_>) -> impl Iterator<Item = (&str, &Route)> {
    domain.requests().into_iter().flat_map(|requests| requests.targets())
}
