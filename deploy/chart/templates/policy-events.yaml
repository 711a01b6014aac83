{{- define "chipmedic.policy.events" -}}
validations:
  - message: a chipmedic agent may send Events only from its own node, and about that node or a pod
    # MindCluster writes the kind in lower case.
    expression: >-
      object.?source.host.orValue('') == variables.node &&
      (object.involvedObject.kind in ['Pod', 'pod'] ||
      object.involvedObject.kind == 'Node' && object.involvedObject.name == variables.node)
{{- end }}

{{- if .Values.admissionPolicy.enabled }}
{{- include "chipmedic.policy" (dict "root" . "subject" "events" "spec" "chipmedic.policy.events"
  "rule" `{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events]}`) }}
{{- end }}
