# The step between ../memory and ../redis: one replica on Redis, which moves the volume's overrides and usage there.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ratelimitd
resources: [../redis]
components: [../volume]
patches:
  - patch: '{$patch: delete, apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: ratelimitd}}'
