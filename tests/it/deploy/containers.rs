//! The containers' own commands, variables, volumes and probes, against the binary.

use serde_json::{Value, json};

use super::{
    chart::{ON_REDIS_WITH_EVERYTHING, WITHOUT_A_VOLUME},
    manifests::{Objects, items, named},
    pod::Pod,
};
use crate::support::{
    grpc::{Client, Code, request},
    http,
    process::{Signal, run},
    ratelimitd,
    redis::Redis,
    service::Service,
    tool, wait_until,
    webhook::{ACCEPT, Webhook},
};

const PROBES: [&str; 3] = ["startupProbe", "readinessProbe", "livenessProbe"];

fn rules(an_hour: u32) -> String {
    let limit = json!({"unit": "hour", "requests_per_unit": an_hour, "algorithm": "sliding_window_log"});
    json!({"domain": "example", "descriptors": [{"key": "user", "rate_limit": limit}]}).to_string()
}

fn in_memory() -> [Objects; 2] {
    [Objects::kustomized("deploy/kubernetes/memory"), Objects::of_chart("")]
}

fn on_redis() -> [Pod; 2] {
    let chart = Objects::of_chart("redis: {url: 'redis://redis', passwordSecret: ratelimitd-redis}");
    let secrets = json!({"ratelimitd-redis": {"password": "hunter2"}});
    [Objects::kustomized("deploy/kubernetes/redis"), chart].map(|it| Pod::new(&it, "ratelimitd", &secrets))
}

fn client(pod: &Pod, service: &Service) -> Client {
    Client::connect(pod.port(service, "grpc"))
}

fn ada_s_limit(client: &Client) -> u32 {
    let answer = client.call(&request("example", &["user=ada"]).costing(0));
    answer.statuses[0].current_limit.as_ref().unwrap().requests_per_unit
}

#[test]
fn a_pod_serves_and_takes_new_rules_from_its_config_map() {
    for objects in in_memory() {
        let pod = Pod::new(&objects, "ratelimitd", &Value::Null);
        let service = pod.start(&[]);
        assert_eq!(PROBES.map(|probe| pod.probe(&service, probe)), [200; 3]);
        let client = client(&pod, &service);
        assert_eq!(ada_s_limit(&client), 60);

        // A hash in this name would replace the pods instead.
        assert_eq!(named(&pod.spec["volumes"], "rules")["configMap"]["name"], "ratelimitd-rules");
        pod.project("rules", &json!({"rules.yaml": rules(7)}));
        wait_until("the new rules", || ada_s_limit(&client) == 7);
    }
}

#[test]
fn a_pod_offers_metrics_but_not_json() {
    for objects in in_memory() {
        let pod = Pod::new(&objects, "ratelimitd", &Value::Null);
        let service = pod.start(&[]);
        let metrics = pod.port(&service, "http-metrics");
        assert!(http::get(metrics, "/metrics", &[]).body.contains("ratelimitd_rules 2"));
        for address in [metrics, service.address("http")] {
            assert_eq!(http::post(address, "/json", &[], b"{}").status, 404);
        }
    }
}

#[test]
fn a_stopping_pod_turns_unready_and_serves_on_within_its_grace_period() {
    let redis = Redis::start_with(&["--requirepass", "hunter2"]);
    for pod in on_redis() {
        let seconds = |name| pod.env(name).trim_end_matches('s').parse::<u64>().unwrap();
        let (delay, timeout) = (seconds("RATELIMITD_SHUTDOWN_DELAY"), seconds("RATELIMITD_SHUTDOWN_TIMEOUT"));
        assert!(
            delay > 0 && delay + timeout + 5 <= pod.spec["terminationGracePeriodSeconds"].as_u64().unwrap()
        );

        // Longer, so that a slow machine does not miss it.
        let service = pod.start(&[("RATELIMITD_SHUTDOWN_DELAY", "10m"), ("RATELIMITD_STORE", &redis.url())]);
        service.process.signal(Signal::TERM);
        wait_until("the pod to be unready", || pod.probe(&service, "readinessProbe") != 200);
        assert_eq!(pod.probe(&service, "livenessProbe"), 200);
        assert_eq!(ada_s_limit(&client(&pod, &service)), 60);
    }
}

