{{- range include "chipmedic.agents" . | fromJsonArray }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "chipmedic.labels" $ | nindent 4 }}
data:
  config.toml: | {{- include "chipmedic.toml" .config | trim | nindent 4 }}
{{- end }}
