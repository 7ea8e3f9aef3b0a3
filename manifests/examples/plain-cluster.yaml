# A cluster with no add-ons. With no mesh, it must say that traffic may go unencrypted.
apiVersion: lattice.dev/v1alpha1
kind: LatticeCluster
metadata: {name: gpu-cluster}
spec:
  integrations: {scheduler: kubernetes, networkPolicy: kubernetes, mesh: none}
  compliance: {allowUnencryptedTraffic: true}
