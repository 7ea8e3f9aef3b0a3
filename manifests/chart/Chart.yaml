apiVersion: v2
name: lattice
description: No GPU-hour on a node that is not proven right
version: 0.1.0
appVersion: 0.1.0
# Admission policies, and the node's name in a pod's token.
kubeVersion: ">=1.30.0-0"
