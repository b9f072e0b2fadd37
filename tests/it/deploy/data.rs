//! What the manifests and the chart keep when their pods are replaced.

use serde_json::{Value, json};

use super::{
    manifests::{Objects, items, named},
    pod::Pod,
};
use crate::support::{
    grpc::{Code, request},
    http,
    process::Signal,
    redis::Redis,
    service::Service,
    wait_until,
};

const METERED: &str = "{domain: saas, descriptors: [{key: user, rate_limit: {name: yearly, unit: year, requests_per_unit: 9, metered: true}}]}";
const PASSWORD: &str = "correct-horse";

fn set_up(name: &str) -> Objects {
    Objects::kustomized(&format!("deploy/kubernetes/{name}"))
}

fn metering(pod: Pod) -> Pod {
    pod.project("rules", &json!({"rules.yaml": METERED}));
    pod
}

fn secrets() -> Value {
    json!({"ratelimitd-redis": {"password": PASSWORD}})
}

fn verdict(service: &Service, user: &str) -> Code {
    service.grpc().call(&request("saas", &[&format!("user={user}")])).overall_code()
}

/// Blocks `mallory`, and spends two of `ada`'s hits.
fn fill(service: &Service) {
    let block = json!({"domain": "saas", "match": "user=mallory", "mode": "block"}).to_string();
    let reply = http::send("PUT", service.address("admin"), "/api/overrides/m", &[], Some(block.as_bytes()));
    assert_eq!(reply.status, 200);
    assert_eq!(["ada"; 2].map(|user| verdict(service, user)), [Code::Ok; 2]);
}

#[track_caller]
fn assert_has_the_data(service: &Service) {
    let read = |path: &str| http::get(service.address("admin"), path, &[]);
    wait_until("the block", || read("/api/overrides/m").status == 200);
    wait_until("the usage", || read("/api/usage?domain=saas").json()["usage"][0]["used"] == 2);
    assert_eq!(verdict(service, "mallory"), Code::OverLimit);
}

fn stop(mut service: Service) {
    service.process.signal(Signal::TERM);
    service.process.wait().success();
}

/// The manifests' Redis, with its own arguments and a folder for its volume. It does not run yet.
fn shipped_redis() -> Redis {
    let objects = set_up("redis");
    let pod = &objects.get("Deployment", "ratelimitd-redis")["spec"]["template"]["spec"];
    let container = named(&pod["containers"], "redis");
    let volume = &named(&container["volumeMounts"], "data")["mountPath"];
    let claim = &named(&pod["volumes"], "data")["persistentVolumeClaim"]["claimName"];
    objects.get("PersistentVolumeClaim", claim.as_str().unwrap());
    assert_eq!(pod["securityContext"]["fsGroup"], 999);

    let args: Vec<_> = items(&container["args"])
        .map(|arg| match arg.as_str().unwrap() {
            "$(PASSWORD)" => PASSWORD,
            _ if arg == volume => ".",
            other => other,
        })
        .collect();
    for setting in [["--dir", "."], ["--maxmemory-policy", "noeviction"]] {
        assert!(args.windows(2).any(|pair| pair == setting), "{args:?}");
    }
    Redis::stopped(&args)
}

#[test]
fn the_memory_store_s_volume_goes_to_the_next_pod_and_to_no_second_one() {
    for objects in [set_up("memory"), Objects::of_chart("")] {
        assert_eq!(objects.get("Deployment", "ratelimitd")["spec"]["strategy"], json!({"type": "Recreate"}));
        let pod = metering(Pod::new(&objects, "ratelimitd", &Value::Null));
        assert_eq!(pod.spec["securityContext"]["fsGroup"], 65532);

        let first = pod.start(&[]);
        fill(&first);
        let second = pod.builder(&[]).run_to_exit();
        assert!(second.code == Some(1) && second.stderr.contains("in use by another process"), "{second:?}");
        stop(first);
        assert_has_the_data(&pod.start(&[]));
    }
}

#[test]
fn the_manifests_data_moves_to_the_shipped_redis_and_outlives_all_pods() {
    assert_the_data_moves(["memory", "to-redis", "redis"].map(set_up));
}

#[test]
fn the_charts_data_moves_to_redis_and_outlives_all_pods() {
    let redis = "redis: {url: 'redis://redis', passwordSecret: ratelimitd-redis}";
    let moving = format!("{{{redis}, persistence: {{moveToRedis: true}}}}");
    assert_the_data_moves(["", &moving, redis].map(Objects::of_chart));
}

fn assert_the_data_moves([in_memory, moving, on_redis]: [Objects; 3]) {
    let in_memory = metering(Pod::new(&in_memory, "ratelimitd", &Value::Null));
    let service = in_memory.start(&[]);
    fill(&service);
    stop(service);

    // One apply makes both pods, so Redis may be the later one.
    let mut redis = shipped_redis();
    let url = redis.url();
    let store = [("RATELIMITD_STORE", &*url), ("RATELIMITD_REDIS_TIMEOUT", "30s")];
    let moving = metering(in_memory.replaced(&moving, &secrets()));
    let service = moving.start(&store);
    redis.restart();
    wait_until("the move", || service.process.stderr().contains("overrides have moved to Redis"));
    stop(service);

    redis.restart();
    let replica = metering(Pod::new(&on_redis, "ratelimitd", &secrets()));
    let service = replica.start(&store);
    assert_has_the_data(&service);
    assert!(!service.process.stderr().contains("usage can be lost"));
}

#[test]
fn only_replicas_without_a_volume_are_scaled_and_by_their_autoscaler_alone() {
    for (name, replicas, range) in [
        ("memory", json!(1), None),
        ("to-redis", json!(1), None),
        ("redis", Value::Null, Some(json!([3, 3]))),
        ("full", Value::Null, Some(json!([3, 10]))),
    ] {
        let objects = set_up(name);
        assert_eq!(objects.get("Deployment", "ratelimitd")["spec"]["replicas"], replicas, "{name}");
        let autoscaler = objects.of_kind("HorizontalPodAutoscaler").next().map(|it| &it["spec"]);
        assert_eq!(autoscaler.map(|it| json!([it["minReplicas"], it["maxReplicas"]])), range, "{name}");
    }
}

#[test]
fn a_crashing_pod_does_not_block_a_drain() {
    for objects in [set_up("memory"), set_up("redis"), Objects::of_chart("")] {
        let budget = &objects.get("PodDisruptionBudget", "ratelimitd")["spec"];
        assert_eq!(budget["unhealthyPodEvictionPolicy"], "AlwaysAllow");
    }
}
