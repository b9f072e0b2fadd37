//! What the Helm chart renders, and what it refuses to.

use serde_json::{Value, json};

use super::manifests::{CHART, Home, Objects, items, named, our_container, render_chart};
use crate::support::{process::run, project_file};

pub const WITHOUT_A_VOLUME: &str = "persistence: {enabled: false}";

pub const ON_REDIS_WITH_EVERYTHING: &str = "
redis: {url: 'redis+sentinel://redis/main', passwordSecret: redis, sentinelPasswordSecret: redis}
autoscaling: {enabled: true, targetCpu: 0.5}
networkPolicy: {enabled: true}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
tls: {secret: certificate, verifyClients: true}
json: {tokenSecret: token}
admin: {tokensSecret: tokens, tlsSecret: admin-certificate}
events: {webhook: 'https://billing.example/events', signingSecret: signing}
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
        ("redis: {passwordSecret: redis}", "needs redis.url"),
        ("{replicas: 2, redis: {urlSecret: r}, persistence: {moveToRedis: true}}", "needs one replica"),
        ("tls: {verifyClients: true}", "needs tls.secret"),
        ("networkPolicy: {enabled: true, clients: []}", "clients"),
        ("networkPolicy: {enabled: true, admins: []}", "admins"),
        ("admin: {tlsSecret: certificate}", "needs admin.tokensSecret"),
        ("events: {webhook: 'https://ada:hunter2@billing.example'}", "events.webhook holds a password"),
        ("rules: 'rate_limit: {notify_at: [80]}'", "rules.yaml has notify_at, which needs events.webhook"),
        ("rules: {jobs: '- on_reject: enqueue'}", "jobs.yaml has on_reject: enqueue"),
        ("rules: {api: 'domain: a', api.yaml: 'domain: b'}", "the file api.yaml twice"),
        ("replicaCount: 3", "replicaCount"),
        ("resources: {limit: {memory: 1Gi}}", "limit"),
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
fn a_pod_is_not_ready_while_its_own_config_map_has_no_rules() {
    let objects = Objects::of_chart("rulesConfigMap: mine");
    let container = our_container(&objects.get("Deployment", "ratelimitd")["spec"]["template"]["spec"]);
    let variable = json!({"name": "RATELIMITD_HEALTH_NEEDS_RULES", "value": "true"});
    assert!(items(&container["env"]).any(|it| *it == variable));
}

#[test]
fn the_pods_memory_limit_is_left_to_set_max_memory() {
    for limit in [json!("64Mi"), Value::Null] {
        let values = json!({"maxCounters": 20_000_000, "resources": {"limits": {"memory": limit}}});
        let objects = Objects::of_chart(&values.to_string());
        let container = our_container(&objects.get("Deployment", "ratelimitd")["spec"]["template"]["spec"]);
        assert_eq!(container["resources"]["limits"]["memory"], limit);
        assert!(items(&container["env"]).all(|it| it["name"] != "RATELIMITD_MAX_MEMORY"));
    }
}

#[test]
fn only_the_named_peers_reach_the_admin_port_and_only_with_tokens() {
    let closed = render_chart("networkPolicy: {enabled: true}").success();
    assert!(!closed.to_lowercase().contains("admin"), "{closed}");

    let billing = json!([{"podSelector": {"matchLabels": {"app": "billing"}}}]);
    let values =
        json!({"admin": {"tokensSecret": "t"}, "networkPolicy": {"enabled": true, "admins": billing}});
    let objects = Objects::of_chart(&values.to_string());
    assert_eq!(named(&objects.get("Service", "ratelimitd-admin")["spec"]["ports"], "admin")["port"], 6070);
    let ingress = items(&objects.get("NetworkPolicy", "ratelimitd")["spec"]["ingress"]);
    let to_admin: Vec<_> = ingress.filter(|it| it["ports"].to_string().contains("admin")).collect();
    assert_eq!(to_admin, [&json!({"ports": [{"port": "admin"}], "from": billing})]);
}

#[test]
fn the_notes_name_the_headless_service_only_where_pods_overlap() {
    for (values, host) in [
        ("", "ratelimitd"),
        (WITHOUT_A_VOLUME, "ratelimitd"),
        ("{redis: {urlSecret: redis}, persistence: {moveToRedis: true}}", "ratelimitd"),
        (ON_REDIS_FROM_SECRETS, "ratelimitd-headless"),
    ] {
        let args = ["install", "ratelimitd", CHART, "-n", "chart", "--dry-run=client", "--values", "-"];
        let printed = run(Home::new().command("helm").args(args), values).success();
        let advice = printed.split_once("NOTES:\n").unwrap().1.lines().next().unwrap();
        assert!(advice.contains(&format!(" {host}.chart.svc.cluster.local:8081")), "{values}: {advice}");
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
