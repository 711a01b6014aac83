{{- /*
In every mode, so that a pause can be set before `recover` and outlasts a change of mode.
Helm leaves alone what a manifest does not name, so these must never get a spec or annotations.
*/}}
{{- range include "chipmedic.leases" . | fromJsonArray }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ . }}
  namespace: {{ $.Release.Namespace }}
  labels:
    chipmedic/brake: "true"
    {{- include "chipmedic.labels" $ | nindent 4 }}
{{- end }}
