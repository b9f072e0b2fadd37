//! Too much, and bad input.

use tonic::Code;

use super::{Assigned::*, gateway::usage, *};

fn overflows(service: &Service, kind: &str) -> f64 {
    service.metrics().value("ratelimitd_quota_overflows_total", &[("kind", kind)])
}

#[test]
fn past_the_bound_a_bucket_that_needs_a_share_is_denied_until_there_is_room() {
    let service = Service::builder().rules(&a_second(100)).args(["--max-quota-buckets", "2"]).start();
    let mut gateway = Gateway::connect(&service);
    assert_eq!([gateway.begin("tenant=a"), gateway.begin("tenant=b")], [Tokens(100.0, 100); 2]);
    assert_eq!(gateway.begin("tenant=c"), Deny);
    assert_eq!(gateway.report("tenant=c", 5, 0, 0), Abandon);
    assert_eq!(overflows(&service, "bucket"), 2.0);
    assert_eq!(gateway.report("tenant=a", 60, 0, 0), Abandon);
    assert!(matches!(gateway.report("tenant=c", 5, 0, 9), Tokens(..)));
}

#[test]
fn a_flood_of_one_rules_buckets_denies_no_caller_of_another() {
    let rules = a_second(100) + "  - {key: user, rate_limit: {unit: second, requests_per_unit: 7}}\n";
    for bound in [["--max-quota-buckets", "100"], ["--max-memory", "32MiB"]] {
        let service = Service::builder().rules(&rules).args(bound).start();
        let mut gateway = Gateway::connect(&service);
        let flood = (0..1_500).map(|number| usage(format!("tenant={number:03000}"), 0, 1, 0));
        gateway.send("example", flood.collect());
        assert_eq!(gateway.begin(&format!("tenant={:03000}", 9_999)), Deny, "{bound:?}");
        assert_eq!(gateway.begin("user=ann"), Tokens(7.0, 7), "{bound:?}");
    }
}

#[test]
fn an_id_that_is_too_long_is_abandoned_at_its_first_report() {
    let service = Service::with_rules(&a_second(100));
    let mut gateway = Gateway::connect(&service);
    let [long, too_long] = [4_000, 5_000].map(|bytes| format!("tenant={}", "x".repeat(bytes)));
    assert_eq!([gateway.begin(&long), gateway.begin(&too_long)], [Tokens(100.0, 100), Abandon]);
    assert_eq!(overflows(&service, "bucket"), 1.0);
}

#[test]
fn no_report_is_refused_for_its_size() {
    let service = Service::with_rules(&a_second(100));
    let mut gateway = Gateway::connect(&service);
    let long: Vec<_> = (0..300).map(|number| format!("tenant={number:060000}")).collect();
    let mut usages = vec![Default::default(); 140_000];
    usages.push(usage(format!("tenant={}", "x".repeat(17 << 20)), 5, 1, 0));
    usages.extend(long.iter().map(|bucket| usage(bucket, 5, 1, 0)));
    usages.push(usage(TENANT, 0, 1, 0));
    gateway.send("example", usages);
    gateway.expect(TENANT, Tokens(100.0, 100));
    long.iter().for_each(|bucket| gateway.expect(bucket, Abandon));
}

#[test]
fn one_stream_too_many_is_refused() {
    let service = Service::builder().rules(&a_second(100)).args(["--max-connections", "4"]).start();
    let channel = Gateway::channel(&service);
    let mut open: Vec<_> = (0..4).map(|_| Gateway::open(channel.clone()).unwrap()).collect();
    assert_eq!(Gateway::open(channel.clone()).err().unwrap().code(), Code::ResourceExhausted);
    assert_eq!(overflows(&service, "stream"), 1.0);
    open.pop().unwrap().finish();
    wait_until("room for a stream", || Gateway::open(channel.clone()).is_ok());
}

#[test]
fn a_bad_report_ends_only_its_own_stream_with_the_cause() {
    let service = Service::with_rules(&a_second(100));
    let mut good = Gateway::connect(&service);
    let bad = Gateway::connect(&service);
    bad.send("", vec![usage(TENANT, 0, 1, 0)]);
    let status = bad.failure();
    assert!(
        status.code() == Code::InvalidArgument && status.message().contains("needs a domain"),
        "{status:?}"
    );
    good.begin(TENANT);
    good.send("", vec![usage("tenant=b", 0, 1, 0)]);
    good.expect("tenant=b", Tokens(100.0, 100));
    good.send("other", Vec::new());
    assert_eq!(good.failure().code(), Code::InvalidArgument);
}

#[test]
fn odd_buckets_and_figures_do_not_disturb_the_others() {
    let rules =
        a_second(100) + "  - {key: big, rate_limit: {unit: second, requests_per_unit: 1000000000000}}\n";
    let service = Service::with_rules(&rules);
    let mut gateway = Gateway::connect(&service);
    let extreme = |bucket| [usage(bucket, i64::MAX, u64::MAX, u64::MAX), usage(bucket, -5, u64::MAX, 0)];
    let odd = [Default::default(), usage(b"tenant=\xff", 0, 1, 0), usage(TENANT, 0, 1, 0)];
    gateway.send("example", [&extreme("tenant=b")[..], &extreme("big=1"), &odd].concat());
    gateway.expect(TENANT, Tokens(100.0, 100));
    for bucket in ["tenant=b", "big=1"] {
        gateway.wait_for(bucket, |assigned| matches!(assigned, Tokens(..)));
    }
    assert_eq!(overflows(&service, "bucket"), 1.0);
}

#[test]
fn a_large_report_is_answered_whole() {
    let service = Service::with_rules(&a_second(100));
    let mut gateway = Gateway::connect(&service);
    let buckets: Vec<_> = (0..3_000).map(|number| format!("tenant={number:0200}")).collect();
    gateway.send("example", buckets.iter().map(|bucket| usage(bucket, 0, 1, 0)).collect());
    buckets.iter().for_each(|bucket| gateway.expect(bucket, Tokens(100.0, 100)));
}

#[test]
fn a_stream_keeps_its_connection_from_being_closed_as_idle() {
    let service = Service::builder().rules(&a_second(100)).args(["--idle-timeout", "1s"]).start();
    let mut gateway = Gateway::connect(&service);
    gateway.begin(TENANT);
    // Each of these is closed after at least a second, and a closing connection lasts two.
    for _ in 0..5 {
        let mut idle = std::net::TcpStream::connect(service.address("grpc")).unwrap();
        let _ = std::io::copy(&mut idle, &mut std::io::sink());
        gateway.report(TENANT, 1, 1, 0);
    }
}
