# Values for Envoy Gateway's own Helm chart. It then runs ratelimitd in the Go service's place.
config:
  envoyGateway:
    rateLimit:
      backend:
        type: Redis
        redis:
          url: redis.redis-system.svc.cluster.local:6379
    provider:
      type: Kubernetes
      kubernetes:
        rateLimitDeployment:
          replicas: 2
          container:
            # Where you pushed the image.
            image: ratelimitd:0.2.0
            env:
              # Envoy Gateway gives these pods no preStop hook.
              - {name: RATELIMITD_SHUTDOWN_DELAY, value: 5s}
            resources:
              requests: {cpu: 250m, memory: 640Mi}
              limits: {cpu: "2", memory: 640Mi}
