//! The Istio examples, by what istiod made of them.

use serde_json::{Value, json};

use super::{
    manifests::{Objects, named},
    pod::Pod,
    traffic::{Connection, lengthen_timeouts},
};
use crate::support::{
    envoy::{self, Envoy},
    project_file,
    service::Service,
};

/// If this fails, the fixture must be captured again.
#[test]
fn the_capture_is_of_todays_example_and_service() {
    let sent = envoy::config("tests/fixtures/gateways/istio/envoy.yaml");
    let example = envoy::config("deploy/istio/envoy-filter.yaml");
    let [patch] = &example["spec"]["configPatches"].as_array().unwrap()[..] else { panic!("{example}") };
    let mut filter = patch["patch"]["value"].clone();
    // Envoy leaves defaults out.
    filter["typed_config"].as_object_mut().unwrap().retain(|_, value| *value != false);
    assert_eq!(*named(&sent["http_filters"], "ratelimitd-example"), filter);

    let objects = Objects::kustomized("deploy/kubernetes/memory");
    let service = objects.get("Service", "ratelimitd");
    let namespace = service["metadata"]["namespace"].as_str().unwrap();
    let port = &named(&service["spec"]["ports"], "grpc")["port"];
    assert_eq!(
        sent["cluster"]["name"],
        json!(format!("outbound|{port}||ratelimitd.{namespace}.svc.cluster.local"))
    );
}

#[test]
fn the_ingress_gateway_limits_with_the_manifests_service() {
    let pod = Pod::new(&Objects::kustomized("deploy/kubernetes/memory"), "ratelimitd", &Value::Null);
    let running = pod.start(&[]);
    let envoy = Envoy::start(envoy::captured("istio"), &[(8081, pod.port(&running, "grpc"))]);
    let mut client = Connection::open(1, envoy.listeners[0]);
    assert_eq!(client.send().header("x-ratelimit-remaining"), Some("599"));
    let admitted =
        (0..500).take_while(|_| client.try_send("x-user: ada\r\n").unwrap().status() == 200).count();
    // A burst of ten, and one more for each second that it took.
    assert!((10..100).contains(&admitted), "{admitted} admitted");
    assert_eq!(envoy.failed_calls(), 0);
}

#[test]
fn the_authorization_policy_limits_by_the_peers_address() {
    let mut config = envoy::captured("istio-policy");
    let filters = &envoy::connection_manager(&mut config, 0)["http_filters"];
    let sent = &named(filters, "envoy.filters.http.ext_authz")["typed_config"]["http_service"];
    let example = project_file("deploy/istio/authorization-policy.yaml");
    assert!(example.contains(&format!("pathPrefix: {}", sent["path_prefix"])));
    for header in sent["authorization_request"]["headers_to_add"].as_array().unwrap() {
        let line = format!("{}: {}", header["key"].as_str().unwrap(), header["value"]);
        assert!(example.contains(&line), "the fixture must be captured again: {line}");
    }
    lengthen_timeouts(&mut config);

    let rules = project_file("deploy/kubernetes/base/rules.yaml");
    let service = Service::with_rules(&rules.replace("requests_per_unit: 600", "requests_per_unit: 2"));
    let envoy = Envoy::start(config, &[(8081, service.address("http"))]);
    let status = |client, forged: u8| {
        let headers = format!("x-forwarded-for: 192.0.2.{forged}\r\n");
        Connection::open(client, envoy.listeners[0]).try_send(&headers).unwrap().status()
    };
    assert_eq!([status(1, 1), status(1, 2), status(1, 3), status(2, 3)], [200, 200, 429, 200]);
}
