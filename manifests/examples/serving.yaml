# A model server that scales on its queue. The gateway may call it, and so may the job `pretrain`.
apiVersion: lattice.dev/v1alpha1
kind: LatticeService
metadata: {name: judge, namespace: default}
spec:
  gpu: {count: 1, model: H100}
  containers:
    vllm:
      image: vllm/vllm-openai:latest
      args: [--model=/models/microsoft/Phi-3-mini-4k-instruct]
  replicas:
    min: 1
    max: 4
    autoscaling:
      - {metric: vllm_num_requests_waiting, target: 5}
  service:
    ports:
      http: {port: 80, targetPort: 8000}
  allowFrom:
    - {namespace: gateway, podLabels: {app: envoy}}
  resources:
    pretrain: {type: job, direction: inbound}