#[test]
fn an_outage_makes_a_pod_that_needs_its_store_unready_and_does_not_restart_it() {
    let redis = Redis::stopped(&[]);
    for objects in in_memory() {
        let pod = Pod::new(&objects, "ratelimitd", &Value::Null);
        let service =
            pod.start(&[("RATELIMITD_STORE", &redis.url()), ("RATELIMITD_HEALTH_NEEDS_STORE", "true")]);
        wait_until("the pod to be unready", || pod.probe(&service, "readinessProbe") == 500);
        assert_eq!(["startupProbe", "livenessProbe"].map(|probe| pod.probe(&service, probe)), [200; 2]);
    }
}

/// Waits until a call to a pod of the chart is counted in `redis`.
fn assert_counts_in(redis: &Redis, values: &Value, secrets: &Value) {
    let objects = Objects::of_chart(&values.to_string());
    let pod = Pod::new(&objects, "ratelimitd", secrets);
    let service = pod.start(&[]);
    let client = client(&pod, &service);
    wait_until("a count in Redis", || {
        client.call(&request("example", &["user=ada"]));
        redis.keys().iter().any(|key| key.contains("ada"))
    });
}

#[test]
fn the_chart_takes_the_whole_url_from_a_secret() {
    let redis = Redis::start();
    redis.cli(&["ACL", "SETUSER", "limits", "on", ">hunter2", "~*", "+@all"]);
    let url = format!("valkey://limits:hunter2@{}\n", redis.address());
    let values = json!({"redis": {"urlSecret": "store", "urlKey": "uri"}});
    assert_counts_in(&redis, &values, &json!({"store": {"uri": url}}));
}

#[test]
fn the_chart_takes_the_sentinels_password_from_a_secret() {
    let master = Redis::start();
    let sentinel = master.sentinel("requirepass s&t@%");
    for query in ["", "?db=0"] {
        master.cli(&["FLUSHALL"]);
        let url = format!("redis+sentinel://{}/main{query}", sentinel.address());
        let values = json!({"redis": {"url": url, "sentinelPasswordSecret": "watch"}});
        assert_counts_in(&master, &values, &json!({"watch": {"password": "s&t@%\n"}}));
    }

    let url = format!("redis+sentinel://{}/main?sentinel_password_file=absent", sentinel.address());
    let refusal = Service::builder().rules("domain: d").args(["--store", &url]).run_to_exit();
    assert!(refusal.code == Some(1) && refusal.stderr.contains("cannot read absent"), "{refusal:?}");
}

#[test]
fn services_select_the_pods_and_name_their_ports() {
    let chart = Objects::of_chart(ON_REDIS_WITH_EVERYTHING);
    for objects in
        [Objects::kustomized("deploy/kubernetes/full"), Objects::kustomized("deploy/sticky"), chart]
    {
        for service in objects.of_kind("Service") {
            let selector = service["spec"]["selector"].as_object().unwrap();
            let selected: Vec<_> = objects
                .of_kind("Deployment")
                .map(|deployment| &deployment["spec"]["template"])
                .filter(|pod| {
                    selector.iter().all(|(label, value)| pod["metadata"]["labels"][label] == *value)
                })
                .collect();
            assert_eq!(selected.len(), 1, "{service}");
            let ports = &selected[0]["spec"]["containers"][0]["ports"];
            for port in items(&service["spec"]["ports"]) {
                assert!(items(ports).any(|it| it["name"] == port["targetPort"]), "{port} is not in {ports}");
            }
        }
    }
}

#[test]
fn the_chart_serves_json_only_with_its_token() {
    let objects = Objects::of_chart("json: {tokenSecret: json-token}");
    let pod =
        Pod::new(&objects, "ratelimitd", &json!({"json-token": {"token": "a-long-enough-secret-token\n"}}));
    let service = pod.start(&[]);
    let call = br#"{"domain": "example", "descriptors": [{"entries": [{"key": "user", "value": "ada"}]}]}"#;
    let status =
        |headers: &http::Headers| http::post(pod.port(&service, "http"), "/json", headers, call).status;
    assert_eq!(status(&[]), 401);
    assert_eq!(status(&[("authorization", b"Bearer a-long-enough-secret-token")]), 200);
}

#[test]
fn the_charts_tls_secret_guards_the_grpc_port_and_not_the_probes() {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let files = json!({"tls.crt": own.cert.pem(), "ca.crt": own.cert.pem(), "tls.key": own.signing_key.serialize_pem()});
    let objects = Objects::of_chart("tls: {secret: certificate, verifyClients: true}");
    let pod = Pod::new(&objects, "ratelimitd", &json!({"certificate": files}));
    let service = pod.start(&[]);
    assert_eq!(PROBES.map(|probe| pod.probe(&service, probe)), [200; 3]);

    let is_served = |identity: &[&str]| {
        let mut grpcurl = tool("grpcurl");
        grpcurl.current_dir(pod.inside("/etc/ratelimitd/tls")).args(["-cacert", "ca.crt"]).args(identity);
        run(grpcurl.args([&pod.port(&service, "grpc").to_string(), "list"]), "").code == Some(0)
    };
    assert!(is_served(&["-cert", "tls.crt", "-key", "tls.key"]));
    assert!(!is_served(&[]));
}

