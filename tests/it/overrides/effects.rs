//! What overrides do to a call, on the library's clock.

use std::time::{Duration, SystemTime};

use ratelimitd::{Descriptor, Limiter, LimiterConfig, ManualClock, Override, Rules};
use serde_json::{Value, json};

use super::{RULES, block};

fn limiter() -> (Limiter, ManualClock) {
    let clock = ManualClock::new(SystemTime::UNIX_EPOCH);
    let config = LimiterConfig::default().clock(clock.clone());
    (Limiter::with_config(Rules::from_yaml(RULES).unwrap(), config), clock)
}

#[track_caller]
fn set(limiter: &Limiter, id: &str, mut body: Value) {
    body["domain"] = "saas".into();
    limiter.set_override(id, Override::from_json(&body.to_string()).unwrap()).unwrap();
}

fn descriptor(text: &str) -> Descriptor {
    Descriptor::new(text.split(',').map(|entry| entry.split_once('=').unwrap()))
}

/// The limit and what remains of it.
fn peek(limiter: &Limiter, text: &str) -> Option<(u64, u64)> {
    let verdict = limiter.check("saas", &[descriptor(text).with_hits(0)]);
    verdict.limit.zip(verdict.remaining)
}

fn admits(limiter: &Limiter, text: &str, hits: u64) -> bool {
    limiter.check("saas", &[descriptor(text).with_hits(hits)]).admitted
}

#[test]
fn a_caller_keeps_their_count_through_plans_and_numbers_that_end() {
    let (limiter, clock) = limiter();
    assert!(admits(&limiter, "customer=c1", 8));
    set(&limiter, "plan", json!({"match": "customer=c1", "plan": "pro"}));
    assert_eq!(peek(&limiter, "customer=c1"), Some((100, 92)));
    assert_eq!(peek(&limiter, "customer=c2"), Some((10, 10)));
    assert_eq!(peek(&limiter, "tier=a,customer=c1"), Some((5, 5)), "that rule has no such plan");

    let until = "1970-01-01T00:01:00Z";
    set(
        &limiter,
        "deal",
        json!({"match": "customer=c1", "limit": "daily", "requests_per_unit": 200, "until": until}),
    );
    assert_eq!(peek(&limiter, "customer=c1"), Some((200, 192)));
    clock.advance(Duration::from_secs(60));
    assert_eq!(peek(&limiter, "customer=c1"), Some((100, 92)));

    set(&limiter, "plan", json!({"match": "customer=c1", "plan": "internal"}));
    assert_eq!(peek(&limiter, "customer=c1"), None);
    assert_eq!([limiter.remove_override("plan"), limiter.remove_override("plan")], [true, false]);
    assert_eq!(peek(&limiter, "customer=c1"), Some((10, 2)));
}

#[test]
fn the_most_entries_win_and_then_the_last_written_for_each_field() {
    let (limiter, _) = limiter();
    let rate = || peek(&limiter, "tier=a,customer=c1").unwrap().0;
    set(&limiter, "both", json!({"match": "customer=c1, tier=a", "requests_per_unit": 1}));
    set(&limiter, "z", json!({"match": "tier=a", "requests_per_unit": 2}));
    set(&limiter, "a", json!({"match": "customer=c1", "limit": "tiered", "requests_per_unit": 3}));
    set(&limiter, "rule", json!({"rule": "tier,customer", "requests_per_unit": 4}));
    set(&limiter, "elsewhere", json!({"match": "customer=c1,tier=b", "requests_per_unit": 9}));
    for (id, wanted) in [("both", 1), ("a", 3), ("z", 2), ("rule", 4)] {
        assert_eq!(rate(), wanted);
        limiter.remove_override(id);
    }
    assert_eq!(rate(), 5);

    set(&limiter, "burst", json!({"rule": "ip", "burst": 7}));
    set(&limiter, "rate", json!({"match": "ip=x", "requests_per_unit": 2}));
    assert_eq!(peek(&limiter, "ip=x"), Some((2, 7)));
    set(&limiter, "rate", json!({"match": "ip=x", "requests_per_unit": 0}));
    assert!(!admits(&limiter, "ip=x", 1));
}

