apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gateway}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        - name: ratelimitd
          # A sidecar: it is ready before Envoy starts, and stops after Envoy has.
          restartPolicy: Always
          image: ratelimitd
          command: [/bin/ratelimitd]
          env:
            - {name: RATELIMITD_RULES, value: /etc/ratelimitd/config}
            - {name: RATELIMITD_GRPC, value: "127.0.0.1:8081"}
            - {name: RATELIMITD_METRICS, value: "0.0.0.0:9090"}
            - {name: RATELIMITD_HTTP, value: "127.0.0.1:8080"}
            - {name: RATELIMITD_JSON, value: "off"}
            - {name: RATELIMITD_LOG_FORMAT, value: json}
            # No volume: the next pod has another address, so the front Envoys send it other clients.
            - {name: RATELIMITD_STATE_DIR, value: none}
          ports: [{name: http-metrics, containerPort: 9090}]
          startupProbe: {httpGet: {path: /livez, port: http-metrics}, periodSeconds: 1, failureThreshold: 120}
          livenessProbe: {httpGet: {path: /livez, port: http-metrics}, timeoutSeconds: 5, failureThreshold: 6}
          resources: {requests: {cpu: 100m, memory: 640Mi}, limits: {cpu: "1", memory: 640Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: rules, mountPath: /etc/ratelimitd/config, readOnly: true}]
      containers:
        - name: envoy
          image: envoyproxy/envoy
          args: [--config-path, /etc/envoy/envoy.yaml, --disable-hot-restart]
          ports: [{name: http, containerPort: 10000}]
          readinessProbe: {tcpSocket: {port: http}}
          resources: {requests: {cpu: 250m, memory: 256Mi}, limits: {memory: 256Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: envoy, mountPath: /etc/envoy, readOnly: true}]
          # Serves on until the front Envoys' DNS, cached for up to 30 s, has dropped this pod.
          lifecycle: {preStop: {sleep: {seconds: 40}}}
      terminationGracePeriodSeconds: 75
      volumes:
        - {name: envoy, configMap: {name: gateway}}
        - {name: rules, configMap: {name: gateway-rules}}
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: gateway}
  ports: [{name: http, port: 10000, targetPort: http}]
---
# A gateway believes x-forwarded-for, so only the front Envoys may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gateway
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: gateway}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      from: [{podSelector: {matchLabels: {app.kubernetes.io/name: front}}}]
    - ports: [{port: 9090}]
