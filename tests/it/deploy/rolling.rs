//! Replicas on Redis, as the manifests and the chart run them.

use std::{
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    thread,
    time::Duration,
};

use serde_json::json;

use super::{
    manifests::Objects,
    pod::Pod,
    traffic::{APP, Connection, example, http_filters, resolve_to},
};
use crate::support::{
    envoy::Envoy, grpc::request, process::Signal, redis::Redis, relay::Relay, service::Service, wait_until,
};

const PASSWORD: &str = "correct-horse";
const LIMIT: u32 = 1_000_000;

fn redis_with_a_password() -> Redis {
    Redis::start_with(&["--requirepass", PASSWORD])
}

/// Its one rule counts each address's requests, and refuses none.
fn pod_of(objects: &Objects) -> Pod {
    let pod = Pod::new(objects, "ratelimitd", &json!({"ratelimitd-redis": {"password": PASSWORD}}));
    let limit = json!({"unit": "day", "requests_per_unit": LIMIT, "algorithm": "sliding_window_log"});
    let requests = json!({"descriptors": ["remote_address={client_ip}"]});
    let rules = json!({"domain": "example", "requests": requests, "descriptors": [{"key": "remote_address", "rate_limit": limit}]});
    pod.project("rules", &json!({"rules.yaml": rules.to_string()}));
    pod
}

fn start(pod: &Pod, redis: &Redis, grpc: &str) -> Service {
    assert_eq!(pod.env("RATELIMITD_STORE"), "redis://ratelimitd-redis:6379");
    let url = redis.url();
    pod.start(&[("RATELIMITD_STORE", &url), ("RATELIMITD_REDIS_TIMEOUT", "30s"), ("RATELIMITD_GRPC", grpc)])
}

fn counted(service: &Service) -> u32 {
    let peek = request("example", &["remote_address=127.0.2.1"]).costing(0);
    LIMIT - service.grpc().call(&peek).statuses[0].limit_remaining
}

#[test]
fn the_charts_replicas_share_counts_and_stay_healthy_without_redis() {
    let values =
        "{replicas: 2, redis: {url: 'redis://ratelimitd-redis:6379', passwordSecret: ratelimitd-redis}}";
    let (pod, redis) = (pod_of(&Objects::of_chart(values)), redis_with_a_password());
    let [one, other] = [(); 2].map(|()| start(&pod, &redis, "127.0.0.1:0"));
    let call = request("example", &["remote_address=127.0.2.1"]);
    one.grpc().codes(&call, 3);
    assert_eq!(counted(&other), 3);

    drop(redis);
    one.grpc().call(&call);
    assert_eq!(["readinessProbe", "livenessProbe"].map(|probe| pod.probe(&one, probe)), [200; 2]);
}

/// Ends the load even if the test fails, or the scope would wait for ever.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn a_rolling_restart_under_load_loses_no_request_and_no_count() {
    let (pod, redis) = (pod_of(&Objects::kustomized("deploy/kubernetes/redis")), redis_with_a_password());
    // No other test listens on these hosts, so a replica finds its port free when it comes back.
    let mut replicas = ["127.0.3.1:0", "127.0.3.2:0"].map(|grpc| start(&pod, &redis, grpc));
    let addresses = replicas.each_ref().map(|replica| replica.address("grpc"));

    let mut config = example("deploy/envoy/replicas.yaml");
    http_filters(&mut config)[0]["typed_config"]["failure_mode_deny"] = json!(true);
    let mut upstreams = resolve_to(&mut config, &addresses);
    upstreams.push((80, *APP));
    let envoy = Envoy::start(config, &upstreams);

    let (done, sent) = (AtomicBool::new(false), AtomicU32::new(0));
    let load = || {
        let mut connection = Connection::open(1, envoy.listeners[0]);
        while !done.load(Relaxed) {
            assert_eq!(connection.send().status(), 200);
            sent.fetch_add(1, Relaxed);
        }
    };
    let takes_calls =
        |replica: &Service| wait_until("a replica to take calls", || pod.decisions(replica) >= 20);
    thread::scope(|scope| {
        let _stop = SetOnDrop(&done);
        (0..4).for_each(|_| drop(scope.spawn(load)));
        replicas.iter().for_each(takes_calls);
        for (replica, address) in replicas.iter_mut().zip(addresses) {
            replica.process.signal(Signal::TERM);
            replica.process.wait().success();
            *replica = start(&pod, &redis, &address.to_string());
            takes_calls(replica);
        }
    });
    assert_eq!(envoy.failed_calls(), 0);
    assert_eq!(counted(&replicas[0]), sent.into_inner());
}

#[test]
fn envoy_leaves_connections_that_have_gone_silent() {
    let service = Service::with_rules("domain: example");
    let relay = Relay::to(service.address("grpc"));
    let mut config = example("deploy/envoy/replicas.yaml");
    http_filters(&mut config)[0]["typed_config"]["failure_mode_deny"] = json!(true);
    // `example` has made every timeout long.
    let options = "/static_resources/clusters/0/typed_extension_protocol_options/envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
    let pings = format!("{options}/explicit_http_config/http2_protocol_options/connection_keepalive/timeout");
    *config.pointer_mut(&pings).unwrap() = json!("5s");
    let mut upstreams = resolve_to(&mut config, &[relay.address]);
    upstreams.push((80, *APP));
    let envoy = Envoy::start(config, &upstreams);
    let is_decided = || Connection::open(1, envoy.listeners[0]).send().status() == 200;
    wait_until("a decision", is_decided);

    // A connection that has a reply held back stays stuck behind it.
    relay.delay(Duration::from_secs(3_600));
    wait_until("calls to fail", || !is_decided());
    relay.delay(Duration::ZERO);
    wait_until("a decision on a new connection", is_decided);
}