#[test]
fn a_block_beats_all_and_charges_nothing() {
    let (limiter, _) = limiter();
    set(&limiter, "block", block("key=k9"));
    set(&limiter, "off", json!({"match": "key=k9,a=b", "mode": "off"}));
    let call = ["customer=c1", "a=b,key=k9"].map(descriptor);
    let verdict = limiter.check("saas", &call);
    assert_eq!((verdict.admitted, verdict.blocked), (false, true));
    assert!(!limiter.check("saas", &["staff=x", "key=k9"].map(descriptor)).admitted);
    assert_eq!(peek(&limiter, "customer=c1"), Some((10, 10)));
    assert!(limiter.check("other", &call).admitted);

    set(&limiter, "block", json!({"limit": "tiered", "mode": "block"}));
    assert_eq!(
        ["tier=a,customer=c1", "customer=c1", "key=k9"].map(|it| admits(&limiter, it, 1)),
        [false, true, true]
    );
}

#[test]
fn a_network_matches_every_spelling_of_the_addresses_in_it() {
    let (limiter, _) = limiter();
    for network in ["10.1.2.3/16", "2001:db8::/32", "192.0.2.1", "2001:DB9::1"] {
        set(&limiter, network, block(&format!("from={network}")));
    }
    for blocked in
        ["10.1.255.1", "::ffff:10.1.0.1", "10.1.4.0/24", "2001:0db8::7", "192.0.2.1", "2001:db9:0::1"]
    {
        assert!(!admits(&limiter, &format!("from={blocked}"), 1), "{blocked}");
    }
    for free in
        ["from=10.2.0.1", "from=10.0.0.0/8", "from=192.0.2.10", "from=2001:db9::2", "from=", "to=10.1.0.1"]
    {
        assert!(admits(&limiter, free, 1), "{free}");
    }
}

#[test]
fn shadow_counts_and_off_does_not() {
    let (limiter, _) = limiter();
    set(&limiter, "shadow", json!({"rule": "customer", "mode": "shadow"}));
    set(&limiter, "off", json!({"match": "customer=c2", "mode": "off"}));
    for customer in ["customer=c1", "customer=c2"] {
        assert!(admits(&limiter, customer, 6) && admits(&limiter, customer, 6));
    }
    assert!(limiter.remove_override("shadow") && limiter.remove_override("off"));
    assert_eq!(["customer=c1", "customer=c2"].map(|it| peek(&limiter, it)), [Some((10, 0)), Some((10, 10))]);
}

#[test]
fn mistakes_in_plans_are_named() {
    let load = |plans: &str| {
        let own = "rate_limit: {name: n, unit: day, requests_per_unit: 1}";
        Rules::from_yaml(&format!("{{domain: d, descriptors: [{{key: k, {own}, plans: {plans}}}]}}"))
    };
    for (plans, cause) in [
        ("[pro]", "`plans` must be a map"),
        ("{pro: {unit: day}}", "`pro` must be a list"),
        ("{pro: }", "`pro` must be a list"),
        ("{'': []}", "cannot be named"),
        ("{pro: [{unit: dya}]}", "unknown unit"),
        ("{pro: [{unit: day}, {unit: day}]}", "one counter"),
    ] {
        let error = load(plans).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let apart = load("{pro: [{name: n, unit: hour, requests_per_unit: 1}]}").unwrap();
    assert!(apart.warnings()[0].contains("starts it afresh"));
    assert!(
        load("{pro: [{name: n, unit: day, requests_per_unit: 9}], none: []}").unwrap().warnings().is_empty()
    );
}

#[test]
fn only_max_in_flight_changes_a_concurrency_limit() {
    let rules =
        "{domain: saas, descriptors: [{key: job, rate_limit: {algorithm: concurrency, max_in_flight: 1}}]}";
    let limiter = Limiter::new(Rules::from_yaml(rules).unwrap());
    assert!(admits(&limiter, "job=a", 1));
    set(&limiter, "more", json!({"match": "job=a", "max_in_flight": 2, "requests_per_unit": 9}));
    assert_eq!([(); 2].map(|()| admits(&limiter, "job=a", 1)), [true, false]);
}
