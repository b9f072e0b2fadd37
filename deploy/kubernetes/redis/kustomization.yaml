# Three replicas, which count in Redis. They wait for the Secret `ratelimitd-redis`, with the key `password`.
# A plain Envoy calls ratelimitd-headless.ratelimitd.svc:8081, and Istio calls ratelimitd.ratelimitd.svc:8081.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ratelimitd
# For a Redis of your own, drop redis.yaml and change RATELIMITD_STORE in replicas.yaml.
resources: [../base, redis.yaml, autoscaler.yaml]
patches:
  - path: replicas.yaml
