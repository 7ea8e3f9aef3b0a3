{{ include "lattice.policy" "lattice-attachments" }}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [lattice.dev], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [storageattachments]}]
  matchConditions:
    - name: a-user
      expression: >-
        !(request.userInfo.username in [
          'system:serviceaccount:{{ .Release.Namespace }}:lattice-controller',
          'system:serviceaccount:kube-system:generic-garbage-collector',
          'system:serviceaccount:kube-system:namespace-controller',
          'system:kube-controller-manager'])
  variables:
    - {name: spec, expression: "(oldObject == null ? object : oldObject).spec"}
    - name: target
      expression: >-
        authorizer.group('lattice.dev').resource(variables.spec.target.kind == 'LatticeJob' ? 'latticejobs' : 'latticeservices')
        .namespace(request.namespace).name(variables.spec.target.name)
  validations:
    - expression: variables.target.check('update').allowed()
      message: attaching and detaching need the right to update the target
      reason: Forbidden
    # The controller checks that this is the target's owner too.
    - expression: variables.spec.?owner.orValue(request.userInfo.username) == request.userInfo.username || variables.target.check('manage').allowed()
      messageExpression: "'only its owner, ' + variables.spec.owner + ', or a project admin may attach and detach'"
      reason: Forbidden
---
{{ include "lattice.policy" "lattice-workload-owner" }}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [lattice.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [latticejobs, latticeservices]}]
  matchConditions:
    - {name: anothers, expression: "object.spec.?owner.orValue(request.userInfo.username) != request.userInfo.username"}
    - {name: attaches, expression: "oldObject == null || object.spec.?attachments.orValue([]) != oldObject.spec.?attachments.orValue([])"}
  validations:
    - expression: authorizer.requestResource.check('manage').allowed()
      messageExpression: "'only ' + object.spec.owner + ' or a project admin may create it with that owner, or change its attachments'"
      reason: Forbidden
