//! A domain's `requests`, through every way in.

mod commands;
mod costs;
mod doors;
mod drift;
mod handing;
mod spellings;

use serde_json::{Value, json};

use crate::support::{
    grpc::{self, Request},
    service::Service,
};

/// No window ends, and no bucket refills, while a test runs.
const RULES: &str = "domain: saas
requests:
  descriptors:
    - 'org={header.x-org}'
    - {descriptor: 'ip={client_ip}', unless: header.x-org}
  routes:
    - {path: /healthz, exempt: true}
    - {path: /admin*, refuse: true}
    - {path: /search*, cost: 5}
    - {path: /login, method: POST, descriptors: ['login={client_ip}']}
descriptors:
  - key: org
    rate_limit: {name: org, unit: year, unit_multiplier: 10, requests_per_unit: 8}
    plans: {pro: [{name: org, unit: year, unit_multiplier: 10, requests_per_unit: 100}]}
  - {key: ip, rate_limit: {name: ip, unit: year, requests_per_unit: 6, algorithm: sliding_window_log}}
  - {key: login, rate_limit: {name: login, unit: year, requests_per_unit: 1, algorithm: token_bucket}}
";

const FIELD_LIST: &str = "method,host,path,remote_address,header.x-org";

/// A request as Envoy sends it. Its fields are written `key=value,key=value`.
fn sent(domain: &str, list: &str, fields: &str) -> Request {
    let mut request = grpc::request(domain, &[&format!("ratelimitd.request=,{fields}")]);
    request.descriptors[0].entries[0].value = list.to_owned().into();
    request
}

/// The same call for `/json`.
fn as_json(request: &Request) -> Value {
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let descriptors = request.descriptors.iter().map(|descriptor| {
        let entries =
            descriptor.entries.iter().map(|it| json!({"key": text(&it.key), "value": text(&it.value)}));
        json!({"entries": entries.collect::<Vec<_>>()})
    });
    json!({"domain": text(&request.domain), "descriptors": descriptors.collect::<Vec<_>>()})
}

fn remaining(service: &Service, domain: &str, descriptor: &str) -> u32 {
    service.grpc().call(&grpc::request(domain, &[descriptor]).costing(0)).statuses[0].limit_remaining
}
