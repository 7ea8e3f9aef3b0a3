apiVersion: cilium.io/v2
kind: CiliumNetworkPolicy
metadata:
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/job: pretrain
  name: job-pretrain
  namespace: default
spec:
  egress:
  - toEndpoints:
    - matchLabels:
        lattice.dev/job: pretrain
  - toEndpoints:
    - matchLabels:
        lattice.dev/service: judge
    toPorts:
    - ports:
      - port: "8000"
        protocol: TCP
      - port: "15008"
        protocol: TCP
  - toFQDNs:
    - matchName: s3.example.com
    toPorts:
    - ports:
      - port: "443"
        protocol: TCP
  - toCIDR:
    - 192.0.2.0/24
    toPorts:
    - ports:
      - port: "443"
        protocol: TCP
  - toEndpoints:
    - matchLabels:
        k8s-app: kube-dns
        "k8s:io.kubernetes.pod.namespace": kube-system
    toPorts:
    - ports:
      - port: "53"
        protocol: ANY
      rules:
        dns:
        - matchPattern: "*"
  endpointSelector:
    matchLabels:
      lattice.dev/job: pretrain
  ingress:
  - fromEndpoints:
    - matchLabels:
        lattice.dev/job: pretrain
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata:
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/job: pretrain
  name: job-pretrain
  namespace: default
spec:
  mtls:
    mode: STRICT
  selector:
    matchLabels:
      lattice.dev/job: pretrain
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/job: pretrain
  name: job-pretrain
  namespace: default
spec:
  action: ALLOW
  rules:
  - from:
    - source:
        principals:
        - cluster.local/ns/default/sa/pretrain
  selector:
    matchLabels:
      lattice.dev/job: pretrain
---
apiVersion: v1
automountServiceAccountToken: false
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/job: pretrain
  name: pretrain
  namespace: default
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/job: pretrain
  name: pretrain-output
  namespace: default
spec:
  accessModes:
  - ReadWriteMany
  resources:
    requests:
      storage: 500Gi
  storageClassName: shared
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  annotations:
    lattice.dev/attempt: "1"
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/job: pretrain
  name: pretrain
  namespace: default
spec:
  maxRetry: 1
  minAvailable: 4
  plugins:
    svc:
    - --publish-not-ready-addresses=true
    - --disable-network-policy=true
  policies:
  - action: RestartJob
    events:
    - PodFailed
    - PodEvicted
  queue: default
  schedulerName: volcano
  tasks:
  - maxRetry: 1
    minAvailable: 4
    name: worker
    replicas: 4
    template:
      metadata:
        annotations:
          kubectl.kubernetes.io/default-container: trainer
          lattice.dev/attempt: "1"
          volcano.sh/vgpu-mode: hami-core
        labels:
          app.kubernetes.io/managed-by: lattice
          istio.io/dataplane-mode: ambient
          lattice.dev/job: pretrain
          sidecar.istio.io/inject: "false"
      spec:
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
              - matchExpressions:
                - key: aicr.nvidia.com/recipe-compliant
                  operator: In
                  values:
                  - "true"
                - key: nvidia.com/gpu.product
                  operator: In
                  values:
                  - NVIDIA-H100-80GB-HBM3
                  - NVIDIA-H100-PCIe
                  - NVIDIA-H100-NVL
                  - NVIDIA-H100
        containers:
        - command:
          - torchrun
          - train.py
          env:
          - name: PET_NNODES
            value: "4"
          - name: PET_NPROC_PER_NODE
            value: "8"
          - name: PET_MASTER_ADDR
            value: pretrain-worker-0.pretrain
          - name: PET_MASTER_PORT
            value: "29500"
          - name: PET_NODE_RANK
            valueFrom:
              fieldRef:
                fieldPath: metadata.annotations['volcano.sh/task-index']
          - name: WORLD_SIZE
            value: "4"
          - name: MASTER_ADDR
            value: pretrain-worker-0.pretrain
          - name: MASTER_PORT
            value: "29500"
          - name: RANK
            valueFrom:
              fieldRef:
                fieldPath: metadata.annotations['volcano.sh/task-index']
          - name: NODE_RANK
            valueFrom:
              fieldRef:
                fieldPath: metadata.annotations['volcano.sh/task-index']
          - name: WANDB_API_KEY
            valueFrom:
              secretKeyRef:
                key: token
                name: wandb
          image: registry.example.com/pretrain:v1
          name: trainer
          resources:
            limits:
              rdma/ib: "1"
              volcano.sh/vgpu-number: "8"
            requests:
              cpu: "64"
              memory: 512Gi
              rdma/ib: "1"
              volcano.sh/vgpu-number: "8"
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
          - mountPath: /output
            name: output
          - mountPath: /data
            name: dataset
            readOnly: true
          - mountPath: /dev/shm
            name: shm
          - mountPath: /models
            name: model-cache
            readOnly: true
          - mountPath: /mnt/gpuaas
            mountPropagation: HostToContainer
            name: gpuaas
            readOnly: true
        enableServiceLinks: false
        restartPolicy: Never
        runtimeClassName: nvidia
        securityContext:
          fsGroup: 65532
          fsGroupChangePolicy: OnRootMismatch
        serviceAccountName: pretrain
        tolerations:
        - effect: NoSchedule
          key: nvidia.com/gpu
          operator: Exists
        volumes:
        - name: output
          persistentVolumeClaim:
            claimName: pretrain-output
        - name: dataset
          persistentVolumeClaim:
            claimName: corpus
            readOnly: true
        - emptyDir:
            medium: Memory
            sizeLimit: 256Gi
          name: shm
        - csi:
            driver: csi.lattice.dev
            readOnly: true
            volumeAttributes:
              kind: models
          name: model-cache
        - csi:
            driver: csi.lattice.dev
            readOnly: true
            volumeAttributes:
              kind: storage
              workload: LatticeJob/pretrain
          name: gpuaas
