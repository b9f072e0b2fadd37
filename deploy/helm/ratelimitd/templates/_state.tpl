{{/*
Where the pods keep their state, as YAML. The root is read-only, so a state folder needs a volume.
  claim     the claim that a pod mounts, if any
  own       extraVolumeMounts has the state folder
  several   the values ask for more than one pod
  leaving   this upgrade takes the release from the memory store to Redis
  returning this upgrade takes it from Redis to the memory store
  moving    a pod is on Redis, and mounts the memory store's claim to move the data
  alone     no second pod can run beside the first
*/}}
{{- define "ratelimitd.state" -}}
{{- $v := .Values }}
{{- $live := include "ratelimitd.live" . | fromYaml }}
{{- $redis := or $v.redis.url $v.redis.urlSecret }}
{{- $several := or (gt (int $v.replicas) 1) $v.autoscaling.enabled }}
{{- $own := false }}
{{- range $v.extraVolumeMounts }}
  {{- $own = or $own (eq (clean .mountPath) "/var/lib/ratelimitd") }}
{{- end }}
{{- $named := $v.persistence.existingClaim | default (include "ratelimitd.name" .) }}
{{- $move := toString $v.persistence.moveToRedis }}
{{- $claim := "" }}
{{- if $own }}
{{- else if not $redis }}
  {{- $claim = $v.persistence.enabled | ternary $named "" }}
{{- else if eq $move "true" }}
  {{- $claim = $named }}
{{- else if and (ne $move "false") (not $several) }}
  {{- /* Not for one upgrade only, since the next may be the one that corrects the URL. */}}
  {{- $claim = $live.claim }}
{{- end }}
{{- $leaving := and $redis $live.inMemory | empty | not }}
{{- $namesStore := list $v.extraArgs $v.extraEnv | toJson | regexMatch (include "ratelimitd.storePattern" .) }}
{{- $returning := and $live.onRedis (not (or $redis $namesStore)) }}
{{- $moving := and $redis $claim | empty | not }}
{{- $alone := or $claim (and $own (not $redis)) | empty | not }}
{{- dict "claim" $claim "own" $own "several" $several "leaving" $leaving "returning" $returning "moving" $moving "alone" $alone | toYaml }}
{{- end }}

{{/* Whether the Deployment that is in the cluster now counts in memory or on Redis, and which claim it mounts, as YAML. */}}
{{- define "ratelimitd.live" -}}
{{- $live := dict "inMemory" false "onRedis" false "claim" "" }}
{{- with lookup "apps/v1" "Deployment" .Release.Namespace (include "ratelimitd.name" .) }}
  {{- $pod := .spec.template.spec }}
  {{- $_ := set $live "onRedis" (toJson $pod.containers | regexMatch (include "ratelimitd.storePattern" $)) }}
  {{- $_ := set $live "inMemory" (not $live.onRedis) }}
  {{- range $pod.volumes }}
    {{- if and (eq .name "state") .persistentVolumeClaim }}
      {{- $_ := set $live "claim" .persistentVolumeClaim.claimName }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toYaml $live }}
{{- end }}

{{/* Finds the store among a container's variables and arguments, as JSON. */}}
{{- define "ratelimitd.storePattern" -}}
"(RATELIMITD_STORE|--store)["=]
{{- end }}
