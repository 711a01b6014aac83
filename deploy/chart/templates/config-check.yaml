{{- /*
Before an upgrade changes anything, the new image checks each new configuration. It runs where a vendor's agents run
now, since the image of a vendor that has no nodes may not exist, and may be for another architecture.
*/}}
{{- if and .Release.IsUpgrade (not .Values.uninstall) }}
{{- $pods := (lookup "v1" "Pod" .Release.Namespace "").items }}
{{- range $vendor := list "nvidia" "ascend" }}
{{- $agents := list }}
{{- range include "chipmedic.agents" $ | fromJsonArray }}
  {{- if eq .vendor $vendor }}{{ $agents = append $agents . }}{{ end }}
{{- end }}

{{- /* A node that is down keeps its pod, so the nodes of ready pods are preferred. */}}
{{- $ready := dict }}
{{- $others := dict }}
{{- range $pod := $pods }}
  {{- $labels := .metadata.labels | default dict }}
  {{- if and .spec.nodeName (eq (get $labels "app.kubernetes.io/name") "chipmedic") (eq (get $labels "app.kubernetes.io/instance") $.Release.Name) (hasPrefix $vendor (get $labels "app.kubernetes.io/component")) }}
    {{- $_ := set $others .spec.nodeName .spec.serviceAccountName }}
    {{- range .status.conditions }}
      {{- if and (eq .type "Ready") (eq .status "True") }}{{ $_ := set $ready $pod.spec.nodeName $pod.spec.serviceAccountName }}{{ end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $accounts := $ready | default $others }}
{{- if and $agents $accounts }}
{{- $nodes := keys $accounts | sortAlpha | chunk 20 | first }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "chipmedic.name" $ }}-{{ $vendor }}-check
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "chipmedic.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 900
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        app.kubernetes.io/name: chipmedic-check
        {{- with $.Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      # Annotations carry the files, since Helm would leave a hook's ConfigMap behind.
      annotations:
        {{- range $agents }}
        config/{{ .component }}: {{ include "chipmedic.toml" .config | trim | toJson }}
        {{- end }}
        {{- with $.Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      restartPolicy: Never
      # The account exists already, and is one that the cluster lets mount `extraVolumes`.
      serviceAccountName: {{ get $accounts (first $nodes) }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      tolerations: [{operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range $nodes }}
              - matchFields: [{key: metadata.name, operator: In, values: [{{ quote . }}]}]
              {{- end }}
      containers:
        {{- range $agents }}
        - name: {{ .component }}
          command: [chipmedic, config, check, --config, /etc/chipmedic/{{ .component }}.toml]
          image: {{ include "chipmedic.image" (list $ $vendor) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy | default "IfNotPresent" }}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          # A full node still has room for a pod that requests nothing.
          resources: {requests: {cpu: "0", memory: "0"}, limits: {memory: 128Mi}}
          terminationMessagePolicy: FallbackToLogsOnError
          env: {{- include "chipmedic.env" (list $ (dict "NVIDIA_VISIBLE_DEVICES" "void")) | trim | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/chipmedic, readOnly: true}
            {{- range $.Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
        {{- end }}
      volumes:
        - name: config
          downwardAPI:
            items:
              {{- range $agents }}
              - {path: {{ .component }}.toml, fieldRef: {fieldPath: "metadata.annotations['config/{{ .component }}']"}}
              {{- end }}
        {{- range $.Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
{{- end }}
