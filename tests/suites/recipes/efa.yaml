# In the manner of FSDP on EKS with EFA: devices, huge pages, a shared claim and a cloud identity.
apiVersion: lattice.dev/v1alpha1
kind: LatticeJob
metadata: {name: efa}
spec:
  workers: 2
  gpu: {count: 8}
  serviceAccountName: reader
  podLabels: {app: fsdp}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: In, values: [h100]}]}]
  volumes:
    - {name: shm, emptyDir: {medium: Memory}}
    - {name: corpus, persistentVolumeClaim: {claimName: corpus}}
  containers:
    trainer:
      image: example/fsdp
      command: [torchrun, train.py]
      env: [{name: FI_PROVIDER, value: efa}]
      resources:
        limits: {vpc.amazonaws.com/efa: 32, hugepages-2Mi: 5Gi, memory: 800Gi}
      volumeMounts: [{name: shm, mountPath: /dev/shm}, {name: corpus, mountPath: /fsx}]
