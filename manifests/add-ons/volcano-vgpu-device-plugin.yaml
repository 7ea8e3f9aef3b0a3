# `lattice install` sets the factor from gpu.sharing.memoryFactor.
deviceConfig: {nvidia: {gpuMemoryFactor: 64}}
# The chart's sample entry would set a factor of its own.
nodeConfig: {configs: []}
nodeSelector: {nvidia.com/gpu.present: "true"}
tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
