# Several gateways and no Redis: each client always reaches the same gateway, whose sidecar counts in memory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [front-workload.yaml, gateway-workload.yaml]
images:
  # Where you pushed the image.
  - {name: ratelimitd, newName: ratelimitd, newTag: 0.2.0}
  - {name: envoyproxy/envoy, newTag: distroless-v1.40-latest}
configMapGenerator:
  # Envoy reads its file once, so these two get a hash in their names, and a change replaces the pods.
  - {name: front, files: [envoy.yaml=front.yaml]}
  - {name: gateway, files: [envoy.yaml=gateway.yaml]}
  - {name: gateway-rules, files: [rules.yaml], options: {disableNameSuffixHash: true}}
