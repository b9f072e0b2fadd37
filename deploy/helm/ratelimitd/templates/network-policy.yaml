{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "ratelimitd.name" . }}
  {{- include "ratelimitd.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "ratelimitd.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: grpc
        {{- if .Values.json.tokenSecret }}
        - port: http
        {{- end }}
      from: {{- toYaml .Values.networkPolicy.clients | nindent 8 }}
    - ports:
        - port: http-metrics
      from: {{- toYaml .Values.networkPolicy.scrapers | nindent 8 }}
    {{- if (.Values.admin).tokensSecret }}
    - ports:
        - port: admin
      from: {{- required "set networkPolicy.admins" .Values.networkPolicy.admins | toYaml | nindent 8 }}
    {{- end }}
{{- end }}
