# Keeps the state folder of a lone replica on a volume.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [claim.yaml]
patches:
  - path: deployment.yaml
