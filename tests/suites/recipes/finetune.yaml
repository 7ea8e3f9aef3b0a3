# In the manner of a Hugging Face fine-tuning: a token, a download first, a sidecar, and a last checkpoint.
apiVersion: lattice.dev/v1alpha1
kind: LatticeJob
metadata: {name: finetune}
spec:
  workers: 2
  gpu: {count: 8}
  volumes: [{name: scratch, emptyDir: {sizeLimit: 200Gi}}]
  initContainers:
    - name: download
      image: example/hub
      envFrom: [{secretRef: {name: hub-token}}]
      resources: {requests: {cpu: 32}}
      volumeMounts: [{name: scratch, mountPath: /scratch}]
    - {name: board, image: example/board, restartPolicy: Always, readinessProbe: {tcpSocket: {port: 6006}}}
  containers:
    trainer:
      image: example/trl
      command: [torchrun, tune.py]
      lifecycle: {preStop: {exec: {command: [touch, /scratch/checkpoint-now]}}}
      volumeMounts: [{name: scratch, mountPath: /scratch}]
