{{- $labels := toJson .Values.monitoring.labels }}
{{- range $name := list "lattice-agent" "lattice-controller" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {app.kubernetes.io/name: {{ $name }}}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: {{ $name }}}
  ports: [{name: metrics, port: 9090, targetPort: metrics}]
{{- if and $.Values.monitoring.enabled ($.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/ServiceMonitor") }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}, labels: {{ $labels }}}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: {{ $name }}}}
  # A component's `namespace` is its own, not the controller's.
  endpoints: [{port: metrics, interval: 30s, honorLabels: true}]
{{- end }}
{{- end }}
{{- if and .Values.monitoring.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: lattice, namespace: {{ .Release.Namespace | quote }}, labels: {{ $labels }}}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