---
apiVersion: cilium.io/v2
kind: CiliumNetworkPolicy
metadata:
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/service: judge
  name: judge
  namespace: default
spec:
  egress:
  - toEndpoints:
    - matchLabels:
        k8s-app: kube-dns
        "k8s:io.kubernetes.pod.namespace": kube-system
    toPorts:
    - ports:
      - port: "53"
        protocol: ANY
  endpointSelector:
    matchLabels:
      lattice.dev/service: judge
  ingress:
  - fromEndpoints:
    - matchLabels:
        lattice.dev/job: pretrain
    toPorts:
    - ports:
      - port: "8000"
        protocol: TCP
      - port: "15008"
        protocol: TCP
  - fromEndpoints:
    - matchLabels:
        app: envoy
        "k8s:io.kubernetes.pod.namespace": gateway
    toPorts:
    - ports:
      - port: "8000"
        protocol: TCP
      - port: "15008"
        protocol: TCP
  - fromCIDR:
    - 169.254.7.127/32
  - fromCIDR:
    - fd16:9254:7127:1337:ffff:ffff:ffff:ffff/128
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata:
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/service: judge
  name: judge
  namespace: default
spec:
  mtls:
    mode: STRICT
  selector:
    matchLabels:
      lattice.dev/service: judge
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/service: judge
  name: judge
  namespace: default
spec:
  action: ALLOW
  rules:
  - from:
    - source:
        principals:
        - cluster.local/ns/default/sa/pretrain
    to:
    - operation:
        ports:
        - "8000"
  - from:
    - source:
        namespaces:
        - gateway
    to:
    - operation:
        ports:
        - "8000"
  selector:
    matchLabels:
      lattice.dev/service: judge
---
apiVersion: v1
automountServiceAccountToken: false
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/service: judge
  name: judge
  namespace: default
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/service: judge
  name: judge
  namespace: default
spec:
  ports:
  - name: http
    port: 80
    protocol: TCP
    targetPort: 8000
  selector:
    lattice.dev/service: judge
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/service: judge
  name: judge
  namespace: default
spec:
  progressDeadlineSeconds: 2400
  selector:
    matchLabels:
      lattice.dev/service: judge
  strategy:
    rollingUpdate:
      maxUnavailable: 50%
  template:
    metadata:
      annotations:
        kubectl.kubernetes.io/default-container: vllm
        volcano.sh/vgpu-mode: hami-core
      labels:
        app.kubernetes.io/managed-by: lattice
        istio.io/dataplane-mode: ambient
        lattice.dev/service: judge
        sidecar.istio.io/inject: "false"
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: aicr.nvidia.com/recipe-compliant
                operator: In
                values:
                - "true"
              - key: nvidia.com/gpu.product
                operator: In
                values:
                - NVIDIA-H100-80GB-HBM3
                - NVIDIA-H100-PCIe
                - NVIDIA-H100-NVL
                - NVIDIA-H100
      containers:
      - args:
        - --model=/models/microsoft/Phi-3-mini-4k-instruct
        image: vllm/vllm-openai:latest
        name: vllm
        ports:
        - containerPort: 8000
          name: http
          protocol: TCP
        readinessProbe:
          failureThreshold: 6
          httpGet:
            path: /health
            port: 8000
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          limits:
            volcano.sh/vgpu-number: "1"
          requests:
            volcano.sh/vgpu-number: "1"
        startupProbe:
          failureThreshold: 360
          httpGet:
            path: /health
            port: 8000
          periodSeconds: 5
          timeoutSeconds: 5
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /dev/shm
          name: shm
        - mountPath: /models
          name: model-cache
          readOnly: true
        - mountPath: /mnt/gpuaas
          mountPropagation: HostToContainer
          name: gpuaas
          readOnly: true
      enableServiceLinks: false
      runtimeClassName: nvidia
      schedulerName: volcano
      serviceAccountName: judge
      tolerations:
      - effect: NoSchedule
        key: nvidia.com/gpu
        operator: Exists
      volumes:
      - emptyDir:
          medium: Memory
          sizeLimit: 8Gi
        name: shm
      - csi:
          driver: csi.lattice.dev
          readOnly: true
          volumeAttributes:
            kind: models
        name: model-cache
      - csi:
          driver: csi.lattice.dev
          readOnly: true
          volumeAttributes:
            kind: storage
            workload: LatticeService/judge
        name: gpuaas
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/service: judge
  name: judge
  namespace: default
spec:
  maxReplicas: 4
  metrics:
  - pods:
      metric:
        name: vllm_num_requests_waiting
      target:
        averageValue: "5"
        type: AverageValue
    type: Pods
  minReplicas: 1
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: judge
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/service: judge
  name: judge
  namespace: default
spec:
  podMetricsEndpoints:
  - path: /metrics
    port: http
  selector:
    matchLabels:
      lattice.dev/service: judge
