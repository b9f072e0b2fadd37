//! What becomes of the requests in a call that an operator names, in words.

use super::{Block, Expansion, Stop};
use crate::engine::{
    descriptor::{Descriptor, Request, notation},
    requests::{LeftOut, line_of},
    rules::{RequestView, RuleSet},
};

impl<'a> Expansion<'a> {
    /// As [`Self::in_place`], for a call that came by no particular way in. It also explains each request.
    pub fn explained(rules: &'a RuleSet, call: &mut Request) -> (Option<Self>, Vec<RequestView>) {
        let sent = call.descriptors.clone();
        let expansion = Self::in_place(rules, Block::Either, call);
        let mut views = Vec::new();
        for (request, part) in sent.iter().zip(expansion.iter().flat_map(|it| &it.parts)) {
            views.extend(part.stops.iter().enumerate().map(|(place, stop)| view(request, stop, place > 0)));
        }
        (expansion, views)
    }
}

fn view(
    request: &Descriptor,
    Stop { domain, requests, routing }: &Stop<'_>,
    is_handed_on: bool,
) -> RequestView {
    let route = routing.route;
    let others = routing.other_routes().map(|it| {
        format!("some servers read the path as route {} ({}): {}", it.name, it.location, it.effects())
    });
    let not_sent = requests.fields_not_sent(request).map(|key| format!("the gateway does not send {key}"));
    let left_out = requests.left_out(request).into_iter().map(|(template, cause)| match cause {
        LeftOut::Lacks(field) => format!("left out, since the request lacks {field}: {template}"),
        LeftOut::Has(field) => format!("left out, since the request has {field}: {template}"),
    });
    RequestView {
        request: line_of(request),
        domain: is_handed_on.then(|| notation::write_text(domain.as_bytes())),
        route: route.map(|route| route.name.clone()),
        summary: match route {
            Some(route) => format!("route {} ({}): {}", route.name, route.location, route.effects()),
            None => "no route".to_owned(),
        },
        notes: others.chain(not_sent).chain(left_out).collect(),
    }
}
