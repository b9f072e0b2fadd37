//! The calls that a gateway makes: which of its lists of descriptors Envoy takes on each route.

use std::{collections::HashSet, time::Duration};

use super::{
    actions::{SentDescriptor, SentEntry},
    layout::{Filter, Layout, Route},
    node::Node,
};
use crate::engine::rules::Problems;

const DEFAULT_TIMEOUT: Duration = Duration::from_millis(20);
const DEFAULT_NAMESPACE: &str = "envoy.filters.http.ratelimit";

/// What one filter sends on one route, and on every other with the same lists.
pub struct GatewayCall<'a> {
    /// The filter's settings.
    pub filter: Node<'a>,
    /// The settings that name the domain: the filter's, or a route's.
    pub domain_owner: Node<'a>,
    /// The route's path or name, if the descriptors are the route's own.
    pub route: Option<&'a str>,
    pub descriptors: Vec<SentDescriptor<'a>>,
}

/// A list item, and whether Envoy reads its cost.
type Item<'a> = (Node<'a>, bool);

impl<'a> GatewayCall<'a> {
    pub fn domain(&self) -> &'a str {
        self.domain_owner.text("domain").unwrap_or_default()
    }

    /// `None` if Envoy waits for ever.
    pub fn timeout(&self) -> Option<Duration> {
        Some(self.filter.duration("timeout").unwrap_or(DEFAULT_TIMEOUT)).filter(|timeout| !timeout.is_zero())
    }

    /// The descriptor that says how a request has ended.
    pub fn end_of_request(&self) -> Option<&SentDescriptor<'a>> {
        self.descriptors.iter().find(|it| it.is_sent_at_end() && it.field_list().is_some())
    }

    /// The descriptors that send the token of this filter's answer back when the request has ended.
    pub fn token_carriers(&self) -> impl Iterator<Item = &SentDescriptor<'a>> {
        let reads_token = move |entry: &SentEntry<'_>| {
            entry.metadata_namespace().is_none_or(|it| it == self.metadata_namespace())
        };
        self.descriptors.iter().filter(move |it| it.is_sent_at_end() && it.release().is_some_and(reads_token))
    }

    /// Where Envoy keeps what the service has answered.
    pub fn metadata_namespace(&self) -> &'a str {
        self.filter.text("metadata_namespace").unwrap_or(DEFAULT_NAMESPACE)
    }
}

/// A filter that sends nothing on any route gives one call with no descriptors.
pub fn calls<'a>(layout: &Layout<'a>, warnings: &mut Problems) -> Vec<GatewayCall<'a>> {
    let mut calls = Vec::new();
    for (filter, routes) in layout.filters() {
        let first = calls.len();
        let mut seen = HashSet::new();
        for route in routes.into_iter().filter(|route| is_enabled(filter, route)) {
            let per_route = per_route_settings(filter, &route);
            let domain_owner = per_route.filter(|it| it.text("domain").is_some()).unwrap_or(filter.settings);
            let items = items(filter, &route, per_route);
            let ids: Vec<_> = items.iter().map(|(item, _)| item.id()).collect();
            if !items.is_empty() && seen.insert((domain_owner.text("domain"), ids)) {
                let route = route.route.filter(|route| has_own_list(filter, *route)).and_then(route_name);
                let descriptors = descriptors(items, warnings);
                calls.push(GatewayCall { filter: filter.settings, domain_owner, route, descriptors });
            }
        }
        if calls.len() == first {
            calls.push(on_every_route(filter.settings, Vec::new()));
        }
    }
    for &filter in &layout.network_filters {
        let descriptors = filter.list("descriptors").into_iter().map(SentDescriptor::of_connection);
        calls.push(on_every_route(filter, descriptors.collect()));
    }
    calls
}

fn on_every_route<'a>(filter: Node<'a>, descriptors: Vec<SentDescriptor<'a>>) -> GatewayCall<'a> {
    GatewayCall { filter, domain_owner: filter, route: None, descriptors }
}

