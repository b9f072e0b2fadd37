//! Envoy's configuration: the filters that send a request's fields, and the cluster that they call.

mod rate_limit;
mod readers;

use std::net::IpAddr;

use anyhow::bail;

use self::rate_limit::DECISION_TIME;
pub use self::readers::buffer_limit;
use super::{
    setup::{Setup, Standalone},
    text::{indent, list_item, only_if, yaml},
};
use crate::{engine::rules::quoted, net::Address};

const TYPES: &str = "type.googleapis.com/envoy.extensions";

/// Envoy ends a request that has been idle for this many seconds, even one that is being delayed.
const DEFAULT_IDLE_SECONDS: u64 = 300;

/// A response whose body has its cost may be this long in coming. LLM APIs take up to ten minutes, and bill for an
/// answer that Envoy has given up on.
const COSTLY_IDLE_SECONDS: u64 = 900;

pub fn configuration(setup: &Setup) -> anyhow::Result<String> {
    let body = match &setup.standalone {
        Some(standalone) => whole_file(setup, standalone)?,
        None => part(setup)?,
    };
    Ok(setup.title("envoy") + &body)
}

fn part(setup: &Setup) -> anyhow::Result<String> {
    let settings = manager_settings(setup);
    let filters = indent(&filter_list(setup)?, 2);
    let cluster = indent(&service_cluster(setup), 2);
    let buffer_limit = buffer_limit(setup);
    let listener = only_if(
        !buffer_limit.is_empty(),
        format!("# Add this to the listener. Envoy refuses a larger JSON body.\n{buffer_limit}\n"),
    );
    Ok(format!(
        "\
{listener}\
# Add these settings to the HttpConnectionManager. The filters go after authentication, and before the router.
{settings}\
http_filters:
{filters}
# Add this to static_resources.
clusters:
{cluster}"
    ))
}

fn whole_file(setup: &Setup, standalone: &Standalone) -> anyhow::Result<String> {
    if let Some(claim) = setup.needs.first_claim() {
        bail!(
            "the rules use {}, and a whole file has no filter that verifies tokens; leave out --listen and \
             --upstream, and add the part after your jwt_authn filter",
            quoted(claim)
        );
    }
    let address = socket_address(&standalone.listen.ip().to_string(), standalone.listen.port());
    let buffer_limit = indent(&buffer_limit(setup), 6);
    // A WebSocket's body never ends, so the filter that reads bodies would hold it for good.
    let upgrades =
        if setup.needs.reads_body() { "" } else { "upgrade_configs: [{upgrade_type: websocket}]\n" };
    let settings = indent(&(manager_settings(setup) + &access_log(setup, standalone)? + upgrades), 16);
    let filters = indent(&filter_list(setup)?, 18);
    let clusters = indent(&(service_cluster(setup) + &cluster("app", &standalone.upstream)), 4);
    Ok(format!(
        r#"static_resources:
  listeners:
    - name: gateway
      address: {address}
{buffer_limit}      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": {TYPES}.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
{settings}                http_filters:
{filters}                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": {TYPES}.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      routes: [{{match: {{prefix: /}}, route: {{cluster: app, timeout: 0s}}}}]

  clusters:
{clusters}"#
    ))
}

/// How the connection manager finds the client's address, and how long it lets a request wait.
fn manager_settings(setup: &Setup) -> String {
    client_address(setup) + &idle_timeout(setup)
}

/// The connection manager's setting, if a delay or a costly response would outlast its default.
pub fn idle_timeout(setup: &Setup) -> String {
    let delay = setup.timeout_seconds(DECISION_TIME);
    let is_costly = setup.needs.first_in_response_body().is_some();
    let response = if is_costly { COSTLY_IDLE_SECONDS } else { DEFAULT_IDLE_SECONDS };
    only_if(
        is_costly || delay >= DEFAULT_IDLE_SECONDS,
        format!("stream_idle_timeout: {}s\n", delay + response),
    )
}

