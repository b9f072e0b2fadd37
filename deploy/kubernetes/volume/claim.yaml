# Holds the counts, overrides and usage. It takes the cluster's default StorageClass, unless you name one.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ratelimitd-state
  labels: {app.kubernetes.io/name: ratelimitd}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
