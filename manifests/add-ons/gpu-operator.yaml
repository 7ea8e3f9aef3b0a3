# `lattice install` sets these two from gpu.sharing.mode.
devicePlugin: {enabled: true}
mig: {strategy: single}
# CDI then has the last word on NVIDIA_VISIBLE_DEVICES, which a tenant can set through envFrom.
cdi: {enabled: true}
# Our pods have an emptyDir, which would otherwise fail a driver upgrade on their nodes.
driver: {upgradePolicy: {gpuPodDeletion: {deleteEmptyDir: true}}}
