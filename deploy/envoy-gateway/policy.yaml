# Limits for the HTTPRoute `backend`. Envoy Gateway turns them into rules, and sends those over xDS.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata:
  name: backend-limits
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: HTTPRoute, name: backend}
  rateLimit:
    global:
      rules:
        - clientSelectors:
            - sourceCIDR: {type: Distinct, value: 0.0.0.0/0}
          limit: {requests: 600, unit: Minute}
        - clientSelectors:
            - headers:
                - {name: x-user, type: Distinct}
          limit: {requests: 60, unit: Minute}
        # The first rule sees only IPv4 clients.
        - clientSelectors:
            - sourceCIDR: {type: Distinct, value: "::/0"}
          limit: {requests: 600, unit: Minute}
