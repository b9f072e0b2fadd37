# For a Redis that has no volume yet, as in 0.1.0. This copies its data to the claim from which redis/redis.yaml starts.
# It also stops that Redis's writes for ten minutes, so that the replicas hold their hits. Apply `redis` within that time.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ratelimitd-redis
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ratelimitd-copy-redis
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: copy
          image: redis:8-alpine
          command: [sh, -ec]
          args:
            - |
              if [ -e /data/appendonlydir ]; then echo "Redis is on its volume already"; exit; fi
              redis-cli -e -h ratelimitd-redis client pause 600000 write
              redis-cli -h ratelimitd-redis --rdb /data/copy.rdb
              # With an append-only file, Redis loads a dump only under this name.
              mv /data/copy.rdb /data/appendonly.aof
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: ratelimitd-redis, key: password}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: ratelimitd-redis}
