# Lets every user read the queues' summary, which `lattice why` and `lattice get queues` show.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lattice-summary-reader, namespace: lattice-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [lattice-summary], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lattice-summary-reader, namespace: lattice-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lattice-summary-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
