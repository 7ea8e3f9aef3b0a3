# Refuses `mesh: false` at `kubectl apply` unless the LatticeCluster allows plain traffic.
# With no LatticeCluster it cannot tell, and the controller holds the workload instead.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: lattice-encryption}
spec:
  paramKind: {apiVersion: lattice.dev/v1alpha1, kind: LatticeCluster}
  matchConstraints:
    resourceRules:
      - apiGroups: [lattice.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [latticejobs, latticeservices]
  matchConditions:
    - {name: opts-out, expression: "!object.spec.?mesh.orValue(true)"}
    # Otherwise closing the gate would block every edit of what already runs.
    - {name: newly, expression: "oldObject == null || oldObject.spec.?mesh.orValue(true)"}
  validations:
    - expression: params.spec.?compliance.?allowUnencryptedTraffic.orValue(false) == true
      message: "mesh: false needs compliance.allowUnencryptedTraffic: true in the LatticeCluster"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: lattice-encryption}
spec:
  policyName: lattice-encryption
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
