{{- $state := include "ratelimitd.state" . | fromYaml }}
{{- with .Values }}
{{- if not (or .redis.url .redis.urlSecret) }}
  {{- if or (gt (int .replicas) 1) .autoscaling.enabled }}
    {{- fail "several replicas or an autoscaler need redis.url or redis.urlSecret: on the memory store, each replica would hand out the whole limit" }}
  {{- end }}
  {{- if .redis.passwordSecret }}
    {{- fail "redis.passwordSecret needs redis.url or redis.urlSecret" }}
  {{- end }}
{{- else if and $state.moving (or (gt (int .replicas) 1) .autoscaling.enabled) }}
  {{- fail "only one pod can move the volume's overrides and usage to Redis: upgrade with one replica and no autoscaler first, or set persistence.moveToRedis=false to leave them on the volume" }}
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
{{- if not (or .rulesConfigMap (.events).webhook (list .extraArgs .extraEnv | toJson | regexMatch "(?i)events[-_]webhook")) }}
  {{- range $file, $text := include "ratelimitd.ruleFiles" $ | fromYaml }}
    {{- if regexMatch "(?m)^([^#\\n]*[{,])?\\s*\"?notify_at\"?: *(\\[ *[0-9]|\\r?$)" $text }}
      {{- fail (printf "%s has notify_at, which needs events.webhook" $file) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
