{{- define "chipmedic.policy.pods" -}}
variables:
  - name: changedMetadata
    expression: >-
      {{ include "chipmedic.policy.changedKeys" "metadata" }}
validations:
  - message: a chipmedic agent may change only the pods of its own node
    expression: oldObject.spec.?nodeName.orValue('') == variables.node
  - message: a chipmedic agent may change only a pod's annotations
    expression: >-
      object.spec == oldObject.spec &&
      variables.changedMetadata.all(k, k in ['annotations', 'managedFields', 'resourceVersion'])
{{- end }}

{{- define "chipmedic.policy.configMaps" -}}
validations:
  - message: a chipmedic agent may write only its own node's device info, and jobs' recovery records
    expression: >-
      request.namespace == 'kube-system' && request.name == 'mindx-dl-deviceinfo-' + variables.node ||
      request.operation == 'UPDATE' && request.name.matches('^(reset|fault)-config-')
{{- end }}

{{- if and .Values.admissionPolicy.enabled (ne (include "chipmedic.policy.isAgentThat" (list . "publishes")) "false") }}
{{- include "chipmedic.policy" (dict "root" . "subject" "pods" "spec" "chipmedic.policy.pods"
  "rule" `{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}`) }}
{{- include "chipmedic.policy" (dict "root" . "subject" "configmaps" "spec" "chipmedic.policy.configMaps"
  "rule" `{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}`) }}
{{- end }}
