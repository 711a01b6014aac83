{{- define "chipmedic.policy.deviceTaints" -}}
variables:
  - name: rule
    expression: "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)"
validations:
  # A selector without a pool matches the devices of every node.
  - message: a chipmedic agent may taint only one GPU of its own node with each rule
    expression: >-
      variables.rule.spec.?deviceSelector.?driver.orValue('') == 'gpu.nvidia.com' &&
      variables.rule.spec.?deviceSelector.?pool.orValue('') == variables.node &&
      variables.rule.spec.?deviceSelector.?device.orValue('') != ''
  - message: a chipmedic agent may use only its own taint, with the effect NoSchedule
    expression: variables.rule.spec.taint.key == 'chipmedic/unhealthy' && variables.rule.spec.taint.effect == 'NoSchedule'
  - message: a chipmedic agent's rule must belong to its node, and go with it
    expression: >-
      variables.rule.metadata.?ownerReferences.orValue([]).map(o, [o.kind, o.name]) == [['Node', variables.node]] &&
      (request.operation == 'DELETE' || size(variables.rule.metadata.?finalizers.orValue([])) == 0)
{{- end }}

{{- if and .Values.admissionPolicy.enabled .Values.nvidia.enabled }}
{{- include "chipmedic.policy" (dict "root" . "subject" "device-taints" "spec" "chipmedic.policy.deviceTaints"
  "rule" `{apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE, DELETE], resources: [devicetaintrules]}`) }}
{{- end }}