fn descriptors<'a>(items: Vec<Item<'a>>, warnings: &mut Problems) -> Vec<SentDescriptor<'a>> {
    let mut descriptors = Vec::new();
    for (item, may_have_cost) in items {
        match SentDescriptor::of_item(item, may_have_cost) {
            Ok(descriptor) => descriptors.push(descriptor),
            Err(action) => {
                let cause = "this is no action that ratelimitd knows, so its descriptor is not checked";
                let remedy = "see whether `envoy --mode validate` accepts it";
                warnings.add(action.source, action.fault(cause, remedy));
            }
        }
    }
    descriptors
}

/// The filter's entry in the `typed_per_filter_config` of a route, a virtual host or a route configuration.
fn entry_for<'a>(filter: Filter<'a>, scope: Node<'a>) -> Option<Node<'a>> {
    let mut entries = scope.field("typed_per_filter_config")?.pairs();
    entries.find(|(name, _)| *name == filter.name).map(|(_, entry)| entry.unpacked().1)
}

/// Those entries around a route, the most specific first.
fn entries_for<'a>(filter: Filter<'a>, route: &Route<'a>) -> impl Iterator<Item = Node<'a>> {
    let scopes = [route.route, route.virtual_host, route.table];
    scopes.into_iter().flatten().filter_map(move |scope| entry_for(filter, scope))
}

fn is_enabled<'a>(filter: Filter<'a>, route: &Route<'a>) -> bool {
    !entries_for(filter, route).next().map_or(filter.is_disabled, |entry| entry.is_on("disabled"))
}

/// The `RateLimitPerRoute` that applies, which may be wrapped in a `FilterConfig`.
fn per_route_settings<'a>(filter: Filter<'a>, route: &Route<'a>) -> Option<Node<'a>> {
    let entry = entries_for(filter, route).find(|entry| !entry.is_on("disabled"))?;
    Some(entry.field("config").map_or(entry, |config| config.unpacked().1))
}

/// The first list that there is: the per-route settings', the filter's, or the route's and virtual host's.
fn items<'a>(filter: Filter<'a>, route: &Route<'a>, per_route: Option<Node<'a>>) -> Vec<Item<'a>> {
    let list = |owner: Option<Node<'a>>| owner.map(|owner| owner.list("rate_limits")).unwrap_or_default();
    for owner in [per_route, Some(filter.settings)] {
        let items = list(owner);
        if !items.is_empty() {
            return items.into_iter().map(|item| (item, true)).collect();
        }
    }
    let action = route.route.and_then(|route| route.field("route"));
    let mut items = list(action);
    let takes_hosts_list = match per_route.and_then(|settings| settings.text("vh_rate_limits")) {
        _ if action.is_some_and(|action| action.is_on("include_vh_rate_limits")) => true,
        Some("INCLUDE" | "1") => true,
        Some("IGNORE" | "2") => false,
        _ => items.is_empty(),
    };
    if takes_hosts_list {
        items.extend(list(route.virtual_host));
    }
    let stage = |node: Node<'a>| node.number("stage").unwrap_or(0);
    items
        .into_iter()
        .filter(|item| stage(*item) == stage(filter.settings))
        .map(|item| (item, false))
        .collect()
}

fn has_own_list<'a>(filter: Filter<'a>, route: Node<'a>) -> bool {
    entry_for(filter, route).is_some()
        || route.field("route").is_some_and(|it| it.field("rate_limits").is_some())
}

fn route_name(route: Node<'_>) -> Option<&str> {
    let by_path = route.field("match").and_then(|condition| {
        let path =
            ["path", "path_separated_prefix", "prefix"].into_iter().find_map(|kind| condition.text(kind));
        path.or_else(|| condition.field("safe_regex")?.text("regex"))
    });
    by_path.or_else(|| route.text("name"))
}
