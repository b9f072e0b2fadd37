{{/* The chart's own rule files, as a ConfigMap's data. */}}
{{- define "ratelimitd.ruleFiles" -}}
{{- $rules := hasKey .Values "rules" | ternary .Values.rules (.Files.Get "example-rules.yaml") }}
{{- if not $rules }}
  {{- fail "rules is empty: set rules or rulesConfigMap" }}
{{- end }}
{{- $files := dict }}
{{- range $name, $text := kindIs "map" $rules | ternary $rules (dict "rules" $rules) }}
  {{- $file := regexMatch "\\.ya?ml$" $name | ternary $name (print $name ".yaml") }}
  {{- if hasKey $files $file }}
    {{- fail (printf "rules names the file %s twice" $file) }}
  {{- end }}
  {{- $_ := set $files $file $text }}
{{- end }}
{{- toYaml $files }}
{{- end }}

{{/* The ConfigMaps that rulesConfigMap names, as a JSON list. */}}
{{- define "ratelimitd.ownConfigMaps" -}}
{{- $named := .Values.rulesConfigMap | default list }}
{{- kindIs "string" $named | ternary (list $named) $named | toJson }}
{{- end }}
