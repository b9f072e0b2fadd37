# For one replica, and for Istio. Its address stays the same when a pod is replaced.
apiVersion: v1
kind: Service
metadata:
  name: ratelimitd
  labels: {app.kubernetes.io/name: ratelimitd}
spec:
  selector: {app.kubernetes.io/name: ratelimitd}
  ports:
    - {name: grpc, port: 8081, targetPort: grpc, appProtocol: grpc}
---
# Resolves to every pod, so that Envoy spreads its calls. A cluster IP spreads only connections.
# Not for one replica: DNS goes on naming the old pod for up to 30 s after an update.
apiVersion: v1
kind: Service
metadata:
  name: ratelimitd-headless
  labels: {app.kubernetes.io/name: ratelimitd}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: ratelimitd}
  ports:
    - {name: grpc, port: 8081, targetPort: grpc, appProtocol: grpc}
    - {name: http-metrics, port: 9090, targetPort: http-metrics}
