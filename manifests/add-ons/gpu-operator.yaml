# `lattice install` sets these two from gpu.sharing.mode.
devicePlugin: {enabled: true}
mig: {strategy: single}
