{{/* The container's variables. One in extraEnv replaces ours, since a name may appear only once. */}}
{{- define "ratelimitd.env" -}}
{{- $v := .Values }}
{{- $env := dict
  "RATELIMITD_RULES" "/etc/ratelimitd/config"
  "RATELIMITD_GRPC" (print $v.listenHost ":8081")
  "RATELIMITD_METRICS" (print $v.listenHost ":9090")
  "RATELIMITD_HTTP" "127.0.0.1:8080"
  "RATELIMITD_JSON" "off"
  "RATELIMITD_LOG_FORMAT" "json"
  "RATELIMITD_STATE_DIR" (ternary "/var/lib/ratelimitd" "none" .hasState)
  "RATELIMITD_MAX_COUNTERS" (int64 $v.maxCounters | toString)
  "RATELIMITD_SHUTDOWN_DELAY" (printf "%ds" .delay)
  "RATELIMITD_SHUTDOWN_TIMEOUT" (printf "%ds" (int $v.shutdown.timeoutSeconds))
}}
{{- if $v.rulesConfigMap }}
  {{- /* It may be empty, and a pod with no rules would limit nothing. */}}
  {{- $_ := set $env "RATELIMITD_HEALTH_NEEDS_RULES" "true" }}
{{- end }}
{{- if $v.redis.sentinelPasswordSecret }}
  {{- $option := print "sentinel_password_file=/etc/ratelimitd/sentinel/" ($v.redis.sentinelPasswordKey | default "password") }}
  {{- $_ := set $env "RATELIMITD_STORE" (print $v.redis.url (contains "?" $v.redis.url | ternary "&" "?") $option) }}
{{- else if $v.redis.url }}
  {{- $_ := set $env "RATELIMITD_STORE" $v.redis.url }}
{{- else if $v.redis.urlSecret }}
  {{- $secret := dict "name" $v.redis.urlSecret "key" ($v.redis.urlKey | default "url") }}
  {{- $_ := set $env "RATELIMITD_STORE" (dict "secretKeyRef" $secret) }}
{{- end }}
{{- if $v.redis.passwordSecret }}
  {{- $_ := set $env "RATELIMITD_REDIS_PASSWORD_FILE" (print "/etc/ratelimitd/redis/" $v.redis.passwordKey) }}
{{- end }}
{{- if $v.tls.secret }}
  {{- $_ := set $env "RATELIMITD_TLS_CERT" "/etc/ratelimitd/tls/tls.crt" }}
  {{- $_ := set $env "RATELIMITD_TLS_KEY" "/etc/ratelimitd/tls/tls.key" }}
{{- end }}
{{- if $v.tls.verifyClients }}
  {{- $_ := set $env "RATELIMITD_TLS_CLIENT_CA" "/etc/ratelimitd/tls/ca.crt" }}
{{- end }}
{{- if $v.json.tokenSecret }}
  {{- $_ := set $env "RATELIMITD_HTTP" (print $v.listenHost ":8080") }}
  {{- $_ := set $env "RATELIMITD_JSON" "on" }}
  {{- $_ := set $env "RATELIMITD_JSON_TOKEN_FILE" (print "/etc/ratelimitd/json/" $v.json.tokenKey) }}
{{- end }}
{{- if ($v.admin).tokensSecret }}
  {{- $_ := set $env "RATELIMITD_ADMIN" (print $v.listenHost ":6070") }}
  {{- $_ := set $env "RATELIMITD_ADMIN_NAMED_TOKENS_FILE" (print "/etc/ratelimitd/admin-tokens/" ($v.admin.tokensKey | default "tokens")) }}
{{- end }}
{{- if ($v.admin).tlsSecret }}
  {{- $_ := set $env "RATELIMITD_ADMIN_TLS_CERT" "/etc/ratelimitd/admin-tls/tls.crt" }}
  {{- $_ := set $env "RATELIMITD_ADMIN_TLS_KEY" "/etc/ratelimitd/admin-tls/tls.key" }}
{{- end }}
{{- with ($v.events).webhook }}
  {{- $_ := set $env "RATELIMITD_EVENTS_WEBHOOK" . }}
{{- end }}
{{- if ($v.events).signingSecret }}
  {{- $_ := set $env "RATELIMITD_OVERFLOW_SECRET_FILE" (print "/etc/ratelimitd/events/" ($v.events.signingKey | default "key")) }}
{{- end }}
{{- range $v.extraEnv }}
  {{- $_ := unset $env .name }}
{{- end }}
{{- $list := list }}
{{- range $name, $value := $env }}
  {{- $list = append $list (dict "name" $name (kindIs "map" $value | ternary "valueFrom" "value") $value) }}
{{- end }}
{{- concat $list $v.extraEnv | toYaml }}
{{- end }}
