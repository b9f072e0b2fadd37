//! What a real API server makes of the manifests and the chart. It is slow to start, so this is one test.

use serde_json::{Value, json};

use super::{
    apiserver::ApiServer,
    chart::{ON_REDIS_FROM_SECRETS, ON_REDIS_WITH_EVERYTHING, WITHOUT_A_VOLUME},
    manifests::Objects,
    upgrades::{self, upgrade},
};
use crate::support::process::Finished;

const STRICT: &str = "--validate=strict --warnings-as-errors";

#[test]
fn an_api_server_accepts_the_manifests_and_the_chart_as_restricted() {
    let server = ApiServer::start();
    apply(&server, &prerequisites(), "").success();
    server.kubectl("wait --for=condition=Established --timeout=60s crd --all", "").success();

    // Each over the one before, as someone would who grows from one replica to many.
    for (folder, namespace) in [
        ("deploy/kubernetes/memory", "ratelimitd"),
        ("deploy/kubernetes/to-redis", "ratelimitd"),
        ("deploy/kubernetes/redis", "ratelimitd"),
        ("deploy/kubernetes/full", "ratelimitd"),
        ("deploy/sticky", "sticky"),
    ] {
        server.kubectl(&format!("apply {STRICT} -n {namespace} -k {folder}"), "").success();
        try_pods(&server, &pods(&Objects::kustomized(folder)), namespace).success();
    }

    scaling_outlives_an_apply(&server);

    for values in [ON_REDIS_WITH_EVERYTHING, ON_REDIS_FROM_SECRETS, WITHOUT_A_VOLUME, ""] {
        if values == WITHOUT_A_VOLUME {
            upgrades::uninstall(&server);
        }
        // First, because kubectl would merge these objects with the previous release's.
        upgrade(&server, values).success();
        let objects = Objects::of_chart(values);
        server.kubectl(&format!("apply {STRICT} --dry-run=server -f -"), &list(&objects.0)).success();
        try_pods(&server, &pods(&objects), "chart").success();
    }

    upgrades::a_failed_check_fails_the_upgrade(&server);
    upgrades::the_claim_outlives_the_release(&server);
    upgrades::one_pod_takes_the_claim_to_redis(&server);
    upgrades::values_that_forget_redis_are_refused(&server);
    the_checks_can_fail(&server);
}

fn scaling_outlives_an_apply(server: &ApiServer) {
    let kubectl = |args: &str| server.kubectl(&format!("-n ratelimitd {args}"), "").success();
    kubectl("apply -k deploy/kubernetes/redis");
    // As the autoscaler would.
    for replicas in ["3", "7"] {
        kubectl(&format!("scale deployment ratelimitd --replicas {replicas}"));
        kubectl("apply -k deploy/kubernetes/full");
        assert_eq!(kubectl("get deployment ratelimitd -o jsonpath={.spec.replicas}"), replicas);
    }
}

fn the_checks_can_fail(server: &ApiServer) {
    let objects = Objects::kustomized("deploy/kubernetes/memory");
    let mut misspelt = objects.get("Deployment", "ratelimitd").clone();
    misspelt["spec"]["replica"] = json!(1);
    let refusal = apply(server, &[misspelt], " --dry-run=server");
    assert!(refusal.code != Some(0) && refusal.stderr.contains("unknown field"), "{refusal:?}");

    let mut lax = pods(&objects);
    lax[0]["spec"]["containers"][0]["securityContext"]["capabilities"] = json!({});
    for namespace in ["ratelimitd", "sticky", "chart"] {
        let refusal = try_pods(server, &lax, namespace);
        let as_restricted = refusal.stderr.contains("violates PodSecurity \"restricted");
        assert!(refusal.code != Some(0) && as_restricted, "{refusal:?}");
    }
}

/// Two namespaces, and a ServiceMonitor kind that takes any fields: the real one is Prometheus Operator's.
fn prerequisites() -> [Value; 3] {
    let namespace = |name| {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    };
    let anything =
        json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let service_monitor = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": anything}],
        },
    });
    [namespace("sticky"), namespace("chart"), service_monitor]
}

/// Pod Security is enforced on Pods alone, not on the Deployments and Jobs that would make them.
fn pods(objects: &Objects) -> Vec<Value> {
    let pod = |owner: &Value| {
        let mut pod = owner["spec"]["template"].clone();
        pod["apiVersion"] = json!("v1");
        pod["kind"] = json!("Pod");
        pod["metadata"]["generateName"] = json!("pod-");
        pod
    };
    objects.of_kind("Deployment").chain(objects.of_kind("Job")).map(pod).collect()
}

fn try_pods(server: &ApiServer, pods: &[Value], namespace: &str) -> Finished {
    assert!(!pods.is_empty());
    server.kubectl(&format!("create {STRICT} -n {namespace} -f -"), &list(pods))
}

fn apply(server: &ApiServer, objects: &[Value], options: &str) -> Finished {
    server.kubectl(&format!("apply {STRICT}{options} -f -"), &list(objects))
}

fn list(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}
