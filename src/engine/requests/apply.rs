//! A domain's `requests`, and the one function that turns a request into descriptors.

use std::{collections::HashSet, fmt};

use bytes::BytesMut;

use super::{
    ALL_FIELDS, ALL_HEADERS, Action, Condition, Cost, Field, FieldId, HEADER_PREFIX, Route, Source,
    cost::FinalCost,
    index::RouteIndex,
    key,
    route::RoutedPath,
    routing::{Routing, stricter},
    sent::is_key,
    values::FieldValues,
};
use crate::engine::{
    descriptor::{Descriptor, LEASE_KEY, Piece, Stage, TemplateEntries},
    rules::{Domain, Rule},
};

/// Room for the keys and values of a usual request's descriptors, which share one allocation.
const USUAL_BYTES: usize = 192;

/// Of the descriptors that one domain makes of one request. A template can repeat a long field many times.
const MAX_BYTES: usize = 1 << 20;

/// A route with more combinations of patterns is not checked for an earlier one that hides it.
const MAX_PROBES: usize = 64;

#[derive(Debug)]
pub struct Requests {
    /// Those of every request.
    pub templates: Vec<RequestTemplate>,
    pub routes: Vec<Route>,
    /// Whether a limit is spared the requests that it refuses. `forward_auth`'s own list leaves that to the limit.
    has_known_costs: bool,
    /// By [`FieldId`].
    fields: Vec<Field>,
    /// The keys of the entries that the fields are read from.
    needed_keys: Vec<String>,
    field_list: String,
    index: RouteIndex,
    /// The first route to each domain that requests are handed on to.
    handing_routes: Vec<usize>,
}

/// A request's descriptors would take more than [`MAX_BYTES`].
#[derive(Clone, Copy, Debug)]
pub struct TooLarge;

#[derive(Debug)]
pub struct RequestTemplate {
    /// As it was written, and with its `unless`, `cost` and `estimate`.
    pub text: String,
    pub entries: TemplateEntries<FieldId>,
    /// The fields that must be absent.
    pub unless: Vec<FieldId>,
    pub cost: Option<Cost>,
    /// What a request is charged until its cost is known.
    pub estimate: Option<Cost>,
}

