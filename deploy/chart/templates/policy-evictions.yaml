{{- /*
An Eviction does not say where its pod runs, so the second policy looks at each pod of the namespace. It matches
only evictions with our label, and so costs nobody else anything. The first makes the agents carry that label.
*/}}
{{- define "chipmedic.policy.evictionLabel" -}}
validations:
  - message: a chipmedic agent must label its evictions
    expression: object.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'chipmedic'
{{- end }}

{{- define "chipmedic.policy.evictions" -}}
validations:
  - message: a chipmedic agent may evict only the pods of its own node
    expression: params.metadata.name != request.name || params.spec.?nodeName.orValue('') == variables.node
{{- end }}

{{- if .Values.admissionPolicy.enabled }}
{{- $rule := `{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}` }}
{{- include "chipmedic.policy" (dict "root" . "subject" "eviction-label" "spec" "chipmedic.policy.evictionLabel" "rule" $rule) }}
{{- include "chipmedic.policy" (dict "root" . "subject" "evictions" "spec" "chipmedic.policy.evictions" "rule" $rule
  "selector" "{app.kubernetes.io/managed-by: chipmedic}" "withPods" true) }}
{{- end }}
