{{- /* Running pods ignore invalid rules, so without this hook an upgrade to them would count as a success. */}}
{{- if and .Release.IsUpgrade (ne (toString .Values.checkRules) "false") }}
{{- $name := print (include "ratelimitd.name" .) "-check" }}
{{- $own := include "ratelimitd.ownConfigMaps" . | fromJsonArray }}

{{- /* Of extraArgs and extraEnv, the settings that `check` shares with the service. */}}
{{- $switches := "merge-domains|dot-files|calendar-months" }}
{{- $options := "rules-named|week-start|year-start" }}
{{- $args := list "check" "/etc/ratelimitd/config" }}
{{- $previous := "" }}
{{- range .Values.extraArgs }}
  {{- if or (regexMatch (printf "^--(%s|%s)(=|$)" $switches $options) .) (regexMatch (printf "^--(%s)$" $options) $previous) }}
    {{- $args = append $args . }}
  {{- end }}
  {{- $previous = . }}
{{- end }}
{{- $env := list }}
{{- range .Values.extraEnv }}
  {{- if regexMatch (printf "^RATELIMITD_(%s|%s)$" $switches $options | upper | replace "-" "_") .name }}
    {{- $env = append $env . }}
  {{- end }}
{{- end }}

{{- $files := dict }}
{{- if not $own }}
  {{- $files = include "ratelimitd.ruleFiles" . | fromYaml }}
{{- end }}
{{- /* A team's mistake must not block an upgrade, so an empty domain stands in as the target of routes. */}}
{{- range $domain, $_ := .Values.teams }}
  {{- $standIn := dict "domain" $domain "descriptors" (list (dict "key" "path")) "requests" (dict "descriptors" (list "path={path}")) }}
  {{- $_ := set $files (print $domain ".yaml") (toYaml $standIn) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  {{- include "ratelimitd.metadata" . | nindent 2 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data: {{- toYaml $files | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  {{- include "ratelimitd.metadata" . | nindent 2 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      # Not the selector's labels, or the Services would send calls here. A mesh's sidecar would never exit.
      {{- $labels := dict "app.kubernetes.io/name" (print .Chart.Name "-check") "sidecar.istio.io/inject" "false" }}
      labels: {{- merge $labels .Values.podLabels | toYaml | nindent 8 }}
      annotations: {linkerd.io/inject: disabled}
    spec:
      {{- include "ratelimitd.pod" . | nindent 6 }}
      restartPolicy: Never
      {{- with (.Values.affinity).nodeAffinity }}
      affinity: {nodeAffinity: {{ toJson . }}}
      {{- end }}
      containers:
        - name: ratelimitd
          {{- include "ratelimitd.container" . | nindent 10 }}
          command: [/bin/ratelimitd]
          args: {{ toJson $args }}
          env: {{ toJson $env }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: rules, mountPath: /etc/ratelimitd/config, readOnly: true}
      volumes:
        - name: rules
          projected:
            sources:
              {{- range append $own $name }}
              - configMap: {name: {{ quote . }}}
              {{- end }}
{{- end }}
