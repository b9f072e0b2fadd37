apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ratelimitd
spec:
  # minAvailable would let a lone replica block a node's drain for ever.
  maxUnavailable: 1
  # A pod that is crashing serves nobody, so it must not block a drain either.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: ratelimitd}
