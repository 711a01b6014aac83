{{- define "chipmedic.policy.brake" -}}
variables:
  {{- range $name, $path := dict "Metadata" "metadata" "Annotations" "metadata.annotations" }}
  - name: changed{{ $name }}
    expression: >-
      {{ include "chipmedic.policy.changedKeys" $path }}
  {{- end }}
  - name: oldHolder
    expression: oldObject.?spec.holderIdentity.orValue('')
  - name: newHolder
    expression: object.?spec.holderIdentity.orValue('')
  - name: hasRunOut
    expression: >-
      !oldObject.?spec.renewTime.hasValue() || object.?spec.renewTime.hasValue() &&
      timestamp(object.spec.renewTime) - timestamp(oldObject.spec.renewTime) >=
      duration(string(oldObject.spec.?leaseDurationSeconds.orValue(0)) + 's')
validations:
  - message: a chipmedic agent may change only a Lease's holder, its times and the brake's annotations
    expression: >-
      variables.changedMetadata.all(k, k in ['annotations', 'managedFields', 'resourceVersion']) &&
      variables.changedAnnotations.all(k, k.startsWith('chipmedic/'))
  - message: a chipmedic agent may not resume a brake that is paused
    expression: >-
      !('chipmedic/paused' in variables.changedAnnotations) ||
      oldObject.metadata.?annotations[?'chipmedic/paused'].orValue('false').lowerAscii() == 'false'
  - message: a chipmedic agent may take only a free slot, for its own node, and give back only its own
    expression: >-
      object.?spec == oldObject.?spec ||
      variables.oldHolder == variables.node && variables.newHolder in ['', variables.node] ||
      variables.newHolder == variables.node && variables.hasRunOut
{{- end }}

{{- if .Values.admissionPolicy.enabled }}
{{- $rule := printf "{apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [leases], resourceNames: %s}" (include "chipmedic.leases" .) }}
{{- include "chipmedic.policy" (dict "root" . "subject" "brake" "spec" "chipmedic.policy.brake" "rule" $rule) }}
{{- end }}
