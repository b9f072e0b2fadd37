//! Real Envoys that run the shipped configurations.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use super::*;
use crate::support::{
    TIMEOUT,
    envoy::{self, Envoy},
    http::Headers,
    project_file,
};

const CONFIG: &str = "deploy/envoy/quota.yaml";
const ACME: &Headers = &[("x-tenant", b"acme")];

/// How many of the requests were sent and admitted, in how many seconds.
#[derive(Debug)]
struct Served {
    sent: f64,
    admitted: f64,
    seconds: f64,
}

/// Sends so many requests a second, for two seconds, on enough connections that a busy machine gets as many.
fn load(envoy: &Envoy, rate: u32) -> Served {
    let (connections, start) = (rate / 5, Instant::now());
    let send = |first: u32| {
        let socket = TcpStream::connect(envoy.listeners[0]).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut lines = BufReader::new(&socket).lines().map(Result::unwrap);
        let admitted = (first..=2 * rate).step_by(connections as usize).filter(|&number| {
            thread::sleep((Duration::from_secs(1) * number / rate).saturating_sub(start.elapsed()));
            (&socket).write_all(b"GET / HTTP/1.1\r\nhost: app\r\nx-tenant: acme\r\n\r\n").unwrap();
            lines.find(|line| line.starts_with("HTTP/")).unwrap().contains("200")
        });
        admitted.count() as f64
    };
    let admitted = thread::scope(|scope| {
        let senders: Vec<_> = (1..=connections).map(|first| scope.spawn(move || send(first))).collect();
        senders.into_iter().map(|sender| sender.join().unwrap()).sum()
    });
    Served { sent: f64::from(2 * rate), admitted, seconds: start.elapsed().as_secs_f64() }
}

#[test]
fn two_envoys_on_two_replicas_share_a_limit_by_their_demand() {
    let redis = Redis::start();
    let replicas = [(); 2].map(|()| replica(&redis, &project_file("deploy/envoy/quota-rules.yaml")).start());
    let [busy, quiet] = replicas.each_ref().map(|it| Envoy::in_front_of(it, envoy::config(CONFIG)));
    wait_until("the quiet one to be served in full, and the limit to be kept", || {
        let served = thread::scope(|scope| {
            [(&busy, 250), (&quiet, 20)]
                .map(|(envoy, rate)| scope.spawn(move || load(envoy, rate)))
                .map(|it| it.join().unwrap())
        });
        println!("{served:?}");
        let total: f64 = served.iter().map(|it| it.admitted / it.seconds).sum();
        served[1].admitted == served[1].sent && (90.0..=105.0).contains(&total)
    });
    wait_until("reported refusals", || hits(&replicas[0], "refused") > 0.0);
}

#[test]
fn envoy_goes_on_limiting_through_a_restart_and_gets_no_fresh_burst() {
    let rules = per_tenant("unit: minute, requests_per_unit: 30");
    let first = Service::with_rules(&rules);
    let (address, envoy) = (first.address("grpc"), Envoy::in_front_of(&first, envoy::config(CONFIG)));
    wait_until("a refusal", || envoy.get("/", ACME).status == 429);
    let (start, mut admitted) = (Instant::now(), 0);
    drop(first);
    let second = Service::builder().rules(&rules).env("RATELIMITD_GRPC", address.to_string()).start();
    let mut reports = std::collections::HashSet::new();
    wait_until("two reports to the new process", || {
        admitted += u64::from(envoy.get("/", ACME).status == 200);
        reports.insert(hits(&second, "refused") as u64);
        reports.len() > 2
    });
    assert!(
        (1..=start.elapsed().as_secs() / 2 + 2).contains(&admitted),
        "{admitted} in {:?}",
        start.elapsed()
    );
}

#[test]
fn the_istio_filter_limits_odd_names_together_and_follows_a_reload() {
    let mut patch = envoy::config("deploy/istio/quota-filter.yaml");
    let filter = patch["spec"]["configPatches"][0]["patch"]["value"].take();
    let mut config = envoy::config(CONFIG);
    let own =
        std::mem::replace(&mut envoy::connection_manager(&mut config, 0)["http_filters"][0], filter.clone());
    assert_eq!(own["typed_config"]["bucket_matchers"], filter["typed_config"]["bucket_matchers"]);
    // The name that istiod gives the cluster of the manifests' Service.
    let sent = envoy::config("tests/fixtures/gateways/istio/envoy.yaml");
    config["static_resources"]["clusters"][0]["name"] = sent["cluster"]["name"].clone();
    let keepalive = &patch["spec"]["configPatches"][1];
    let patched = &keepalive["match"]["cluster"];
    let name = format!("outbound|{}||{}", patched["portNumber"], patched["service"].as_str().unwrap());
    assert_eq!(sent["cluster"]["name"], name);
    let options = "typed_extension_protocol_options";
    assert_eq!(keepalive["patch"]["value"][options], config["static_resources"]["clusters"][0][options]);

    let service = Service::with_rules(&a_decade(1));
    let envoy = Envoy::in_front_of(&service, config);
    wait_until("a refusal", || envoy.get("/", &[("x-tenant", b"\xff\xfe")]).status == 429);
    assert_eq!([envoy.get("/", &[]).status, envoy.get("/", ACME).status], [429, 200]);
    write_file(&service.path(RULE_FILE), a_decade(1_000));
    wait_until("the new limit", || envoy.get("/", &[]).status == 200);
}

#[test]
fn envoy_goes_on_limiting_after_more_long_ids_than_one_message_could_hold() {
    let mut config = envoy::config(CONFIG);
    let matchers =
        &mut envoy::connection_manager(&mut config, 0)["http_filters"][0]["typed_config"]["bucket_matchers"];
    let predicate = &mut matchers["matcher_list"]["matchers"][0]["predicate"]["single_predicate"];
    predicate["value_match"] = serde_json::json!({"contains": "a"});
    let service = Service::with_rules(&a_decade(1));
    let envoy = Envoy::in_front_of(&service, config);
    let padding = "a".repeat(58_000);
    for number in 0..300 {
        envoy.get("/", &[("x-tenant", format!("{number}{padding}").as_bytes())]);
    }
    let overflows = || service.metrics().value("ratelimitd_quota_overflows_total", &[("kind", "bucket")]);
    wait_until("each to be abandoned", || overflows() >= 300.0);
    wait_until("a refusal", || envoy.get("/", ACME).status == 429);
    wait_until("a report of it", || hits(&service, "refused") > 0.0);
    assert_eq!(service.metrics().value("ratelimitd_quota_buckets", &[]), 1.0);
}
