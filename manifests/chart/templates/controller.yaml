apiVersion: apps/v1
kind: Deployment
metadata:
  name: lattice-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {app.kubernetes.io/name: lattice-controller}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector: {matchLabels: {app.kubernetes.io/name: lattice-controller}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: lattice-controller, istio.io/dataplane-mode: none, sidecar.istio.io/inject: "false"}
    spec:
      serviceAccountName: lattice-controller
      priorityClassName: {{ .Values.controller.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      enableServiceLinks: false
      nodeSelector: {{ toJson .Values.controller.nodeSelector }}
      tolerations: {{ toJson .Values.controller.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: lattice-controller}}
      containers:
        - name: controller
          {{- include "lattice.container" . | nindent 10 }}
          command:
            - lattice-controller
            {{- /* YAML reads a bare `off` as false. */}}
            - --admission={{ .Values.controller.admission | default "off" }}
            - --metrics-port=9411
            - --agent-image={{ include "lattice.image" . }}
            {{- include "lattice.arguments" . | nindent 12 }}
            {{- include "lattice.labelArguments" . | nindent 12 }}
          args: {{ toJson .Values.controller.extraArgs }}
          env: {{ toJson .Values.env }}
          ports: [{name: metrics, containerPort: 9411}]
          {{- include "lattice.probes" . | nindent 10 }}
          resources: {{ toJson .Values.controller.resources }}
          securityContext:
            {{- include "lattice.unprivileged" . | nindent 12 }}
          {{- with .Values.extraVolumeMounts }}
          volumeMounts: {{ toJson . }}
          {{- end }}
      {{- with .Values.extraVolumes }}
      volumes: {{ toJson . }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: lattice-controller, namespace: {{ .Release.Namespace | quote }}}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {app.kubernetes.io/name: lattice-controller}}
---
# GKE allows the system priority classes only in a namespace that has such a quota.
apiVersion: v1
kind: ResourceQuota
metadata: {name: lattice-critical-pods, namespace: {{ .Release.Namespace | quote }}}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions: [{scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]
