//! How rules reach the chart's pods, and the Job that checks them before an upgrade.

use serde_json::{Value, json};

use super::{manifests::Objects, pod::Pod};
use crate::support::{
    grpc::{Code, request},
    process::Finished,
};

fn rules(domain: &str, unit: &str) -> String {
    let limit = json!({"unit": unit, "requests_per_unit": 0});
    json!({"domain": domain, "descriptors": [{"key": "user", "rate_limit": limit}]}).to_string()
}

/// The chart's objects, and a ConfigMap of the user's own for each name and text.
fn release(values: &Value, config_maps: &[(&str, String)]) -> Objects {
    let mut objects = Objects::of_chart(&values.to_string());
    objects.0.extend(config_maps.iter().map(|(name, text)| {
        json!({"kind": "ConfigMap", "metadata": {"name": name}, "data": {format!("{name}.yaml"): text}})
    }));
    objects
}

/// The domains `api` and `login`, in two files and then in two ConfigMaps.
fn with_two_domains(login_s_unit: &str) -> [Objects; 2] {
    let (api, login) = (rules("api", "hour"), rules("login", login_s_unit));
    [
        release(&json!({"rules": {"api": api, "login.yml": login}}), &[]),
        release(
            &json!({"rules": null, "rulesConfigMap": ["api", "login"]}),
            &[("api", api), ("login", login)],
        ),
    ]
}

fn check(objects: &Objects) -> Finished {
    Pod::of_job(objects, "ratelimitd-check").builder(&[]).run_to_exit()
}

#[test]
fn a_pod_serves_several_files_or_config_maps() {
    for objects in with_two_domains("hour") {
        check(&objects).success();
        let pod = Pod::new(&objects, "ratelimitd", &Value::Null);
        let service = pod.start(&[]);
        for domain in ["api", "login"] {
            assert_eq!(service.grpc().codes(&request(domain, &["user=ada"]), 1), [Code::OverLimit]);
        }
    }
}

#[test]
fn the_check_fails_on_invalid_rules_and_has_helm_print_why() {
    for objects in with_two_domains("fortnight") {
        let ended = check(&objects);
        assert!(ended.code == Some(1) && ended.stderr.contains("fortnight"), "{ended:?}");
        let annotations = &objects.get("Job", "ratelimitd-check")["metadata"]["annotations"];
        assert_eq!(annotations["helm.sh/hook-output-log-policy"], "hook-failed");
    }
    assert_eq!(Objects::of_chart("checkRules: false").of_kind("Job").count(), 0);
}

#[test]
fn the_check_reads_the_rules_as_the_service_would() {
    let files = json!({"one": rules("api", "hour"), "two": rules("api", "hour").replace("user", "team")});
    assert_eq!(check(&release(&json!({"rules": files}), &[])).code, Some(1));
    for values in [
        json!({"rules": files, "extraArgs": ["--shadow-mode", "--week-start", "sunday", "--merge-domains"]}),
        json!({"rules": files, "extraEnv": [{"name": "RATELIMITD_MERGE_DOMAINS", "value": "true"}]}),
    ] {
        check(&release(&values, &[])).success();
    }
}

#[test]
fn a_route_to_a_team_passes_the_check_whatever_the_team_has_written() {
    let values = json!({"rulesConfigMap": "edge", "teams": {"search": "search"}});
    for (target, code) in [("search", 0), ("saerch", 1)] {
        let edge = format!("{{domain: edge, requests: {{routes: [{{path: /search, domain: {target}}}]}}}}");
        let ended = check(&release(&values, &[("edge", edge), ("search", rules("search", "fortnight"))]));
        assert_eq!(ended.code, Some(code), "{ended:?}");
    }
}
