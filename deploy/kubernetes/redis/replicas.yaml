apiVersion: apps/v1
kind: Deployment
metadata:
  name: ratelimitd
spec:
  # autoscaler.yaml sets this.
  replicas: null
  # Cluster DNS is cached for up to 30 s: a new pod must be known before an old one goes.
  minReadySeconds: 35
  template:
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: ratelimitd}
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: ratelimitd}
      containers:
        - name: ratelimitd
          env:
            - {name: RATELIMITD_STORE, value: "redis://ratelimitd-redis:6379"}
            - {name: RATELIMITD_REDIS_PASSWORD_FILE, value: /etc/ratelimitd/redis/password}
            - {name: RATELIMITD_STATE_DIR, value: /var/lib/ratelimitd}
          volumeMounts:
            - {name: redis, mountPath: /etc/ratelimitd/redis, readOnly: true}
            - {name: state, mountPath: /var/lib/ratelimitd}
      volumes:
        # Keeps what Redis does not have yet, if the container restarts.
        - name: state
          emptyDir: {}
        - name: redis
          secret: {secretName: ratelimitd-redis}
