{{/* Node selector terms for the nodes that have this vendor's devices. */}}
{{- define "chipmedic.usualNodes.nvidia" -}}
{{- range list "nvidia.com/gpu.present" "feature.node.kubernetes.io/pci-10de.present" "feature.node.kubernetes.io/pci-0302_10de.present" }}
- matchExpressions: [{key: {{ . }}, operator: In, values: ["true"]}]
{{- end }}
- matchExpressions: [{key: cloud.google.com/gke-accelerator, operator: Exists}]
{{- end }}

{{/* An SoC needs its driver's daemons in the pod, which only the drop-in starts. */}}
{{- define "chipmedic.usualNodes.ascend" -}}
{{- range list
  "{key: workerselector, operator: In, values: [dls-worker-node]}"
  "{key: node.kubernetes.io/npu.chip.name, operator: Exists}"
  "{key: accelerator, operator: In, values: [huawei-Ascend910, huawei-Ascend310, huawei-Ascend310P, huawei-npu]}"
}}
- matchExpressions:
    - {{ . }}
    - {key: servertype, operator: NotIn, values: [soc]}
    - {key: nvidia.com/gpu.present, operator: NotIn, values: ["true"]}
{{- end }}
{{- end }}

{{/* The host's folders that the pod needs, as a YAML list. It takes (list $ agent). */}}
{{- define "chipmedic.hostFolders" -}}
{{- $values := (first .).Values }}
{{- $paths := $values.hostPaths }}
{{- $agent := last . }}
{{- with $agent.folders.reboot }}
- {name: reboot, host: {{ quote . }}, pod: /host/reboot, type: DirectoryOrCreate}
{{- end }}
{{- if $values.uninstall }}
{{- /* A mount point cannot be deleted, so its parent is mounted. */}}
- {name: state-parent, host: {{ clean $paths.state | dir | quote }}, pod: /host/state-parent, type: DirectoryOrCreate}
{{- else }}
- {name: state, host: {{ quote $paths.state }}, pod: /var/lib/chipmedic, type: DirectoryOrCreate}
- {name: pod-resources, host: {{ printf "%s/pod-resources" $paths.kubelet | quote }}, pod: /var/lib/kubelet/pod-resources, type: Directory, readOnly: true}
{{- if $agent.hasPlugin }}
{{- /* The kubelet keeps this one here, whatever its --root-dir. */}}
- {name: device-plugins, host: /var/lib/kubelet/device-plugins, pod: /var/lib/kubelet/device-plugins, type: Directory}
{{- end }}
{{- with $agent.folders.nvsentinel }}
- {name: nvsentinel, host: {{ quote . }}, pod: /host/nvsentinel, type: DirectoryOrCreate, readOnly: true}
{{- end }}
{{- if eq $agent.vendor "ascend" }}
- {name: driver, host: {{ quote $paths.ascendDriver }}, pod: /usr/local/Ascend/driver, type: Directory, readOnly: true}
{{- end }}
{{- if $agent.publishes }}
- {name: job-resets, host: {{ printf "%s/restore/reset" $paths.mindcluster | quote }}, pod: /user/restore/reset, type: DirectoryOrCreate}
- {name: job-traces, host: {{ printf "%s/cluster-info/datatrace-config" $paths.mindcluster | quote }}, pod: /user/cluster-info/datatrace-config, type: DirectoryOrCreate}
{{- end }}
{{- end }}
{{- end }}
