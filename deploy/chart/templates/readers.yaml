{{- /*
For people who ask agents with --node, and with `fleet --since`. That runs one command in the agent's pod, where any
other command would be root on the node.

RBAC cannot name a command, and a policy cannot tell by which role somebody got in. So the right belongs to a user who
does not exist, the policy confines that user alone, and the role lets people act as it. Without the policy there is no role.
*/}}
{{- if and .Values.admissionPolicy.enabled (not .Values.uninstall) }}
{{- $name := printf "%s-reader" (include "chipmedic.name" .) }}
{{- $user := printf "chipmedic:reader:%s" .Release.Namespace }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "chipmedic.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CONNECT], resources: [pods/exec]}]
  matchConditions:
    - name: by-a-reader
      expression: request.userInfo.username == '{{ $user }}'
  validations:
    - expression: >-
        object.command == ['chipmedic', 'answer'] && object.?container.orValue('') == 'chipmedic' &&
        !object.?tty.orValue(false)
      message: a chipmedic reader may run only `chipmedic answer`, in an agent's container and without a terminal
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "chipmedic.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "chipmedic.labels" . | nindent 4 }}
rules:
  # A WebSocket begins with a GET, and newer API servers ask for `create` as well.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "chipmedic.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: {{ quote $user }}}
---
# The chart binds nobody to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "chipmedic.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [""], resources: [users], verbs: [impersonate], resourceNames: [{{ quote $user }}]}
{{- end }}
