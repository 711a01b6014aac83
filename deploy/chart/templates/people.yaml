{{- /* For people who use `kubectl chipmedic`. The chart binds nobody to them. */}}
{{- range $role, $verbs := dict "viewer" "[get, list, watch]" "operator" "[get, list, watch, patch]" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "chipmedic.name" $ }}-{{ $role }}
  labels: {{- include "chipmedic.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: {{ $verbs }}}
  # For the brake. RBAC cannot confine a list to a label.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
{{- end }}
