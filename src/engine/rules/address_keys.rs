//! Counting IPv6 clients by network where a key is known to hold a client's address. One client has a whole /64,
//! and would otherwise have 2^64 counters.

use std::collections::HashSet;

use super::{Domain, Matcher, Rule, rule::RuleSettings, sharing::Shared, tree::Tree};
use crate::engine::{descriptor::Piece, requests::key};

const CLIENT_PREFIX: u8 = 64;

/// Gives each rule for such a key an `ipv6_prefix`, unless it has its own.
pub fn set_default_prefixes(tree: &mut Tree, shared: &mut Shared<RuleSettings>) {
    let filled = keys_filled_with_an_address(tree.as_domain());
    let holds_address = |rule: &Rule| rule.key == key::REMOTE_ADDRESS || filled.contains(rule.key.as_bytes());
    for rule in tree.rules_mut() {
        if rule.prefixes.ipv6.is_none()
            && holds_address(rule)
            && let Some(length) = default_prefix(&rule.matcher)
        {
            let mut settings = RuleSettings::clone(&rule.settings);
            settings.prefixes.ipv6 = Some(length);
            rule.settings = shared.share(settings);
        }
    }
}

/// Each key whose whole value, in one of the domain's templates, is an address.
fn keys_filled_with_an_address(domain: Domain<'_>) -> HashSet<Vec<u8>> {
    let of_forward_auth = domain.forward_auth().and_then(|it| it.requests.as_ref());
    let mut keys = HashSet::new();
    for requests in domain.requests().into_iter().chain(of_forward_auth) {
        for (key, value) in requests.all_templates().flat_map(|template| &template.entries) {
            if matches!(&value[..], [Piece::Field(id)] if requests.field(*id).is_address()) {
                keys.insert(key.to_vec());
            }
        }
    }
    keys
}

/// A rule for one address, or for a smaller network, must not share a counter with that one's neighbours.
fn default_prefix(matcher: &Matcher) -> Option<u8> {
    match matcher {
        Matcher::Exact(_) => None,
        Matcher::Cidr(list) => {
            let lengths = list.networks.iter().filter(|it| it.addr().is_ipv6()).map(|it| it.prefix_len());
            lengths.max().map(|longest| longest.max(CLIENT_PREFIX))
        }
        Matcher::Any | Matcher::Pattern(_) | Matcher::Regex(_) => Some(CLIENT_PREFIX),
    }
}