/// Why a template gives a request no descriptor.
pub enum LeftOut<'a> {
    Lacks(&'a Field),
    Has(&'a Field),
}

impl Requests {
    pub fn new(fields: Vec<Field>, templates: Vec<RequestTemplate>, routes: Vec<Route>) -> Self {
        let has_paths = routes.iter().any(|route| !route.paths.is_empty());
        let keys = fields.iter().map(Field::key).chain(has_paths.then_some(key::PATH));
        let mut needed_keys: Vec<_> = keys.map(str::to_owned).collect();
        needed_keys.sort_unstable();
        needed_keys.dedup();
        let index = RouteIndex::new(&routes);
        let mut targets = HashSet::new();
        let is_first =
            |route: &&Route| route.domain.as_ref().is_some_and(|name| targets.insert(name.clone()));
        let handing_routes = routes.iter().filter(is_first).map(|route| route.number).collect();
        let field_list = String::new();
        let requests = Self {
            templates,
            routes,
            has_known_costs: true,
            fields,
            needed_keys,
            field_list,
            index,
            handing_routes,
        };
        Self { field_list: requests.sent_fields().collect::<Vec<_>>().join(","), ..requests }
    }

    /// The list in `forward_auth`, which has no routes or costs.
    pub fn of_forward_auth(fields: Vec<Field>, templates: Vec<RequestTemplate>) -> Self {
        Self { has_known_costs: false, ..Self::new(fields, templates, Vec::new()) }
    }

    pub fn field(&self, id: FieldId) -> &Field {
        &self.fields[id.0]
    }

    /// All that templates and routes name, but for a route's `path`.
    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter()
    }

    /// The keys of the entries that the templates and routes read.
    pub fn needed_keys(&self) -> impl Iterator<Item = &str> {
        self.needed_keys.iter().map(String::as_str)
    }

    /// The keys that a gateway is to send: those that it always sends, and then the others that are needed.
    pub fn sent_fields(&self) -> impl Iterator<Item = &str> {
        key::ALWAYS_SENT.into_iter().chain(self.needed_keys().filter(|it| !key::ALWAYS_SENT.contains(it)))
    }

    /// The same with commas between them, as the value of a request's first entry.
    pub fn field_list(&self) -> &str {
        &self.field_list
    }

    /// Each domain that requests are handed on to, with the first route that does so.
    pub fn targets(&self) -> impl Iterator<Item = (&str, &Route)> {
        let routes = self.handing_routes.iter().map(|&number| &self.routes[number]);
        routes.filter_map(|route| Some((route.domain.as_deref()?, route)))
    }

    /// The domain's own, and then those of each route.
    pub fn all_templates(&self) -> impl Iterator<Item = &RequestTemplate> {
        self.templates.iter().chain(self.routes.iter().flat_map(|route| &route.templates))
    }

    /// The keys that are needed, and that the gateway of this request is not set up to send.
    pub fn fields_not_sent<'a>(&'a self, request: &Descriptor) -> impl Iterator<Item = &'a str> {
        let list = request.entries.first().map_or(&[][..], |entry| &entry.value);
        let has_all = list == self.field_list.as_bytes() || list == ALL_FIELDS.as_bytes();
        let is_listed = |key: &str| {
            let mut items = list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
            items.any(|item| {
                is_key(item, key) || item == ALL_HEADERS.as_bytes() && key.starts_with(HEADER_PREFIX)
            })
        };
        self.needed_keys().take_while(move |_| !has_all).filter(move |key| !is_listed(key))
    }

    /// Whether the gateway must say how each request ended.
    pub fn has_costs_from_response(&self) -> bool {
        self.fields.iter().any(|field| field.source() == Source::Response)
    }

    /// Adds a request's descriptors to `made`, and returns its routes. `hits_addend` is the call's, and `domain` has
    /// the rules. For a request that has ended, the descriptors are those that settle it.
    pub fn apply(
        &self,
        request: &Descriptor,
        hits_addend: u32,
        domain: Domain<'_>,
        made: &mut Vec<Descriptor>,
    ) -> Result<Routing<'_>, TooLarge> {
        debug_assert!(request.is_request());
        let values = FieldValues::new(&self.fields, request);
        let routing = self.routing_of(&values);
        if routing.action() != Action::Limit {
            return Ok(routing);
        }
        let has_ended = request.has_ended();
        let times = request.hits(hits_addend).unsigned_abs();
        let mut buffer = BytesMut::with_capacity(USUAL_BYTES);
        let mut room = MAX_BYTES;
        for (template, route) in
            routing.templates(&self.templates).filter(|(template, _)| values.left_out(template).is_none())
        {
            let entries = values.fill(template, &mut buffer, &mut room)?;
            let rule = || domain.find(&entries).map(|found| found.rule);
            // So that `/assets/..%2Flogin` is not free.
            if values.has_ambiguous_path(template) && rule().is_some_and(|rule| rule.exempt) {
                continue;
            }
            let cost = template.cost_on(route);
            let is_from_response = cost.is_some_and(Cost::is_from_response);
            let at_start = template.hits_at_start(route, &values, || smallest_capacity(rule()));
            let descriptor =
                Descriptor { entries, has_known_cost: self.has_known_costs, ..Descriptor::default() };
            if !has_ended {
                made.push(Descriptor {
                    hits_addend: at_start.map(|hits| hits.saturating_mul(times)).or(request.hits_addend),
                    is_negative_hits: request.is_negative_hits,
                    stage: if is_from_response { Stage::Estimate } else { Stage::Whole },
                    ..descriptor
                });
                continue;
            }
            let at_start = at_start.unwrap_or(1);
            let hits = match FinalCost::of(cost, &values, || at_start) {
                FinalCost::Known(hits) => Some(hits.saturating_mul(times)),
                FinalCost::Unknown => None,
            };
            if let Some(token) = values.request.get(LEASE_KEY) {
                made.push(Descriptor { hits_addend: hits, ..descriptor.clone().settling(token, 0) });
            }
            // One with nothing to report is sent too, since its rule may exempt the request or replace a limit.
            if self.has_costs_from_response() {
                let hits = if is_from_response { hits.unwrap_or(at_start.saturating_mul(times)) } else { 0 };
                made.push(Descriptor { stage: Stage::Report, ..descriptor.with_hits(hits) });
            }
        }
        Ok(routing)
    }

    /// The templates that give this request no descriptor, and why.
    pub fn left_out<'a>(&'a self, request: &Descriptor) -> Vec<(&'a RequestTemplate, LeftOut<'a>)> {
        let values = FieldValues::new(&self.fields, request);
        let routing = self.routing_of(&values);
        let templates = routing.templates(&self.templates).filter(|_| routing.action() == Action::Limit);
        templates.filter_map(|(template, _)| Some((template, values.left_out(template)?))).collect()
    }

    /// The first route that matches, for each way in which servers read the path.
    fn routing_of(&self, values: &FieldValues<'_, '_>) -> Routing<'_> {
        if self.routes.is_empty() {
            return Routing::default();
        }
        let Some(target) = values.request.target() else { return Routing::new(self.route_for(None, values)) };
        let as_sent = Some(target.path_as_sent).filter(|_| !target.is_ambiguous);
        let mut routing = Routing::new(self.route_for(Some(&RoutedPath::new(&target.path, as_sent)), values));
        for path in target.other_readings() {
            routing.add(self.route_for(Some(&RoutedPath::new(&path, None)), values));
        }
        routing
    }

    /// A body that cannot be read gets the strictest route that some body would.
    fn route_for(&self, path: Option<&RoutedPath<'_>>, values: &FieldValues<'_, '_>) -> Option<&Route> {
        let first = self.index.first(&self.routes, path, &|field| values.get(field));
        let route = first.map(|number| &self.routes[number]);
        if !values.has_unreadable_body {
            return route;
        }
        let may_be_met =
            |it: &Condition| values.is_unreadable(it.field) || it.is_met_by(values.get(it.field));
        let earlier = self.routes[..first.unwrap_or(self.routes.len())].iter();
        let possible =
            earlier.filter(|route| route.conditions.iter().all(may_be_met) && route.matches_path(path));
        possible.map(Some).fold(route, stricter)
    }

    /// An earlier route, if such routes take every request that this one matches.
    pub fn route_that_hides(&self, route: &Route) -> Option<&Route> {
        let sizes = route.conditions.iter().map(|condition| condition.patterns.len());
        let probes = sizes.fold(route.paths.len().max(1), usize::saturating_mul);
        if probes > MAX_PROBES {
            return None;
        }
        // A pattern that covers another's text, with its `*` as a plain byte, covers all that the other does.
        let first_for = |mut probe: usize| {
            let mut choose = |count: usize| {
                let choice = probe % count.max(1);
                probe /= count.max(1);
                choice
            };
            let path = route.paths.get(choose(route.paths.len()));
            let path = path.map(|pattern| RoutedPath::new(&pattern.spelt, Some(&pattern.spelt)));
            let values: Vec<_> = route
                .conditions
                .iter()
                .map(|it| (it.field, &*it.patterns[choose(it.patterns.len())]))
                .collect();
            let value_of = |field| values.iter().find(|(id, _)| *id == field).map(|(_, value)| *value);
            self.index.first(&self.routes, path.as_ref(), &value_of).filter(|&first| first < route.number)
        };
        let earlier: Vec<_> = (0..probes).map(first_for).collect::<Option<_>>()?;
        earlier.first().map(|&first| &self.routes[first])
    }
}

