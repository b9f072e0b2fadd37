{{- if not .Values.rulesConfigMap -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ratelimitd.name" . }}-rules
  {{- include "ratelimitd.metadata" . | nindent 2 }}
data:
  {{- include "ratelimitd.ruleFiles" . | nindent 2 }}
{{- end }}
