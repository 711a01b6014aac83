{{/* The host's folders that the pod needs, as a YAML list. It takes (list $ agent). */}}
{{- define "chipmedic.hostFolders" -}}
{{- $values := (first .).Values }}
{{- $paths := $values.hostPaths }}
{{- $agent := last . }}
{{- with $agent.folders.reboot }}
- {name: reboot, host: {{ quote . }}, pod: /host/reboot, type: DirectoryOrCreate}
{{- end }}
{{- if or $agent.hasPlugin $agent.relays }}
{{- /* The kubelet keeps this one here, whatever its --root-dir. */}}
- {name: device-plugins, host: /var/lib/kubelet/device-plugins, pod: /var/lib/kubelet/device-plugins, type: Directory}
{{- end }}
{{- if $values.uninstall }}
{{- /* A mount point cannot be deleted, so its parent is mounted. */}}
- {name: state-parent, host: {{ clean $paths.state | dir | quote }}, pod: /host/state-parent, type: DirectoryOrCreate}
{{- else }}
- {name: state, host: {{ quote $paths.state }}, pod: /var/lib/chipmedic, type: DirectoryOrCreate}
- {name: pod-resources, host: {{ printf "%s/pod-resources" $paths.kubelet | quote }}, pod: /var/lib/kubelet/pod-resources, type: Directory, readOnly: true}
{{- if $agent.readsHost }}
{{- /*
Only the root exists on every node, and from the start. The propagation shows the pod a driver that is mounted later,
and lets go of one that is unmounted.
*/}}
- {name: node-root, host: /, pod: /host/root, type: Directory, readOnly: true, propagation: HostToContainer}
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

{{/*
`extraEnv` and the chart's own variables, as a YAML list with no name twice. It takes (list $ variables).
`extraEnv` wins, but a search path there keeps the last folder of ours.
*/}}
{{- define "chipmedic.env" -}}
{{- $ours := deepCopy (last .) }}
{{- $theirs := deepCopy ((first .).Values.extraEnv | default list) }}
{{- range $theirs }}
  {{- if and .value (hasSuffix "PATH" .name) (hasKey $ours .name) }}
    {{- $_ := set . "value" (printf "%s:%s" .value (get $ours .name | splitList ":" | last)) }}
  {{- end }}
  {{- $_ := unset $ours .name }}
{{- end }}
{{- range $name, $value := $ours }}
- {name: {{ $name }}, value: {{ quote $value }}}
{{- end }}
{{- range $theirs }}
- {{ toJson . }}
{{- end }}
{{- end }}
