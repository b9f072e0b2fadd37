image:
  # Where you pushed the image.
  repository: ratelimitd
  # Empty is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The text of a rule file: --set-file rules=rules.yaml. Separate several domains with `---`.
# A change reaches the running pods without a restart.
rules: |
  domain: example
  requests:
    # Have your authentication set x-user: a client that picks its name picks its limit.
    descriptors: ["remote_address={client_ip}", "user={header.x-user}"]
  descriptors:
    - key: remote_address
      ipv6_prefix: 64
      rate_limit: {unit: minute, requests_per_unit: 600, algorithm: sliding_window_counter}
    - key: user
      rate_limit: {unit: minute, requests_per_unit: 60, algorithm: token_bucket, burst: 10}
# A ConfigMap of your own, whose keys are rule files. It replaces `rules`.
rulesConfigMap: ""

# For each team's domain, a ConfigMap whose key DOMAIN.yaml has its rules, as in {search: limits-search}.
teams: {}

# More than one needs Redis.
replicas: 1

redis:
  # As for --store, without any password. With neither url nor urlSecret, counts are kept in memory.
  url: ""
  # Or the Secret, and the key in it, that holds the whole URL. A pod reads it when it starts.
  urlSecret: ""
  urlKey: url
  # The Secret, and the key in it, that holds the password.
  passwordSecret: ""
  passwordKey: password
  # Likewise for the Sentinels' own password, with a redis+sentinel:// url.
  sentinelPasswordSecret: ""
  sentinelPasswordKey: password

# A volume for --state-dir, so that counts in memory outlive the pod. Two processes cannot share it,
# so an update stops the old pod before it starts the new one, and nobody answers in between.
persistence:
  enabled: false
  size: 1Gi
  # Empty is the cluster's default.
  storageClass: ""
  existingClaim: ""

# resources.limits.memory must be at least 64Mi plus 300 bytes for each counter.
maxCounters: 2000000
resources:
  requests: {cpu: 250m, memory: 640Mi}
  # There is a thread for each core of the limit.
  limits: {cpu: "2", memory: 640Mi}

# Use "[::]" in a cluster with IPv6.
listenHost: 0.0.0.0

tls:
  # A kubernetes.io/tls Secret, for the gRPC port.
  secret: ""
  # Require client certificates from the authority in that Secret's ca.crt.
  verifyClients: false

json:
  # /json is served, on port 8080, only if this names a Secret with its bearer token.
  tokenSecret: ""
  tokenKey: token

shutdown:
  # Time for gateways to learn that the pod is going.
  delaySeconds: 5
  # Time for delayed calls to be answered.
  timeoutSeconds: 20

# Needs Redis.
autoscaling:
  enabled: false
  minReplicas: 3
  maxReplicas: 10
  # The mean use for each pod.
  targetCpu: "1"

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Node labels to spread replicas over, where the cluster allows.
spreadOver: [kubernetes.io/hostname, topology.kubernetes.io/zone]

networkPolicy:
  enabled: false
  # NetworkPolicy peers. Clients can charge and refund any counter.
  clients:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: istio-system}}
  scrapers:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}

serviceMonitor:
  enabled: false
  # Those that your Prometheus selects on.
  labels: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  # Or each mount would open the private files on the volume to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

# Any other flag or variable, and the files that it needs.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
