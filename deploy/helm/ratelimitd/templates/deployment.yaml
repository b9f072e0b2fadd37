{{- $name := include "ratelimitd.name" . }}
{{- $redis := or .Values.redis.url .Values.redis.urlSecret }}
{{- $state := include "ratelimitd.state" . | fromYaml }}
{{- $ourState := or $state.claim (and $redis (not $state.own)) | empty | not }}
{{- /* No other pod takes over from one that is alone, so a delay would only lengthen the gap. */}}
{{- $delay := $state.alone | ternary 0 (int .Values.shutdown.delaySeconds) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  {{- include "ratelimitd.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  {{- if and $redis (not $state.alone) }}
  # Cluster DNS is cached for up to 30 s: a new pod must be known before an old one goes.
  minReadySeconds: 35
  {{- end }}
  strategy:
    {{- if $state.alone }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels: {{- include "ratelimitd.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "ratelimitd.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "ratelimitd.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $delay .Values.shutdown.timeoutSeconds 10 }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- if and $redis .Values.spreadOver }}
      topologySpreadConstraints:
        {{- range .Values.spreadOver }}
        - topologyKey: {{ quote . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "ratelimitd.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: ratelimitd
          {{- include "ratelimitd.container" . | nindent 10 }}
          command: [/bin/ratelimitd]
          {{- with .Values.extraArgs }}
          args: {{ toJson . }}
          {{- end }}
          env:
            {{- include "ratelimitd.env" (dict "Values" .Values "delay" $delay "hasState" (or $ourState $state.own)) | nindent 12 }}
          ports:
            - {name: grpc, containerPort: 8081}
            - {name: http-metrics, containerPort: 9090}
            {{- if .Values.json.tokenSecret }}
            - {name: http, containerPort: 8080}
            {{- end }}
            {{- if (.Values.admin).tokensSecret }}
            - {name: admin, containerPort: 6070}
            {{- end }}
          startupProbe: {httpGet: {path: /livez, port: http-metrics}, periodSeconds: 1, failureThreshold: 120}
          readinessProbe: {httpGet: {path: /healthcheck, port: http-metrics}, periodSeconds: {{ $state.alone | ternary 1 5 }}, timeoutSeconds: 3}
          livenessProbe: {httpGet: {path: /livez, port: http-metrics}, timeoutSeconds: 5, failureThreshold: 6}
          {{- $secrets := dict "redis" .Values.redis.passwordSecret "sentinel" .Values.redis.sentinelPasswordSecret "tls" .Values.tls.secret "json" .Values.json.tokenSecret }}
          {{- $secrets = merge $secrets (dict "admin-tokens" (.Values.admin).tokensSecret "admin-tls" (.Values.admin).tlsSecret "events" (.Values.events).signingSecret) }}
          volumeMounts:
            # No subPath: such a mount is never updated.
            - {name: rules, mountPath: /etc/ratelimitd/config, readOnly: true}
            {{- range $volume, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $volume }}, mountPath: /etc/ratelimitd/{{ $volume }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- if $ourState }}
            - {name: state, mountPath: /var/lib/ratelimitd}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: rules
          {{- $rules := include "ratelimitd.ownConfigMaps" . | fromJsonArray | default (list (print $name "-rules")) }}
          {{- if or .Values.teams (rest $rules) }}
          projected:
            sources:
              {{- range $rules }}
              - configMap: {name: {{ quote . }}}
              {{- end }}
              {{- range $domain, $configMap := .Values.teams }}
              {{- $file := printf "%s.yaml" $domain | quote }}
              - configMap: {name: {{ quote $configMap }}, optional: true, items: [{key: {{ $file }}, path: {{ $file }}}]}
              {{- end }}
          {{- else }}
          configMap: {name: {{ first $rules | quote }}}
          {{- end }}
        {{- range $volume, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $volume }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
        {{- end }}
        {{- if $state.claim }}
        - name: state
          persistentVolumeClaim: {claimName: {{ quote $state.claim }}}
        {{- else if $ourState }}
        # Keeps what Redis does not have yet, if the container restarts.
        - name: state
          emptyDir: {}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