#[test]
fn the_charts_admin_port_takes_its_tokens_over_tls() {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let secrets = json!({
        "certificate": {"tls.crt": own.cert.pem(), "tls.key": own.signing_key.serialize_pem()},
        "tokens": {"tokens": "billing write a-long-enough-secret-token\n"},
    });
    let objects = Objects::of_chart("admin: {tokensSecret: tokens, tlsSecret: certificate}");
    let pod = Pod::new(&objects, "ratelimitd", &secrets);
    let service = pod.start(&[]);

    let list_overrides = |token: &str| {
        let mut command = ratelimitd();
        command.args(["overrides", "list", "--admin", &format!("https://{}", pod.port(&service, "admin"))]);
        command.args(["--admin-tls-ca", &pod.inside("/etc/ratelimitd/admin-tls/tls.crt")]);
        run(command.env("RATELIMITD_ADMIN_TOKEN", token), "")
    };
    list_overrides("a-long-enough-secret-token").success();
    let refusal = list_overrides("another-long-enough-token");
    assert!(refusal.code == Some(1) && refusal.stderr.contains("token"), "{refusal:?}");
}

#[test]
fn the_charts_webhook_gets_signed_events() {
    let webhook = Webhook::start(ACCEPT);
    let limit = "{name: yearly, unit: year, requests_per_unit: 1, metered: true, notify_at: [100]}";
    let values = json!({
        "rules": format!("{{domain: example, descriptors: [{{key: user, rate_limit: {limit}}}]}}"),
        "events": {"webhook": webhook.url(), "signingSecret": "signing"},
    });
    let secrets = json!({"signing": {"key": "a-long-enough-secret-key"}});
    let pod = Pod::new(&Objects::of_chart(&values.to_string()), "ratelimitd", &secrets);
    let service = pod.start(&[]);
    client(&pod, &service).call(&request("example", &["user=ada"]));
    let event = &webhook.accepted(1)[0];
    assert_eq!(event.json()["descriptor"], "user=ada");
    assert!(event.head.contains("signature"), "{}", event.head);
}

#[test]
fn the_charts_volume_keeps_counts_for_the_next_pod() {
    let objects = Objects::of_chart(&json!({"rules": rules(1)}).to_string());
    let pod = Pod::new(&objects, "ratelimitd", &Value::Null);
    for verdict in [Code::Ok, Code::OverLimit] {
        let mut service = pod.start(&[]);
        assert_eq!(client(&pod, &service).codes(&request("example", &["user=ada"]), 1), [verdict]);
        service.process.signal(Signal::TERM);
        service.process.wait().success();
    }
}

#[test]
fn a_pod_has_a_state_folder_only_on_a_volume_and_meters_without_one() {
    let metered = "{domain: d, descriptors: [{key: k, rate_limit: {name: n, unit: day, requests_per_unit: 1, metered: true}}]}";
    for objects in [Objects::kustomized("deploy/kubernetes/base"), Objects::of_chart(WITHOUT_A_VOLUME)] {
        let pod = Pod::new(&objects, "ratelimitd", &Value::Null);
        pod.project("rules", &json!({"rules.yaml": metered}));
        // As under a read-only root, the default folder cannot be made.
        let service = pod.start(&[("XDG_STATE_HOME", "/dev/null")]);
        assert!(service.process.stderr().contains("usage can be lost"));
    }
    let sidecar = Pod::new(&Objects::kustomized("deploy/sticky"), "gateway", &Value::Null);
    assert_eq!(sidecar.env("RATELIMITD_STATE_DIR"), "none");

    for pod in on_redis() {
        let mount = named(&pod.container["volumeMounts"], "state");
        assert_eq!(mount["mountPath"], pod.env("RATELIMITD_STATE_DIR"));
    }

    let own = Objects::of_chart(
        "{extraVolumes: [{name: own, emptyDir: {}}], extraVolumeMounts: [{name: own, mountPath: /var/lib/ratelimitd/}]}",
    );
    let container = &own.get("Deployment", "ratelimitd")["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(named(&container["env"], "RATELIMITD_STATE_DIR")["value"], "/var/lib/ratelimitd");
}
