//! What becomes of the requests in a call that an operator names, in words.

use super::{Block, Expansion};
use crate::engine::{
    descriptor::{Descriptor, Request},
    requests::{LeftOut, Requests, Route, line_of},
    rules::{RequestView, RuleSet},
};

impl<'a> Expansion<'a> {
    /// As [`Self::in_place`], for a call that came by no particular way in. It also explains each request.
    pub fn explained(rules: &'a RuleSet, call: &mut Request) -> (Option<Self>, Vec<RequestView>) {
        let sent = call.descriptors.clone();
        let expansion = Self::in_place(rules, Block::Either, call);
        let requests = rules.domain(&call.domain).and_then(|domain| Block::Either.of(domain));
        let mut views = Vec::new();
        if let Some((expansion, requests)) = expansion.as_ref().zip(requests) {
            for (request, part) in sent.iter().zip(&expansion.parts).filter(|(it, _)| it.is_request()) {
                views.push(view(requests, request, part.route));
            }
        }
        (expansion, views)
    }
}

fn view(requests: &Requests, request: &Descriptor, route: Option<&Route>) -> RequestView {
    let not_sent = requests.fields_not_sent(request).map(|key| format!("the gateway does not send {key}"));
    let left_out = requests.left_out(request).into_iter().map(|(template, cause)| match cause {
        LeftOut::Lacks(field) => format!("left out, since the request lacks {field}: {template}"),
        LeftOut::Has(field) => format!("left out, since the request has {field}: {template}"),
    });
    RequestView {
        request: line_of(request),
        route: route.map(|route| route.name.clone()),
        summary: match route {
            Some(route) => format!("route {} ({}): {}", route.name, route.location, route.effects()),
            None => "no route".to_owned(),
        },
        notes: not_sent.chain(left_out).collect(),
    }
}
