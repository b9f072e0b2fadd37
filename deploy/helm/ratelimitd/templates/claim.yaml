{{- $name := include "ratelimitd.name" . }}
{{- $live := lookup "v1" "PersistentVolumeClaim" .Release.Namespace $name }}
{{- $marks := ($live.metadata).annotations | default dict }}
{{- $mounted := and (eq (include "ratelimitd.state" . | fromYaml).claim $name) (not .Values.persistence.existingClaim) }}
{{- /* Helm would delete a claim of ours that has no resource-policy yet, if it left the release. */}}
{{- $unmarked := and (eq (get $marks "meta.helm.sh/release-name") .Release.Name) (not (get $marks "helm.sh/resource-policy")) }}
{{- if or $mounted $unmarked -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  {{- include "ratelimitd.metadata" . | nindent 2 }}
  annotations:
    # It holds usage and overrides, so it outlives the release.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass | default ($live.spec).storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.persistence.size }}}
{{- end }}
