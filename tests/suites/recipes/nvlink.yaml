# In the manner of multi-node NVLink on GB200: each worker claims a channel of a ComputeDomain.
apiVersion: lattice.dev/v1alpha1
kind: LatticeJob
metadata: {name: nvlink}
spec:
  workers: 2
  gpu: {count: 8}
  resourceClaims: [{name: channel, resourceClaimTemplateName: domain}]
  containers:
    test:
      image: example/bandwidth
      resources: {claims: [{name: channel}]}
