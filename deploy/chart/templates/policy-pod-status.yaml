{{- define "chipmedic.policy.podStatus" -}}
variables:
  {{- range $name, $path := dict "Metadata" "metadata" "Status" "status" }}
  - name: changed{{ $name }}
    expression: >-
      {{ include "chipmedic.policy.changedKeys" $path }}
  {{- end }}
  {{- range $age, $pod := dict "old" "oldObject" "new" "object" }}
  - name: {{ $age }}Conditions
    expression: {{ $pod }}.status.?conditions.orValue([]).filter(c, c.type != 'AcceleratorFailed')
  {{- end }}
validations:
  - message: a chipmedic agent may change only the pods of its own node
    expression: oldObject.spec.?nodeName.orValue('') == variables.node
  - message: a chipmedic agent may change only its own condition of a pod
    # The subresource takes changes of labels and annotations too.
    expression: >-
      variables.changedMetadata.all(k, k in ['managedFields', 'resourceVersion']) &&
      variables.changedStatus.all(k, k == 'conditions') &&
      variables.oldConditions.all(c, c in variables.newConditions) &&
      variables.newConditions.all(c, c in variables.oldConditions)
{{- end }}

{{- if and .Values.admissionPolicy.enabled (ne (include "chipmedic.policy.isAgentThat" (list . "tellsPods")) "false") }}
{{- include "chipmedic.policy" (dict "root" . "subject" "pod-status" "spec" "chipmedic.policy.podStatus"
  "rule" `{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}`) }}
{{- end }}
