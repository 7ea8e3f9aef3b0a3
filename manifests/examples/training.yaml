# Four whole nodes under torchrun, which finds its peers through the variables that Lattice sets.
apiVersion: lattice.dev/v1alpha1
kind: LatticeJob
metadata: {name: pretrain, namespace: default}
spec:
  workers: 4
  gpu: {count: 8, model: H100}
  timeout: 72h
  containers:
    trainer:
      image: registry.example.com/pretrain:v1
      command: [torchrun, train.py]
      env:
        - name: WANDB_API_KEY
          valueFrom: {secretKeyRef: {name: wandb, key: token}}
      resources:
        requests: {cpu: "64", memory: 512Gi}
        limits: {rdma/ib: "1"}
  storage:
    dataset: {claimName: corpus, mountPath: /data}
    output: {size: 500Gi, storageClass: shared, mountPath: /output}
  resources:
    judge: {type: service}
    objects: {type: external, host: s3.example.com, cidr: 192.0.2.0/24}
