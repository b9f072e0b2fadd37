# The names, command, variables and mount that Istio's sample gives envoyproxy/ratelimit. Only the image is ours.
apiVersion: apps/v1
kind: Deployment
metadata: {name: ratelimit}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: ratelimit}}
  template:
    metadata: {labels: {app: ratelimit}}
    spec:
      containers:
        - name: ratelimit
          image: ratelimitd
          command: [/bin/ratelimit]
          env:
            - {name: RUNTIME_ROOT, value: /data}
            - {name: RUNTIME_SUBDIRECTORY, value: ratelimit}
            - {name: RUNTIME_WATCH_ROOT, value: "false"}
            - {name: RUNTIME_IGNOREDOTFILES, value: "true"}
            - {name: REDIS_SOCKET_TYPE, value: tcp}
            - {name: REDIS_URL, value: "redis:6379"}
            - {name: USE_STATSD, value: "false"}
            - {name: LOG_LEVEL, value: debug}
            - {name: HOST, value: "::"}
            - {name: GRPC_HOST, value: "::"}
          volumeMounts: [{name: rules, mountPath: /data/ratelimit/config}]
      volumes: [{name: rules, configMap: {name: ratelimit-config}}]
---
apiVersion: v1
kind: Service
metadata: {name: ratelimit}
spec:
  selector: {app: ratelimit}
  ports: [{name: http-port, port: 8080}, {name: grpc-port, port: 8081}, {name: http-debug, port: 6070}]
---
apiVersion: v1
kind: Pod
metadata: {name: redis, labels: {app: redis}}
spec:
  containers: [{name: redis, image: "redis:8-alpine", command: [redis-server, --protected-mode, "no"]}]
---
apiVersion: v1
kind: Service
metadata: {name: redis}
spec:
  selector: {app: redis}
  ports: [{name: redis, port: 6379}]
