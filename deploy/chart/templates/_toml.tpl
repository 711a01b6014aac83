{{/* Helm's own toToml writes 2 as 2.0, which the agent refuses where it wants a count. */}}
{{- define "chipmedic.toml" -}}
{{- range $key, $value := . }}
{{- if not (or (kindIs "map" $value) (kindIs "invalid" $value)) }}
{{ include "chipmedic.toml.pair" (list $key $value) }}
{{- end }}
{{- end }}
{{- range $section, $table := . }}
{{- if kindIs "map" $table }}

[{{ include "chipmedic.toml.key" $section }}]
{{- range $key, $value := $table }}
{{- if not (kindIs "invalid" $value) }}
{{ include "chipmedic.toml.pair" (list $key $value) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "chipmedic.toml.key" -}}
{{ regexMatch "^[A-Za-z0-9_-]+$" . | ternary . (toRawJson .) }}
{{- end }}

{{/* JSON's strings, numbers and lists of them are TOML's too. */}}
{{- define "chipmedic.toml.pair" -}}
{{- $value := last . }}
{{- include "chipmedic.toml.key" (first .) }} = {{ if kindIs "map" $value }}
  {{- $pairs := list }}
  {{- range $key, $inner := $value }}
    {{- if not (kindIs "invalid" $inner) }}
      {{- $pairs = append $pairs (include "chipmedic.toml.pair" (list $key $inner)) }}
    {{- end }}
  {{- end }}
  {{- printf "{ %s }" (join ", " $pairs) }}
{{- else }}
  {{- toRawJson $value }}
{{- end }}
{{- end }}
