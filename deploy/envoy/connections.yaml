# Limits how often each address may open a TCP connection, and then its HTTP requests.
# The rules are in connections-rules.yaml, and the application is expected on port 10001.
static_resources:
  listeners:
    - name: gateway
      address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
      filter_chains:
        - filters:
            # Asks once for each connection, and closes it if that is over the limit.
            - name: envoy.filters.network.ratelimit
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.ratelimit.v3.RateLimit
                stat_prefix: connections
                domain: example
                descriptors:
                  - entries: [{key: connection_from, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}]
                timeout: 1s
                rate_limit_service: {transport_api_version: V3, grpc_service: {envoy_grpc: {cluster_name: ratelimitd}}}

            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
                use_remote_address: true
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: example
                      timeout: 1s
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service: {transport_api_version: V3, grpc_service: {envoy_grpc: {cluster_name: ratelimitd}}}
                  - name: envoy.filters.http.router
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
                route_config:
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      routes: [{match: {prefix: /}, route: {cluster: app}}]
                      rate_limits:
                        - actions: [{remote_address: {}}]

  clusters:
    - name: ratelimitd
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          # Pings end a connection whose peer has vanished, as behind a cluster IP. Until then, calls would fail.
          explicit_http_config: {http2_protocol_options: {connection_keepalive: {interval: 5s, timeout: 5s}}}
      circuit_breakers: {thresholds: [{max_requests: 16384, max_pending_requests: 16384}]}
      load_assignment:
        cluster_name: ratelimitd
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}}]}]
    - name: app
      load_assignment:
        cluster_name: app
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 10001}}}}]}]
