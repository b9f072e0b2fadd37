//! The routes that a token may use if it is confined to domains. Any other is closed to it, so a new route shows
//! nothing to such a token until it has a line here.

use http::{Method, StatusCode, Uri};

use crate::{
    engine::{
        confinement::Confinement,
        decision::Expansion,
        descriptor::{Request, notation},
        rules::RuleSet,
    },
    server::{status::fleet::Heartbeat, transport::error::HttpError},
};

/// How a route keeps a token to its domains.
#[derive(Clone, Copy)]
enum Means {
    /// Its handler leaves out, or refuses, all that the token's `confinement` does not allow.
    Handler,
    /// It serves only the domain in its `domain` parameter, which is checked here.
    DomainParameter,
}

/// A path that ends in `/` stands for all that start with it.
const OPEN: &[(Method, &str, Means)] = &[
    (Method::GET, "/api/status", Means::Handler),
    (Method::GET, "/api/replicas", Means::Handler),
    (Method::GET, "/api/rules", Means::Handler),
    (Method::GET, "/api/refused", Means::Handler),
    (Method::GET, "/api/unmatched", Means::Handler),
    (Method::GET, "/api/changes", Means::Handler),
    (Method::GET, "/api/explain", Means::Handler),
    (Method::POST, "/api/reset", Means::Handler),
    (Method::GET, "/api/usage", Means::DomainParameter),
    (Method::GET, "/api/overrides", Means::Handler),
    (Method::POST, "/api/overrides", Means::Handler),
    (Method::GET, "/api/overrides/", Means::Handler),
    (Method::PUT, "/api/overrides/", Means::Handler),
    (Method::DELETE, "/api/overrides/", Means::Handler),
    (Method::GET, "/api/override-writes", Means::Handler),
    (Method::GET, "/api/overflow", Means::Handler),
    (Method::GET, "/api/queue", Means::Handler),
    (Method::POST, "/api/queue/cancel", Means::Handler),
    (Method::GET, "/api/dead-letters", Means::Handler),
    (Method::POST, "/api/dead-letters/retry", Means::Handler),
    (Method::POST, "/api/dead-letters/clear", Means::Handler),
];

pub fn check_route(confinement: &Confinement, method: &Method, uri: &Uri) -> Result<(), HttpError> {
    if !confinement.is_confined() {
        return Ok(());
    }
    let method = if method == Method::HEAD { &Method::GET } else { method };
    let has_path = |path: &str| uri.path() == path || path.ends_with('/') && uri.path().starts_with(path);
    match OPEN.iter().find(|(open, path, _)| open == method && has_path(path)) {
        None => Err(HttpError::new(
            StatusCode::FORBIDDEN,
            "this route is closed to a token that is confined to domains",
        )),
        Some((.., Means::Handler)) => Ok(()),
        Some((.., Means::DomainParameter)) => {
            let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
            let domains: Vec<_> = query.filter(|(name, _)| name == "domain").collect();
            match &domains[..] {
                [(_, domain)] => check_domain(confinement, domain.as_bytes()),
                _ => Err(HttpError::bad_request("name one `domain`")),
            }
        }
    }
}

pub fn check_domain(confinement: &Confinement, domain: impl AsRef<[u8]>) -> Result<(), HttpError> {
    if confinement.allows(domain) {
        Ok(())
    } else {
        Err(HttpError::new(StatusCode::FORBIDDEN, refusal(confinement)))
    }
}

/// For a call whose rules and counters are to be shown or reset.
pub fn check_call(confinement: &Confinement, rules: &RuleSet, call: &Request) -> Result<(), HttpError> {
    if !confinement.is_confined() {
        return Ok(());
    }
    check_domain(confinement, &call.domain)?;
    // Its explanation would list the domains that there are.
    if rules.domain(&call.domain).is_none() {
        let domain = notation::write_short_text(&call.domain);
        return Err(HttpError::bad_request(format!("the rules have no domain `{domain}`")));
    }
    // A team writes its own routes, so it could lead one to any domain.
    let mut expanded = call.clone();
    let (expansion, _) = Expansion::explained(rules, &mut expanded);
    let stops = expansion.iter().flat_map(Expansion::stops).map(|stop| stop.domain.as_bytes());
    let mut reached = stops.chain(expanded.descriptors.iter().map(|it| it.domain(&call.domain)));
    if !reached.all(|domain| confinement.allows(domain)) {
        let cause = format!("a route hands this request on to another domain, and {}", refusal(confinement));
        return Err(HttpError::new(StatusCode::FORBIDDEN, cause));
    }
    Ok(())
}

/// Leaves only the allowed domains in a replica's heartbeat. It counts no rules by domain, so ours stand in.
pub fn heartbeat(confinement: &Confinement, rules: &RuleSet, heartbeat: &mut Heartbeat) {
    if !confinement.is_confined() {
        return;
    }
    let allowed = rules.domains().filter(|domain| confinement.allows(domain.name()));
    heartbeat.rules = allowed.map(|domain| domain.rules().len()).sum();
    let is_about_all = heartbeat.broken_domains.is_empty();
    heartbeat.broken_domains.retain(|domain| confinement.allows(domain));
    heartbeat.reload_failed &= is_about_all || !heartbeat.broken_domains.is_empty();
}

/// It is the same whether or not the other domain exists.
pub fn refusal(confinement: &Confinement) -> String {
    format!("this token is confined to {}", confinement.domains().unwrap_or_default().join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_or_a_method_that_is_not_listed_is_closed() {
        let is_open = |confinement: &Confinement, method: &str, target: &str| {
            check_route(confinement, &method.parse().unwrap(), &target.parse().unwrap()).is_ok()
        };
        let search = Confinement::to(["search"]);
        for (method, target) in [
            ("GET", "/api/added-later"),
            ("GET", "/api/rules/added-later"),
            ("POST", "/api/rules"),
            ("PATCH", "/api/overrides/a"),
            ("GET", "/rlconfig"),
            ("GET", "/api/usage"),
            ("GET", "/api/usage?domain=payments"),
            ("GET", "/api/usage?domain=search&%64omain=payments"),
        ] {
            assert!(!is_open(&search, method, target), "{method} {target}");
            assert!(is_open(&Confinement::default(), method, target), "{method} {target}");
        }
        assert!(is_open(&search, "HEAD", "/api/usage?domain=%73earch"));
    }
}
