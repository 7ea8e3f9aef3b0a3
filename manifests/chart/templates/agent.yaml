apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: lattice-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {app.kubernetes.io/name: lattice-agent}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: lattice-agent}}
  updateStrategy: {rollingUpdate: {maxUnavailable: 10%}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: lattice-agent, istio.io/dataplane-mode: none, sidecar.istio.io/inject: "false"}
      annotations: {kubectl.kubernetes.io/default-container: node-validate}
    spec:
      serviceAccountName: lattice-agent
      priorityClassName: {{ .Values.agent.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      # Network and IPC sysctls answer for the reader's namespace, wherever /proc is mounted from.
      hostNetwork: true
      hostIPC: true
      {{- if eq (include "lattice.repairMode" .) "auto" }}
      # systemctl takes no order from another PID namespace.
      hostPID: true
      {{- end }}
      dnsPolicy: ClusterFirstWithHostNet
      enableServiceLinks: false
      tolerations: {{ toJson .Values.agent.tolerations }}
      {{- if .Values.agent.nodeSelector }}
      nodeSelector: {{ toJson .Values.agent.nodeSelector }}
      {{- else }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range .Values.agent.gpuNodeLabels }}
              - matchExpressions: [{key: {{ . }}, operator: Exists}, {key: {{ . }}, operator: NotIn, values: ["false"]}]
              {{- end }}
      {{- end }}
      {{- if .Values.modelCache.enabled }}
      initContainers:
        - name: own-model-folder
          {{- include "lattice.container" . | nindent 10 }}
          command: [lattice-agent, own-folder, --user=65532, /models]
          env: [{name: NVIDIA_VISIBLE_DEVICES, value: void}]
          resources: {{ toJson .Values.modelCache.resources }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # The second is to read a private folder that it has already handed over, such as lost+found.
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE]}
          volumeMounts: [{name: models, mountPath: /models}]
      {{- end }}
      containers:
        - name: node-validate
          {{- include "lattice.container" . | nindent 10 }}
          command:
            - lattice-agent
            - node-validate
            - --node-name=$(NODE_NAME)
            - --host-root=/host
            - --state-dir=/state
            - --interval={{ .Values.agent.interval }}
            - --metrics-port={{ .Values.agent.metricsPort }}
            {{- if eq (include "lattice.repairMode" .) "auto" }}
            - --allow-repair
            {{- end }}
            {{- include "lattice.arguments" . | nindent 12 }}
            {{- include "lattice.labelArguments" . | nindent 12 }}
          args: {{ toJson .Values.agent.extraArgs }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # Where NVIDIA's runtime is the default, a broken driver must not keep the agent from starting.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          ports: [{name: metrics, containerPort: {{ .Values.agent.metricsPort }}}]
          {{- include "lattice.probes" . | nindent 10 }}
          resources: {{ toJson .Values.agent.resources }}
          # For the GPUs' devices and the kernel log.
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: /state}
        {{- if .Values.modelCache.enabled }}
        - name: cache
          {{- include "lattice.container" . | nindent 10 }}
          command:
            - lattice-agent
            - cache
            - run
            - --node-name=$(NODE_NAME)
            - --dir=/models
            - --min-free={{ .Values.modelCache.minFree }}
            - --host-path={{ include "lattice.modelPath" . }}
            {{- if .Values.modelCache.peers }}
            - --peer-listen=$(HOST_IP):{{ .Values.modelCache.peerPort | default 9412 }}
            - --peer-upload-rate={{ .Values.modelCache.peerUploadRate | default "1Gi" }}
            {{- end }}
            {{- include "lattice.arguments" . | nindent 12 }}
          args: {{ toJson .Values.modelCache.extraArgs }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- if .Values.modelCache.peers }}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson .Values.modelCache.resources }}
          securityContext:
            {{- include "lattice.unprivileged" . | nindent 12 }}
          volumeMounts:
            - {name: models, mountPath: /models}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
        {{- end }}
      {{- if .Values.csi.enabled }}
        - name: csi
          {{- include "lattice.container" . | nindent 10 }}
          command:
            - lattice-agent
            - csi
            - --node-name=$(NODE_NAME)
            - --kubelet-dir={{ .Values.csi.kubeletDir }}
            - --models-dir=/models
            - --state-dir=/state
            - --host-root=/host
            {{- include "lattice.arguments" . | nindent 12 }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          resources: {{ toJson .Values.csi.resources }}
          # For mounts that the host and other pods see.
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: pods, mountPath: {{ .Values.csi.kubeletDir }}/pods, mountPropagation: Bidirectional}
            - {name: registry, mountPath: {{ .Values.csi.kubeletDir }}/plugins_registry}
            - {name: host-volumes, mountPath: /host, mountPropagation: HostToContainer}
            - {name: state, mountPath: /state, readOnly: true}
            {{- if .Values.modelCache.enabled }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
        {{- end }}
      volumes:
        {{- if .Values.csi.enabled }}
        # A wrong kubeletDir must not keep the health checks from starting.
        - {name: pods, hostPath: {path: {{ .Values.csi.kubeletDir }}/pods, type: DirectoryOrCreate}}
        - {name: registry, hostPath: {path: {{ .Values.csi.kubeletDir }}/plugins_registry, type: DirectoryOrCreate}}
        # For hostPath PersistentVolumes, which the kubelet does not mount.
        - {name: host-volumes, hostPath: {path: /, type: Directory}}
        {{- end }}
        - {name: host, hostPath: {path: {{ .Values.agent.hostRoot | quote }}, type: Directory}}
        - {name: state, hostPath: {path: {{ .Values.agent.stateDir | quote }}, type: DirectoryOrCreate}}
        {{- if .Values.modelCache.enabled }}
        - {name: models, hostPath: {path: {{ include "lattice.modelPath" . | quote }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
