{{/* Each of these requirements alone shows that a node has NVIDIA's GPUs. */}}
{{- define "chipmedic.signs.nvidia" -}}
{{- range list "nvidia.com/gpu.present" "feature.node.kubernetes.io/pci-10de.present" "feature.node.kubernetes.io/pci-0302_10de.present" }}
- {key: {{ . }}, operator: In, values: ["true"]}
{{- end }}
- {key: cloud.google.com/gke-accelerator, operator: Exists}
{{- range list "eks.amazonaws.com/instance-gpu-manufacturer" "karpenter.k8s.aws/instance-gpu-manufacturer" }}
- {key: {{ . }}, operator: In, values: [nvidia]}
{{- end }}
{{- /* A node of an EKS node group may have no sign but its instance type, and a selector has no wildcards. */}}
{{- $types := list "p3dn.24xlarge" "p4d.24xlarge" "p4de.24xlarge" "p5.4xlarge" "p5.48xlarge" "p5e.48xlarge" "p5en.48xlarge" "p6-b200.48xlarge" "p6-b300.48xlarge" "p6e-gb200.36xlarge" "g4dn.metal" "g5g.metal" }}
{{- range $family := list "p3" "g4dn" "g5" "g5g" "g6" "g6e" "gr6" "g7e" }}
  {{- range list "" "2" "4" "8" "12" "16" "24" "48" }}{{ $types = append $types (printf "%s.%sxlarge" $family .) }}{{ end }}
{{- end }}
- {key: node.kubernetes.io/instance-type, operator: In, values: {{ toJson $types }}}
{{- end }}

{{- define "chipmedic.signs.ascend" -}}
- {key: workerselector, operator: In, values: [dls-worker-node]}
- {key: node.kubernetes.io/npu.chip.name, operator: Exists}
- {key: accelerator, operator: In, values: [huawei-Ascend910, huawei-Ascend310, huawei-Ascend310P, huawei-npu]}
{{- end }}

{{/* The node selector terms of one DaemonSet, as a YAML list that may be empty. It takes (list $ agent). */}}
{{- define "chipmedic.nodeTerms" -}}
{{- $values := (first .).Values }}
{{- $agent := last . }}
{{- $isSelected := (get $values $agent.vendor).nodeSelector }}
{{- /* Every term has these requirements. */}}
{{- $always := $agent.nodes }}
{{- if and (eq $agent.vendor "ascend") (not $isSelected) }}
  {{- /* An SoC needs its driver's daemons in the pod, which only the drop-in starts. */}}
  {{- $always = append $always (dict "key" "servertype" "operator" "NotIn" "values" (list "soc")) }}
  {{- /* A node takes one agent, so one with both vendors' signs is left to the GPUs' agent. */}}
  {{- range include "chipmedic.signs.nvidia" . | fromYamlArray }}
    {{- if or (eq .key "nvidia.com/gpu.present") (and $values.nvidia.enabled (not $values.nvidia.nodeSelector)) }}
      {{- $always = append $always (set . "operator" (eq .operator "In" | ternary "NotIn" "DoesNotExist")) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if and (eq $agent.vendor "nvidia") (not $values.uninstall) }}
  {{- /* The GPU Operator takes the driver's clients off a node by this label. NotIn also matches a node without it. */}}
  {{- $away := list "paused-for-driver-upgrade" "paused-for-mig-change" "false" }}
  {{- $always = append $always (dict "key" "nvidia.com/gpu.deploy.client" "operator" "NotIn" "values" $away) }}
{{- end }}
{{- if not $isSelected }}
{{- range include (print "chipmedic.signs." $agent.vendor) . | fromYamlArray }}
- matchExpressions: {{ prepend $always . | toJson }}
{{- end }}
{{- else if $always }}
- matchExpressions: {{ toJson $always }}
{{- end }}
{{- end }}
