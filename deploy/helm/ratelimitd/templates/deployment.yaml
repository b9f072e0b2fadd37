{{- $name := include "ratelimitd.name" . }}
{{- $redis := or .Values.redis.url .Values.redis.urlSecret }}
{{- /* The root is read-only, so a pod has a state folder only on a volume: ours, or one in extraVolumeMounts. */}}
{{- $ownState := false }}
{{- range .Values.extraVolumeMounts }}
  {{- $ownState = or $ownState (eq (clean .mountPath) "/var/lib/ratelimitd") }}
{{- end }}
{{- $ourState := or .Values.persistence.enabled (and (not (empty $redis)) (not $ownState)) }}
{{- /* With a volume no other pod takes over, so a delay would only lengthen the gap. */}}
{{- $delay := .Values.persistence.enabled | ternary 0 (int .Values.shutdown.delaySeconds) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  {{- include "ratelimitd.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  {{- if $redis }}
  # Cluster DNS is cached for up to 30 s: a new pod must be known before an old one goes.
  minReadySeconds: 35
  {{- end }}
  strategy:
    {{- if .Values.persistence.enabled }}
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
      automountServiceAccountToken: false
      # Or Kubernetes adds RATELIMITD_* variables of its own, named after the Services.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $delay .Values.shutdown.timeoutSeconds 10 }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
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
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/bin/ratelimitd]
          {{- with .Values.extraArgs }}
          args: {{ toJson . }}
          {{- end }}
          env:
            {{- include "ratelimitd.env" (dict "Values" .Values "delay" $delay "hasState" (or $ourState $ownState)) | nindent 12 }}
          ports:
            - {name: grpc, containerPort: 8081}
            - {name: http-metrics, containerPort: 9090}
            {{- if .Values.json.tokenSecret }}
            - {name: http, containerPort: 8080}
            {{- end }}
          startupProbe: {httpGet: {path: /livez, port: http-metrics}, periodSeconds: 1, failureThreshold: 120}
          readinessProbe: {httpGet: {path: /healthcheck, port: http-metrics}, periodSeconds: 5, timeoutSeconds: 3}
          livenessProbe: {httpGet: {path: /livez, port: http-metrics}, timeoutSeconds: 5, failureThreshold: 6}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          {{- $secrets := dict "redis" .Values.redis.passwordSecret "sentinel" .Values.redis.sentinelPasswordSecret "tls" .Values.tls.secret "json" .Values.json.tokenSecret }}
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
          {{- $rules := .Values.rulesConfigMap | default (printf "%s-rules" $name) }}
          {{- if .Values.teams }}
          projected:
            sources:
              - configMap: {name: {{ quote $rules }}}
              {{- range $domain, $configMap := .Values.teams }}
              {{- $file := printf "%s.yaml" $domain | quote }}
              - configMap: {name: {{ quote $configMap }}, optional: true, items: [{key: {{ $file }}, path: {{ $file }}}]}
              {{- end }}
          {{- else }}
          configMap: {name: {{ quote $rules }}}
          {{- end }}
        {{- range $volume, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $volume }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
        {{- end }}
        {{- if .Values.persistence.enabled }}
        - name: state
          persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default $name | quote }}}
        {{- else if $ourState }}
        # Keeps what Redis does not have yet, if the container restarts.
        - name: state
          emptyDir: {}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
