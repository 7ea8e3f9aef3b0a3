# No image is published. Build the Containerfile, and push it to your own registry.
image:
  repository: localhost/lattice
  tag: "" # Empty: the chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Report and alert, but change no Node label.
observeOnly: false
labelKey: aicr.nvidia.com/recipe-compliant
logLevel: info
logFormat: json
# For the controller and the model cache: proxies, HF_ENDPOINT.
env: []
# For both too, such as a private CA's file that SSL_CERT_FILE names.
extraVolumes: []
extraVolumeMounts: []
# For both ServiceAccounts, such as a cloud role's.
serviceAccountAnnotations: {}

# With a spec, the chart makes the LatticeCluster. It stays when the chart is uninstalled.
cluster:
  create: true
  name: gpu-cluster
  spec: {}

repair:
  # The rights for the LatticeCluster's repair.mode, which `lattice install` and cluster.spec pass on by themselves.
  mode: "off" # Or fence, or auto.

queues:
  # Empty: one queue that may use every GPU at first, and afterwards whatever the ConfigMap has been edited to.
  policy: {}

controller:
  replicas: 2
  admission: native # Or kueue, or off.
  # Where it may run no workload, besides its own namespace: a pod there could take the cluster over.
  barredNamespaces: [kube-system, gpu-operator, volcano-system, prometheus-adapter, istio-system, kueue-system, cert-manager]
  extraArgs: []
  resources:
    # Raise these for thousands of nodes; docs/performance.md has the figures.
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: system-cluster-critical

# With Kueue, its controller gets the right to read our jobs.
kueue:
  namespace: kueue-system
  serviceAccount: kueue-controller-manager

agent:
  interval: 30s
  stateDir: /var/lib/lattice
  metricsPort: 9410 # On the node's own address.
  hostRoot: /
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}
  # Empty: nodes with any of gpuNodeLabels.
  nodeSelector: {}
  gpuNodeLabels:
    - nvidia.com/gpu.present
    - feature.node.kubernetes.io/pci-10de.present
    - feature.node.kubernetes.io/pci-0302_10de.present
    - cloud.google.com/gke-accelerator
    - k8s.amazonaws.com/accelerator
    - kubernetes.azure.com/accelerator
  # Every taint: GPU taints, start-up gates and drains must not hide a node.
  tolerations: [{operator: Exists}]
  priorityClassName: system-node-critical

modelCache:
  # It idles until the LatticeCluster has gpu.modelCache, whose path must be this one.
  enabled: true
  path: /var/lattice/models
  # The kubelet evicts pods below 15% on its own disks. On a disk of the cache's own, less will do.
  minFree: 16%
  # Nodes pass models to each other, over TLS on this port of their own address.
  peers: false
  peerPort: 9412
  # The most that a node sends in a second.
  peerUploadRate: 1Gi
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 1Gi}

# Mounts models, the gate's verdict and project storage. It needs Linux 5.12. Without it, pods get hostPath volumes and plain claims.
csi:
  enabled: true
  kubeletDir: /var/lib/kubelet
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}

# ServiceMonitors and alert rules are made where their CRDs exist.
monitoring:
  enabled: true
  labels: {}
