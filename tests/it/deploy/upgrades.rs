//! What Helm does to a release in a real API server. Each step starts from the chart's defaults.

use serde_json::{Value, json};

use super::{
    apiserver::ApiServer,
    chart::WITHOUT_A_VOLUME,
    manifests::{CHART, items},
};
use crate::support::process::{Finished, Process, run};

/// Without the hook, whose Job nothing here would run.
pub fn upgrade(server: &ApiServer, values: &str) -> Finished {
    let args = format!("upgrade --install ratelimitd {CHART} -n chart --no-hooks --reset-values --values -");
    run(&mut server.client("helm", &args), values)
}

pub fn uninstall(server: &ApiServer) {
    run(&mut server.client("helm", "uninstall ratelimitd -n chart"), "").success();
}

fn live(server: &ApiServer, object: &str) -> Value {
    serde_json::from_str(&server.kubectl(&format!("-n chart get {object} -o json"), "").success()).unwrap()
}

fn mounts_the_claim(server: &ApiServer) -> bool {
    let deployment = live(server, "deployment/ratelimitd");
    items(&deployment["spec"]["template"]["spec"]["volumes"])
        .any(|volume| volume["persistentVolumeClaim"]["claimName"] == "ratelimitd")
}

/// A deleted claim lingers here, since no controller removes its finalizer.
#[track_caller]
fn assert_the_claim_is_kept(server: &ApiServer) {
    assert_eq!(live(server, "pvc/ratelimitd")["metadata"]["deletionTimestamp"], Value::Null);
}

pub fn a_failed_check_fails_the_upgrade(server: &ApiServer) {
    let before = live(server, "configmap/ratelimitd-rules");
    let args = format!("upgrade ratelimitd {CHART} -n chart --set rules=invalid");
    let mut helm = Process::spawn(&mut server.client("helm", &args));
    server.kubectl("-n chart wait --for=create --timeout=60s job/ratelimitd-check", "").success();

    // As the Job's controller would.
    let conditions = ["FailureTarget", "Failed"].map(|it| json!({"type": it, "status": "True"}));
    let patch =
        json!({"status": {"startTime": "2026-01-01T00:00:00Z", "failed": 1, "conditions": conditions}});
    let args = format!("-n chart patch job/ratelimitd-check --subresource=status --type=merge -p {patch}");
    server.kubectl(&args, "").success();

    let ended = helm.wait();
    assert!(ended.code == Some(1) && ended.stderr.contains("pre-upgrade hooks failed"), "{ended:?}");
    assert_eq!(live(server, "configmap/ratelimitd-rules")["data"], before["data"]);
}

pub fn the_claim_outlives_the_release(server: &ApiServer) {
    uninstall(server);
    assert_the_claim_is_kept(server);
    upgrade(server, "").success();
    assert!(mounts_the_claim(server));

    // The chart 0.1.0 made its claim without this mark.
    server.kubectl("-n chart annotate pvc/ratelimitd helm.sh/resource-policy-", "").success();
    upgrade(server, WITHOUT_A_VOLUME).success();
    assert!(!mounts_the_claim(server));
    assert_the_claim_is_kept(server);
    upgrade(server, "").success();
}

pub fn one_pod_takes_the_claim_to_redis(server: &ApiServer) {
    let several = "{replicas: 3, redis: {url: 'redis://redis'}}";
    let refusal = upgrade(server, several);
    assert!(refusal.code == Some(1) && refusal.stderr.contains("with one replica"), "{refusal:?}");

    for lone in ["redis: {url: 'redis://mistyped'}", "redis: {url: 'redis://redis'}"] {
        upgrade(server, lone).success();
        assert!(mounts_the_claim(server));
    }
    upgrade(server, several).success();
    assert!(!mounts_the_claim(server));
    assert_the_claim_is_kept(server);
}

pub fn values_that_forget_redis_are_refused(server: &ApiServer) {
    let refusal = upgrade(server, "");
    assert!(refusal.code == Some(1) && refusal.stderr.contains("--reuse-values"), "{refusal:?}");
    upgrade(server, "extraArgs: ['--store=redis://redis']").success();
}
