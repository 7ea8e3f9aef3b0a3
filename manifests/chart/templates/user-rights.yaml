{{- $namespaced := "latticejobs, latticeservices, projectstorages, storageattachments" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lattice-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules: [{apiGroups: [lattice.dev], resources: [{{ $namespaced }}, latticegangs], verbs: [get, list, watch]}]
---
# Kubernetes' `view` reads pods' logs. Bind this beside any other role that does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lattice-logs
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules: [{apiGroups: [logs.lattice.dev], resources: [attemptlogs], verbs: [get]}]
---
# No status: whoever could write it could admit their own jobs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lattice-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true", rbac.authorization.k8s.io/aggregate-to-admin: "true"}
rules: [{apiGroups: [lattice.dev], resources: [{{ $namespaced }}], verbs: [get, list, watch, create, update, patch, delete, deletecollection]}]
---
# A project admin may attach and detach storage whoever owns the workload.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lattice-admin
  labels: {rbac.authorization.k8s.io/aggregate-to-admin: "true"}
rules: [{apiGroups: [lattice.dev], resources: [latticejobs, latticeservices], verbs: [manage]}]
---
# For `lattice get nodes`, `get gpus`, `get models` and `diff`. Bind it cluster-wide.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lattice-fleet-view}
rules:
  - {apiGroups: [lattice.dev], resources: ["*"], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices], verbs: [list]}
  - {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [list]}
---
# `lattice why` and `lattice get queues` read this summary, which names no job.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lattice-summary-reader, namespace: {{ .Release.Namespace | quote }}}
rules: [{apiGroups: [""], resources: [configmaps], resourceNames: [lattice-summary], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lattice-summary-reader, namespace: {{ .Release.Namespace | quote }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lattice-summary-reader}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}]
---
{{ include "lattice.policy" "lattice-submitter" }}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [lattice.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [latticejobs]}]
  validations:
    - expression: >-
        oldObject != null ||
        object.metadata.?annotations[?'lattice.dev/submitted-by'].orValue(request.userInfo.username) == request.userInfo.username
      messageExpression: "'the annotation lattice.dev/submitted-by must be left out, or name you: ' + request.userInfo.username"
      reason: Forbidden
    - expression: >-
        oldObject == null ||
        object.metadata.?annotations[?'lattice.dev/submitted-by'].orValue('') in ['', oldObject.metadata.?annotations[?'lattice.dev/submitted-by'].orValue('')]
      message: the annotation lattice.dev/submitted-by is set only when a job is created
      reason: Forbidden
