# What an HGX H100 node must be, and an hourly report on the nodes that are not.
apiVersion: lattice.dev/v1alpha1
kind: NodeRecipe
metadata: {name: h100}
spec:
  nodeSelector:
    matchLabels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
  constraints:
    - {name: GPU.smi.driver, value: ">= 570.133.20", remediation: Upgrade the driver.}
    - {name: GPU.smi.gpu-count, value: "8"}
    - {name: GPU.smi.gpu.nvlink-count, value: "18", remediation: Reseat the GPU board.}
    - {name: GPU.smi.gpu.pcie-width, value: "16"}
    - {name: OS.kmod.nouveau, value: "false"}
    - {name: OS.sysctl./proc/sys/kernel/osrelease, value: ">= 6.8"}
    - {name: NetworkTopology.infiniband.active-ports.400g, value: ">= 8", severity: warning}
---
apiVersion: lattice.dev/v1alpha1
kind: DriftWatch
metadata: {name: h100}
spec: {recipe: h100, schedule: "0 * * * *"}
