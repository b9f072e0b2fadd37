image:
  # Where you pushed the image.
  repository: ratelimitd
  # Empty is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The text of a rule file: --set-file rules=rules.yaml. Or several files, each under a name:
# --set-file rules.api=api.yaml,rules.login=login.yaml. Without this value, example-rules.yaml applies.
# A change reaches the running pods without a restart.
# rules: |
#   domain: api
#   descriptors: []

# A ConfigMap of your own, or a list of them, whose keys are rule files. It replaces `rules`.
rulesConfigMap: ""

# Before an upgrade, a Job runs `ratelimitd check` on the rules. If they are invalid, the upgrade fails.
checkRules: true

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

# On the memory store, a volume keeps counts, overrides and usage. Two processes cannot share it, so an update
# stops the old pod before it starts the new one. Helm never deletes the claim.
persistence:
  enabled: true
  size: 1Gi
  # Empty is the cluster's default.
  storageClass: ""
  existingClaim: ""
  # Whether a pod on Redis mounts the volume, to move its overrides and usage there. With `auto`, a lone pod keeps
  # the volume that it has. `helm template` cannot see that volume, so it needs true.
  moveToRedis: auto

maxCounters: 2000000
# The memory limit is also --max-memory, which ratelimitd stays within.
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

admin:
  # The admin port, 6070, gets a Service only if this names a Secret with its tokens.
  # Each line of the key has a name, read or write, and a token.
  tokensSecret: ""
  tokensKey: tokens
  # A kubernetes.io/tls Secret, for that port.
  tlsSecret: ""

events:
  # The URL to which events are posted, for rules with notify_at.
  webhook: ""
  # The Secret, and the key in it, that holds the key with which deliveries are signed.
  signingSecret: ""
  signingKey: key

shutdown:
  # Time for gateways to learn that the pod is going. A pod with a volume has none, as no other takes over.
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
  # Those that may reach the admin port. By default, the pods of the release's namespace.
  admins:
    - podSelector: {}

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
