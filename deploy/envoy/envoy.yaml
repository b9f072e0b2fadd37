# An Envoy that enforces the rules in config/example.yaml. Start ratelimitd, then:
#
#   envoy -c deploy/envoy/envoy.yaml
#   curl -i -H 'x-user: ada' http://127.0.0.1:10000/
#
# Here clients set x-user, x-tier and x-region themselves. In production, have your authentication
# filter set them: a client that picks its own name picks its own limit.
static_resources:
  listeners:
    - name: gateway
      address:
        socket_address: {address: 127.0.0.1, port_value: 10000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
                # Take the client's address from the connection, not from a header that it can forge.
                use_remote_address: true
                # Or //login and /a/../login would miss the limit on /login.
                normalize_path: true
                merge_slashes: true

                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: example
                      # Longer than any rule's max_delay. The default, 20 ms, leaves no time to wait.
                      timeout: 1s
                      # Let requests through when ratelimitd does not answer.
                      failure_mode_deny: false
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: ratelimitd}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

                route_config:
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      # Each item makes one descriptor, and each action one of its entries.
                      # An item whose header is absent or does not match is left out.
                      rate_limits:
                        - actions:
                            - generic_key: {descriptor_value: everyone}
                        - actions:
                            - remote_address: {}
                        - actions:
                            - request_headers: {header_name: x-user, descriptor_key: user}
                        - actions:
                            - request_headers: {header_name: x-region, descriptor_key: region}
                        - actions:
                            - request_headers: {header_name: x-tier, descriptor_key: tier}
                            - request_headers: {header_name: x-user, descriptor_key: user}
                        - actions:
                            - header_value_match:
                                descriptor_key: endpoint
                                descriptor_value: login
                                headers: [{name: ":path", string_match: {prefix: /login}}]
                        - actions:
                            - header_value_match:
                                descriptor_key: endpoint
                                descriptor_value: export
                                headers: [{name: ":path", string_match: {prefix: /export}}]
                        - actions:
                            - header_value_match:
                                descriptor_key: endpoint
                                descriptor_value: reads
                                headers: [{name: ":method", string_match: {exact: GET}}]

                      routes:
                        - match: {prefix: /}
                          route: {cluster: app}

    # Stands in for your application. Envoy does not limit a direct_response on the gateway itself.
    - name: demo_app
      address:
        socket_address: {address: 127.0.0.1, port_value: 10001}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: demo_app
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: demo_app
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          direct_response: {status: 200, body: {inline_string: "hello\n"}}

  clusters:
    - name: ratelimitd
      # gRPC needs HTTP/2.
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            # Pings end a connection whose peer has vanished, as behind a cluster IP. Until then, calls would fail.
            http2_protocol_options: {connection_keepalive: {interval: 5s, timeout: 5s}}
      # Past these, 1,024 by default, Envoy stops asking and lets requests through. Held calls count.
      circuit_breakers:
        thresholds:
          - {max_requests: 16384, max_pending_requests: 16384}
      load_assignment:
        cluster_name: ratelimitd
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8081}

    - name: app
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 10001}
