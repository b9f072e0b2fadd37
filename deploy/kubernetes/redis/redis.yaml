# A Redis to start with: one pod, which keeps the counts, overrides and usage on a volume.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ratelimitd-redis
spec:
  # Two at once would each hold a part of the counts.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: ratelimitd-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ratelimitd-redis}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:8-alpine
          command: [redis-server]
          args: [
            --dir, /data, --appendonly, "yes", --save, "",
            --maxmemory, 384mb, --maxmemory-policy, noeviction,
            --requirepass, $(PASSWORD),
          ]
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: ratelimitd-redis, key: password}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            # Rewriting the append-only file can take as much memory again as the data.
            limits: {memory: 1Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: ratelimitd-redis}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ratelimitd-redis
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: ratelimitd-redis
spec:
  selector: {app.kubernetes.io/name: ratelimitd-redis}
  ports:
    - {name: tcp-redis, port: 6379, targetPort: redis}
