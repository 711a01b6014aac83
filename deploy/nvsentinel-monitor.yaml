# chipmedic in place of NVSentinel's gpu-health-monitor, for an NVSentinel whose own monitor is switched off.
# Set the image, and apply it in NVSentinel's namespace. See docs/migrate/nvsentinel.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: chipmedic-monitor
  labels: {app.kubernetes.io/name: chipmedic-monitor}
data:
  config.ini: |
    [dcgm]
    PollIntervalSeconds = 15

    [dcgmfieldsmonitoring]
    gputemplimitmonitoringenabled = true
    gputemplimitstoreonly = true

    [eventprocessors.platformconnector]
    SocketPath = /host/nvsentinel/nvsentinel.sock

    [cli]
    EnabledEventProcessors = PlatformConnectorEventProcessor
  mapping.csv: |
    # CODE,ACTION. A code without a row has chipmedic's own grade.
    # NVSentinel's syslog monitor acts on Xids.
    DCGM_FR_XID_ERROR,NONE
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: chipmedic-monitor
  labels: {app.kubernetes.io/name: chipmedic-monitor}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: chipmedic-monitor}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: chipmedic-monitor}
    spec:
      # NVSentinel's labeler sets it. For DCGM 3, change it and the image's tag to 3.x.
      nodeSelector: {nvsentinel.dgxc.nvidia.com/dcgm.version: "4.x"}
      tolerations: [{operator: Exists}]
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      containers:
        - name: chipmedic
          image: chipmedic:0.1.0-dcgm-4.x
          command: [chipmedic, compat, nvsentinel]
          args:
            - --dcgm-addr=nvidia-dcgm.gpu-operator.svc:5555
            - --dcgm-k8s-service-enabled=true
            - --config-file=/etc/chipmedic-monitor/config.ini
            - --dcgm-error-mapping-config-file=/etc/chipmedic-monitor/mapping.csv
            - --state-file=/var/lib/statefile
            - --port=2112
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # DCGM is asked over the network, so this pod needs no GPU.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          ports: [{name: metrics, containerPort: 2112}]
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # NVSentinel's socket may belong to another user.
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE]}
          volumeMounts:
            - {name: config, mountPath: /etc/chipmedic-monitor, readOnly: true}
            - {name: connector, mountPath: /host/nvsentinel, readOnly: true}
            - {name: metadata, mountPath: /var/lib/nvsentinel, readOnly: true}
            # The state is kept beside --state-file, and here it outlasts a reboot.
            - {name: state, mountPath: /var/lib/chipmedic}
      volumes:
        - {name: config, configMap: {name: chipmedic-monitor}}
        - {name: connector, hostPath: {path: /var/run/nvsentinel, type: Directory}}
        - {name: metadata, hostPath: {path: /var/lib/nvsentinel, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/chipmedic-monitor, type: DirectoryOrCreate}}
