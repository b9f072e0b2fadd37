# An Envoy, and an application that answers 200. The ConfigMap has envoy.yaml and index.html.
apiVersion: v1
kind: Pod
metadata: {name: gateway}
spec:
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: envoy
      image: envoyproxy/envoy:v1.40-latest
      command: [/usr/local/bin/envoy, --config-path, /files/envoy.yaml, --disable-hot-restart, --concurrency, "1", --log-level, warn]
      # This makes it log why a call to ratelimitd failed.
      args: [--component-log-level, "filter:debug"]
      readinessProbe: {tcpSocket: {port: 10000}, periodSeconds: 5}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: files, mountPath: /files}]
    - name: app
      image: busybox:1
      command: [httpd, -f, -p, "127.0.0.1:8000", -h, /files]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: files, mountPath: /files}]
  volumes: [{name: files, configMap: {name: gateway}}]
