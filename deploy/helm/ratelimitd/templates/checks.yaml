{{- $state := include "ratelimitd.state" . | fromYaml }}
{{- with .Values }}
{{- if not (or .redis.url .redis.urlSecret) }}
  {{- if $state.returning }}
    {{- fail "this release counts in Redis, but these values name none, so its counts, overrides and usage would be left behind: add --reuse-values or redis.url, or uninstall first" }}
  {{- else if $state.several }}
    {{- fail "several replicas or an autoscaler need redis.url or redis.urlSecret: on the memory store, each replica would hand out the whole limit" }}
  {{- end }}
  {{- if .redis.passwordSecret }}
    {{- fail "redis.passwordSecret needs redis.url or redis.urlSecret" }}
  {{- end }}
{{- else if and $state.several $state.leaving }}
  {{- /* Kubernetes scales the old pods before it replaces them. */}}
  {{- fail "upgrade to Redis with one replica and no autoscaler first: that pod moves the overrides and usage, and more would start on the memory store" }}
{{- else if and $state.several $state.moving }}
  {{- fail "persistence.moveToRedis needs one replica and no autoscaler, since pods cannot share the volume" }}
{{- end }}
{{- if .redis.url }}
  {{- if .redis.urlSecret }}
    {{- fail "set redis.url or redis.urlSecret, not both" }}
  {{- else if not (regexMatch "(?i)^((redis|valkey)s?(\\+[a-z]+)?|unix)://" .redis.url) }}
    {{- fail "redis.url must be a URL such as redis://HOST:6379 or valkey://HOST:6379, or empty to count in memory" }}
  {{- else if regexMatch "(?i)[?&]sentinel_password=" .redis.url }}
    {{- fail "redis.url holds the Sentinels' password, which anyone who can read the Deployment would see: use redis.sentinelPasswordSecret or redis.urlSecret" }}
  {{- else if regexMatch "://[^/:]*:.*@" .redis.url }}
    {{- fail "redis.url holds a password, which anyone who can read the Deployment would see: use redis.passwordSecret or redis.urlSecret" }}
  {{- end }}
{{- end }}
{{- if and .redis.sentinelPasswordSecret (not (regexMatch "(?i)^[a-z]+\\+sentinel://" (.redis.url | default ""))) }}
  {{- fail "redis.sentinelPasswordSecret needs a redis.url that starts with redis+sentinel://" }}
{{- end }}
{{- if and .tls.verifyClients (not .tls.secret) }}
  {{- fail "tls.verifyClients needs tls.secret" }}
{{- end }}
{{- if and (.admin).tlsSecret (not (.admin).tokensSecret) }}
  {{- fail "admin.tlsSecret needs admin.tokensSecret" }}
{{- end }}
{{- if regexMatch "://[^/:]*:[^/]*@" ((.events).webhook | default "") }}
  {{- fail "events.webhook holds a password, which anyone who can read the Deployment would see: set RATELIMITD_EVENTS_WEBHOOK from a Secret, in extraEnv" }}
{{- end }}
{{- /* The service refuses such rules, but `check` does not know its flags. */}}
{{- if not .rulesConfigMap }}
  {{- $extras := list .extraArgs .extraEnv | toJson }}
  {{- $hasEvents := or (.events).webhook (regexMatch "(?i)events[-_]webhook" $extras) }}
  {{- $key := "(?m)^([^#\\n]*[{,])?[ -]*\"?" }}
  {{- range $file, $text := include "ratelimitd.ruleFiles" $ | fromYaml }}
    {{- if and (not $hasEvents) (regexMatch (print $key "notify_at\"?: *(\\[ *[0-9]|\\r?$)") $text) }}
      {{- fail (printf "%s has notify_at, which needs events.webhook" $file) }}
    {{- end }}
    {{- if and (not (regexMatch "(?i)overflow[-_]webhook" $extras)) (regexMatch (print $key "on_reject\"?: *[\"']?enqueue") $text) }}
      {{- fail (printf "%s has on_reject: enqueue, which needs --overflow-webhook in extraArgs" $file) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
