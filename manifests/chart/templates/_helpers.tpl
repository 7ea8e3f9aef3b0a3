{{- define "lattice.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "lattice.container" -}}
image: {{ include "lattice.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "lattice.arguments" -}}
- --namespace={{ .Release.Namespace }}
- --log-level={{ .Values.logLevel }}
- --log-format={{ .Values.logFormat }}
{{- end }}

{{- define "lattice.labelArguments" -}}
- --label-key={{ .Values.labelKey }}
{{- if .Values.observeOnly }}
- --observe-only
{{- end }}
{{- end }}

{{- define "lattice.unprivileged" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "lattice.probes" -}}
livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 10, failureThreshold: 6}
readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5, periodSeconds: 5}
{{- end }}

{{- define "lattice.modelPath" -}}
{{ dig "gpu" "modelCache" "path" .Values.modelCache.path .Values.cluster.spec }}
{{- end }}

{{/* A ServiceAccount, bound to the ClusterRole and the Role of its name. */}}
{{- define "lattice.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ .name }}, namespace: {{ .namespace | quote }}{{ with .annotations }}, annotations: {{ toJson . }}{{ end }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ .name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .name }}}
subjects: [{kind: ServiceAccount, name: {{ .name }}, namespace: {{ .namespace | quote }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ .name }}, namespace: {{ .namespace | quote }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .name }}}
subjects: [{kind: ServiceAccount, name: {{ .name }}, namespace: {{ .namespace | quote }}}]
{{- end }}

{{/* Puts a policy in force, and opens its definition. */}}
{{- define "lattice.policy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ . }}}
spec: {policyName: {{ . }}, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ . }}}
{{- end }}

{{/* Empty while repair is off. YAML reads a bare `off` as false. */}}
{{- define "lattice.repairMode" -}}
{{- $mode := dig "repair" "mode" (.Values.repair | default dict).mode .Values.cluster.spec | default "off" }}
{{- if ne $mode "off" }}
{{- if .Values.observeOnly }}{{ fail "observeOnly changes no Node, so repair.mode must be off" }}{{ end }}
{{- $mode }}
{{- end }}
{{- end }}
