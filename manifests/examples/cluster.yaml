# For `lattice install -f`. With an Istio ambient mesh, leave `compliance` out.
apiVersion: lattice.dev/v1alpha1
kind: LatticeCluster
metadata: {name: gpu-cluster}
spec:
  gpu:
    enabled: true
    modelCache:
      storage: 500Gi
      models: [{name: microsoft/Phi-3-mini-4k-instruct}]
  compliance: {allowUnencryptedTraffic: true}
  # Services scale on their own metrics only if Prometheus may scrape them.
  network:
    allowFrom: [{namespace: monitoring, podLabels: {app.kubernetes.io/name: prometheus}}]
