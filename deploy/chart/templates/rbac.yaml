{{- define "chipmedic.binding" -}}
{{- $root := .root -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ . }}
  {{- end }}
  labels: {{- include "chipmedic.labels" $root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ $root.Release.Namespace }}}
{{- end }}

{{- range include "chipmedic.agents" . | fromJsonArray }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "chipmedic.labels" $ | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .name }}
  labels: {{- include "chipmedic.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- if or (ne .config.mode "observe") .relays $.Values.uninstall $.Values.admissionPolicy.enabled }}
  {{- if and (eq .config.mode "observe") (not .relays) }}
  # Only to take off a taint or a cordon that another mode has left.
  {{- end }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
  {{- if or (not $.Values.uninstall) .relays }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  {{- end }}
  {{- if .tellsPods }}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  {{- end }}
  {{- if or .reports .publishes }}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}
  {{- if .repairs }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  {{- if eq .vendor "nvidia" }}
  {{- if not $.Values.uninstall }}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get{{ if .taints }}, list{{ end }}]}
  {{- end }}
  {{- if or .taints $.Values.uninstall $.Values.admissionPolicy.enabled }}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list, delete{{ if .taintsDevices }}, create{{ end }}]}
  {{- end }}
  {{- end }}
  {{- if .publishes }}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, update]}
  {{- end }}
---
{{ include "chipmedic.binding" (dict "root" $ "kind" "ClusterRole" "name" .name "account" .name) }}
{{- if .brakes }}
{{- $name := print .name "-brake" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "chipmedic.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [update], resourceNames: {{ include "chipmedic.leases" $ }}}
---
{{ include "chipmedic.binding" (dict "root" $ "kind" "Role" "name" $name "namespace" $.Release.Namespace "account" .name) }}
{{- end }}
{{- if .publishes }}
{{- $name := print .name "-device-info" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: kube-system
  labels: {{- include "chipmedic.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
---
{{ include "chipmedic.binding" (dict "root" $ "kind" "Role" "name" $name "namespace" "kube-system" "account" .name) }}
{{- end }}
{{- end }}
