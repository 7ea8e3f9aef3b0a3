{{- /* In a namespace labelled lattice.dev/managed=true, every GPU pod that is not a LatticeJob's waits for admission. */}}
{{- $controller := printf "request.userInfo.username == 'system:serviceaccount:%s:lattice-controller'" .Release.Namespace }}
{{- $gated := "spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'lattice.dev/admission')" }}
{{- /* What a claim asks for cannot be read here. The controller lifts the gate of a pod that claims no GPU. */}}
{{- $asksForGpus := "(size(object.spec.?resourceClaims.orValue([])) > 0 || (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container, container.?resources.?limits.orValue({}).exists(name, (name.startsWith('nvidia.com/gpu') || name.startsWith('nvidia.com/mig-') || name == 'volcano.sh/vgpu-number') && string(container.resources.limits[name]) != '0')))" }}
{{- /* Only the controller can make a Job with our label, and a tenant cannot create pods in every namespace as a Job's controller does. */}}
{{- $isOurs := "(object.metadata.?labels[?'lattice.dev/job'].hasValue() && object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'Job' && owner.name == object.metadata.labels['lattice.dev/job']) && authorizer.group('').resource('pods').check('create').allowed())" }}
{{- $managed := "namespaceSelector: {matchLabels: {lattice.dev/managed: 'true'}}" }}
{{ include "lattice.policy" "lattice-admission-gate" }}
spec:
  matchConstraints:
    {{ $managed }}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status]}]
  matchConditions:
    - {name: others, expression: "!({{ $controller }})"}
  validations:
    - expression: "oldObject != null || !{{ $asksForGpus }} || object.{{ $gated }} || {{ $isOurs }}"
      message: "in this namespace a pod with GPUs or resource claims waits for Lattice's admission. Leave out nodeName, and add to its spec: schedulingGates: [{name: lattice.dev/admission}]"
    - expression: "oldObject == null || !oldObject.{{ $gated }} || object.{{ $gated }}"
      message: only Lattice lifts the gate lattice.dev/admission
    - expression: >-
        ['lattice.dev/admission', 'lattice.dev/slot'].all(key,
          object.metadata.?annotations[?key].orValue('') == (oldObject == null ? '' : oldObject.metadata.?annotations[?key].orValue('')))
      message: only Lattice writes the annotations lattice.dev/admission and lattice.dev/slot
---
{{ include "lattice.policy" "lattice-own-jobs" }}
spec:
  matchConstraints:
    {{ $managed }}
    resourceRules: [{apiGroups: [batch, batch.volcano.sh], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [jobs]}]
  matchConditions:
    - {name: others, expression: "!({{ $controller }}) && (oldObject == null || object.spec != oldObject.spec)"}
  validations:
    - expression: >-
        (has(object.spec.tasks) ? object.spec.tasks : [object.spec]).all(task, !task.?template.?metadata.?labels[?'lattice.dev/job'].hasValue())
      message: only Lattice makes or changes a Job whose pods have the label lattice.dev/job
{{- $version := "" }}
{{- range list "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}{{ $version = . }}{{ end }}
{{- end }}
{{- if $version }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata: {name: lattice-admission-gate}
spec: {policyName: lattice-admission-gate}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata: {name: lattice-admission-gate}
spec:
  reinvocationPolicy: IfNeeded
  matchConstraints:
    {{ $managed }}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  matchConditions:
    - {name: ungated, expression: "!has(object.spec.nodeName) && !object.{{ $gated }}"}
    - {name: gpus, expression: "{{ $asksForGpus }}"}
    - {name: others, expression: "!{{ $isOurs }}"}
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: "Object{spec: Object.spec{schedulingGates: [Object.spec.schedulingGates{name: 'lattice.dev/admission'}]}}"
{{- end }}
