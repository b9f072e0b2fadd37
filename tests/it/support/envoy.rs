//! A real Envoy, run from a configuration with its addresses moved.

use std::{collections::HashMap, fs, net::SocketAddr, path::Path};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    TIMEOUT,
    http::{self, Headers, Reply},
    process::Process,
    project_file,
    service::Service,
    temp_dir, tool,
};

pub const EXAMPLE: &str = "deploy/envoy/envoy.yaml";

/// The port at which the project's configurations expect ratelimitd.
const SERVICE_PORT: u16 = 8081;

pub struct Envoy {
    admin: SocketAddr,
    /// In the order of the configuration, without those that only Envoy itself connects to.
    pub listeners: Vec<SocketAddr>,
    _process: Process,
    _folder: TempDir,
}

/// Reads one of the project's Envoy configurations.
pub fn config(relative: &str) -> Value {
    serde_yaml::from_str(&project_file(relative)).unwrap()
}

/// The example, but waiting for the service however busy the machine is. For tests that change it anyway.
pub fn example_with_long_timeout() -> Value {
    let mut config = config(EXAMPLE);
    let filter = &mut connection_manager(&mut config, 0)["http_filters"][0];
    filter["typed_config"]["timeout"] = json!(format!("{}s", TIMEOUT.as_secs()));
    config
}

/// The example, with the filters, routes and rate-limit cluster that a real control plane sent. It fails
/// closed, so that a 200 is our answer.
pub fn captured(gateway: &str) -> Value {
    let mut sent = config(&format!("tests/fixtures/gateways/{gateway}/envoy.yaml"));
    let mut config = config(EXAMPLE);
    let clusters = &mut config["static_resources"]["clusters"];
    clusters[0].as_object_mut().unwrap().append(sent["cluster"].as_object_mut().unwrap());
    for host in sent["route_config"]["virtual_hosts"].as_array_mut().unwrap() {
        for route in host["routes"].as_array_mut().unwrap() {
            route["route"]["cluster"] = clusters[1]["name"].clone();
        }
    }
    for filter in sent["http_filters"].as_array_mut().unwrap() {
        let filter = &mut filter["typed_config"];
        if filter.get("rate_limit_service").is_some() {
            (filter["failure_mode_deny"], filter["timeout"]) = (json!(true), json!("30s"));
        }
    }
    for part in ["http_filters", "route_config"] {
        connection_manager(&mut config, 0)[part] = sent[part].take();
    }
    config
}

pub fn connection_manager(config: &mut Value, listener: usize) -> &mut Value {
    &mut config["static_resources"]["listeners"][listener]["filter_chains"][0]["filters"][0]["typed_config"]
}

/// The first virtual host of a listener, for a test to change.
pub fn virtual_host(config: &mut Value, listener: usize) -> &mut Value {
    &mut connection_manager(config, listener)["route_config"]["virtual_hosts"][0]
}

impl Envoy {
    /// The example configuration, in front of `service`.
    pub fn example(service: &Service) -> Self {
        Self::in_front_of(service, config(EXAMPLE))
    }

    pub fn in_front_of(service: &Service, config: Value) -> Self {
        Self::start(config, &[(SERVICE_PORT, service.address("grpc"))])
    }

    /// `upstreams` says where each port that the clusters name really is.
    pub fn start(mut config: Value, upstreams: &[(u16, SocketAddr)]) -> Self {
        let folder = temp_dir();
        move_addresses(&mut config, upstreams, folder.path());
        let (config_file, admin_file) = (folder.path().join("envoy.json"), folder.path().join("admin"));
        fs::write(&config_file, config.to_string()).unwrap();

        let mut command = tool("envoy");
        command.args(["--concurrency", "1", "--disable-hot-restart", "--log-level", "warn"]);
        command.arg("--config-path").arg(config_file).arg("--admin-address-path").arg(&admin_file);
        let mut process = Process::spawn(&mut command);
        let admin =
            process.wait_for("Envoy's admin port", |_| fs::read_to_string(&admin_file).ok()?.parse().ok());
        process
            .wait_for("Envoy to be ready", |_| (http::get(admin, "/ready", &[]).status == 200).then_some(()));

        // Lines are `name::address`, and a Unix socket's path does not parse.
        let listing = http::get(admin, "/listeners", &[]).body;
        let listeners = listing.lines().filter_map(|line| line.split_once("::")?.1.parse().ok()).collect();
        Self { admin, listeners, _process: process, _folder: folder }
    }

    /// Sends a request to the first listener.
    #[track_caller]
    pub fn get(&self, path: &str, headers: &Headers) -> Reply {
        http::get(self.listeners[0], path, headers)
    }

    /// The statuses of the same request, sent `times` in a row.
    pub fn statuses(&self, path: &str, headers: &Headers, times: usize) -> Vec<u16> {
        (0..times).map(|_| self.get(path, headers).status).collect()
    }

    pub fn config_dump(&self) -> String {
        http::get(self.admin, "/config_dump", &[]).body
    }

    /// How many calls to the service failed or timed out.
    pub fn failed_calls(&self) -> u64 {
        let stats = http::get(self.admin, "/stats?filter=ratelimit.error$", &[]).body;
        stats.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
    }

    /// The counter or gauge of exactly this name.
    pub fn stat(&self, name: &str) -> u64 {
        let line = http::get(self.admin, &format!("/stats?filter={name}$"), &[]).body;
        line.trim_end().strip_prefix(&format!("{name}: ")).unwrap().parse().unwrap()
    }
}

/// Listeners get any free port. One that a cluster points at must be known beforehand, so it becomes a
/// Unix socket: reserving a port and then letting go of it would race with other tests.
fn move_addresses(config: &mut Value, upstreams: &[(u16, SocketAddr)], folder: &Path) {
    let tcp = |at: SocketAddr| json!({"socket_address": {"address": at.ip(), "port_value": at.port()}});
    let any_port = tcp(SocketAddr::from(([127, 0, 0, 1], 0)));
    let resources = &mut config["static_resources"];
    let own_ports: Vec<u16> =
        resources["listeners"].as_array().unwrap().iter().filter_map(|it| port_of(&it["address"])).collect();

    let mut moved: HashMap<u16, Value> = upstreams.iter().map(|&(port, at)| (port, tcp(at))).collect();
    for_each_address(&mut resources["clusters"], &mut |port, address| {
        let unix_socket = || {
            assert!(own_ports.contains(&port), "the test gave no upstream for port {port}");
            json!({"pipe": {"path": folder.join(port.to_string())}})
        };
        *address = moved.entry(port).or_insert_with(unix_socket).clone();
    });
    for listener in resources["listeners"].as_array_mut().unwrap() {
        let port = port_of(&listener["address"]).unwrap();
        listener["address"] = moved.get(&port).unwrap_or(&any_port).clone();
        // With SO_REUSEPORT the kernel may give two Envoys the same "free" port.
        listener["enable_reuse_port"] = json!(false);
    }
    config["admin"] = json!({"address": any_port});
}

fn port_of(address: &Value) -> Option<u16> {
    address["socket_address"]["port_value"].as_u64()?.try_into().ok()
}

fn for_each_address(node: &mut Value, visit: &mut impl FnMut(u16, &mut Value)) {
    if let Some(port) = port_of(node) {
        return visit(port, node);
    }
    match node {
        Value::Array(items) => items.iter_mut().for_each(|item| for_each_address(item, visit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| for_each_address(field, visit)),
        _ => {}
    }
}
