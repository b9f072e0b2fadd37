//! The crate as another program uses it.

use std::{
    thread,
    time::{Duration, SystemTime},
};

use ratelimitd::{
    Descriptor, Limiter, LimiterConfig, ManualClock, Override, RedisConfig, RedisLimiter, Rules,
};
use tokio::runtime::Runtime;

use crate::{
    limits::lease_of,
    support::{
        TIMEOUT,
        grpc::{Code, request},
        redis::Redis,
        service::Service,
        temp_dir, wait_until, write_file,
    },
};

const RULES: &str = "
domain: shop
descriptors:
  - {key: user, rate_limit: {algorithm: sliding_window_log, unit: day, requests_per_unit: 100}}
  - {key: backend, rate_limit: {algorithm: leaky_bucket, unit: second, requests_per_unit: 4}}
  - {key: job, rate_limit: {algorithm: concurrency, max_in_flight: 2, lease: 1h}}
  - {key: pool, rate_limit: {algorithm: concurrency, max_in_flight: 10, lease: 1h}}
  - {key: team, rate_limit: {unit: year, timezone: UTC, requests_per_unit: 100, reserve: true}}
  - {key: trial, shadow_mode: true, rate_limit: {unit: day, requests_per_unit: 0}}
";

fn one(key: &str) -> [Descriptor; 1] {
    [Descriptor::new([(key, "ada")])]
}

fn peek(key: &str) -> [Descriptor; 1] {
    one(key).map(|it| it.with_hits(0))
}

#[test]
fn threads_together_get_exactly_the_limit() {
    let limiter = Limiter::new(Rules::from_yaml(RULES).unwrap());
    let press = || (0..60).filter(|_| limiter.check("shop", &one("user")).admitted).count();
    let admitted = thread::scope(|scope| [(); 4].map(|()| scope.spawn(press)).map(|it| it.join().unwrap()));
    assert_eq!(admitted.iter().sum::<usize>(), 100);
}

#[test]
fn a_verdict_has_the_figures_of_the_tightest_limit_on_the_given_clock() {
    let clock = ManualClock::new(SystemTime::UNIX_EPOCH);
    let limiter =
        Limiter::with_config(Rules::from_yaml(RULES).unwrap(), LimiterConfig::default().clock(clock.clone()));
    let [ada] = one("user");

    let verdict = limiter.check("shop", &[ada.clone().with_hits(98), one("backend")[0].clone()]);
    assert_eq!((verdict.admitted, verdict.limit, verdict.remaining), (true, Some(100), Some(2)));
    assert_eq!(limiter.check("shop", &one("backend")).delay, Duration::from_millis(250));

    clock.advance(Duration::from_secs(400));
    let refused = limiter.check("shop", &[ada.clone().with_hits(3)]);
    assert_eq!((refused.admitted, refused.reset), (false, Duration::from_secs(86_000)));
    assert_eq!(limiter.check("shop", &[ada.with_refund(11)]).remaining, Some(10));

    clock.advance(Duration::MAX);
    assert_eq!(limiter.check("shop", &one("user")).remaining, Some(99));
}

#[test]
fn what_reaches_no_limit_is_admitted_with_no_figures() {
    let limiter = Limiter::new(Rules::from_yaml(RULES).unwrap());
    for (domain, descriptors) in
        [("shop", &one("other")[..]), ("shop", &one("trial")), ("shop", &[]), ("", &one("user"))]
    {
        let verdict = limiter.check(domain, descriptors);
        assert_eq!((verdict.admitted, verdict.remaining), (true, None), "{domain} {descriptors:?}");
    }
}

