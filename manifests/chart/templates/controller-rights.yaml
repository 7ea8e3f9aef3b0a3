{{- $repair := include "lattice.repairMode" . -}}
{{ include "lattice.account" (dict "name" "lattice-controller" "namespace" .Release.Namespace "annotations" .Values.serviceAccountAnnotations) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lattice-controller}
rules:
  - apiGroups: [lattice.dev]
    resources: [driftwatches, latticeclusters, latticejobs, latticeservices, noderecipes, nodereports]
    verbs: [get, list, watch]
  - apiGroups: [lattice.dev]
    resources: [driftwatches/status, latticeclusters/status, latticejobs/status, latticeservices/status, noderecipes/status]
    verbs: [update]
  - {apiGroups: [lattice.dev], resources: [latticejobs], verbs: [delete]}
  - {apiGroups: [lattice.dev], resources: [projectstorages], verbs: [get, list, watch, patch]}
  - {apiGroups: [lattice.dev], resources: [storageattachments], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [lattice.dev], resources: [projectstorages/status, storageattachments/status], verbs: [update]}

  - {apiGroups: [""], resources: [nodes], verbs: [list, watch{{ if not .Values.observeOnly }}, patch{{ end }}]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [logs.lattice.dev], resources: [attemptlogs], verbs: [create, patch]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch, create]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [limitranges, persistentvolumes, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices], verbs: [list, watch]}

  # To admit other kinds, and to suspend them.
  - {apiGroups: [lattice.dev], resources: [latticegangs], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  {{- $suspended := dict "jobset.x-k8s.io" "jobsets" "kubeflow.org" "pytorchjobs" "ray.io" "rayclusters, rayjobs" "trainer.kubeflow.org" "trainjobs" }}
  {{- range $group, $resources := $suspended }}
  - {apiGroups: [{{ $group }}], resources: [{{ $resources }}], verbs: [list, watch, patch]}
  {{- end }}
  {{- if $repair }}

  # To repair nodes.
  - {apiGroups: [lattice.dev], resources: [noderepairs], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [lattice.dev], resources: [noderepairs/status], verbs: [update]}
  {{- end }}
  {{- if eq $repair "auto" }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}

  # To find add-ons.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [list, watch]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues, resourceflavors], verbs: [get, list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads/status], verbs: [patch]}

  # What workloads compile to.
  {{- $children := dict
    "" "services, serviceaccounts"
    "apps" "deployments"
    "autoscaling" "horizontalpodautoscalers"
    "batch" "jobs"
    "batch.volcano.sh" "jobs"
    "cilium.io" "ciliumnetworkpolicies"
    "kueue.x-k8s.io" "workloads"
    "monitoring.coreos.com" "podmonitors"
    "networking.k8s.io" "networkpolicies"
    "policy" "poddisruptionbudgets"
    "resource.k8s.io" "resourceclaimtemplates"
    "security.istio.io" "authorizationpolicies, peerauthentications" }}
  {{- range $group, $resources := $children }}
  - {apiGroups: [{{ quote $group }}], resources: [{{ $resources }}], verbs: [get, list, watch, create, update, patch, delete]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lattice-controller, namespace: {{ .Release.Namespace | quote }}}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch, create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [lattice-controller.leader], verbs: [get, update]}
---
{{ include "lattice.policy" "lattice-controller-own-secret" }}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}]
  matchConditions:
    - {name: controller, expression: "request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:lattice-controller'"}
  validations:
    - expression: "object.metadata.name == 'lattice-peers' && object.type == 'Opaque'"
      message: the controller creates only the Secret lattice-peers
---
# Roles cannot say "only its own", and whoever may run pods in a system namespace may do anything.
{{ include "lattice.policy" "lattice-controller-own-objects" }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, DELETE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE, DELETE], resources: [persistentvolumeclaims]}
      {{- range $group, $resources := $children }}
      - {apiGroups: [{{ quote $group }}], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [{{ $resources }}]}
      {{- end }}
  matchConditions:
    - {name: controller, expression: "request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:lattice-controller'"}
  variables:
    - {name: metadata, expression: "(oldObject == null ? object : oldObject).metadata"}
    - {name: isManaged, expression: "namespaceObject.metadata.?labels[?'lattice.dev/managed'].orValue('') == 'true'"}
    - name: isCheck
      expression: >-
        request.namespace == '{{ .Release.Namespace }}' && request.resource.resource == 'pods' &&
        variables.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'NodeRepair') &&
        (request.operation == 'DELETE' || {{ eq $repair "auto" }})
  validations:
    - expression: >-
        variables.isCheck || !(request.namespace in {{ append .Values.controller.barredNamespaces .Release.Namespace | toJson }})
      message: Lattice runs no workload in a system namespace
    - expression: >-
        !variables.isCheck || request.operation == 'DELETE' || (
          !object.spec.?automountServiceAccountToken.orValue(true) && object.spec.?serviceAccountName.orValue('default') == 'default' &&
          !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false) &&
          object.spec.?volumes.orValue([]).all(volume, has(volume.emptyDir)) && !has(object.spec.initContainers) &&
          object.spec.containers.all(container, !has(container.envFrom) && !has(container.ports) &&
            container.?env.orValue([]).all(variable, !has(variable.valueFrom) || has(variable.valueFrom.fieldRef)) &&
            !container.?securityContext.?privileged.orValue(false) &&
            container.?securityContext.?capabilities.?add.orValue([]).all(capability, capability == 'IPC_LOCK')))
      message: the pod of a check has no token, no Secret and nothing of its host
    - expression: >-
        variables.metadata.?ownerReferences.orValue([]).exists(owner, owner.apiVersion.startsWith('lattice.dev/')) ||
        (request.resource.resource == 'pods' && request.operation == 'DELETE' && ['lattice.dev/job', 'lattice.dev/service'].exists(key, variables.metadata.?labels[?key].hasValue())) ||
        (request.resource.resource == 'pods' && request.operation == 'DELETE' && (variables.isManaged || variables.metadata.?annotations[?'lattice.dev/admission'].hasValue())) ||
        (request.resource.group == 'batch' && request.operation == 'UPDATE' && object.spec.template == oldObject.spec.template &&
          object.spec.suspend != oldObject.spec.suspend && (variables.isManaged || !object.spec.suspend)) ||
        (request.resource.resource == 'persistentvolumeclaims' && variables.metadata.?labels[?'lattice.dev/storage'].hasValue())
      message: the controller touches only what a Lattice resource owns
---
{{ include "lattice.policy" "lattice-controller-other-kinds" }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
      {{- range $group, $resources := $suspended }}
      - {apiGroups: [{{ $group }}], apiVersions: ["*"], operations: [UPDATE], resources: [{{ $resources }}]}
      {{- end }}
  matchConditions:
    - {name: controller, expression: "request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:lattice-controller'"}
  validations:
    - expression: >-
        request.resource.resource == 'pods'
          ? oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'lattice.dev/admission') &&
            object.spec.containers == oldObject.spec.containers && object.spec.?initContainers == oldObject.spec.?initContainers
          : !(request.namespace in {{ append .Values.controller.barredNamespaces .Release.Namespace | toJson }})
      message: the controller changes only pods that wait behind its gate, and nothing in a system namespace
