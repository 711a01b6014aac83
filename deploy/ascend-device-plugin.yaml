# chipmedic in place of MindCluster's Ascend device plugin, for a cluster that has none, or no longer has it.
# Set the image and the flags. See docs/migrate/mindcluster.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: chipmedic-device-plugin
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: chipmedic-device-plugin
rules:
  # With -hotReset and without Volcano, a taint keeps the scheduler off chips that are about to be reset.
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: chipmedic-device-plugin
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: chipmedic-device-plugin}
subjects: [{kind: ServiceAccount, name: chipmedic-device-plugin, namespace: kube-system}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: chipmedic-device-plugin
  namespace: kube-system
  labels: {app.kubernetes.io/name: chipmedic-device-plugin}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: chipmedic-device-plugin}
  template:
    metadata:
      labels: {app.kubernetes.io/name: chipmedic-device-plugin}
    spec:
      serviceAccountName: chipmedic-device-plugin
      nodeSelector: {workerselector: dls-worker-node}
      tolerations: [{operator: Exists}]
      priorityClassName: system-node-critical
      hostPID: true
      containers:
        - name: chipmedic
          image: chipmedic:0.1.0-ascend
          command: [chipmedic, compat, ascend]
          # Add -volcanoType=true under Volcano, and -hotReset=2 to have idle chips reset.
          args: [-enable-healthz=true]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          livenessProbe:
            httpGet: {path: /, port: 11251}
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            # The state is kept in chipmedic/ below this one.
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: driver, mountPath: /usr/local/Ascend/driver, readOnly: true}
            - {name: vnpu-config, mountPath: /etc/vnpu.cfg}
            - {name: vnpu-lock, mountPath: /run/vnpu_cfg_lock}
            - {name: job-resets, mountPath: /user/restore/reset}
            - {name: job-traces, mountPath: /user/cluster-info/datatrace-config}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            - {name: scratch, mountPath: /var/log, subPath: log}
      volumes:
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}}
        - {name: pod-resources, hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}}
        - {name: driver, hostPath: {path: /usr/local/Ascend/driver, type: Directory}}
        - {name: vnpu-config, hostPath: {path: /etc/vnpu.cfg, type: FileOrCreate}}
        - {name: vnpu-lock, hostPath: {path: /run/vnpu_cfg_lock, type: DirectoryOrCreate}}
        - {name: job-resets, hostPath: {path: /user/restore/reset, type: DirectoryOrCreate}}
        - {name: job-traces, hostPath: {path: /user/cluster-info/datatrace-config, type: DirectoryOrCreate}}
        - {name: scratch, emptyDir: {}}
