# Refuses `mesh: false` at `kubectl apply` unless the LatticeCluster allows plain traffic.
# Where it cannot tell, as with no LatticeCluster, the controller holds the workload instead.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: lattice-encryption}
spec:
  # An API server that has just started can take half a minute to learn of the kind below, and
  # would refuse every workload until then.
  failurePolicy: Ignore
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
