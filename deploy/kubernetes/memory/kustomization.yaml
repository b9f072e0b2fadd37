# One replica, which counts in memory. Gateways call ratelimitd.ratelimitd.svc:8081, which outlives the pod's address.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ratelimitd
resources: [../base]
# Without this, the pod needs no volume, and an update loses its counts, overrides and usage.
components: [../volume]
