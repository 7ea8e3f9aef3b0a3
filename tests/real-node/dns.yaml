# CoreDNS as clusters have it, and network policies expect it: a kube-dns pod in kube-system.
apiVersion: v1
kind: ServiceAccount
metadata: {name: coredns, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: coredns}
rules:
  - {apiGroups: ["", discovery.k8s.io], resources: [namespaces, services, endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: coredns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coredns}
subjects: [{kind: ServiceAccount, name: coredns, namespace: kube-system}]
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec:
  clusterIP: 10.96.0.10
  selector: {k8s-app: kube-dns}
  ports: [{name: udp, port: 53, protocol: UDP}, {name: tcp, port: 53}]
---
apiVersion: v1
kind: Pod
metadata: {name: coredns, namespace: kube-system, labels: {k8s-app: kube-dns}}
spec:
  nodeName: node1
  serviceAccountName: coredns
  dnsPolicy: Default
  containers:
    - name: coredns
      image: localhost/busybox:test
      command: [sh, -c, "printf '.:53 {\\n ready\\n kubernetes cluster.local\\n}\\n' >/Corefile; exec /coredns -conf /Corefile"]
      readinessProbe: {httpGet: {path: /ready, port: 8181}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 60}
      volumeMounts: [{name: program, mountPath: /coredns, readOnly: true}]
  volumes: [{name: program, hostPath: {path: K8S_BIN/coredns}}]
