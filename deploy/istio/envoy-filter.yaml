# Limits requests by the rules of the domain "example". `ratelimitd gateway istio` printed this.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: ratelimitd-example
  # The gateway's namespace.
  namespace: istio-system
spec:
  workloadSelector:
    # For a Gateway API gateway: gateway.networking.k8s.io/gateway-name: NAME
    labels: {istio: ingressgateway}
  configPatches:
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: {name: envoy.filters.http.router}
      patch:
        operation: INSERT_BEFORE
        value:
          name: ratelimitd-example
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
            domain: "example"
            # Longer than any delay of the rules.
            timeout: 1s
            failure_mode_deny: false
            enable_x_ratelimit_headers: DRAFT_VERSION_03
            metadata_namespace: ratelimitd-example
            rate_limit_service:
              transport_api_version: V3
              grpc_service:
                envoy_grpc: {cluster_name: "outbound|8081||ratelimitd.ratelimitd.svc.cluster.local", authority: "ratelimitd.ratelimitd.svc.cluster.local"}
            rate_limits:
              # The request's fields. ratelimitd makes the descriptors of them.
              - actions:
                  - generic_key: {descriptor_key: ratelimitd.request, descriptor_value: "method,host,path,remote_address,header.x-user"}
                  - request_headers: {header_name: ":method", descriptor_key: "method", skip_if_absent: true}
                  - request_headers: {header_name: ":authority", descriptor_key: "host", skip_if_absent: true}
                  - request_headers: {header_name: ":path", descriptor_key: "path", skip_if_absent: true}
                  - remote_address: {}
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
