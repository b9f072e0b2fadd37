apiVersion: apps/v1
kind: Deployment
metadata:
  name: ratelimitd
  labels: {app.kubernetes.io/name: ratelimitd}
spec:
  # On the memory store, each replica would hand out the whole limit.
  replicas: 1
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: ratelimitd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ratelimitd}
    spec:
      automountServiceAccountToken: false
      # Or Kubernetes adds RATELIMITD_* variables of its own, named after the Services.
      enableServiceLinks: false
      # The shutdown delay, the shutdown timeout, and ten seconds to spare.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ratelimitd
          image: ratelimitd
          command: [/bin/ratelimitd]
          env:
            - {name: RATELIMITD_RULES, value: /etc/ratelimitd/config}
            - {name: RATELIMITD_GRPC, value: "0.0.0.0:8081"}
            - {name: RATELIMITD_METRICS, value: "0.0.0.0:9090"}
            - {name: RATELIMITD_HTTP, value: "127.0.0.1:8080"}
            - {name: RATELIMITD_JSON, value: "off"}
            - {name: RATELIMITD_LOG_FORMAT, value: json}
            # For a pod without a volume. ../volume and ../redis name a folder instead.
            - {name: RATELIMITD_STATE_DIR, value: none}
            # Time for gateways to learn that the pod is going.
            - {name: RATELIMITD_SHUTDOWN_DELAY, value: 5s}
            - {name: RATELIMITD_SHUTDOWN_TIMEOUT, value: 20s}
          ports:
            - {name: grpc, containerPort: 8081}
            - {name: http-metrics, containerPort: 9090}
          # These two restart the pod, so they use the path that passes whatever Redis does.
          startupProbe:
            httpGet: {path: /livez, port: http-metrics}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /livez, port: http-metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthcheck, port: http-metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: {cpu: 250m, memory: 640Mi}
            # A thread for each core of the limit. ratelimitd keeps within the memory limit.
            limits: {cpu: "2", memory: 640Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # No subPath: such a mount is never updated.
            - {name: rules, mountPath: /etc/ratelimitd/config, readOnly: true}
      volumes:
        - name: rules
          configMap: {name: ratelimitd-rules}
