# Limits requests by the rules of the domain "example". `ratelimitd gateway envoy` printed this.
static_resources:
  listeners:
    - name: gateway
      address: {socket_address: {address: "0.0.0.0", port_value: 10000}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
                # The client's address is that of the connection, since a header can be forged.
                use_remote_address: true
                xff_num_trusted_hops: 0
                upgrade_configs: [{upgrade_type: websocket}]
                http_filters:
                  - name: ratelimitd-example
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: "example"
                      # Longer than any delay of the rules.
                      timeout: 2s
                      failure_mode_deny: false
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      metadata_namespace: ratelimitd-example
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: ratelimitd-example}
                      rate_limits:
                        # The request's fields. ratelimitd makes the descriptors of them.
                        - actions:
                            - generic_key: {descriptor_key: ratelimitd.request, descriptor_value: "method,host,path,remote_address,header.x-region,header.x-tier,header.x-user"}
                            - request_headers: {header_name: ":method", descriptor_key: "method", skip_if_absent: true}
                            - request_headers: {header_name: ":authority", descriptor_key: "host", skip_if_absent: true}
                            - request_headers: {header_name: ":path", descriptor_key: "path", skip_if_absent: true}
                            - remote_address: {}
                            - request_headers: {header_name: "x-region", descriptor_key: "header.x-region", skip_if_absent: true}
                            - extension:
                                name: envoy.rate_limit_descriptors.expr
                                typed_config:
                                  "@type": type.googleapis.com/envoy.extensions.rate_limit_descriptors.expr.v3.Descriptor
                                  descriptor_key: "ratelimitd.joined.header.x-region"
                                  skip_if_error: true
                                  text: request.headers["x-region"]
                            - request_headers: {header_name: "x-tier", descriptor_key: "header.x-tier", skip_if_absent: true}
                            - extension:
                                name: envoy.rate_limit_descriptors.expr
                                typed_config:
                                  "@type": type.googleapis.com/envoy.extensions.rate_limit_descriptors.expr.v3.Descriptor
                                  descriptor_key: "ratelimitd.joined.header.x-tier"
                                  skip_if_error: true
                                  text: request.headers["x-tier"]
                            - request_headers: {header_name: "x-user", descriptor_key: "header.x-user", skip_if_absent: true}
                            - extension:
                                name: envoy.rate_limit_descriptors.expr
                                typed_config:
                                  "@type": type.googleapis.com/envoy.extensions.rate_limit_descriptors.expr.v3.Descriptor
                                  descriptor_key: "ratelimitd.joined.header.x-user"
                                  skip_if_error: true
                                  text: request.headers["x-user"]
                        # When the request has ended, this frees the slots that it took. If it took none, no call is made.
                        - apply_on_stream_done: true
                          actions:
                            - metadata: {descriptor_key: ratelimitd.lease, metadata_key: {key: ratelimitd-example, path: [{key: lease}]}}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      routes: [{match: {prefix: /}, route: {cluster: app, timeout: 0s}}]

  clusters:
    - name: ratelimitd-example
      type: STRICT_DNS
      dns_lookup_family: V4_PREFERRED
      load_assignment:
        cluster_name: ratelimitd-example
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: "ratelimitd", port_value: 8081}}}}]}]
      # A replica that is stopping fails this check at once, and serves on for its --shutdown-delay.
      health_checks:
        - {grpc_health_check: {}, interval: 1s, no_traffic_interval: 1s, timeout: 1s, unhealthy_threshold: 2, healthy_threshold: 1}
      # Never fall back on replicas that fail it: DNS goes on naming those that are gone.
      common_lb_config: {healthy_panic_threshold: {value: 0}}
      # Past these, 1,024 by default, calls fail. Delayed calls count.
      circuit_breakers: {thresholds: [{max_requests: 16384, max_pending_requests: 16384, max_retries: 16384}]}
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          # Pings end a connection whose peer has vanished, as behind a cluster IP. Until then, calls would fail.
          explicit_http_config: {http2_protocol_options: {connection_keepalive: {interval: 5s, timeout: 5s}}}
          # A replica that was killed is asked until it has failed its checks. A call that it never got goes to another.
          retry_policy:
            retry_on: connect-failure,refused-stream,reset-before-request
            num_retries: 2
            host_selection_retry_max_attempts: 5
            retry_host_predicate:
              - name: envoy.retry_host_predicates.previous_hosts
                typed_config: {"@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate}
    - name: app
      type: STRICT_DNS
      dns_lookup_family: V4_PREFERRED
      load_assignment:
        cluster_name: app
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: "app", port_value: 80}}}}]}]
