//! What the Helm chart renders, and what it refuses to.

use serde_json::json;

use super::manifests::{CHART, Home, Objects, our_container, render_chart};
use crate::support::{process::run, project_file};

pub const IN_MEMORY_WITH_A_VOLUME: &str = "persistence: {enabled: true, storageClass: fast}";

pub const ON_REDIS_WITH_EVERYTHING: &str = "
redis: {url: 'redis+sentinel://redis/main', passwordSecret: redis, sentinelPasswordSecret: redis}
autoscaling: {enabled: true, targetCpu: 0.5}
networkPolicy: {enabled: true}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
tls: {secret: certificate, verifyClients: true}
json: {tokenSecret: token}
image: {pullSecrets: [{name: pull}]}
listenHost: '[::]'
rulesConfigMap: own-rules
extraArgs: [--shadow-mode]
extraEnv: [{name: RATELIMITD_LOG_FORMAT, value: text}]
extraVolumes: [{name: scratch, emptyDir: {}}]
extraVolumeMounts: [{name: scratch, mountPath: /scratch}]
podAnnotations: {note: 'true'}
podLabels: {team: edge}
nodeSelector: {pool: edge}
tolerations: [{key: edge, operator: Exists}]
";

pub const ON_REDIS_FROM_SECRETS: &str = "{replicas: 2, redis: {urlSecret: redis}}";

#[test]
fn the_chart_passes_helms_lint() {
    run(Home::new().command("helm").args(["lint", "--strict", CHART]), "").success();
}

#[test]
fn each_team_gets_the_source_that_the_guide_shows() {
    let values = "{rulesConfigMap: limits-edge, teams: {payments: limits-payments, search: limits-search}}";
    let rendered = render_chart(values).success();
    let guide = project_file("docs/teams.md");
    let sources: Vec<_> = guide.lines().filter(|line| line.contains("optional: true")).collect();
    let unquoted = rendered.replace('"', "");
    assert!(
        sources.len() == 2 && sources.iter().all(|source| unquoted.contains(source.trim())),
        "{rendered}"
    );
    assert!(unquoted.contains("- configMap: {name: limits-edge}\n"), "{rendered}");
}

#[test]
fn values_that_cannot_work_are_refused_with_the_cause() {
    for (values, cause) in [
        ("replicas: 2", "each replica would hand out the whole limit"),
        ("autoscaling: {enabled: true}", "each replica would hand out the whole limit"),
        ("{replicas: 2, redis: {url: memory}}", "redis.url must be a URL"),
        ("redis: {url: 'redis://:hunter2@redis'}", "use redis.passwordSecret"),
        ("redis: {url: 'valkey://ada@example.com:hunter2@redis'}", "use redis.passwordSecret"),
        ("redis: {url: 'redis+sentinel://a/main?sentinel_password=hunter2'}", "the Sentinels' password"),
        ("redis: {url: 'redis+sentinel://a/main?db=1&sentinel_password=hunter2'}", "the Sentinels' password"),
        ("redis: {url: 'redis://redis', sentinelPasswordSecret: s}", "starts with redis+sentinel://"),
        ("redis: {urlSecret: redis, sentinelPasswordSecret: s}", "starts with redis+sentinel://"),
        ("redis: {url: 'redis://redis', urlSecret: redis}", "not both"),
        ("{redis: {urlSecret: redis}, persistence: {enabled: true}}", "Redis keeps the counts"),
        ("redis: {passwordSecret: redis}", "needs redis.url"),
        ("{redis: {url: 'redis://redis'}, persistence: {enabled: true}}", "Redis keeps the counts"),
        ("tls: {verifyClients: true}", "needs tls.secret"),
        ("networkPolicy: {enabled: true, clients: []}", "clients"),
        ("maxCounters: 20000000", "is 640Mi, but maxCounters of 20000000 needs 5787Mi"),
        ("resources: {limits: {memory: 636Mi}}", "needs 637Mi"),
        ("resources: {limits: {memory: 0.5Gi}}", "needs 637Mi"),
        ("resources: {limits: {memory: 640M}}", "needs 637Mi"),
        ("resources: {limits: {memory: 640000000}}", "needs 637Mi"),
        ("replicaCount: 3", "replicaCount"),
        ("rules: ''", "set rules or rulesConfigMap"),
    ] {
        let refusal = render_chart(values);
        assert!(refusal.code != Some(0) && refusal.stderr.contains(cause), "{values}: {refusal:?}");
        assert!(!refusal.stderr.contains("hunter2"));
    }
}

#[test]
fn any_way_to_name_a_redis_gives_the_same_replicas() {
    let deployment = |redis: &str| {
        let objects = Objects::of_chart(&format!("{{replicas: 3, redis: {{{redis}}}}}"));
        let mut deployment = objects.get("Deployment", "ratelimitd").clone();
        deployment["spec"]["template"]["spec"]["containers"][0]["env"].take();
        deployment
    };
    let plain = deployment("url: 'redis://redis'");
    for redis in ["url: 'valkey://valkey'", "url: 'valkeys+cluster://app@a:1,b:2'", "urlSecret: redis"] {
        assert_eq!(deployment(redis), plain, "{redis}");
    }
}

#[test]
fn a_memory_limit_may_be_just_enough_or_absent() {
    for values in [
        "resources: {limits: {memory: 637Mi}}",
        "{maxCounters: 20000000, resources: {limits: {memory: 5.7Gi}}}",
        "{maxCounters: 20000000, resources: {limits: {memory: 1Ti}}}",
        "{maxCounters: 20000000, resources: {limits: null}}",
    ] {
        render_chart(values).success();
    }
}

#[test]
fn new_rules_arrive_as_written_and_leave_the_pods_alone() {
    let rules = format!("\u{feff}{}", project_file("config/example.yaml").replace('\n', "\r\n"));
    let (before, after) = (Objects::of_chart(""), Objects::of_chart(&json!({"rules": rules}).to_string()));
    assert_eq!(after.get("ConfigMap", "ratelimitd-rules")["data"]["rules.yaml"], rules);
    assert_eq!(before.get("Deployment", "ratelimitd"), after.get("Deployment", "ratelimitd"));
}

#[test]
fn two_pods_never_share_the_volume() {
    let objects = Objects::of_chart(IN_MEMORY_WITH_A_VOLUME);
    assert_eq!(objects.get("Deployment", "ratelimitd")["spec"]["strategy"], json!({"type": "Recreate"}));
}

#[test]
fn every_file_names_this_version() {
    let image = concat!("ratelimitd:", env!("CARGO_PKG_VERSION"));
    for file in ["compose.yaml", "deploy/envoy-gateway/values.yaml", "docs/kubernetes.md"] {
        assert!(project_file(file).contains(image), "{file}");
    }
    for (objects, deployment) in [
        (Objects::kustomized("deploy/kubernetes/memory"), "ratelimitd"),
        (Objects::kustomized("deploy/sticky"), "gateway"),
        (Objects::of_chart(""), "ratelimitd"),
    ] {
        assert_eq!(
            our_container(&objects.get("Deployment", deployment)["spec"]["template"]["spec"])["image"],
            image
        );
    }
}
