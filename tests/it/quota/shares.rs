//! Dividing a short limit on one replica.

use super::{Assigned::*, *};

#[test]
fn a_new_gateway_gets_a_share_at_once_and_shares_then_follow_demand() {
    let service = Service::with_rules(&a_second(100));
    let [mut busy, mut quiet] = [(); 2].map(|()| Gateway::connect(&service));
    assert_eq!(busy.begin(TENANT), Tokens(100.0, 100));
    assert_eq!(quiet.begin(TENANT), Tokens(50.0, 50));
    busy.expect(TENANT, Tokens(50.0, 50));
    assert_eq!(quiet.begin("tenant=b"), Tokens(100.0, 100));

    converge([&mut busy, &mut quiet], [250, 20], [76.0, 24.0]);
    converge([&mut busy, &mut quiet], [250, 250], [50.0, 50.0]);
    converge([&mut busy, &mut quiet], [10, 30], [38.0, 62.0]);
    converge([&mut busy, &mut quiet], [250, 0], [97.5, 2.5]);
    quiet.finish();
    busy.expect(TENANT, Tokens(100.0, 100));
}

#[test]
fn a_gateway_whose_stream_breaks_gives_its_share_back() {
    let service = Service::with_rules(&a_second(100));
    let [mut stays, mut goes] = [(); 2].map(|()| Gateway::connect(&service));
    stays.begin(TENANT);
    goes.begin(TENANT);
    stays.expect(TENANT, Tokens(50.0, 50));
    drop(goes);
    converge([&mut stays], [250], [100.0]);
    wait_until("one stream", || service.metrics().value("ratelimitd_quota_streams", &[]) == 1.0);
    assert_eq!(service.metrics().value("ratelimitd_quota_buckets", &[]), 1.0);
}

#[test]
fn many_gateways_each_get_an_equal_share() {
    let service = Service::with_rules(&a_second(100));
    let mut gateways: Vec<_> = (0..50).map(|_| Gateway::connect(&service)).collect();
    gateways.iter().for_each(|it| it.send("example", vec![gateway::usage(TENANT, 0, 1, 0)]));
    gateways.iter_mut().for_each(|it| it.expect(TENANT, Tokens(2.0, 2)));
}

#[test]
fn after_a_restart_gateways_keep_the_shares_that_they_had() {
    let service = Service::with_rules(&a_second(100));
    let [mut busy, mut quiet] = [(); 2].map(|()| Gateway::connect(&service));
    assert_eq!(quiet.report(TENANT, 5, 100, 0), Tokens(24.0, 24));
    assert_eq!(busy.report(TENANT, 5, 380, 870), Tokens(76.0, 76));
    quiet.finish();
    converge([&mut busy], [250], [100.0]);
}

#[test]
fn buckets_of_one_counter_share_it_and_each_keeps_to_its_tightest_limit() {
    let service = Service::with_rules(
        "
domain: example
descriptors:
  - key: team
    descriptors:
      - key: member
        rate_limits:
          - {name: team, count_by: [team], unit: second, requests_per_unit: 90}
          - {name: own, algorithm: token_bucket, unit: minute, requests_per_unit: 2400, burst: 35}
",
    );
    let mut gateway = Gateway::connect(&service);
    assert_eq!(gateway.begin("member=a,team=x"), Tokens(40.0, 35));
    assert_eq!(gateway.begin("member=b,team=x"), Tokens(40.0, 35));
    assert_eq!(gateway.begin("member=c,team=x"), Tokens(30.0, 30));
    gateway.expect("member=a,team=x", Tokens(30.0, 30));
}

#[test]
fn a_reload_is_pushed_without_a_report() {
    let service = Service::with_rules(&a_second(100));
    let mut gateway = Gateway::connect(&service);
    gateway.begin(TENANT);
    for (rules, expected) in
        [(a_second(101), Tokens(101.0, 101)), (a_second(0), Deny), (a_decade(5), Allow), (a_decade(0), Deny)]
    {
        write_file(&service.path(RULE_FILE), rules);
        gateway.expect(TENANT, expected);
    }
}

#[test]
fn an_idle_bucket_is_abandoned_and_its_share_returns() {
    let service = Service::with_rules(&a_second(100));
    let [mut busy, mut idle] = [(); 2].map(|()| Gateway::connect(&service));
    busy.begin(TENANT);
    idle.begin(TENANT);
    busy.expect(TENANT, Tokens(50.0, 50));
    assert!(matches!(idle.report(TENANT, 55, 0, 0), Tokens(..)));
    idle.report(TENANT, 5, 0, 0);
    idle.expect(TENANT, Abandon);
    busy.expect(TENANT, Tokens(100.0, 100));
    assert_eq!(service.metrics().value("ratelimitd_quota_buckets", &[]), 1.0);
}

/// Envoy drops up to a token at each change, and half of one on average.
#[test]
fn under_a_small_limit_chance_seldom_changes_a_share_and_a_surge_does_at_once() {
    const MINUTES: u64 = 15;
    let service = Service::with_rules(&per_tenant("unit: minute, requests_per_unit: 20"));
    let [mut busy, mut quiet] = [(); 2].map(|()| Gateway::connect(&service));
    busy.begin(TENANT);
    quiet.begin(TENANT);
    let mut random = fastrand::Rng::with_seed(3);
    let mut shares = Vec::new();
    for _ in 0..12 * MINUTES {
        // Six a minute, at random times.
        let requests = (0..50).filter(|_| random.u8(..100) == 0).count() as u64;
        quiet.report(TENANT, 5, requests.min(2), requests.saturating_sub(2));
        shares.push([busy.report(TENANT, 5, 1, 3), Tokens(quiet.rate(TENANT), 0)]);
    }
    shares.dedup();
    let lost_at_both = shares.len() as u64;
    assert!(lost_at_both <= 20 * MINUTES * 4 / 100, "{shares:?}");

    quiet.report(TENANT, 5, 2, 30);
    quiet.expect(TENANT, Tokens(10.0 / 60.0, 10));
}
