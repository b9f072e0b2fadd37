use super::*;
use crate::engine::{
    decision::{Block, Expansion},
    descriptor::{Descriptor, Stage},
    rules::{Files, Options, RuleSet},
};

/// The key `k` has a `postpaid` limit of 100,000.
fn rules(requests: &str) -> RuleSet {
    let limit = "{unit: day, requests_per_unit: 100000, postpaid: true}";
    let file = format!("domain: d\nrequests: {requests}\ndescriptors: [{{key: k, rate_limit: {limit}}}]");
    Files::of(&[("rules.yaml", file)]).compile(Options::default()).unwrap_or_else(|it| panic!("{it}")).rules
}

/// What a POST with these `key=value` fields becomes.
fn made(rules: &RuleSet, fields: &str) -> (Action, Vec<Descriptor>) {
    let fields = fields.split_whitespace().map(|field| field.split_once('=').unwrap());
    let request = Descriptor::new([(REQUEST_KEY, "*")].into_iter().chain(fields).chain([("method", "POST")]));
    let expansion = Expansion::of(rules, Block::Requests, b"d", &[request], 0).unwrap();
    (expansion.action, expansion.descriptors)
}

#[track_caller]
fn assert_hits(template: &str, cases: &[(&str, i64)]) {
    let rules = rules(&format!("{{descriptors: [{{descriptor: k=v, {template}}}]}}"));
    for &(fields, hits) in cases {
        assert_eq!(made(&rules, fields).1[0].hits(0), hits, "{fields}");
    }
}

const MOST: i64 = crate::engine::algorithm::MAX_HITS as i64;

#[test]
fn a_known_cost_is_rounded_up_and_no_value_makes_it_free() {
    assert_hits(
        "cost: {body.n: 5, header.m: 0.1}",
        &[
            ("body.n=2 header.m=1", 11),
            ("body.n=2.0", 10),
            ("body.n=1e3", 5_000),
            ("header.m=30", 3),
            ("header.m=0.000001", 1),
            ("body.n=1e999", MOST),
            ("", 5),
            ("body.n=0", 5),
            ("body.n=-9 header.m=1", 5),
            ("body.n=NaN", 5),
            ("body.n=inf", 5),
            ("body.n=3 header.m=-150", 15),
            ("ratelimitd.unreadable=body header.m=10", 10_001),
        ],
    );
    assert_hits("cost: {query.n: 3}", &[("path=/?n=2", 6), ("path=/", 1), ("path=/?n=x", 3)]);
}

#[test]
fn an_estimate_that_is_not_given_is_assumed() {
    let cost = "cost: {response.body.n: 1}";
    assert_hits(
        &format!("{cost}, estimate: {{body.max: 2, header.content-length: 0.25}}"),
        &[
            ("body.max=100 header.content-length=41", 211),
            ("body.max=1", 2),
            ("header.content-length=40", 8_202),
            ("body.max=0", 8_192),
            ("body.max=-1", 8_192),
            ("body.max=0.5", 8_193),
            ("body.max=many", 8_192),
            ("body.max=1e300", MOST),
        ],
    );
    assert_hits(&format!("{cost}, estimate: {{body.max: 10}}"), &[("", 10_000)]);
    assert_hits(
        &format!("{cost}, estimate: {{body.max: 2, body.most: 2}}"),
        &[("body.max=1", 2), ("body.max=1 body.most=16_000", 8_194), ("body.max=1 body.most=-1", 8_194)],
    );
    assert_hits(&format!("{cost}, estimate: 0"), &[("", 1)]);
    assert_hits(cost, &[("", 1)]);
}

#[test]
fn an_ended_request_is_charged_its_cost_or_nothing_or_its_estimate() {
    let cost = "cost: {response.body.in: 2.5, response.header.Out: 10}";
    let rules = rules(&format!("{{descriptors: [{{descriptor: k=v, estimate: 500, {cost}}}]}}"));
    let left = "response.code_details=downstream_remote_disconnect";
    for (fields, settled) in [
        ("response.status=200 response.body.in=3 response.header.OUT=2", Some(28)),
        ("response.status=500 response.body.in=4", Some(10)),
        ("response.body.in=0 response.code_details=via_upstream", Some(0)),
        ("response.body.in=1e99", Some(MOST as u64)),
        ("response.status=400", Some(0)),
        ("response.status=503.0 response.body.in=-1", Some(0)),
        ("response.status=200", None),
        ("response.status=0", None),
        ("", None),
        ("response.status=200 response.body.in=-1", None),
        ("response.body.in=4 response.header.out=-1", None),
        ("response.body.in=400 response.header.out=x", Some(1_000)),
        (&format!("response.status=200 response.body.in=4 {left}"), None),
        (&format!("response.body.in=4 response.header.out=1 {left}"), Some(20)),
    ] {
        let (_, made) = made(&rules, &format!("{fields} ratelimitd.lease=t"));
        let [settlement, report, release] = &made[..] else { panic!("{made:?}") };
        assert_eq!(
            (settlement.lease_token(), settlement.hits_addend),
            (Some(&b"t"[..]), settled),
            "{fields}"
        );
        assert_eq!((report.stage, report.hits_addend), (Stage::Report, settled.or(Some(500))), "{fields}");
        assert_eq!((release.lease_token(), release.entries.len()), (Some(&b"t"[..]), 1));
    }
}

#[test]
fn a_body_that_cannot_be_read_gets_the_strictest_route_that_a_body_could() {
    let rules = rules(
        "{descriptors: 'k={body.user}', routes: [
            {path: /a, when: {body.model: small}, cost: 2}, {path: /a, when: {body.model: big}, cost: 9},
            {path: /d, when: {body.model: a}, descriptors: {descriptor: k=a, estimate: 7, cost: {response.body.a: 99}}},
            {path: /d, when: {body.model: b}, descriptors: {descriptor: k=b, estimate: 900, cost: {response.body.b: 1}}},
            {when: {body.model: free}, exempt: true}, {path: /b, when: {body.model: old}, refuse: true}]}",
    );
    let unreadable = |fields: &str| made(&rules, &format!("{fields} ratelimitd.unreadable=body"));
    for (path, hits) in [("path=/a", 9), ("path=/c", 1)] {
        let (_, made) = unreadable(path);
        assert_eq!((&made[0].entries[0].value[..], made[0].hits(0)), (&b"(unreadable)"[..], hits));
    }
    assert_eq!(unreadable("path=/d").1[1].hits(0), 900);
    assert_eq!(unreadable("path=/b").0, Action::Refuse);
    assert_eq!(unreadable("path=/b method=GET"), (Action::Limit, Vec::new()));
}
