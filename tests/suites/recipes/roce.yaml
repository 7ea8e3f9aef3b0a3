# In the manner of NCCL tests over RoCE: a second network, RDMA devices and locked memory.
apiVersion: lattice.dev/v1alpha1
kind: LatticeJob
metadata: {name: roce}
spec:
  workers: 2
  gpu: {count: 4}
  podAnnotations: {k8s.v1.cni.cncf.io/networks: "rail0,rail1"}
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {lattice.dev/job: roce}}}
  containers:
    test:
      image: example/nccl
      envFrom: [{configMapRef: {name: nccl}}]
      securityContext: {capabilities: {add: [IPC_LOCK]}}
      resources: {limits: {rdma/shared: 1}}
