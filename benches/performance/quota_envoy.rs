//! The CPU that limiting adds to a request behind a real Envoy, by call and by quota.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    Bench,
    harness::{
        TIMEOUT,
        process::{Process, scratch_folder, tool, unused_address},
        server::Server,
        wait_until,
    },
    table::{Checks, Row},
};

const CONNECTIONS: usize = 8;
const TENANTS: u64 = 100;

/// Tenant 0 must be refused, which shows that the limits are in force.
const RULES: &str = "
domain: example
descriptors:
  - {key: tenant, rate_limit: {unit: second, requests_per_unit: 1000000}}
  - {key: tenant, value: t0, rate_limit: {unit: second, requests_per_unit: 0}}
";

#[derive(Clone, Copy, PartialEq)]
enum Limiting {
    None,
    ByCall,
    ByQuota,
}

struct LoadedEnvoy {
    limiting: Limiting,
    envoy: Process,
    service: Server,
    connections: Vec<BufReader<TcpStream>>,
    sent: u64,
    checks: Checks,
}

pub fn added_cpu(bench: &Bench) -> Result<Vec<Row>> {
    let start = |limiting| LoadedEnvoy::start(bench, limiting);
    let mut all = [start(Limiting::None)?, start(Limiting::ByCall)?, start(Limiting::ByQuota)?];
    // From the first round to the last, so that the reports between a gateway's rounds count too.
    let before: Vec<_> = all.iter().map(LoadedEnvoy::cpu_seconds).collect::<Result<_>>()?;
    for _ in 0..bench.options.rounds {
        for gateway in &mut all {
            let started = Instant::now();
            while started.elapsed() < bench.options.round {
                gateway.exchange()?;
            }
        }
    }
    let micros = |index: usize| -> Result<[f64; 2]> {
        let after = all[index].cpu_seconds()?;
        let requests = all[index].sent as f64;
        Ok([0, 1].map(|process| (after[process] - before[index][process]) * 1e6 / requests))
    };
    let [plain, _] = micros(0)?;
    let [by_call, by_quota] = [micros(1)?, micros(2)?].map(|[envoy, ours]| [envoy - plain, ours]);
    let row = |way, [envoy, ours]: [f64; 2], checks, target| {
        let work = format!("Added to a request by {way}: Envoy + the service");
        Row::new(work, format!("{envoy:.2} + {ours:.2} µs"), checks, target)
    };
    let mut quota = row("quota", by_quota, all[2].checks, "0.2× the call's CPU");
    let ratio = by_quota.iter().sum::<f64>() / by_call.iter().sum::<f64>();
    quota.comparisons.push(format!("{ratio:.2}× the call's CPU"));
    Ok(vec![
        Row::new("A request through Envoy, with no limit", format!("{plain:.2} µs"), all[0].checks, ""),
        row("call", by_call, all[1].checks, ""),
        quota,
    ])
}

impl LoadedEnvoy {
    fn start(bench: &Bench, limiting: Limiting) -> Result<Self> {
        let core = Some(bench.cores.server);
        let address = unused_address()?;
        let service = Server::ratelimitd(bench.binary(), RULES, &[], core)?;
        let mut command = tool("envoy", "test")?;
        let folder = scratch_folder()?;
        fs::write(folder.path().join("envoy.json"), config(limiting, address, service.grpc)?.to_string())?;
        command.args(["-c", "envoy.json", "--concurrency", "1", "--disable-hot-restart", "-l", "error"]);
        let mut envoy = Process::spawn(&mut command, folder, core)?;
        envoy.wait_until_ready(|| TcpStream::connect(address).is_ok())?;
        let connect = |_| {
            let socket = TcpStream::connect(address)?;
            socket.set_read_timeout(Some(TIMEOUT))?;
            Ok(BufReader::new(socket))
        };
        let connections = (0..CONNECTIONS).map(connect).collect::<Result<_>>()?;
        let mut gateway = Self { limiting, envoy, service, connections, sent: 0, checks: Checks::default() };
        wait_until("the limits to be in force", Duration::from_millis(100), || {
            gateway.checks = Checks::default();
            (0..TENANTS).try_for_each(|_| gateway.exchange())?;
            Ok(gateway.checks.wrongly_admitted + gateway.checks.errors == 0)
        })?;
        (gateway.sent, gateway.checks) = (0, Checks::default());
        Ok(gateway)
    }

