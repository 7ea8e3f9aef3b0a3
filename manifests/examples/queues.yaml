# Amounts are in thousandths of a GPU.
apiVersion: v1
kind: ConfigMap
metadata: {name: lattice-queues, namespace: lattice-system}
data:
  policy.yaml: |
    defaultQueue: research
    queues:
      - {name: research, guaranteeGPU: 16000, borrow: true, maxPriority: 100}
      - {name: production, guaranteeGPU: 32000, weight: 2, borrow: true, reclaim: true, namespaces: [serving]}
