{{- $stored := lookup "v1" "ConfigMap" .Release.Namespace "lattice-queues" }}
{{- $policy := dig "data" "policy.yaml" "defaultQueue: default\nqueues:\n  - {name: default, borrow: true}\n" $stored }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: lattice-queues
  namespace: {{ .Release.Namespace | quote }}
  annotations: {helm.sh/resource-policy: keep}
data:
  policy.yaml: {{ empty .Values.queues.policy | ternary $policy (toYaml .Values.queues.policy) | toJson }}
{{- with and .Values.cluster.create (deepCopy .Values.cluster.spec) }}
{{- $spec := . }}
{{- if hasKey (.gpu | default dict) "modelCache" }}
{{- $_ := set .gpu.modelCache "path" (include "lattice.modelPath" $) }}
{{- end }}
{{- with include "lattice.repairMode" $ }}
{{- $_ := set $spec "repair" (merge (dict "mode" .) ($spec.repair | default dict)) }}
{{- end }}
---
apiVersion: lattice.dev/v1alpha1
kind: LatticeCluster
metadata:
  name: {{ $.Values.cluster.name | quote }}
  annotations: {helm.sh/resource-policy: keep}
spec: {{ toJson . }}
{{- end }}
