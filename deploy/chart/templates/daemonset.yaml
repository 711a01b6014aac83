{{- range $agent := include "chipmedic.agents" . | fromJsonArray }}
{{- $vendor := get $.Values .vendor }}
{{- $leaves := $.Values.uninstall }}
{{- $image := include "chipmedic.image" (list $ .vendor) }}
{{- $folders := include "chipmedic.hostFolders" (list $ .) | fromYamlArray }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "chipmedic.labels" $ | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "chipmedic.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ .component }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # A node's state folder takes one agent at a time.
      maxSurge: 0
      maxUnavailable: {{ $leaves | ternary "100%" ($.Values.maxUnavailable | default 1) }}
  template:
    metadata:
      labels: {{- include "chipmedic.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ .component }}
        {{- with $.Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        # A running agent takes new grades by itself.
        checksum/config: {{ omit .config "faults" | toJson | sha256sum | quote }}
        {{- with $.Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ .name }}
      enableServiceLinks: false
      {{- with $.Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with $.Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with $vendor.nodeSelector }}
      nodeSelector:
        {{- range $key, $value := . }}
        {{ $key }}: {{ quote $value }}
        {{- end }}
      {{- end }}
      {{- with include "chipmedic.nodeTerms" (list $ .) | trim }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: {{- nindent 14 . }}
      {{- end }}
      {{- if $vendor.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- if not $leaves }}
      # No device is reset or tested unless every process of the node can be seen.
      hostPID: true
      {{- end }}
      {{- if $leaves }}
      terminationGracePeriodSeconds: 1
      # The pod is ready once this has succeeded, so the rollout tells when every node is clean.
      initContainers:
        - name: leave
          args:
            - leave
            - {{ printf "--state-dir=/host/state-parent/%s" (base $.Values.hostPaths.state) | quote }}
            {{- if .folders.reboot }}
            - {{ printf "--sentinel=%s" .config.reboot.sentinel | quote }}
            {{- end }}
      {{- else }}
      {{- with $vendor.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      # A reset that has begun gets 20 s of these.
      terminationGracePeriodSeconds: 30
      containers:
        - name: chipmedic
          args: [run, --config, /etc/chipmedic/config.toml]
          ports:
            - {name: metrics, containerPort: {{ splitList ":" .config.listen | last }}}
          # A driver that hangs at the start can hold the agent up for a while.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
      {{- end }}
          command: [chipmedic]
          image: {{ quote $image }}
          imagePullPolicy: {{ $.Values.image.pullPolicy | default "IfNotPresent" }}
          securityContext: {{ $.Values.securityContext | default dict | toJson }}
          resources: {{ $.Values.resources | default dict | toJson }}
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # On the host's network this would otherwise be the node's name.
            - {name: HOSTNAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- $variables := dict "CHIPMEDIC_STATE_DIR" "/var/lib/chipmedic" }}
            {{- if .readsHost }}
            {{- $_ := set $variables "CHIPMEDIC_HOST_ROOT" "/host/root" }}
            {{- end }}
            {{- if .linksDriver }}
            {{- /* With `all`, NVIDIA's runtime may refuse to start the pod on a node whose GPU needs a reset. */}}
            {{- $_ := set $variables "NVIDIA_VISIBLE_DEVICES" "void" }}
            {{- $_ = set $variables "LD_LIBRARY_PATH" "/run/chipmedic-driver" }}
            {{- $_ = set $variables "PATH" "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/run/chipmedic-driver" }}
            {{- else if eq .vendor "nvidia" }}
            {{- $_ := set $variables "NVIDIA_VISIBLE_DEVICES" ($leaves | ternary "void" "all") }}
            {{- $_ = set $variables "NVIDIA_DRIVER_CAPABILITIES" "compute,utility" }}
            {{- end }}
            {{- include "chipmedic.env" (list $ $variables) | trim | nindent 12 }}
          volumeMounts:
            # Not by subPath, which would hide changes from the running agent.
            - {name: config, mountPath: /etc/chipmedic, readOnly: true}
            {{- if .webhookSecret }}
            - {name: webhook, mountPath: /etc/chipmedic-webhook, readOnly: true}
            {{- end }}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            {{- if eq .vendor "ascend" }}
            - {name: scratch, mountPath: /var/log/lingqu, subPath: lingqu}
            {{- end }}
            {{- if .linksDriver }}
            - {name: scratch, mountPath: /run/chipmedic-driver, subPath: driver}
            {{- end }}
            {{- range $folders }}
            - {name: {{ .name }}, mountPath: {{ .pod }}, readOnly: {{ .readOnly | default false }}{{ with .propagation }}, mountPropagation: {{ . }}{{ end }}}
            {{- end }}
            {{- range $.Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      {{- if $leaves }}
      containers:
        - name: done
          command: [sleep, infinity]
          image: {{ quote $image }}
          imagePullPolicy: {{ $.Values.image.pullPolicy | default "IfNotPresent" }}
          resources: {{ $.Values.resources | default dict | toJson }}
          env: [{name: NVIDIA_VISIBLE_DEVICES, value: void}]
      {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .name }}}}
        {{- with .webhookSecret }}
        # A Secret that is missing must not keep the agent off its node.
        - {name: webhook, secret: {secretName: {{ quote . }}, optional: true, defaultMode: 256}}
        {{- end }}
        - {name: scratch, emptyDir: {}}
        {{- range $folders }}
        - {name: {{ .name }}, hostPath: {path: {{ quote .host }}, type: {{ .type }}}}
        {{- end }}
        {{- range $.Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
