# A billing system: a webhook that logs what it is sent, and ratelimitd's commands, for `kubectl exec`.
apiVersion: v1
kind: Pod
metadata: {name: billing, labels: {app: billing}}
spec:
  terminationGracePeriodSeconds: 1
  enableServiceLinks: false
  securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: webhook
      image: busybox:1
      command: [httpd, -f, -p, "8000", -h, /www]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: webhook, mountPath: /www/cgi-bin}]
    # The image has no `sleep`, so a service that nobody calls keeps this container up.
    - name: cli
      image: ratelimitd
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: tls, mountPath: /tls}]
  volumes:
    - {name: webhook, configMap: {name: billing, defaultMode: 0555}}
    - {name: tls, secret: {secretName: admin-tls, items: [{key: tls.crt, path: tls.crt}]}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: billing}
data:
  events: |
    #!/bin/sh
    echo "$(head -c "$CONTENT_LENGTH")" >&2
    printf 'Content-Type: text/plain\r\n\r\n'
---
apiVersion: v1
kind: Service
metadata: {name: billing}
spec:
  selector: {app: billing}
  ports: [{port: 8000}]
