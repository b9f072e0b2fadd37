//! Istio's two forms: an EnvoyFilter for a gateway, and an AuthorizationPolicy, which a waypoint takes too.

use anyhow::{bail, ensure};

use super::{
    envoy,
    setup::Setup,
    text::{indent, only_if, prefix_lines, yaml},
};
use crate::{engine::rules::quoted, net::Address};

/// The pods of the ingress gateway that Istio installs.
const GATEWAY_LABELS: &str = "{istio: ingressgateway}";

const MANAGER: &str = "envoy.filters.network.http_connection_manager";

/// Where a waypoint keeps its peer's address. It takes the usual one from X-Forwarded-For, which a client can write.
const WAYPOINT_PEER: &str = "%FILTER_STATE(envoy.filters.listener.original_dst.remote_ip:PLAIN)%";

pub fn envoy_filter(setup: &Setup) -> anyhow::Result<String> {
    if let Some(key) = setup.needs.first_in_response_body() {
        bail!(
            "the rules use {}, and Istio's proxy lacks the filter sse_to_metadata, so a streamed answer would not \
             be charged its cost; take the cost from a `response.header`, or use Envoy",
            quoted(key)
        );
    }
    let (host, port) = service(setup)?;
    let title = setup.title("istio");
    let name = setup.name();
    // The cluster is the one that Istio makes for the Service. Its name is no valid authority.
    let envoy_grpc = format!(r#"{{cluster_name: "outbound|{port}||{host}", authority: "{host}"}}"#);
    let filters: String = envoy::filters(setup, &envoy_grpc)?.iter().map(|it| filter_patch(it)).collect();
    let patches = indent(&(filters + &manager_patch(setup) + &listener_patch(setup)), 4);
    let balancers_only = only_if(!setup.trusted_proxies.is_empty(), balancers_only(setup));
    Ok(format!(
        "\
{title}\
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: {name}
  # The gateway's namespace.
  namespace: istio-system
spec:
  workloadSelector:
    # For a Gateway API gateway: gateway.networking.k8s.io/gateway-name: NAME
    labels: {GATEWAY_LABELS}
  configPatches:
{patches}{balancers_only}"
    ))
}

fn filter_patch(filter: &str) -> String {
    let filter = indent(filter, 6);
    format!(
        "\
- applyTo: HTTP_FILTER
  match:
    context: GATEWAY
    listener:
      filterChain:
        filter:
          name: {MANAGER}
          subFilter: {{name: envoy.filters.http.router}}
  patch:
    operation: INSERT_BEFORE
    value:
{filter}"
    )
}

/// The patch of the listener, if it must hold bodies.
fn listener_patch(setup: &Setup) -> String {
    let settings = indent(&envoy::buffer_limit(setup), 6);
    let patch = format!(
        "\
- applyTo: LISTENER
  match: {{context: GATEWAY}}
  patch:
    operation: MERGE
    value:
{settings}"
    );
    only_if(!settings.is_empty(), patch)
}

/// The patch of the connection manager, if any of its settings must change.
fn manager_patch(setup: &Setup) -> String {
    let hops = only_if(!setup.trusted_proxies.is_empty(), "xff_num_trusted_hops: 1\n");
    let settings = indent(&(hops + &envoy::idle_timeout(setup)), 8);
    let patch = format!(
        r#"- applyTo: NETWORK_FILTER
  match:
    context: GATEWAY
    listener: {{filterChain: {{filter: {{name: {MANAGER}}}}}}}
  patch:
    operation: MERGE
    value:
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
{settings}"#
    );
    only_if(!settings.is_empty(), patch)
}

/// Istio's gateways trust a number of hops and not their addresses, so the addresses go in a policy.
fn balancers_only(setup: &Setup) -> String {
    let name = setup.name();
    let networks = setup.trusted_list(r#"", ""#);
    format!(
        r#"---
# The gateway now believes its peer's X-Forwarded-For, so it refuses every peer but the load balancers.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: {name}-balancers
  namespace: istio-system
spec:
  selector:
    matchLabels: {GATEWAY_LABELS}
  action: DENY
  rules:
    - from: [{{source: {{notIpBlocks: ["{networks}"]}}}}]
"#
    )
}

pub fn authorization_policy(setup: &Setup) -> anyhow::Result<String> {
    setup.needs.refuse_beyond_forward_auth("an AuthorizationPolicy")?;
    let title = setup.title("istio --authorization-policy");
    let name = setup.name();
    let provider = prefix_lines(&extension_provider(setup)?, "#   ");
    Ok(format!(
        "\
{title}\
# First add this to Istio's meshConfig. The Service must have ratelimitd's HTTP port.
#
{provider}\
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  # Apply it in the namespace of the waypoint or gateway.
  name: {name}
spec:
  targetRefs:
    - {{group: gateway.networking.k8s.io, kind: Gateway, name: waypoint}}
  action: CUSTOM
  provider: {{name: {name}}}
  rules: [{{}}]
"
    ))
}

fn extension_provider(setup: &Setup) -> anyhow::Result<String> {
    let (host, port) = service(setup)?;
    let name = setup.name();
    let path = setup.auth_path_with_trusted_proxies();
    let timeout = setup.auth_timeout_seconds();
    let fails_open = setup.fails_open;
    let headers: Vec<_> = setup.needs.headers().map(yaml).collect();
    let headers = headers.join(", ");
    // A gateway has added its peer to X-Forwarded-For by now, and has no filter state.
    let addresses = if setup.trusted_proxies.is_empty() {
        "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"
    } else {
        "%REQ(X-FORWARDED-FOR)%"
    };
    Ok(format!(
        r#"extensionProviders:
  - name: {name}
    envoyExtAuthzHttp:
      service: "{host}"
      port: {port}
      pathPrefix: "{path}"
      timeout: {timeout}s
      failOpen: {fails_open}
      includeRequestHeadersInCheck: [{headers}]
      includeAdditionalHeadersInCheck:
        x-forwarded-for: "{addresses},{WAYPOINT_PEER}"
        x-forwarded-method: "%REQ(:METHOD)%"
        x-forwarded-host: "%REQ(:AUTHORITY)%"
        x-forwarded-uri: "%REQ(:PATH)%"
      headersToDownstreamOnAllow: ["ratelimit*"]
"#
    ))
}

/// The Service's full name, by which alone Istio knows it, and its port.
fn service(setup: &Setup) -> anyhow::Result<(String, u16)> {
    ensure!(setup.standalone.is_none(), "Istio runs its own gateways; leave out --listen and --upstream");
    let Address::Tcp { host, port } = &setup.service else { unreachable!("the flag takes only HOST:PORT") };
    ensure!(
        host.contains('.'),
        "Istio knows a Service only by its full name; give --service {host}.NAMESPACE.svc.cluster.local:{port}"
    );
    let suffix = only_if(host.ends_with(".svc"), ".cluster.local");
    Ok((format!("{host}{suffix}"), *port))
}
