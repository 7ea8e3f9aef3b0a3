# `lattice install` sets these two from gpu.sharing.mode.
devicePlugin: {enabled: true}
mig: {strategy: single}
# Our pods have an emptyDir, which would otherwise fail a driver upgrade on their nodes.
driver: {upgradePolicy: {gpuPodDeletion: {deleteEmptyDir: true}}}