fn client_address(setup: &Setup) -> String {
    if setup.trusted_proxies.is_empty() {
        return "\
# The client's address is that of the connection, since a header can be forged.
use_remote_address: true
xff_num_trusted_hops: 0
"
        .to_owned();
    }
    let mut lines = format!(
        r#"# Only these load balancers may name the client in X-Forwarded-For. This takes the place of
# use_remote_address and xff_num_trusted_hops.
original_ip_detection_extensions:
  - name: envoy.http.original_ip_detection.xff
    typed_config:
      "@type": {TYPES}.http.original_ip_detection.xff.v3.XffConfig
      skip_xff_append: false
      xff_trusted_cidrs:
        cidrs:
"#
    );
    for network in &setup.trusted_proxies {
        let prefix = yaml(&network.addr().to_string());
        lines += &format!("          - {{address_prefix: {prefix}, prefix_len: {}}}\n", network.prefix_len());
    }
    lines
}

/// The HTTP filters to add, as the items of a list.
fn filter_list(setup: &Setup) -> anyhow::Result<String> {
    let filters = filters(setup, &format!("{{cluster_name: {}}}", setup.name()))?;
    Ok(filters.iter().map(|filter| list_item(filter)).collect())
}

/// The HTTP filters to add, in order. One calls the cluster that `envoy_grpc` names.
pub fn filters(setup: &Setup, envoy_grpc: &str) -> anyhow::Result<Vec<String>> {
    let mut filters = readers::before(setup);
    filters.push(rate_limit::filter(setup, envoy_grpc)?);
    filters.extend(readers::after(setup));
    Ok(filters)
}

fn service_cluster(setup: &Setup) -> String {
    let cluster = cluster(&setup.name(), &setup.service);
    format!(
        r#"{cluster}  # A replica that is stopping fails this check at once, and serves on for its --shutdown-delay.
  health_checks:
    - {{grpc_health_check: {{}}, interval: 1s, no_traffic_interval: 1s, timeout: 1s, unhealthy_threshold: 2, healthy_threshold: 1}}
  # Never fall back on replicas that fail it: DNS goes on naming those that are gone.
  common_lb_config: {{healthy_panic_threshold: {{value: 0}}}}
  # Past these, 1,024 by default, calls fail. Delayed calls count.
  circuit_breakers: {{thresholds: [{{max_requests: 16384, max_pending_requests: 16384, max_retries: 16384}}]}}
  typed_extension_protocol_options:
    envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
      "@type": {TYPES}.upstreams.http.v3.HttpProtocolOptions
      # Pings end a connection whose peer has vanished, as behind a cluster IP. Until then, calls would fail.
      explicit_http_config: {{http2_protocol_options: {{connection_keepalive: {{interval: 5s, timeout: 5s}}}}}}
      # A replica that was killed is asked until it has failed its checks. A call that it never got goes to another.
      retry_policy:
        retry_on: connect-failure,refused-stream,reset-before-request
        num_retries: 2
        host_selection_retry_max_attempts: 5
        retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config: {{"@type": {TYPES}.retry.host.previous_hosts.v3.PreviousHostsPredicate}}
"#
    )
}

/// A cluster of every address that the host has.
fn cluster(name: &str, address: &Address) -> String {
    let Address::Tcp { host, port } = address else { unreachable!("the flags take only HOST:PORT") };
    let is_name = host.parse::<IpAddr>().is_err();
    let discovery = only_if(is_name, "  type: STRICT_DNS\n  dns_lookup_family: V4_PREFERRED\n");
    let address = socket_address(host, *port);
    format!(
        "\
- name: {name}
{discovery}  load_assignment:
    cluster_name: {name}
    endpoints: [{{lb_endpoints: [{{endpoint: {{address: {address}}}}}]}}]
"
    )
}

fn socket_address(host: &str, port: u16) -> String {
    format!("{{socket_address: {{address: {}, port_value: {port}}}}}", yaml(host))
}

fn access_log(setup: &Setup, standalone: &Standalone) -> anyhow::Result<String> {
    let Some(path) = &standalone.access_log else { return Ok(String::new()) };
    let path = yaml(path);
    let mut lines = format!(
        r#"access_log:
  - name: envoy.access_loggers.file
    typed_config:
      "@type": {TYPES}.access_loggers.file.v3.FileAccessLog
      path: {path}
      log_format:
        json_format:
          start_time: "%START_TIME%"
          duration: "%DURATION%"
          client_ip: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"
          method: "%REQ(:METHOD)%"
          host: "%REQ(:AUTHORITY)%"
          path: "%REQ(:PATH)%"
          status: "%RESPONSE_CODE%"
"#
    );
    for name in setup.logged_headers()? {
        lines += &format!("          request.headers.{name}: \"%REQ({name})%\"\n");
    }
    Ok(lines)
}