#[test]
fn a_borrowed_call_gets_the_verdict_of_an_owned_one() {
    let rules = "
domain: shop
requests: {descriptors: ['user={header.x-user}']}
descriptors:
  - {key: user, rate_limit: {unit: day, requests_per_unit: 3}}
  - {key: user, value: staff, exempt: true}
  - {key: ip, ipv4_prefix: 24, rate_limit: {algorithm: leaky_bucket, unit: second, requests_per_unit: 4}}
  - key: a
    descriptors: [{key: b, descriptors: [{key: c, descriptors: [{key: d, descriptors: [{key: e,
      rate_limits: [{unit: day, requests_per_unit: 9}, {unit: hour, requests_per_unit: 2}]}]}]}]}]
";
    let [owned, borrowed] = [(); 2].map(|()| {
        let config = LimiterConfig::default().clock(ManualClock::new(SystemTime::UNIX_EPOCH));
        let limiter = Limiter::with_config(Rules::from_yaml(rules).unwrap(), config);
        for (user, change) in [("eve", r#""mode": "block""#), ("bo", r#""requests_per_unit": 50"#)] {
            let json = format!(r#"{{"domain": "shop", "match": "user={user}", {change}}}"#);
            limiter.set_override(user, Override::from_json(&json).unwrap()).unwrap();
        }
        limiter
    });
    let deep = |last| [("a", "1"), ("b", "2"), ("c", "3"), ("d", "4"), ("e", last)];
    let calls = [
        (&[("user", "ada")][..], Some(2)),
        (&[("user", "bo")], Some(49)),
        (&[("user", "eve")], None),
        (&[("user", "staff")], None),
        (&[("ip", "192.0.2.1")], Some(3)),
        (&[("ip", "::ffff:192.0.2.9")], Some(0)),
        (&deep("5"), Some(1)),
        (&deep("6"), Some(1)),
        (&[("ratelimitd.request", "*"), ("method", "GET"), ("path", "/"), ("header.x-user", "cy")], Some(2)),
        (&[("other", "")], None),
        (&[], None),
    ];
    for (entries, remaining_at_first) in calls {
        let verdicts = [1, 0, 2, 1, u64::MAX].map(|hits| {
            let expected = owned.check("shop", &[Descriptor::new(entries.iter().copied()).with_hits(hits)]);
            assert_eq!(borrowed.check_one("shop", entries, hits), expected, "{entries:?} at {hits}");
            expected
        });
        assert_eq!(verdicts[0].remaining, remaining_at_first, "{entries:?}");
    }
}

#[test]
fn a_borrowed_call_shares_its_counter_and_takes_and_frees_slots() {
    let limiter = Limiter::new(Rules::from_yaml(RULES).unwrap());
    let free = || limiter.check("shop", &peek("job")).remaining;
    let lease = limiter.check_one("shop", &[("job", "ada")], 1).lease.unwrap();
    assert_eq!(free(), Some(1));
    assert!(limiter.check_one("shop", &[("ratelimitd.lease", lease)], 1).admitted);
    assert_eq!(free(), Some(2));
}

#[test]
fn calls_free_the_counters_that_have_expired() {
    let clock = ManualClock::new(SystemTime::UNIX_EPOCH);
    let limiter =
        Limiter::with_config(Rules::from_yaml(RULES).unwrap(), LimiterConfig::default().clock(clock.clone()));
    let holds = |count: u32| format!("{limiter:?}").contains(&format!("counters: {count},"));
    assert!(limiter.check_one("shop", &[("backend", "db")], 1).admitted && holds(1));
    clock.advance(Duration::from_secs(5));
    let call = || limiter.check_one("shop", &[("other", "")], 1).admitted;
    assert!((0..20_000).any(|_| (0..100).all(|_| call()) && holds(0)));
}

#[test]
fn bad_rules_are_errors_that_name_their_place() {
    for text in ["domain: [", "domain: !<", "{descriptors: [{}]}", "\0"] {
        assert!(Rules::from_yaml(text).unwrap_err().to_string().contains("rules:1"), "{text:?}");
    }
    let folder = temp_dir();
    assert!(
        Rules::from_path(folder.path().join("absent")).unwrap_err().to_string().contains("no such rule file")
    );
    assert!(Rules::from_path(&folder).unwrap().warnings()[0].contains("nothing is limited"));
    write_file(&folder.path().join("shop.yaml"), RULES);
    assert!(Rules::from_path(&folder).unwrap().warnings().is_empty());
}

#[test]
fn a_lease_frees_all_its_slots_once_and_only_until_it_ends() {
    let clock = ManualClock::new(SystemTime::UNIX_EPOCH);
    let limiter =
        Limiter::with_config(Rules::from_yaml(RULES).unwrap(), LimiterConfig::default().clock(clock.clone()));
    let both = [one("job"), one("pool").map(|it| it.with_hits(3))].concat();
    let take = || limiter.check("shop", &both).lease;
    let free = || ["job", "pool"].map(|key| limiter.check("shop", &peek(key)).remaining.unwrap());

    let (first, second) = (take().unwrap(), take().unwrap());
    assert_eq!((take(), free()), (None, [0, 4]));
    assert_eq!(limiter.check("shop", &one("user")).lease, None);
    for not_a_token in ["", "1.", "nonsense", &first[..first.len() / 4]] {
        assert!(!limiter.release(not_a_token), "{not_a_token}");
    }
    assert_eq!([limiter.release(&first), limiter.release(&first)], [true, false]);
    assert_eq!(free(), [1, 7]);
    assert!(limiter.check("shop", &[Descriptor::new([("ratelimitd.lease", second)])]).admitted);
    assert_eq!(free(), [2, 10]);

    let ended = take().unwrap();
    clock.advance(Duration::from_secs(3_600));
    take().unwrap();
    assert_eq!((limiter.release(&ended), free()), (false, [1, 7]));
}

/// Both are connected. The limiter's tasks run only while the runtime is blocked on.
fn service_and_limiter(redis: &Redis) -> (Service, Runtime, RedisLimiter) {
    let service =
        Service::builder().rules(RULES).args(["--store", &redis.url(), "--redis-timeout", "60s"]).start();
    wait_until("Redis to be in use", || !service.logged("Redis is in use").is_empty());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (url, rules) = (redis.url(), Rules::from_yaml(RULES).unwrap());
    let connecting = RedisLimiter::connect_with_config(&url, rules, RedisConfig::default().timeout(TIMEOUT));
    let limiter = runtime.block_on(connecting).unwrap();
    run_until(&runtime, "the limiter to connect", || limiter.trouble().is_none());
    (service, runtime, limiter)
}

fn run_until(runtime: &Runtime, what: &str, holds: impl Fn() -> bool) {
    wait_until(what, || {
        runtime.block_on(async { tokio::time::sleep(Duration::from_millis(20)).await });
        holds()
    });
}

#[test]
fn a_redis_limiter_and_a_service_free_each_others_leases() {
    let redis = Redis::start();
    let (service, runtime, limiter) = service_and_limiter(&redis);
    let take = || runtime.block_on(limiter.check("shop", &one("job"))).lease;
    let release = |token: &str| runtime.block_on(limiter.release(token));
    let call = |descriptor: &str, hits| service.grpc().call(&request("shop", &[descriptor]).costing(hits));
    let free = || call("job=ada", 0).statuses[0].limit_remaining;

    let (ours, theirs) = (take().unwrap(), lease_of(&call("job=ada", 1)).unwrap());
    assert_eq!((take(), free()), (None, 0));
    assert_eq!([release("nonsense"), release(&theirs), release(&theirs)], [false, true, false]);
    assert_eq!(free(), 1);
    call(&format!("ratelimitd.lease={ours}"), 1);
    assert_eq!((release(&ours), free()), (false, 2));

    let descriptor = Descriptor::new([("ratelimitd.lease", take().unwrap())]);
    assert!(runtime.block_on(limiter.check("shop", &[descriptor])).admitted);
    assert_eq!(free(), 2);
}

#[test]
fn a_redis_limiter_and_a_service_settle_each_others_reservations() {
    let redis = Redis::start();
    let (service, runtime, limiter) = service_and_limiter(&redis);
    let [team] = one("team");
    let settle = |token: &str, cost| runtime.block_on(limiter.settle("shop", token, &[(team.clone(), cost)]));
    let call = |descriptor: &str, hits| service.grpc().call(&request("shop", &[descriptor]).costing(hits));

    let ours = runtime.block_on(limiter.check("shop", &[team.clone().with_hits(40)])).lease.unwrap();
    let theirs = lease_of(&call("team=ada", 40)).unwrap();
    call(&format!("team=ada,ratelimitd.lease={ours}"), 3);
    assert_eq!([settle(&ours, 0), settle(&theirs, 50), settle(&theirs, 0)], [false, true, false]);
    assert_eq!(call("team=ada", 0).statuses[0].limit_remaining, 47);
}

#[test]
fn a_redis_limiter_frees_a_lease_without_redis_and_tells_it_later() {
    let mut redis = Redis::start();
    let (_service, runtime, limiter) = service_and_limiter(&redis);
    let take = || runtime.block_on(limiter.check("shop", &one("job"))).lease;
    let (_kept, ended) = (take().unwrap(), take().unwrap());
    redis.cli(&["SAVE"]);
    redis.kill();

    assert_eq!(take(), None);
    assert!(runtime.block_on(limiter.release(&ended)));
    assert_eq!(runtime.block_on(limiter.check("shop", &peek("job"))).remaining, Some(1));

    redis.restart();
    let slots = || redis.cli(&["ZSCORE", "rl1:{shop,job=ada}:cc:0", "slots"]);
    assert_eq!(slots(), "-2");
    run_until(&runtime, "Redis to be told", || slots() == "-1");
}

#[test]
fn a_redis_limiter_shares_counters_with_a_service_and_goes_on_without_redis() {
    let mut redis = Redis::start();
    let (service, runtime, limiter) = service_and_limiter(&redis);
    let check = |hits| runtime.block_on(limiter.check("shop", &one("user").map(|it| it.with_hits(hits))));

    assert_eq!(service.grpc().call(&request("shop", &["user=ada"]).costing(60)).overall_code(), Code::Ok);
    let verdict = check(39);
    assert_eq!((verdict.remaining, verdict.degraded), (Some(1), false));
    assert_eq!(
        service.grpc().call(&request("shop", &["user=ada"]).costing(0)).statuses[0].limit_remaining,
        1
    );

    redis.kill();
    assert_eq!([check(1), check(1)].map(|it| (it.admitted, it.degraded)), [(true, true), (false, true)]);
}

#[test]
fn closing_writes_back_to_a_redis_that_has_just_returned_or_says_that_it_could_not() {
    for returns in [true, false] {
        let mut redis = Redis::start();
        let (service, runtime, limiter) = service_and_limiter(&redis);
        redis.kill();
        run_until(&runtime, "the outage to be noticed", || limiter.trouble().is_some());
        let verdict = runtime.block_on(limiter.check("shop", &one("user").map(|it| it.with_hits(30))));
        assert!(verdict.admitted && verdict.degraded);
        if returns {
            redis.restart();
        }

        assert_eq!(runtime.block_on(limiter.close()), returns);
        let peek = request("shop", &["user=ada"]).costing(0);
        let expected = if returns { 70 } else { 100 };
        wait_until("the count", || service.grpc().call(&peek).statuses[0].limit_remaining == expected);
    }
}

#[tokio::test]
async fn a_bad_url_is_an_error_that_hides_the_password() {
    let error =
        RedisLimiter::connect("redis://:hunter2@a,b", Rules::from_yaml(RULES).unwrap()).await.unwrap_err();
    assert!(
        error.to_string().contains("redis+cluster://") && !format!("{error} {error:?}").contains("hunter")
    );
}
