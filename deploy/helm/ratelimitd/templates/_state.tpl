{{/*
Where a pod keeps its state, as YAML. The root is read-only, so a state folder needs a volume.
  claim   the claim that it mounts, if any
  own     extraVolumeMounts has the state folder
  moving  it is on Redis, and mounts the memory store's claim to move the data
  alone   no second pod can run beside it
*/}}
{{- define "ratelimitd.state" -}}
{{- $v := .Values }}
{{- $name := include "ratelimitd.name" . }}
{{- $redis := or $v.redis.url $v.redis.urlSecret }}
{{- $own := false }}
{{- range $v.extraVolumeMounts }}
  {{- $own = or $own (eq (clean .mountPath) "/var/lib/ratelimitd") }}
{{- end }}
{{- $named := $v.persistence.existingClaim | default $name }}
{{- $move := toString $v.persistence.moveToRedis }}
{{- $claim := "" }}
{{- if $own }}
{{- else if not $redis }}
  {{- $claim = $v.persistence.enabled | ternary $named "" }}
{{- else if eq $move "true" }}
  {{- $claim = $named }}
{{- else if ne $move "false" }}
  {{- $claim = include "ratelimitd.memoryClaim" . }}
{{- end }}
{{- $moving := and $redis $claim | empty | not }}
{{- $alone := or $claim (and $own (not $redis)) | empty | not }}
{{- dict "claim" $claim "own" $own "moving" $moving "alone" $alone | toYaml }}
{{- end }}

{{/* The claim of the Deployment that is in the cluster now, if that is on the memory store. */}}
{{- define "ratelimitd.memoryClaim" -}}
{{- with lookup "apps/v1" "Deployment" .Release.Namespace (include "ratelimitd.name" .) }}
  {{- $pod := .spec.template.spec }}
  {{- if not (toJson $pod.containers | contains "\"RATELIMITD_STORE\"") }}
    {{- range $pod.volumes }}
      {{- if and (eq .name "state") .persistentVolumeClaim }}
        {{- .persistentVolumeClaim.claimName }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
