{{- if or (eq (toString .Values.controller.admission) "kueue") (.Capabilities.APIVersions.Has "kueue.x-k8s.io/v1beta2") }}
# Kueue's webhooks read the owners of each Job and pod, and refuse it if they cannot.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lattice-kueue}
rules:
  - {apiGroups: [lattice.dev], resources: [latticejobs], verbs: [get, list, watch]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lattice-kueue}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lattice-kueue}
subjects:
  - {kind: ServiceAccount, name: {{ .Values.kueue.serviceAccount | quote }}, namespace: {{ .Values.kueue.namespace | quote }}}
{{- end }}
