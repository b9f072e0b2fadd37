# What ../memory and ../redis share.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, deployment.yaml, services.yaml, disruption-budget.yaml]
images:
  # Where you pushed the image.
  - {name: ratelimitd, newName: ratelimitd, newTag: 0.2.0}
configMapGenerator:
  - name: ratelimitd-rules
    files: [rules.yaml]
    # With a hash in the name, every change of the rules would replace the pods.
    options: {disableNameSuffixHash: true}
