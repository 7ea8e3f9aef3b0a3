apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/job: pretrain
  name: job-pretrain
  namespace: default
spec:
  egress:
  - to:
    - podSelector:
        matchLabels:
          lattice.dev/job: pretrain
  - ports:
    - port: 8000
      protocol: TCP
    to:
    - podSelector:
        matchLabels:
          lattice.dev/service: judge
  - ports:
    - port: 443
      protocol: TCP
    to:
    - ipBlock:
        cidr: 192.0.2.0/24
  - ports:
    - port: 53
      protocol: UDP
    - port: 53
      protocol: TCP
    to:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: kube-system
      podSelector:
        matchLabels:
          k8s-app: kube-dns
  ingress:
  - from:
    - podSelector:
        matchLabels:
          lattice.dev/job: pretrain
  podSelector:
    matchLabels:
      lattice.dev/job: pretrain
  policyTypes:
  - Ingress
  - Egress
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
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/job: pretrain
  name: pretrain
  namespace: default
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    lattice.dev/job: pretrain
---
apiVersion: batch/v1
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
  backoffLimit: 0
  completionMode: Indexed
  completions: 4
  parallelism: 4
  podFailurePolicy:
    rules:
    - action: FailJob
      onPodConditions:
      - status: "True"
        type: DisruptionTarget
  template:
    metadata:
      annotations:
        kubectl.kubernetes.io/default-container: trainer
        lattice.dev/attempt: "1"
      labels:
        app.kubernetes.io/managed-by: lattice
        istio.io/dataplane-mode: none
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
              - key: nvidia.com/gpu.sharing-strategy
                operator: NotIn
                values:
                - mps
                - time-slicing
              - key: nvidia.com/gpu.slices.gi
                operator: DoesNotExist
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
          value: pretrain-0.pretrain
        - name: PET_MASTER_PORT
          value: "29500"
        - name: PET_NODE_RANK
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
        - name: WORLD_SIZE
          value: "4"
        - name: MASTER_ADDR
          value: pretrain-0.pretrain
        - name: MASTER_PORT
          value: "29500"
        - name: RANK
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
        - name: NODE_RANK
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
        - name: WANDB_API_KEY
          valueFrom:
            secretKeyRef:
              key: token
              name: wandb
        image: registry.example.com/pretrain:v1
        name: trainer
        resources:
          limits:
            nvidia.com/gpu: "8"
            rdma/ib: "1"
          requests:
            cpu: "64"
            memory: 512Gi
            nvidia.com/gpu: "8"
            rdma/ib: "1"
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /output
          name: output
        - mountPath: /data
          name: dataset
          readOnly: true
        - mountPath: /dev/shm
          name: shm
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
      subdomain: pretrain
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
            kind: storage
            workload: LatticeJob/pretrain
        name: gpuaas
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  labels:
    app.kubernetes.io/managed-by: lattice
    lattice.dev/service: judge
  name: judge
  namespace: default
spec:
  egress:
  - ports:
    - port: 53
      protocol: UDP
    - port: 53
      protocol: TCP
    to:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: kube-system
      podSelector:
        matchLabels:
          k8s-app: kube-dns
  ingress:
  - from:
    - podSelector:
        matchLabels:
          lattice.dev/job: pretrain
    ports:
    - port: 8000
      protocol: TCP
  - from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: gateway
      podSelector:
        matchLabels:
          app: envoy
    ports:
    - port: 8000
      protocol: TCP
  podSelector:
    matchLabels:
      lattice.dev/service: judge
  policyTypes:
  - Ingress
  - Egress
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
      labels:
        app.kubernetes.io/managed-by: lattice
        istio.io/dataplane-mode: none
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
              - key: nvidia.com/gpu.sharing-strategy
                operator: NotIn
                values:
                - mps
                - time-slicing
              - key: nvidia.com/gpu.slices.gi
                operator: DoesNotExist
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
            nvidia.com/gpu: "1"
          requests:
            nvidia.com/gpu: "1"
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
        - mountPath: /mnt/gpuaas
          mountPropagation: HostToContainer
          name: gpuaas
          readOnly: true
      enableServiceLinks: false
      runtimeClassName: nvidia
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
