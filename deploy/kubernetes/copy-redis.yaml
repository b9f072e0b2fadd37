# For a Redis that has no volume yet, as in 0.1.0. This copies its data to the claim from which redis/redis.yaml starts.
# It also makes that Redis refuse writes, so that ratelimitd holds its hits until you apply `redis`. Do that at once.
# To call the upgrade off, run `CONFIG SET min-replicas-to-write 0` there, and delete this Job and the claim.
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
              # Redis refuses writes while it has too few replicas, and ratelimitd writes those hits back later.
              # CLIENT PAUSE would leave them unanswered, and such hits are not written back.
              need_replicas() { redis-cli -e -h ratelimitd-redis config set min-replicas-to-write "$1"; }
              trap 'need_replicas 0' EXIT
              need_replicas 99
              redis-cli -h ratelimitd-redis --rdb /data/copy.rdb
              # With an append-only file, Redis loads a dump only under this name.
              mv /data/copy.rdb /data/appendonly.aof
              trap - EXIT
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
