//! Health, and the pages of the debug port.

use std::net::SocketAddr;

use anyhow::Result;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use ureq::http::{Request, response::Parts};

use crate::{facts::Facts, harness::TIMEOUT, replica::Replica};

pub async fn health(replica: &Replica) -> Result<Facts> {
    let mut facts = Facts::default();
    for method in ["GET", "HEAD", "POST"] {
        let (head, body) = send(method, replica.service.server.http, "/healthcheck", "")?;
        facts.add("health.status", method, head.status.as_u16());
        facts.add("health.body", method, body);
    }
    for service in ["", "ratelimit", "unlisted"] {
        let mut client = HealthClient::new(replica.channel.clone());
        let answer = client.check(HealthCheckRequest { service: service.into() }).await;
        let answer = answer.map(|it| it.get_ref().status()).map_err(|status| status.code());
        facts.add("health.grpc", format!("service {service:?}"), format!("{answer:?}"));
    }
    Ok(facts)
}

pub fn debug(replica: &Replica) -> Result<Facts> {
    let mut facts = Facts::default();
    // The Go service's lines come in any order.
    for line in rules_in_force(replica)?.lines() {
        let (rule, limit) = line.rsplit_once(": unit=").unwrap_or((line, ""));
        facts.add("rlconfig", rule, limit);
    }
    for path in ["/", "/rlconfig", "/stats", "/debug/pprof/"] {
        facts.add("debug.status", path, send("GET", replica.service.debug, path, "")?.0.status.as_u16());
    }
    Ok(facts)
}

pub fn rules_in_force(replica: &Replica) -> Result<String> {
    Ok(send("GET", replica.service.debug, "/rlconfig", "")?.1)
}

pub fn send(method: &str, address: SocketAddr, path: &str, body: &str) -> Result<(Parts, String)> {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    let agent = config.timeout_global(Some(TIMEOUT)).allow_non_standard_methods(true).build().new_agent();
    let request = Request::builder().method(method).uri(format!("http://{address}{path}"));
    let response =
        if body.is_empty() { agent.run(request.body(())?) } else { agent.run(request.body(body)?) };
    let (head, mut body) = response?.into_parts();
    Ok((head, body.read_to_string()?))
}
