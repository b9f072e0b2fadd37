//! The Compose file, as far as it can be tried without a container engine.

use serde_json::{Value, json};

use super::manifests::{Home, items};
use crate::support::{envoy, grpc::request, process::run, service::Service};

#[test]
fn compose_reads_the_file_and_its_parts_fit() {
    let output =
        run(Home::new().command("docker-compose").args(["config", "--format", "json"]), "").success();
    let services = serde_json::from_str::<Value>(&output).unwrap()["services"].take();
    let mounted = |service: &str| services[service]["volumes"][0]["source"].as_str().unwrap();

    let envoy = envoy::config(mounted("envoy"));
    for cluster in items(&envoy["static_resources"]["clusters"]) {
        let address = &cluster["load_assignment"]["endpoints"][0]["lb_endpoints"][0]["endpoint"]["address"];
        assert!(services[address["socket_address"]["address"].as_str().unwrap()].is_object(), "{address}");
    }

    let redis = &services["redis"];
    let command = json!(["redis-server", "--appendonly", "yes", "--maxmemory-policy", "noeviction"]);
    assert_eq!(redis["command"], command);
    assert_eq!([mounted("redis"), redis["volumes"][0]["target"].as_str().unwrap()], ["redis", "/data"]);

    let variables = services["ratelimitd"]["environment"].as_object().unwrap();
    let builder =
        variables.iter().fold(Service::builder(), |it, (name, value)| it.env(name, value.as_str().unwrap()));
    let service =
        builder.env("RATELIMITD_RULES", mounted("ratelimitd")).env("RATELIMITD_STORE", "memory").start();
    assert_eq!(service.grpc().call(&request("example", &["user=ada"])).statuses[0].limit_remaining, 9);
}
