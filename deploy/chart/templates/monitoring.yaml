{{- define "chipmedic.monitoringMetadata" -}}
{{- $root := first . -}}
namespace: {{ $root.Release.Namespace }}
labels: {{- include "chipmedic.labels" $root | fromYaml | merge (deepCopy ((last .).labels | default dict)) | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "chipmedic.name" . }}
  {{- include "chipmedic.monitoringMetadata" (list . .Values.podMonitor) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "chipmedic.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      # The alerts and the dashboard go by these two labels.
      relabelings:
        - {action: replace, targetLabel: job, replacement: chipmedic}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "chipmedic.name" . }}
  {{- include "chipmedic.monitoringMetadata" (list . .Values.prometheusRule) | nindent 2 }}
{{- $rules := .Files.Get "files/alerts.yaml" | required "the chart lacks files/alerts.yaml" }}
{{- $packaged := "file:///usr/share/doc/chipmedic/guide/runbooks.md" }}
spec: {{- replace $packaged (.Values.prometheusRule.runbookUrl | default $packaged) $rules | nindent 2 }}
{{- end }}

{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "chipmedic.name" . }}-dashboard
  {{- include "chipmedic.monitoringMetadata" (list . .Values.dashboard) | nindent 2 }}
data:
  chipmedic.json: | {{- .Files.Get "files/dashboard.json" | required "the chart lacks files/dashboard.json" | nindent 4 }}
{{- end }}
