# Sets the number of replicas, for which it needs no metrics. If the Deployment named that number, ../full would have to
# remove it, and Kubernetes would then fall back to one replica.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: ratelimitd
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: ratelimitd}
  minReplicas: 3
  maxReplicas: 3
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: "1"}
