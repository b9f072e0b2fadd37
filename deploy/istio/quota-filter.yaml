# Makes Istio's ingress gateway limit requests from quotas that the ratelimitd of deploy/kubernetes assigns.
# See docs/quotas.md. Istio's proxy must be built with Envoy's quota filter.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: ratelimitd-quota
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
          name: envoy.filters.http.rate_limit_quota
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.rate_limit_quota.v3.RateLimitQuotaFilterConfig
            domain: example
            rlqs_server:
              envoy_grpc:
                # The cluster that Istio makes for the Service. Its name is no valid authority.
                cluster_name: outbound|8081||ratelimitd.ratelimitd.svc.cluster.local
                authority: ratelimitd.ratelimitd.svc.cluster.local
            bucket_matchers:
              matcher_list:
                matchers:
                  # Have your authentication set this header: a client that picks its name picks its limit.
                  - predicate:
                      single_predicate:
                        input:
                          name: tenant
                          typed_config:
                            "@type": type.googleapis.com/envoy.type.matcher.v3.HttpRequestHeaderMatchInput
                            header_name: x-tenant
                        # A bucket whose id is not UTF-8 cannot be limited, so only plain names get one.
                        value_match: {safe_regex: {google_re2: {}, regex: "[ -~]{1,64}"}}
                    on_match:
                      action:
                        name: tenant
                        typed_config:
                          "@type": type.googleapis.com/envoy.extensions.filters.http.rate_limit_quota.v3.RateLimitQuotaBucketSettings
                          bucket_id_builder:
                            bucket_id_builder:
                              tenant:
                                custom_value:
                                  name: tenant
                                  typed_config:
                                    "@type": type.googleapis.com/envoy.type.matcher.v3.HttpRequestHeaderMatchInput
                                    header_name: x-tenant
                          reporting_interval: 5s
                          # Until the first assignment. Use only a blanket rule here.
                          no_assignment_behavior: {fallback_rate_limit: {blanket_rule: ALLOW_ALL}}
              # All other requests share one bucket.
              on_no_match:
                action:
                  name: others
                  typed_config:
                    "@type": type.googleapis.com/envoy.extensions.filters.http.rate_limit_quota.v3.RateLimitQuotaBucketSettings
                    bucket_id_builder:
                      bucket_id_builder:
                        tenant: {string_value: unknown}
                    reporting_interval: 5s
                    no_assignment_behavior: {fallback_rate_limit: {blanket_rule: ALLOW_ALL}}
    # Envoy keeps one stream open. Without pings it would stay with a replica that has frozen, and limit no new bucket.
    - applyTo: CLUSTER
      match:
        context: GATEWAY
        cluster: {service: ratelimitd.ratelimitd.svc.cluster.local, portNumber: 8081}
      patch:
        operation: MERGE
        value:
          typed_extension_protocol_options:
            envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
              "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
              explicit_http_config:
                http2_protocol_options:
                  connection_keepalive: {interval: 10s, timeout: 10s}
