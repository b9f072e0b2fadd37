apiVersion: apps/v1
kind: Deployment
metadata:
  name: ratelimitd
spec:
  replicas: 1
  # One process locks the folder, so the old pod must stop before the new one starts.
  strategy: {type: Recreate, rollingUpdate: null}
  template:
    spec:
      # Lets the pod write to a new volume.
      securityContext: {fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: ratelimitd
          env:
            - {name: RATELIMITD_STATE_DIR, value: /var/lib/ratelimitd}
            # There is no other pod for gateways to move to, so a delay would only lengthen the gap.
            - {name: RATELIMITD_SHUTDOWN_DELAY, value: 0s}
          readinessProbe: {periodSeconds: 1}
          volumeMounts:
            - {name: state, mountPath: /var/lib/ratelimitd}
      volumes:
        - name: state
          emptyDir: null
          persistentVolumeClaim: {claimName: ratelimitd-state}
