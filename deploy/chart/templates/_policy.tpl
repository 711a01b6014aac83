{{/*
An admission policy for the agents' requests to one kind of object, and its binding. It takes:
  root      the chart's context
  subject   the end of its name
  rule      what it matches
  spec      the name of a template with its further `variables` and its `validations`
  selector  optional: the labels of the objects that it matches
  withPods  optional: whether it is checked against each pod of the request's namespace, as `params`
*/}}
{{- define "chipmedic.policy" -}}
{{- $root := .root }}
{{- $name := printf "%s-%s" (include "chipmedic.name" $root) .subject }}
{{- $spec := include .spec $root | fromYaml }}
{{- with $spec.Error }}{{ fail . }}{{ end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "chipmedic.labels" $root | nindent 4 }}
spec:
  failurePolicy: Fail
  {{- if .withPods }}
  paramKind: {apiVersion: v1, kind: Pod}
  {{- end }}
  matchConstraints:
    resourceRules: [{{ .rule }}]
    {{- with .selector }}
    objectSelector: {matchLabels: {{ . }}}
    {{- end }}
  matchConditions:
    - name: by-an-agent
      expression: >-
        {{ include "chipmedic.policy.isAgentThat" (list $root "vendor") }}
  variables:
    # The API server takes this from the pod's token, so an agent cannot choose it.
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    {{- with $spec.variables }}{{ toYaml . | nindent 4 }}{{ end }}
  validations:
    - expression: variables.node != ''
      message: a chipmedic agent must use its pod's token, which names its node
      reason: Forbidden
    {{- range $spec.validations }}
    {{- list (set . "reason" "Forbidden") | toYaml | nindent 4 }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "chipmedic.labels" $root | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  {{- if .withPods }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  {{- end }}
{{- end }}

{{/* CEL: whether the request is from an agent whose entry in chipmedic.agents has this key set. It takes (list $ key). */}}
{{- define "chipmedic.policy.isAgentThat" -}}
{{- $root := first . }}
{{- $key := last . }}
{{- $users := list }}
{{- range include "chipmedic.agents" $root | fromJsonArray }}
{{- if get . $key }}
{{- $users = append $users (printf "'system:serviceaccount:%s:%s'" $root.Release.Namespace .name) }}
{{- end }}
{{- end }}
{{- if $users }}request.userInfo.username in [{{ join ", " $users }}]{{ else }}false{{ end }}
{{- end }}

{{/* CEL: the keys that the request adds, removes or changes in the map at this path. */}}
{{- define "chipmedic.policy.changedKeys" -}}
{{- $old := printf "dyn(oldObject).?%s.orValue({})" . }}
{{- $new := printf "dyn(object).?%s.orValue({})" . }}
{{- printf "%s.filter(k, !(k in %s)) + %s.filter(k, %s[?k] != %s[?k])" $old $new $new $new $old }}
{{- end }}
