# In the manner of NeMo on GKE: a bucket through CSI, a launcher from a ConfigMap, and a plugin that is copied in first.
apiVersion: lattice.dev/v1alpha1
kind: LatticeJob
metadata: {name: bucket}
spec:
  workers: 2
  gpu: {count: 8}
  serviceAccountName: reader
  podAnnotations: {gke-gcsfuse/volumes: "true"}
  volumes:
    - {name: bucket, csi: {driver: gcsfuse.csi.storage.gke.io, volumeAttributes: {bucketName: runs}}}
    - {name: launcher, configMap: {name: launcher, defaultMode: 493}}
    - {name: plugin, emptyDir: {}}
  initContainers:
    - name: plugin
      image: example/plugin
      command: [cp, -r, /plugin/., /to]
      volumeMounts: [{name: plugin, mountPath: /to}]
  containers:
    nemo:
      image: example/nemo
      command: [/launcher/run.sh]
      volumeMounts:
        - {name: bucket, mountPath: /gcs}
        - {name: launcher, mountPath: /launcher, readOnly: true}
        - {name: plugin, mountPath: /usr/local/plugin}
