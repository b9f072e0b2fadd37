# Limits requests by the rules of the domain "example". `ratelimitd gateway istio --authorization-policy` printed this.
# First add this to Istio's meshConfig. The Service must have ratelimitd's HTTP port.
#
#   extensionProviders:
#     - name: ratelimitd-example
#       envoyExtAuthzHttp:
#         service: "ratelimitd.ratelimitd.svc.cluster.local"
#         port: 8080
#         pathPrefix: "/auth/example"
#         timeout: 2s
#         failOpen: true
#         includeRequestHeadersInCheck: ["x-user"]
#         includeAdditionalHeadersInCheck:
#           x-forwarded-for: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%,%FILTER_STATE(envoy.filters.listener.original_dst.remote_ip:PLAIN)%"
#           x-forwarded-method: "%REQ(:METHOD)%"
#           x-forwarded-host: "%REQ(:AUTHORITY)%"
#           x-forwarded-uri: "%REQ(:PATH)%"
#         headersToDownstreamOnAllow: ["ratelimit*"]
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  # Apply it in the namespace of the waypoint or gateway.
  name: ratelimitd-example
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: waypoint}
  action: CUSTOM
  provider: {name: ratelimitd-example}
  rules: [{}]
