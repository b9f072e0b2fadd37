apiVersion: v1
kind: Service
metadata:
  name: {{ include "ratelimitd.name" . }}
  {{- include "ratelimitd.metadata" . | nindent 2 }}
spec:
  selector: {{- include "ratelimitd.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 8081, targetPort: grpc, appProtocol: {{ .Values.tls.secret | empty | ternary "grpc" "tls" }}}
    {{- if .Values.json.tokenSecret }}
    - {name: http, port: 8080, targetPort: http}
    {{- end }}
---
# Resolves to every pod, so that Envoy spreads its calls. A cluster IP spreads only connections.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ratelimitd.name" . }}-headless
  {{- include "ratelimitd.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "ratelimitd.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 8081, targetPort: grpc, appProtocol: {{ .Values.tls.secret | empty | ternary "grpc" "tls" }}}
    - {name: http-metrics, port: 9090, targetPort: http-metrics}
{{- if (.Values.admin).tokensSecret }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ratelimitd.name" . }}-admin
  {{- include "ratelimitd.metadata" . | nindent 2 }}
spec:
  selector: {{- include "ratelimitd.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 6070, targetPort: admin, appProtocol: {{ .Values.admin.tlsSecret | empty | ternary "http" "https" }}}
{{- end }}
