//! Finds the rate-limit filters and their routes, wherever a file has them: in a bootstrap, a config dump, an xDS
//! file or the patches of an EnvoyFilter.

use super::node::Node;

/// The parts of a dump that no request uses.
const UNUSED_STATES: [&str; 2] = ["draining_state", "error_state"];

#[derive(Default)]
pub struct Layout<'a> {
    http_filters: Vec<(Filter<'a>, RouteSource<'a>)>,
    /// The settings of each filter that limits connections.
    pub network_filters: Vec<Node<'a>>,
    /// Route configurations, with their names.
    tables: Vec<(Option<&'a str>, Vec<Route<'a>>)>,
}

#[derive(Clone, Copy)]
pub struct Filter<'a> {
    pub name: &'a str,
    pub settings: Node<'a>,
    /// Whether it is off on routes that do not mention it.
    pub is_disabled: bool,
}

/// Where a filter's routes are.
#[derive(Clone, Copy)]
enum RouteSource<'a> {
    /// In this table, which its connection manager holds.
    Inline(usize),
    Named(&'a str),
    /// The filter stands alone, as in a patch, so any route may be its own.
    Anywhere,
}

/// A route with what is around it. A patch gives only one of the three.
#[derive(Clone, Copy, Default)]
pub struct Route<'a> {
    pub route: Option<Node<'a>>,
    pub virtual_host: Option<Node<'a>>,
    pub table: Option<Node<'a>>,
}

impl<'a> Layout<'a> {
    pub fn filters(&self) -> impl Iterator<Item = (Filter<'a>, Vec<Route<'a>>)> {
        self.http_filters.iter().map(|&(filter, source)| (filter, self.routes(source)))
    }

    /// An empty route stands for those that the files do not have.
    fn routes(&self, source: RouteSource<'a>) -> Vec<Route<'a>> {
        let mut routes = Vec::new();
        let mut is_found = false;
        for (index, (name, table)) in self.tables.iter().enumerate() {
            let is_own = match source {
                RouteSource::Inline(own) => index == own,
                RouteSource::Named(own) => *name == Some(own),
                RouteSource::Anywhere => true,
            };
            if is_own {
                is_found = true;
                routes.extend(table);
            }
        }
        if !is_found || matches!(source, RouteSource::Anywhere) {
            routes.push(Route::default());
        }
        routes
    }

    /// Takes in all that is at or below `node`.
    pub fn add(&mut self, node: Node<'a>) {
        if node.field("config_patches").is_some() {
            for patch in node.list("config_patches") {
                self.add_patch(patch);
            }
        } else if node.field("http_filters").is_some() {
            self.add_manager(node);
        } else if node.field("virtual_hosts").is_some() {
            self.add_table(node);
        } else if !self.add_filter(node, RouteSource::Anywhere) {
            let unused = UNUSED_STATES.map(|name| node.field(name).map(Node::id));
            let fields =
                node.pairs().map(|(_, child)| child).filter(|child| !unused.contains(&Some(child.id())));
            for child in fields.chain(node.items()) {
                self.add(child);
            }
        }
    }

    fn add_patch(&mut self, patch: Node<'a>) {
        let Some(value) = patch.field("patch").and_then(|patch| patch.field("value")) else { return };
        match patch.text("apply_to") {
            Some("HTTP_ROUTE") => {
                self.tables.push((None, vec![Route { route: Some(value), ..Route::default() }]))
            }
            Some("VIRTUAL_HOST") => self.tables.push((None, routes_of_host(value, None))),
            Some("ROUTE_CONFIGURATION") if value.field("virtual_hosts").is_none() => {
                self.tables.push((None, vec![Route { table: Some(value), ..Route::default() }]));
            }
            _ => self.add(value),
        }
    }

    fn add_manager(&mut self, manager: Node<'a>) {
        let named = manager.field("rds").and_then(|rds| rds.text("route_config_name"));
        let source = match manager.field("route_config") {
            Some(table) => RouteSource::Inline(self.add_table(table)),
            None => named.map_or(RouteSource::Anywhere, RouteSource::Named),
        };
        for filter in manager.list("http_filters") {
            self.add_filter(filter, source);
        }
    }

    /// Returns its index.
    fn add_table(&mut self, table: Node<'a>) -> usize {
        let hosts = table.list("virtual_hosts");
        let routes = hosts.into_iter().flat_map(|host| routes_of_host(host, Some(table))).collect();
        self.tables.push((table.text("name"), routes));
        self.tables.len() - 1
    }

    /// Returns whether it is a rate-limit filter.
    fn add_filter(&mut self, filter: Node<'a>, source: RouteSource<'a>) -> bool {
        let Some(config) = filter.field("typed_config").or_else(|| filter.field("config")) else {
            return false;
        };
        let name = filter.text("name").unwrap_or_default();
        let (type_name, settings) = config.unpacked();
        let kind = if type_name.is_empty() { name } else { type_name };
        let is_any = |names: &[&str]| names.iter().any(|name| kind.ends_with(name));
        if is_any(&["http.ratelimit.v3.RateLimit", "envoy.filters.http.ratelimit", "envoy.rate_limit"]) {
            self.http_filters
                .push((Filter { name, settings, is_disabled: filter.is_on("disabled") }, source));
        } else if is_any(&["network.ratelimit.v3.RateLimit", "envoy.filters.network.ratelimit"]) {
            self.network_filters.push(settings);
        } else {
            return false;
        }
        true
    }
}

/// Those on which Envoy calls: it does not for a redirect or a direct response.
fn routes_of_host<'a>(host: Node<'a>, table: Option<Node<'a>>) -> Vec<Route<'a>> {
    let around = Route { route: None, virtual_host: Some(host), table };
    let routes = host.list("routes");
    if routes.is_empty() {
        return vec![around];
    }
    let forwarding = routes.into_iter().filter(|route| route.field("route").is_some());
    forwarding.map(|route| Route { route: Some(route), ..around }).collect()
}