/// In any plan. A limit of 0 is left out, since grants or an override give it its size.
fn smallest_capacity(rule: Option<&Rule>) -> u64 {
    let limits = rule.into_iter().flat_map(Rule::all_limits).filter_map(|it| it.limit.as_ref());
    limits.map(|limit| limit.capacity).filter(|&capacity| capacity > 0).min().unwrap_or(u64::MAX)
}

impl RequestTemplate {
    /// Its own, or else the route's.
    pub fn cost_on<'a>(&'a self, route: Option<&'a Route>) -> Option<&'a Cost> {
        self.cost.as_ref().or_else(|| route?.cost.as_ref())
    }

    /// What a request is charged when it is admitted. `None` if nothing says.
    fn hits_at_start(
        &self,
        route: Option<&Route>,
        values: &FieldValues<'_, '_>,
        capacity: impl Fn() -> u64,
    ) -> Option<u64> {
        let estimate = || self.estimate.as_ref().map(|estimate| estimate.as_estimate(values, &capacity));
        match self.cost_on(route) {
            None => estimate(),
            Some(cost) if cost.is_from_response() => estimate().or(Some(1)),
            Some(cost) => cost.of_request(values, &capacity).or_else(|| route?.cost.as_ref()?.fixed()),
        }
    }

    /// Whether no request gets both, since one needs a field that the other rules out.
    pub fn excludes(&self, other: &Self) -> bool {
        self.fields().any(|field| other.unless.contains(&field))
            || other.fields().any(|field| self.unless.contains(&field))
    }

    /// Those in its values.
    pub fn fields(&self) -> impl Iterator<Item = FieldId> {
        self.entries.iter().flat_map(|(_, value)| value).filter_map(|piece| match piece {
            Piece::Field(field) => Some(*field),
            Piece::Text(_) => None,
        })
    }
}

impl fmt::Display for RequestTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
