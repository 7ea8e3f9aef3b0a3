{{- $repair := include "lattice.repairMode" . -}}
{{ include "lattice.account" (dict "name" "lattice-agent" "namespace" .Release.Namespace "annotations" .Values.serviceAccountAnnotations) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lattice-agent}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch{{ if not .Values.observeOnly }}, patch{{ end }}]}
  - {apiGroups: [lattice.dev], resources: [noderecipes], verbs: [list, watch]}
  - {apiGroups: [lattice.dev], resources: [storageattachments], verbs: [list]}
  - {apiGroups: [lattice.dev], resources: [nodereports], verbs: [get, list, watch, create, update]}
  - {apiGroups: [lattice.dev], resources: [nodereports/status], verbs: [update, patch]}
  {{- if eq $repair "auto" }}
  - {apiGroups: [lattice.dev], resources: [noderepairs], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lattice-agent, namespace: {{ .Release.Namespace | quote }}}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch]}
---
{{ include "lattice.policy" "lattice-agent-own-node" }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
      - {apiGroups: [lattice.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [nodereports, nodereports/status]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [leases]}
  matchConditions:
    - {name: agent, expression: "request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:lattice-agent'"}
  validations:
    - expression: "object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])"
      message: an agent writes only for the node that it runs on
---
{{ include "lattice.policy" "lattice-node-labels" }}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}]
  matchConditions:
    - name: lattice
      expression: "['agent', 'controller'].exists(name, request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:lattice-' + name)"
  variables:
    - {name: after, expression: "object.metadata.?labels.orValue({})"}
    - {name: before, expression: "oldObject.metadata.?labels.orValue({})"}
    - name: changed
      expression: >-
        variables.after.filter(key, !(key in variables.before) || variables.before[key] != variables.after[key]) +
        variables.before.filter(key, !(key in variables.after))
    - {name: fences, expression: "{{ not (empty $repair) }} && request.userInfo.username.endsWith('controller')"}
    - {name: notesAfter, expression: "object.metadata.?annotations.orValue({})"}
    - {name: notesBefore, expression: "oldObject.metadata.?annotations.orValue({})"}
    - name: changedNotes
      expression: >-
        variables.notesAfter.filter(key, !(key in variables.notesBefore) || variables.notesBefore[key] != variables.notesAfter[key]) +
        variables.notesBefore.filter(key, !(key in variables.notesAfter))
  validations:
    - expression: >-
        variables.changed.all(key, key == '{{ .Values.labelKey }}' ||
        (key.startsWith('model.lattice.dev/') && request.userInfo.username.endsWith('controller')) ||
        (key.startsWith('nvidia.com/gpu.deploy.') && variables.fences && key in variables.before && key in variables.after))
      message: Lattice changes only its own labels
    {{- $others := "spec.?taints.orValue([]).filter(taint, taint.key != 'lattice.dev/unhealthy' || taint.effect != 'NoSchedule' || taint.?value.orValue('') != 'repair')" }}
    - expression: >-
        (object.spec == oldObject.spec || (variables.fences &&
          {{- range list "configSource" "externalID" "podCIDR" "podCIDRs" "providerID" "unschedulable" }}
          object.spec.?{{ . }} == oldObject.spec.?{{ . }} &&
          {{- end }}
          object.{{ $others }} == oldObject.{{ $others }})) &&
        variables.changedNotes.all(key, variables.fences && key in ['lattice.dev/repair', 'lattice.dev/stopped-clients']) &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
      message: Lattice changes nothing of a Node but its own labels and condition
