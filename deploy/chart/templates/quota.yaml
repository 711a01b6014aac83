{{- /* Outside kube-system, GKE admits a pod of a system priority class only where a quota names that class. */}}
{{- if and (hasPrefix "system-" (.Values.priorityClassName | default "")) (ne .Release.Namespace "kube-system") }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "chipmedic.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "chipmedic.labels" . | nindent 4 }}
spec:
  # It is there to permit, so the number is beyond any cluster.
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.priorityClassName }}]}
{{- end }}