    fn cpu_seconds(&self) -> Result<[f64; 2]> {
        Ok([self.envoy.cpu_time()?, self.service.process.cpu_time()?].map(|time| time.as_secs_f64()))
    }

    /// One request on each connection.
    fn exchange(&mut self) -> Result<()> {
        for (number, connection) in (self.sent..).zip(&mut self.connections) {
            let request = format!("GET / HTTP/1.1\r\nhost: app\r\nx-tenant: t{}\r\n\r\n", number % TENANTS);
            connection.get_mut().write_all(request.as_bytes())?;
        }
        for connection in &mut self.connections {
            let must_refuse = self.limiting != Limiting::None && self.sent.is_multiple_of(TENANTS);
            let checks = &mut self.checks;
            *match (read_status(connection)?, must_refuse) {
                (200, false) => &mut checks.admitted,
                (200, true) => &mut checks.wrongly_admitted,
                (429, true) => &mut checks.refused,
                (429, false) => &mut checks.wrongly_refused,
                _ => &mut checks.errors,
            } += 1;
            self.sent += 1;
        }
        Ok(())
    }
}

fn read_status(connection: &mut BufReader<TcpStream>) -> Result<u16> {
    let mut line = String::new();
    let mut length = 0;
    connection.read_line(&mut line)?;
    let status = line.split(' ').nth(1).context("Envoy closed a connection")?.parse()?;
    while line.len() > 2 {
        line.clear();
        connection.read_line(&mut line)?;
        length = line.strip_prefix("content-length:").map_or(Ok(length), |text| text.trim().parse())?;
    }
    connection.read_exact(&mut vec![0; length])?;
    Ok(status)
}

/// The shipped configuration for quotas, with its filter replaced or taken out.
fn config(limiting: Limiting, listen: SocketAddr, service: SocketAddr) -> Result<Value> {
    let text = include_str!("../../deploy/envoy/quota.yaml")
        .replace("port_value: 10000", &format!("port_value: {}", listen.port()))
        .replace("port_value: 8081", &format!("port_value: {}", service.port()));
    let mut config: Value = serde_yaml::from_str(&text)?;
    add_upstream(&mut config["static_resources"], unused_address()?);
    let manager = manager_of(&mut config["static_resources"]["listeners"][0]);
    match limiting {
        Limiting::ByQuota => {}
        Limiting::None => manager["http_filters"] = json!([manager["http_filters"][1]]),
        Limiting::ByCall => {
            manager["http_filters"][0] = json!({"name": "envoy.filters.http.ratelimit", "typed_config": {
                "@type": "type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit",
                "domain": "example",
                "timeout": "10s",
                "failure_mode_deny": true,
                "rate_limit_service": {
                    "transport_api_version": "V3",
                    "grpc_service": {"envoy_grpc": {"cluster_name": "ratelimitd"}},
                },
                "rate_limits": [
                    {"actions": [{"request_headers": {"header_name": "x-tenant", "descriptor_key": "tenant"}}]},
                ],
            }});
        }
    }
    Ok(config)
}

/// Envoy makes no call for a route that answers directly. So the direct answer moves to a second listener.
fn add_upstream(resources: &mut Value, upstream: SocketAddr) {
    let address = json!({"socket_address": {"address": upstream.ip(), "port_value": upstream.port()}});
    let mut gateway = resources["listeners"][0].clone();
    let mut app = resources["listeners"][0].clone();
    (app["name"], app["address"]) = (json!("app"), address.clone());
    let filters = &mut manager_of(&mut app)["http_filters"];
    *filters = json!([filters[1]]);
    manager_of(&mut gateway)["route_config"]["virtual_hosts"][0]["routes"] =
        json!([{"match": {"prefix": "/"}, "route": {"cluster": "app"}}]);
    let endpoints = json!([{"lb_endpoints": [{"endpoint": {"address": address}}]}]);
    let cluster = json!({"name": "app", "load_assignment": {"cluster_name": "app", "endpoints": endpoints}});
    resources["listeners"] = json!([gateway, app]);
    resources["clusters"] = json!([resources["clusters"][0], cluster]);
}

fn manager_of(listener: &mut Value) -> &mut Value {
    &mut listener["filter_chains"][0]["filters"][0]["typed_config"]
}
