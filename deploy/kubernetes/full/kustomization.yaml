# ../redis with every optional part. Keep those that your cluster supports.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ratelimitd
# service-monitor.yaml needs Prometheus Operator's CRD, servicemonitors.monitoring.coreos.com.
resources: [../redis, network-policy.yaml, service-monitor.yaml]
patches:
  # Scaling by load needs the metrics API, as metrics-server provides it.
  - target: {kind: HorizontalPodAutoscaler, name: ratelimitd}
    patch: '[{"op": "replace", "path": "/spec/maxReplicas", "value": 10}]'
