//! The routes that apply to one request: one, unless servers read its path in several ways.

use std::iter;

use super::{Action, Cost, RequestTemplate, Route};

/// `None` stands for a reading that no route matches.
#[derive(Debug, Default)]
pub struct Routing<'a> {
    /// The strictest.
    pub route: Option<&'a Route>,
    /// Those of the other readings, whose descriptors and domains apply too.
    others: Vec<Option<&'a Route>>,
}

impl<'a> Routing<'a> {
    pub(super) fn new(route: Option<&'a Route>) -> Self {
        Self { route, others: Vec::new() }
    }

    /// Takes in the route of one more reading.
    pub(super) fn add(&mut self, route: Option<&'a Route>) {
        let number = |route: Option<&Route>| route.map(|it| it.number);
        if iter::once(&self.route).chain(&self.others).any(|&known| number(known) == number(route)) {
            return;
        }
        let strictest = stricter(self.route, route);
        self.others.push(if number(strictest) == number(route) { self.route } else { route });
        self.route = strictest;
        self.others
            .retain(|&other| action_of(other) == Action::Limit && action_of(strictest) == Action::Limit);
    }

    pub fn action(&self) -> Action {
        action_of(self.route)
    }

    pub fn other_routes(&self) -> impl Iterator<Item = &'a Route> {
        self.others.iter().flatten().copied()
    }

    /// The strictest comes first.
    pub fn routes(&self) -> impl Iterator<Item = &'a Route> {
        self.route.into_iter().chain(self.other_routes())
    }

    /// The domain's templates and those of the routes, each with the route that says what it costs. One that two
    /// routes share comes once.
    pub(super) fn templates(
        &self,
        of_domain: &'a [RequestTemplate],
    ) -> impl Iterator<Item = (&'a RequestTemplate, Option<&'a Route>)> {
        let cost = |route: Option<&Route>| route.and_then(|it| it.cost.as_ref()).map_or(1, Cost::rank);
        let dearest = self
            .others
            .iter()
            .fold(self.route, |most, &other| if cost(other) > cost(most) { other } else { most });
        let of_routes = self.routes().enumerate().flat_map(move |(place, route)| {
            let is_new = move |template: &&RequestTemplate| {
                let mut earlier = self.routes().take(place).flat_map(|it| &it.templates);
                !earlier.any(|it| it.entries == template.entries && it.unless == template.unless)
            };
            route.templates.iter().filter(is_new).map(move |template| (template, Some(route)))
        });
        of_domain.iter().map(move |template| (template, dearest)).chain(of_routes)
    }
}

fn action_of(route: Option<&Route>) -> Action {
    route.map_or(Action::Limit, |it| it.action)
}

/// Estimates count before costs, whose weights say little when they are on different fields. Of two routes that are
/// as strict, it gives the first.
pub(super) fn stricter<'a>(first: Option<&'a Route>, second: Option<&'a Route>) -> Option<&'a Route> {
    let strictness = |route: Option<&Route>| {
        let Some(route) = route else { return (Action::Limit, false, 1, 1) };
        let total = |cost_of: for<'r> fn(&'r RequestTemplate, &'r Route) -> Option<&'r Cost>| {
            let costs =
                route.templates.iter().map(|template| cost_of(template, route)).chain([route.cost.as_ref()]);
            costs.map(|cost| cost.map_or(1, Cost::rank)).fold(0, u64::saturating_add)
        };
        let at_start = total(|template, route| template.estimate.as_ref().or(template.cost_on(Some(route))));
        let at_end = total(|template, route| template.cost_on(Some(route)));
        (route.action, route.domain.is_some(), at_start, at_end)
    };
    if strictness(second) > strictness(first) { second } else { first }
}
