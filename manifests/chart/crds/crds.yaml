apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: attemptlogs.logs.lattice.dev
spec:
  group: logs.lattice.dev
  names:
    kind: AttemptLog
    plural: attemptlogs
    singular: attemptlog
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The last lines of a job's last attempt whose pods were deleted. It has the
          job's name, and goes with it.
        properties:
          spec:
            description: >-
              The last lines of a job's last attempt whose pods were deleted. It has the
              job's name, and goes with it.
            properties:
              attempt:
                format: uint32
                minimum: 0.0
                type: integer
              workers:
                description: Those that failed come first.
                items:
                  properties:
                    pod:
                      type: string
                    rank:
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    text:
                      description: Of its main container.
                      maxLength: 16384
                      type: string
                  required:
                  - pod
                  - text
                  type: object
                maxItems: 8
                type: array
            required:
            - attempt
            - workers
            type: object
        required:
        - spec
        title: AttemptLog
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: driftwatches.lattice.dev
spec:
  group: lattice.dev
  names:
    categories:
    - lattice
    kind: DriftWatch
    plural: driftwatches
    singular: driftwatch
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.report.verdict
      name: Verdict
      type: string
    - jsonPath: .status.lastCheckTime
      name: Checked
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A standing comparison of the fleet with a recipe. It alerts, and changes
          nothing.
        properties:
          spec:
            description: >-
              A standing comparison of the fleet with a recipe. It alerts, and changes
              nothing.
            properties:
              configMap:
                description: >-
                  A ConfigMap in the controller's namespace to write the report to, under
                  report.json.
                nullable: true
                type: string
              nodeSelector:
                description: Narrows the nodes that are compared.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              recipe:
                description: |-
                  A NodeRecipe's name, or cm://NAMESPACE/NAME in the controller's namespace.
                  Absent: the nodes' own verdicts.
                nullable: true
                type: string
              schedule:
                default: 0 * * * *
                description: >-
                  When to read the cluster again, as a cron expression in UTC. Changed reports
                  also re-run it.
                type: string
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: "`Valid`: the spec can be acted on. `Drifted`: something differs from the recipe."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              lastCheckTime:
                description: The last scheduled check, or the last one that changed the report.
                format: date-time
                nullable: true
                type: string
              message:
                type: string
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              report:
                description: The fleet against a recipe, grouped by cause.
                nullable: true
                properties:
                  clusterChecks:
                    default: []
                    description: The recipe's constraints on the cluster as a whole.
                    items:
                      description: One constraint or health finding, judged.
                      properties:
                        action:
                          description: Of a health finding. On a warning it is advice.
                          enum:
                          - none
                          - drain
                          - reset
                          - reboot
                          - replace
                          - inspect
                          - null
                          nullable: true
                          type: string
                        actual:
                          default: ""
                          description: Empty when there is no reading.
                          type: string
                        clearedBy:
                          description: What makes the finding go away.
                          nullable: true
                          type: string
                        count:
                          description: How often the kernel has logged it.
                          format: uint64
                          minimum: 0.0
                          nullable: true
                          type: integer
                        device:
                          description: "What a health finding is about: a PCI address, a port, a drive or a sensor; else `node`."
                          nullable: true
                          type: string
                        expected:
                          default: ""
                          type: string
                        fatal:
                          description: The GPU is lost or needs an immediate reset, so work on it cannot go on.
                          type: boolean
                        gpu:
                          description: The GPU that it is about.
                          nullable: true
                          properties:
                            address:
                              description: PCI address.
                              type: string
                            serial:
                              nullable: true
                              type: string
                            uuid:
                              nullable: true
                              type: string
                          required:
                          - address
                          type: object
                        heldBy:
                          description: "For a fatal fault: the UIDs of the pods that may hold the GPU. Absent when that is not known."
                          items:
                            type: string
                          nullable: true
                          type: array
                        message:
                          description: Why it is unknown or skipped, or where it failed.
                          type: string
                        name:
                          description: The reading's name, or `health.…`.
                          type: string
                        recipe:
                          description: The NodeRecipe that asks for it.
                          nullable: true
                          type: string
                        remediation:
                          default: ""
                          description: What mends it.
                          type: string
                        severity:
                          default: error
                          description: A warning changes no verdict.
                          enum:
                          - error
                          - warning
                          type: string
                        status:
                          enum:
                          - skipped
                          - pass
                          - unknown
                          - fail
                          type: string
                      required:
                      - name
                      - status
                      type: object
                    type: array
                  components:
                    default: []
                    items:
                      description: A recipe's component against the image that runs. It changes no verdict.
                      properties:
                        actual:
                          type: string
                        expected:
                          type: string
                        message:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        status:
                          enum:
                          - skipped
                          - pass
                          - unknown
                          - fail
                          type: string
                      required:
                      - actual
                      - expected
                      - name
                      - namespace
                      - status
                      type: object
                    type: array
                  findings:
                    default: []
                    description: Checks that fail or are unknown, those on most nodes first.
                    items:
                      description: One constraint or health finding, judged.
                      properties:
                        action:
                          description: Of a health finding. On a warning it is advice.
                          enum:
                          - none
                          - drain
                          - reset
                          - reboot
                          - replace
                          - inspect
                          - null
                          nullable: true
                          type: string
                        actual:
                          default: ""
                          description: Empty when there is no reading.
                          type: string
                        clearedBy:
                          description: What makes the finding go away.
                          nullable: true
                          type: string
                        count:
                          description: How often the kernel has logged it.
                          format: uint64
                          minimum: 0.0
                          nullable: true
                          type: integer
                        device:
                          description: "What a health finding is about: a PCI address, a port, a drive or a sensor; else `node`."
                          nullable: true
                          type: string
                        expected:
                          default: ""
                          type: string
                        fatal:
                          description: The GPU is lost or needs an immediate reset, so work on it cannot go on.
                          type: boolean
                        gpu:
                          description: The GPU that it is about.
                          nullable: true
                          properties:
                            address:
                              description: PCI address.
                              type: string
                            serial:
                              nullable: true
                              type: string
                            uuid:
                              nullable: true
                              type: string
                          required:
                          - address
                          type: object
                        heldBy:
                          description: "For a fatal fault: the UIDs of the pods that may hold the GPU. Absent when that is not known."
                          items:
                            type: string
                          nullable: true
                          type: array
                        message:
                          description: Why it is unknown or skipped, or where it failed.
                          type: string
                        name:
                          description: The reading's name, or `health.…`.
                          type: string
                        nodeCount:
                          format: uint
                          minimum: 0.0
                          type: integer
                        nodes:
                          items:
                            type: string
                          type: array
                        recipe:
                          description: The NodeRecipe that asks for it.
                          nullable: true
                          type: string
                        remediation:
                          default: ""
                          description: What mends it.
                          type: string
                        severity:
                          default: error
                          description: A warning changes no verdict.
                          enum:
                          - error
                          - warning
                          type: string
                        status:
                          enum:
                          - skipped
                          - pass
                          - unknown
                          - fail
                          type: string
                      required:
                      - name
                      - nodeCount
                      - nodes
                      - status
                      type: object
                    type: array
                  notes:
                    default: []
                    items:
                      type: string
                    type: array
                  oddOnesOut:
                    default: []
                    description: Nodes that differ from most of their pool. They change no verdict.
                    items:
                      properties:
                        actual:
                          type: string
                        nodeCount:
                          format: uint
                          minimum: 0.0
                          type: integer
                        nodes:
                          items:
                            type: string
                          type: array
                        pool:
                          type: string
                        reading:
                          type: string
                        usual:
                          description: What most of the pool has.
                          type: string
                      required:
                      - actual
                      - nodeCount
                      - nodes
                      - pool
                      - reading
                      - usual
                      type: object
                    type: array
                  summary:
                    default:
                      compliant: 0
                      nodes: 0
                      nonCompliant: 0
                      unknown: 0
                    properties:
                      compliant:
                        default: 0
                        format: uint
                        minimum: 0.0
                        type: integer
                      nodes:
                        default: 0
                        format: uint
                        minimum: 0.0
                        type: integer
                      nonCompliant:
                        default: 0
                        format: uint
                        minimum: 0.0
                        type: integer
                      unknown:
                        default: 0
                        format: uint
                        minimum: 0.0
                        type: integer
                    type: object
                  truncated:
                    default: false
                    description: Lists were cut to keep the object small. The counts are still whole.
                    type: boolean
                  verdict:
                    default: unknown
                    description: The worst of the nodes' verdicts and the cluster's.
                    enum:
                    - compliant
                    - unknown
                    - non-compliant
                    type: string
                type: object
            type: object
        required:
        - spec
        title: DriftWatch
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: latticeclusters.lattice.dev
spec:
  group: lattice.dev
  names:
    categories:
    - lattice
    kind: LatticeCluster
    plural: latticeclusters
    singular: latticecluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.backends.scheduler
      name: Scheduler
      type: string
    - jsonPath: .status.backends.networkPolicy
      name: Network
      type: string
    - jsonPath: .status.backends.mesh
      name: Mesh
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The cluster's settings. There is one; with none, the defaults hold.
        properties:
          spec:
            description: The cluster's settings. There is one; with none, the defaults hold.
            properties:
              compliance:
                default:
                  allowUnencryptedTraffic: false
                properties:
                  allowUnencryptedTraffic:
                    default: false
                    description: Lets workloads run outside the mesh, or on a cluster that has none.
                    type: boolean
                  gate:
                    description: Adds `lattice-agent gate` to every GPU pod, as an init container.
                    nullable: true
                    properties:
                      image:
                        description: An image with lattice-agent on its PATH.
                        type: string
                      stateDir:
                        description: "The agent's --state-dir on the host. Absent: /var/lib/lattice."
                        nullable: true
                        type: string
                      timeout:
                        description: "How long it waits for a compliant verdict. Absent: 5m."
                        maxLength: 64
                        nullable: true
                        pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$
                        type: string
                        x-kubernetes-validations:
                        - message: a duration must be above zero
                          rule: self.matches('[1-9]')
                    required:
                    - image
                    type: object
                type: object
              drain:
                default:
                  waitForJobs: false
                description: What `kubectl drain` and other evictions do to jobs.
                properties:
                  waitForJobs:
                    default: false
                    description: >-
                      Gives each GPU job that is not preemptible a PodDisruptionBudget, so that a
                      drain waits for its end.
                    type: boolean
                type: object
              gpu:
                default:
                  enabled: true
                  runtimeClassName: nvidia
                  sharing:
                    memoryFactor: 64
                    mode: none
                    renamed: false
                properties:
                  allowedDeviceClasses:
                    description: >-
                      DRA classes that workloads may claim besides their GPUs. Admission takes every
                      node to have them.
                    items:
                      type: string
                    type: array
                  enabled:
                    default: true
                    description: When false, workloads that ask for GPUs are held.
                    type: boolean
                  modelCache:
                    description: "Absent: no cache."
                    nullable: true
                    properties:
                      allow:
                        description: >-
                          Hugging Face models that a workload may name though they are not listed, such
                          as `meta-llama/*`.
                        items:
                          maxLength: 200
                          pattern: ^[-A-Za-z0-9_.*]+(/[-A-Za-z0-9_.*]+)?$
                          type: string
                        maxItems: 64
                        type: array
                      allowSecretRef:
                        description: "For those: a Secret in the controller's namespace that holds the token."
                        nullable: true
                        type: string
                      keepUnused:
                        description: "How long one of those keeps its commit and its place on the disks once no workload names it. Absent: 168h."
                        maxLength: 64
                        nullable: true
                        pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$
                        type: string
                        x-kubernetes-validations:
                        - message: a duration must be above zero
                          rule: self.matches('[1-9]')
                      maxConcurrentNodes:
                        default: 4
                        description: How many nodes may fetch from the models' sources at once.
                        format: uint32
                        minimum: 1.0
                        type: integer
                      models:
                        items:
                          properties:
                            exclude:
                              description: Patterns of files to leave out.
                              items:
                                type: string
                              type: array
                            include:
                              description: "Patterns of the files to fetch. Absent: all but known copies of the weights."
                              items:
                                type: string
                              type: array
                            name:
                              description: "ORG/NAME: its folder under /models, and its repository on Hugging Face."
                              maxLength: 200
                              pattern: ^[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*$
                              type: string
                            namespaces:
                              description: "The namespaces that may use it. Absent: all."
                              items:
                                type: string
                              type: array
                            revision:
                              description: "A branch, tag or commit, which is pinned once. Absent: main. For s3, change it to take up new files."
                              maxLength: 255
                              nullable: true
                              type: string
                            secretRef:
                              description: A Secret in the controller's namespace that holds the token or keys.
                              nullable: true
                              type: string
                            source:
                              default: huggingface
                              enum:
                              - huggingface
                              - s3
                              - imported
                              type: string
                            uri:
                              description: "For s3: s3://BUCKET/PREFIX/."
                              nullable: true
                              type: string
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - message: an s3 model needs a uri, and no other takes one
                            rule: (self.source == 's3') == has(self.uri)
                          - message: an imported model's revision is the commit that the import printed
                            rule: >-
                              self.source != 'imported' || (has(self.revision) &&
                              self.revision.matches('^[0-9a-f]{40}$'))
                        maxItems: 256
                        type: array
                      path:
                        default: /var/lattice/models
                        description: The cache's folder on each node. Pods see it at /models.
                        pattern: ^/.
                        type: string
                      storage:
                        description: The most that the cache may hold on each node.
                        maxLength: 32
                        minimum: 0.0
                        nullable: true
                        pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                    type: object
                  runtimeClassName:
                    default: nvidia
                    description: "The RuntimeClass of GPU pods. Empty: none, as with the GPU Operator's NRI plugin."
                    type: string
                  sharing:
                    default:
                      memoryFactor: 64
                      mode: none
                      renamed: false
                    description: How the cluster's device plugin or DRA driver hands out GPUs.
                    properties:
                      cardMemory:
                        description: "What `share` is a share of, when a request names no model. Absent: the smallest card found."
                        maxLength: 32
                        minimum: 0.0
                        nullable: true
                        pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                      memoryFactor:
                        default: 64
                        description: "For hami: MiB in one unit of volcano.sh/vgpu-memory, as the plugin is set."
                        format: uint32
                        minimum: 1.0
                        type: integer
                      mode:
                        default: none
                        enum:
                        - none
                        - hami
                        - mig
                        - mps
                        - dra
                        type: string
                      renamed:
                        default: false
                        description: "For mps: whether the plugin's renameByDefault is on, so that a replica is nvidia.com/gpu.shared."
                        type: boolean
                      replicas:
                        description: "For mps: the replicas that the plugin makes of each GPU. Absent: read from node labels."
                        format: uint32
                        minimum: 1.0
                        nullable: true
                        type: integer
                    type: object
                type: object
              integrations:
                default:
                  mesh: auto
                  mounts: auto
                  networkPolicy: auto
                  scheduler: auto
                description: "`auto` takes an add-on where it is installed."
                properties:
                  mesh:
                    default: auto
                    enum:
                    - auto
                    - istio
                    - none
                    type: string
                  mounts:
                    default: auto
                    description: How pods get models, the gate's verdict and project storage.
                    enum:
                    - auto
                    - csi
                    - hostPath
                    type: string
                  networkPolicy:
                    default: auto
                    enum:
                    - auto
                    - cilium
                    - kubernetes
                    type: string
                  scheduler:
                    default: auto
                    enum:
                    - auto
                    - volcano
                    - kubernetes
                    type: string
                type: object
              monitoring:
                default: {}
                properties:
                  labels:
                    additionalProperties:
                      type: string
                    description: >-
                      Labels for PodMonitors, such as the `release` that kube-prometheus-stack
                      selects by.
                    type: object
                type: object
              network:
                default:
                  trustDomain: cluster.local
                properties:
                  allowFrom:
                    description: Callers of every service, such as an ingress gateway and Prometheus.
                    items:
                      description: A caller that Lattice does not manage, such as an ingress gateway or Prometheus.
                      properties:
                        cidr:
                          format: cidr
                          nullable: true
                          type: string
                        hostNetwork:
                          description: Anything on a node's own network. It needs Cilium, where no cidr matches a node.
                          type: boolean
                        namespace:
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                          type: string
                        podLabels:
                          additionalProperties:
                            type: string
                          description: Narrows the namespace to pods with these labels.
                          type: object
                        serviceAccount:
                          description: In the mesh, narrows the namespace to this identity.
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: give either namespace or cidr, or hostNetwork alone
                        rule: "has(self.hostNetwork) && self.hostNetwork ? !has(self.__namespace__) && !has(self.cidr) : has(self.__namespace__) != has(self.cidr)"
                    maxItems: 64
                    type: array
                  allowedPodAnnotations:
                    description: >-
                      Annotations that workloads may put on their pods although they can escape
                      policy or the mesh.
                    items:
                      type: string
                    type: array
                  dnsCidrs:
                    description: >-
                      DNS servers besides kube-system's kube-dns pods, such as a node-local cache's
                      169.254.20.10/32.
                    items:
                      type: string
                    type: array
                  trustDomain:
                    default: cluster.local
                    description: The mesh's trust domain.
                    type: string
                type: object
              repair:
                default:
                  drainTimeout: 1h
                  idleTimeout: 72h
                  maxRepairs: 3
                  maxUnavailable: 10%
                  mode: "off"
                  rebootTimeout: 30m
                  window: 168h
                description: What the controller does about a sick node.
                properties:
                  checks:
                    description: >-
                      They run in turn, as pods that hold the node's GPUs. All must pass before it
                      returns.
                    items:
                      properties:
                        command:
                          items:
                            type: string
                          type: array
                        env:
                          additionalProperties:
                            type: string
                          type: object
                        every:
                          description: Also runs it this often on each idle node, where it gives way to work.
                          maxLength: 64
                          nullable: true
                          pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$
                          type: string
                          x-kubernetes-validations:
                          - message: a duration must be above zero
                            rule: self.matches('[1-9]')
                        format:
                          default: exit-code
                          description: "What it prints: the JSON of `dcgmi diag -j`, the report of nccl-tests, or nothing that is read."
                          enum:
                          - exit-code
                          - dcgm
                          - nccl
                          type: string
                        image:
                          minLength: 1
                          type: string
                        minBandwidth:
                          description: "For nccl: the least mean bus bandwidth, in GB/s."
                          format: double
                          minimum: 0.0
                          nullable: true
                          type: number
                        name:
                          pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                          type: string
                        pair:
                          description: Runs it on the node and on a partner at once, to test the fabric between them.
                          type: boolean
                        podAnnotations:
                          additionalProperties:
                            type: string
                          type: object
                        resources:
                          additionalProperties:
                            maxLength: 32
                            minimum: 0.0
                            pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          description: >-
                            Further limits, such as RDMA devices. A GPU resource here replaces the node's
                            own count.
                          type: object
                        timeout:
                          description: "How long it may take to start, and again to run. Absent: 10m."
                          maxLength: 64
                          nullable: true
                          pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$
                          type: string
                          x-kubernetes-validations:
                          - message: a duration must be above zero
                            rule: self.matches('[1-9]')
                      required:
                      - image
                      - name
                      type: object
                    maxItems: 8
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  drainTimeout:
                    default: 1h
                    description: How long a drain lets work finish or checkpoint.
                    maxLength: 64
                    pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$
                    type: string
                    x-kubernetes-validations:
                    - message: a duration must be above zero
                      rule: self.matches('[1-9]')
                  idleTimeout:
                    default: 72h
                    description: How long a repair with `whenIdle` waits for the work on its fenced node.
                    maxLength: 64
                    pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$
                    type: string
                    x-kubernetes-validations:
                    - message: a duration must be above zero
                      rule: self.matches('[1-9]')
                  maxRepairs:
                    default: 3
                    description: Repairs of one node within `window`. Its next fault needs a person.
                    format: uint32
                    maximum: 20.0
                    minimum: 0.0
                    type: integer
                  maxUnavailable:
                    default: 10%
                    description: "How many nodes are repaired at once: a count, or a percentage of the GPU nodes. At least one is."
                    maxLength: 4
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count, or a percentage such as 10%
                      rule: "type(self) == int ? self >= 0 : self.matches('^(100|[0-9]{1,2})%$')"
                  mode:
                    default: "off"
                    description: "`fence` taints it and says what to do. `auto` drains, repairs and checks it. YAML needs \"off\" in quotes."
                    enum:
                    - "off"
                    - fence
                    - auto
                    type: string
                  rebootTimeout:
                    default: 30m
                    description: >-
                      How long a node may take to come back from a reboot, and again to become
                      compliant.
                    maxLength: 64
                    pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$
                    type: string
                    x-kubernetes-validations:
                    - message: a duration must be above zero
                      rule: self.matches('[1-9]')
                  window:
                    default: 168h
                    maxLength: 64
                    pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$
                    type: string
                    x-kubernetes-validations:
                    - message: a duration must be above zero
                      rule: self.matches('[1-9]')
                type: object
              storage:
                default: {}
                properties:
                  backends:
                    items:
                      description: What a storage class can do.
                      properties:
                        maxRecommendedActiveAttachments:
                          format: uint32
                          minimum: 0.0
                          nullable: true
                          type: integer
                        name:
                          type: string
                        storageClass:
                          type: string
                        supportsConcurrentMounts:
                          default: false
                          description: Several nodes may mount one volume at once.
                          type: boolean
                        supportsMultiAttach:
                          default: false
                          description: Several workloads may have one storage attached.
                          type: boolean
                        supportsSharedRw:
                          default: false
                          description: Several workloads or workers may write to one volume.
                          type: boolean
                      required:
                      - name
                      - storageClass
                      type: object
                    type: array
                type: object
            type: object
          status:
            nullable: true
            properties:
              addOns:
                items:
                  properties:
                    installed:
                      type: boolean
                    name:
                      type: string
                    unavailable:
                      description: What the cluster goes without.
                      nullable: true
                      type: string
                  required:
                  - installed
                  - name
                  type: object
                type: array
              backends:
                description: What new workloads get.
                nullable: true
                properties:
                  cardMemoryMiB:
                    description: The smallest shared card.
                    format: int64
                    nullable: true
                    type: integer
                  mesh:
                    default: auto
                    enum:
                    - auto
                    - istio
                    - none
                    type: string
                  migProfiles:
                    description: The MIG profiles that nodes offer.
                    items:
                      type: string
                    type: array
                  modelCommits:
                    additionalProperties:
                      description: What a workload's Hugging Face cache calls a version.
                      properties:
                        commit:
                          type: string
                        revision:
                          type: string
                      required:
                      - commit
                      - revision
                      type: object
                    description: By version. Pods can load a model by name if it has one.
                    type: object
                  models:
                    additionalProperties:
                      type: string
                    description: The version of each model, by ORG/NAME. A version starts with its commit.
                    type: object
                  mounts:
                    default: auto
                    enum:
                    - auto
                    - csi
                    - hostPath
                    type: string
                  mpsReplicas:
                    description: The fewest MPS replicas that a GPU is split into.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  networkPolicy:
                    default: auto
                    enum:
                    - auto
                    - cilium
                    - kubernetes
                    type: string
                  scheduler:
                    default: auto
                    enum:
                    - auto
                    - volcano
                    - kubernetes
                    type: string
                type: object
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              message:
                type: string
              models:
                description: How far each listed model is.
                items:
                  description: A listed model over the whole fleet.
                  properties:
                    bytes:
                      description: Absent until it has been listed.
                      format: uint64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    commit:
                      description: Absent until its revision has been pinned.
                      nullable: true
                      type: string
                    leftOut:
                      description: The first few of its source's files that are not fetched.
                      items:
                        type: string
                      type: array
                    message:
                      description: Why it could not be pinned, or why a node cannot fetch it.
                      type: string
                    name:
                      default: ""
                      type: string
                    nodes:
                      default: 0
                      description: Those that run the cache, and are to have it.
                      format: uint
                      minimum: 0.0
                      type: integer
                    readyNodes:
                      default: 0
                      format: uint
                      minimum: 0.0
                      type: integer
                  type: object
                type: array
              observedGeneration:
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: LatticeCluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: latticegangs.lattice.dev
spec:
  group: lattice.dev
  names:
    categories:
    - lattice
    kind: LatticeGang
    plural: latticegangs
    singular: latticegang
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.kind
      name: Kind
      type: string
    - jsonPath: .spec.name
      name: Of
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.queue
      name: Queue
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The wait and the admission of pods of another kind than a LatticeJob. Only the
          controller writes it.
        properties:
          spec:
            description: >-
              The wait and the admission of pods of another kind than a LatticeJob. Only the
              controller writes it.
            properties:
              hasSuspended:
                description: Lattice has suspended its owner, and is to resume it.
                type: boolean
              kind:
                default: ""
                description: >-
                  Of what its user made, such as PyTorchJob. Gang stands for pods with the label
                  lattice.dev/gang.
                type: string
              name:
                default: ""
                type: string
              pods:
                default: 0
                description: How many pods it has when it is whole.
                format: uint32
                minimum: 0.0
                type: integer
              slots:
                description: Where its pods go, while it is admitted.
                items:
                  description: Room for alike pods on one node.
                  properties:
                    milliGPU:
                      default: 0
                      format: int64
                      type: integer
                    node:
                      default: ""
                      type: string
                    pods:
                      default: 0
                      format: uint32
                      minimum: 0.0
                      type: integer
                    requests:
                      additionalProperties:
                        format: int64
                        type: integer
                      default: {}
                      description: "Of each pod: CPU in thousandths, and all else in units."
                      type: object
                    role:
                      default: ""
                      type: string
                  type: object
                type: array
            type: object
          status:
            nullable: true
            properties:
              active:
                default: 0
                description: Workers of the latest attempt.
                format: uint32
                minimum: 0.0
                type: integer
              admission:
                description: The attempt that holds capacity. It is stored before any pod exists.
                nullable: true
                properties:
                  backfill:
                    description: >-
                      Set if it runs on room that is reserved for another job. It is stopped if it
                      could outlast that job's wait.
                    nullable: true
                    properties:
                      reservedFor:
                        description: The UID of that job.
                        type: string
                      until:
                        description: When that job was to start. Absent if that was not known.
                        format: date-time
                        nullable: true
                        type: string
                    required:
                    - reservedFor
                    type: object
                  child:
                    description: The UID of this attempt's Job.
                    nullable: true
                    type: string
                  ending:
                    description: Set while the attempt's pods are being stopped.
                    nullable: true
                    properties:
                      generation:
                        description: Of the spec, when the attempt ended. An edit since then ends the pause.
                        format: int64
                        nullable: true
                        type: integer
                      heldFor:
                        description: "For a preemption: the UID and attempt of the job that the freed GPUs are held for."
                        nullable: true
                        type: string
                      message:
                        type: string
                      notBefore:
                        description: It is not admitted again before this.
                        format: date-time
                        nullable: true
                        type: string
                      reason:
                        type: string
                      time:
                        description: >-
                          Time is a wrapper around time.Time which supports correct marshaling to YAML
                          and JSON.  Wrappers are provided for many of the factory methods that the time
                          package offers.
                        format: date-time
                        type: string
                    required:
                    - message
                    - reason
                    - time
                    type: object
                  failingSince:
                    description: >-
                      When a worker failed, while it is not yet known whether another's node is to
                      blame.
                    format: date-time
                    nullable: true
                    type: string
                  milliGPU:
                    default: 0
                    description: What it counts for in its queue.
                    format: int64
                    type: integer
                  nodes:
                    additionalProperties:
                      format: uint32
                      minimum: 0.0
                      type: integer
                    description: Workers planned for each node. Empty when the scheduler chooses.
                    type: object
                  runningSince:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON.  Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    nullable: true
                    type: string
                  time:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON.  Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    type: string
                required:
                - time
                type: object
              attempts:
                default: 0
                description: Times that it has been admitted.
                format: uint32
                minimum: 0.0
                type: integer
              avoidedNodes:
                description: Nodes on which it has failed. They are used only when no others fit.
                items:
                  type: string
                type: array
              backends:
                description: What it started with, and keeps.
                nullable: true
                properties:
                  cardMemoryMiB:
                    description: The smallest shared card.
                    format: int64
                    nullable: true
                    type: integer
                  mesh:
                    default: auto
                    enum:
                    - auto
                    - istio
                    - none
                    type: string
                  migProfiles:
                    description: The MIG profiles that nodes offer.
                    items:
                      type: string
                    type: array
                  modelCommits:
                    additionalProperties:
                      description: What a workload's Hugging Face cache calls a version.
                      properties:
                        commit:
                          type: string
                        revision:
                          type: string
                      required:
                      - commit
                      - revision
                      type: object
                    description: By version. Pods can load a model by name if it has one.
                    type: object
                  models:
                    additionalProperties:
                      type: string
                    description: The version of each model, by ORG/NAME. A version starts with its commit.
                    type: object
                  mounts:
                    default: auto
                    enum:
                    - auto
                    - csi
                    - hostPath
                    type: string
                  mpsReplicas:
                    description: The fewest MPS replicas that a GPU is split into.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  networkPolicy:
                    default: auto
                    enum:
                    - auto
                    - cilium
                    - kubernetes
                    type: string
                  scheduler:
                    default: auto
                    enum:
                    - auto
                    - volcano
                    - kubernetes
                    type: string
                type: object
              completionTime:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON.  Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                nullable: true
                type: string
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              estimatedStart:
                description: >-
                  When a waiting job should start, if all work runs to its timeout. Absent if
                  that is not known.
                format: date-time
                nullable: true
                type: string
              failed:
                default: 0
                format: uint32
                minimum: 0.0
                type: integer
              falseStarts:
                description: >-
                  Attempts in a row that ended before they could work. Each doubles the pause
                  before the next.
                format: uint32
                minimum: 0.0
                type: integer
              lastEnding:
                description: How the attempt before ended.
                nullable: true
                properties:
                  generation:
                    description: Of the spec, when the attempt ended. An edit since then ends the pause.
                    format: int64
                    nullable: true
                    type: integer
                  heldFor:
                    description: "For a preemption: the UID and attempt of the job that the freed GPUs are held for."
                    nullable: true
                    type: string
                  message:
                    type: string
                  notBefore:
                    description: It is not admitted again before this.
                    format: date-time
                    nullable: true
                    type: string
                  reason:
                    type: string
                  time:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON.  Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    type: string
                required:
                - message
                - reason
                - time
                type: object
              message:
                description: Why it is in this phase, and what would change that.
                type: string
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              phase:
                default: Pending
                enum:
                - Pending
                - Queued
                - Running
                - Preempted
                - Succeeded
                - Failed
                type: string
              queue:
                description: Fixed at the first admission.
                nullable: true
                type: string
              reason:
                description: One word for the message.
                type: string
              retries:
                default: 0
                description: How much of backoffLimit is spent.
                format: uint32
                minimum: 0.0
                type: integer
              runSeconds:
                default: 0
                description: How long earlier attempts ran.
                format: uint64
                minimum: 0.0
                type: integer
              startTime:
                description: When a worker first ran.
                format: date-time
                nullable: true
                type: string
              succeeded:
                default: 0
                format: uint32
                minimum: 0.0
                type: integer
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        title: LatticeGang
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: latticejobs.lattice.dev
spec:
  group: lattice.dev
  names:
    categories:
    - lattice
    kind: LatticeJob
    plural: latticejobs
    shortNames:
    - lj
    singular: latticejob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.workers
      name: Workers
      type: integer
    - jsonPath: .status.active
      name: Active
      type: integer
    - jsonPath: .spec.gpu.count
      name: GPUs
      type: integer
    - jsonPath: .status.queue
      name: Queue
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Work that runs to its end. All its workers start together, on proven nodes, or
          none does.
        properties:
          spec:
            description: >-
              Work that runs to its end. All its workers start together, on proven nodes, or
              none does.
            properties:
              affinity:
                description: >-
                  As in a pod. The one pod affinity that a GPU job may require is that no two of
                  its workers share a node.
                nullable: true
                properties:
                  nodeAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            preference:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - preference
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        properties:
                          nodeSelectorTerms:
                            items:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            type: array
                        required:
                        - nodeSelectorTerms
                        type: object
                    type: object
                  podAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            namespaces:
                              items:
                                type: string
                              type: array
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                  podAntiAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            namespaces:
                              items:
                                type: string
                              type: array
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                type: object
              attachments:
                description: Project storage that it has from its start. A pod's own disk is scratch.
                items:
                  description: Storage that a job or a service has from its start.
                  properties:
                    readOnly:
                      default: false
                      type: boolean
                    storage:
                      description: A ProjectStorage of this namespace. It appears at /mnt/gpuaas/STORAGE.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                  required:
                  - storage
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - storage
                x-kubernetes-list-type: map
              automountServiceAccountToken:
                description: Gives workers the token of their ServiceAccount.
                type: boolean
              backoffLimit:
                default: 3
                description: >-
                  Restarts of the whole gang after a worker fails. Preemption and node faults
                  spend none.
                format: uint32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              completions:
                description: "Workers that must succeed; the others are then stopped. Absent: all."
                format: uint32
                minimum: 1.0
                nullable: true
                type: integer
              containers:
                additionalProperties:
                  properties:
                    args:
                      items:
                        type: string
                      type: array
                    command:
                      description: >-
                        Replaces the image's entry point. It runs without a shell; $(NAME) expands a
                        variable.
                      items:
                        type: string
                      type: array
                    env:
                      description: Environment variables, as in a pod.
                      items:
                        properties:
                          name:
                            maxLength: 253
                            minLength: 1
                            pattern: ^[ -<>-~]+$
                            type: string
                          value:
                            nullable: true
                            type: string
                          valueFrom:
                            description: EnvVarSource represents a source for the value of an EnvVar.
                            nullable: true
                            properties:
                              configMapKeyRef:
                                description: Selects a key of a ConfigMap.
                                properties:
                                  key:
                                    description: The key to select.
                                    type: string
                                  name:
                                    description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                    type: string
                                  optional:
                                    description: Specify whether the ConfigMap or its key must be defined
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                              fieldRef:
                                description: "Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels['<KEY>']`, `metadata.annotations['<KEY>']`, spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs."
                                properties:
                                  apiVersion:
                                    description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                                    type: string
                                  fieldPath:
                                    description: Path of the field to select in the specified API version.
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              fileKeyRef:
                                description: >-
                                  FileKeyRef selects a key of the env file. Requires the EnvFiles feature gate to
                                  be enabled.
                                properties:
                                  key:
                                    description: >-
                                      The key within the env file. An invalid key will prevent the pod from starting.
                                      The keys defined within a source may consist of any printable ASCII characters
                                      except '='. During Alpha stage of the EnvFiles feature gate, the key size is
                                      limited to 128 characters.
                                    type: string
                                  optional:
                                    description: |-
                                      Specify whether the file or its key must be defined. If the file or key does not exist, then the env var is not published. If optional is set to true and the specified key does not exist, the environment variable will not be set in the Pod's containers.

                                      If optional is set to false and the specified key does not exist, an error will be returned during Pod creation.
                                    type: boolean
                                  path:
                                    description: >-
                                      The path within the volume from which to select the file. Must be relative and
                                      may not contain the '..' path or start with '..'.
                                    type: string
                                  volumeName:
                                    description: The name of the volume mount containing the env file.
                                    type: string
                                required:
                                - key
                                - path
                                - volumeName
                                type: object
                              resourceFieldRef:
                                description: "Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported."
                                properties:
                                  containerName:
                                    description: "Container name: required for volumes, optional for env vars"
                                    type: string
                                  divisor:
                                    description: Specifies the output format of the exposed resources, defaults to "1"
                                    nullable: true
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    description: "Required: resource to select"
                                    type: string
                                required:
                                - resource
                                type: object
                              secretKeyRef:
                                description: Selects a key of a secret in the pod's namespace
                                properties:
                                  key:
                                    description: The key of the secret to select from.  Must be a valid secret key.
                                    type: string
                                  name:
                                    description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                    type: string
                                  optional:
                                    description: Specify whether the Secret or its key must be defined
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                        x-kubernetes-validations:
                        - message: >-
                            NVIDIA_VISIBLE_DEVICES and CUDA_DISABLE_CONTROL cannot be set; ask for GPUs
                            under spec.gpu
                          rule: self.name != 'NVIDIA_VISIBLE_DEVICES' && self.name != 'CUDA_DISABLE_CONTROL'
                        - message: give value or valueFrom, not both
                          rule: "!(has(self.value) && has(self.valueFrom))"
                      maxItems: 256
                      type: array
                    envFrom:
                      description: As in a pod.
                      items:
                        properties:
                          configMapRef:
                            properties:
                              name:
                                type: string
                              optional:
                                type: boolean
                            required:
                            - name
                            type: object
                          prefix:
                            type: string
                          secretRef:
                            properties:
                              name:
                                type: string
                              optional:
                                type: boolean
                            required:
                            - name
                            type: object
                        type: object
                      maxItems: 32
                      type: array
                    image:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    imagePullPolicy:
                      enum:
                      - Always
                      - IfNotPresent
                      - Never
                      - null
                      nullable: true
                      type: string
                    lifecycle:
                      description: As in a pod.
                      nullable: true
                      properties:
                        postStart:
                          properties:
                            exec:
                              properties:
                                command:
                                  items:
                                    type: string
                                  type: array
                              type: object
                            httpGet:
                              properties:
                                host:
                                  type: string
                                httpHeaders:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      value:
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  type: array
                                path:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                                scheme:
                                  type: string
                              required:
                              - port
                              type: object
                            sleep:
                              properties:
                                seconds:
                                  format: int64
                                  type: integer
                              required:
                              - seconds
                              type: object
                            tcpSocket:
                              properties:
                                host:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                              required:
                              - port
                              type: object
                          type: object
                        preStop:
                          properties:
                            exec:
                              properties:
                                command:
                                  items:
                                    type: string
                                  type: array
                              type: object
                            httpGet:
                              properties:
                                host:
                                  type: string
                                httpHeaders:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      value:
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  type: array
                                path:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                                scheme:
                                  type: string
                              required:
                              - port
                              type: object
                            sleep:
                              properties:
                                seconds:
                                  format: int64
                                  type: integer
                              required:
                              - seconds
                              type: object
                            tcpSocket:
                              properties:
                                host:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                              required:
                              - port
                              type: object
                          type: object
                        stopSignal:
                          type: string
                      type: object
                    livenessProbe:
                      description: >-
                        Probe describes a health check to be performed against a container to determine
                        whether it is alive or ready to receive traffic.
                      nullable: true
                      properties:
                        exec:
                          description: Exec specifies a command to execute in the container.
                          properties:
                            command:
                              description: >-
                                Command is the command line to execute inside the container, the working
                                directory for the command  is root ('/') in the container's filesystem. The command is
                                simply exec'd, it is not run inside a shell, so traditional shell instructions
                                ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                                shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          description: >-
                            Minimum consecutive failures for the probe to be considered failed after having
                            succeeded. Defaults to 3. Minimum value is 1.
                          format: int32
                          type: integer
                        grpc:
                          description: GRPC specifies a GRPC HealthCheckRequest.
                          properties:
                            port:
                              description: Port number of the gRPC service. Number must be in the range 1 to 65535.
                              format: int32
                              type: integer
                            service:
                              description: |-
                                Service is the name of the service to place in the gRPC HealthCheckRequest (see https://github.com/grpc/grpc/blob/master/doc/health-checking.md).

                                If this is not specified, the default behavior is defined by gRPC.
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          description: HTTPGet specifies an HTTP GET request to perform.
                          properties:
                            host:
                              description: >-
                                Host name to connect to, defaults to the pod IP. You probably want to set
                                "Host" in httpHeaders instead.
                              type: string
                            httpHeaders:
                              description: Custom headers to set in the request. HTTP allows repeated headers.
                              items:
                                description: HTTPHeader describes a custom header to be used in HTTP probes
                                properties:
                                  name:
                                    description: >-
                                      The header field name. This will be canonicalized upon output, so case-variant
                                      names will be understood as the same header.
                                    type: string
                                  value:
                                    description: The header field value
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              description: Path to access on the HTTP server.
                              type: string
                            port:
                              description: >-
                                Name or number of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: Scheme to use for connecting to the host. Defaults to HTTP.
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          description: "Number of seconds after the container has started before liveness probes are initiated. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                        periodSeconds:
                          description: >-
                            How often (in seconds) to perform the probe. Default to 10 seconds. Minimum
                            value is 1.
                          format: int32
                          type: integer
                        successThreshold:
                          description: >-
                            Minimum consecutive successes for the probe to be considered successful after
                            having failed. Defaults to 1. Must be 1 for liveness and startup. Minimum value is
                            1.
                          format: int32
                          type: integer
                        tcpSocket:
                          description: TCPSocket specifies a connection to a TCP port.
                          properties:
                            host:
                              description: "Optional: Host name to connect to, defaults to the pod IP."
                              type: string
                            port:
                              description: >-
                                Number or name of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          description: >-
                            Optional duration in seconds the pod needs to terminate gracefully upon probe
                            failure. The grace period is the duration in seconds after the processes running
                            in the pod are sent a termination signal and the time when the processes are
                            forcibly halted with a kill signal. Set this value longer than the expected cleanup
                            time for your process. If this value is nil, the pod's
                            terminationGracePeriodSeconds will be used. Otherwise, this value overrides the value provided by the pod
                            spec. Value must be non-negative integer. The value zero indicates stop immediately
                            via the kill signal (no opportunity to shut down). This is a beta field and
                            requires enabling ProbeTerminationGracePeriod feature gate. Minimum value is 1.
                            spec.terminationGracePeriodSeconds is used if unset.
                          format: int64
                          type: integer
                        timeoutSeconds:
                          description: "Number of seconds after which the probe times out. Defaults to 1 second. Minimum value is 1. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                      type: object
                    name:
                      description: For an init container.
                      nullable: true
                      type: string
                    ports:
                      items:
                        properties:
                          containerPort:
                            format: uint16
                            maximum: 65535.0
                            minimum: 1.0
                            type: integer
                          name:
                            maxLength: 15
                            nullable: true
                            pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                            type: string
                          protocol:
                            default: TCP
                            enum:
                            - TCP
                            - UDP
                            type: string
                        required:
                        - containerPort
                        type: object
                      maxItems: 64
                      type: array
                    readinessProbe:
                      description: >-
                        Probe describes a health check to be performed against a container to determine
                        whether it is alive or ready to receive traffic.
                      nullable: true
                      properties:
                        exec:
                          description: Exec specifies a command to execute in the container.
                          properties:
                            command:
                              description: >-
                                Command is the command line to execute inside the container, the working
                                directory for the command  is root ('/') in the container's filesystem. The command is
                                simply exec'd, it is not run inside a shell, so traditional shell instructions
                                ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                                shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          description: >-
                            Minimum consecutive failures for the probe to be considered failed after having
                            succeeded. Defaults to 3. Minimum value is 1.
                          format: int32
                          type: integer
                        grpc:
                          description: GRPC specifies a GRPC HealthCheckRequest.
                          properties:
                            port:
                              description: Port number of the gRPC service. Number must be in the range 1 to 65535.
                              format: int32
                              type: integer
                            service:
                              description: |-
                                Service is the name of the service to place in the gRPC HealthCheckRequest (see https://github.com/grpc/grpc/blob/master/doc/health-checking.md).

                                If this is not specified, the default behavior is defined by gRPC.
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          description: HTTPGet specifies an HTTP GET request to perform.
                          properties:
                            host:
                              description: >-
                                Host name to connect to, defaults to the pod IP. You probably want to set
                                "Host" in httpHeaders instead.
                              type: string
                            httpHeaders:
                              description: Custom headers to set in the request. HTTP allows repeated headers.
                              items:
                                description: HTTPHeader describes a custom header to be used in HTTP probes
                                properties:
                                  name:
                                    description: >-
                                      The header field name. This will be canonicalized upon output, so case-variant
                                      names will be understood as the same header.
                                    type: string
                                  value:
                                    description: The header field value
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              description: Path to access on the HTTP server.
                              type: string
                            port:
                              description: >-
                                Name or number of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: Scheme to use for connecting to the host. Defaults to HTTP.
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          description: "Number of seconds after the container has started before liveness probes are initiated. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                        periodSeconds:
                          description: >-
                            How often (in seconds) to perform the probe. Default to 10 seconds. Minimum
                            value is 1.
                          format: int32
                          type: integer
                        successThreshold:
                          description: >-
                            Minimum consecutive successes for the probe to be considered successful after
                            having failed. Defaults to 1. Must be 1 for liveness and startup. Minimum value is
                            1.
                          format: int32
                          type: integer
                        tcpSocket:
                          description: TCPSocket specifies a connection to a TCP port.
                          properties:
                            host:
                              description: "Optional: Host name to connect to, defaults to the pod IP."
                              type: string
                            port:
                              description: >-
                                Number or name of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          description: >-
                            Optional duration in seconds the pod needs to terminate gracefully upon probe
                            failure. The grace period is the duration in seconds after the processes running
                            in the pod are sent a termination signal and the time when the processes are
                            forcibly halted with a kill signal. Set this value longer than the expected cleanup
                            time for your process. If this value is nil, the pod's
                            terminationGracePeriodSeconds will be used. Otherwise, this value overrides the value provided by the pod
                            spec. Value must be non-negative integer. The value zero indicates stop immediately
                            via the kill signal (no opportunity to shut down). This is a beta field and
                            requires enabling ProbeTerminationGracePeriod feature gate. Minimum value is 1.
                            spec.terminationGracePeriodSeconds is used if unset.
                          format: int64
                          type: integer
                        timeoutSeconds:
                          description: "Number of seconds after which the probe times out. Defaults to 1 second. Minimum value is 1. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                      type: object
                    resources:
                      description: CPU, memory and devices such as RDMA. GPUs are asked for under `gpu`.
                      nullable: true
                      properties:
                        claims:
                          description: Of `resourceClaims`.
                          items:
                            properties:
                              name:
                                type: string
                              request:
                                type: string
                            required:
                            - name
                            type: object
                          maxItems: 16
                          type: array
                        limits:
                          additionalProperties:
                            maxLength: 32
                            minimum: 0.0
                            pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          maxProperties: 32
                          type: object
                          x-kubernetes-validations:
                          - message: ask for GPUs under spec.gpu
                            rule: "!self.exists(name, name.startsWith('nvidia.com/gpu') || name.startsWith('nvidia.com/mig-') || name.startsWith('nvidia.com/vgpu') || name.startsWith('volcano.sh/vgpu-') || name.startsWith('volcano.sh/gpu-') || name.startsWith('deviceclass.resource.kubernetes.io/'))"
                        requests:
                          additionalProperties:
                            maxLength: 32
                            minimum: 0.0
                            pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          maxProperties: 32
                          type: object
                          x-kubernetes-validations:
                          - message: ask for GPUs under spec.gpu
                            rule: "!self.exists(name, name.startsWith('nvidia.com/gpu') || name.startsWith('nvidia.com/mig-') || name.startsWith('nvidia.com/vgpu') || name.startsWith('volcano.sh/vgpu-') || name.startsWith('volcano.sh/gpu-') || name.startsWith('deviceclass.resource.kubernetes.io/'))"
                      type: object
                    restartPolicy:
                      description: "For an init container: Always makes it a sidecar."
                      nullable: true
                      pattern: ^Always$
                      type: string
                    securityContext:
                      description: As in a pod, but never privileged, which would give it every GPU of the node.
                      nullable: true
                      properties:
                        allowPrivilegeEscalation:
                          description: "AllowPrivilegeEscalation controls whether a process can gain more privileges than its parent process. This bool directly controls if the no_new_privs flag will be set on the container process. AllowPrivilegeEscalation is true always when the container is: 1) run as Privileged 2) has CAP_SYS_ADMIN Note that this field cannot be set when spec.os.name is windows."
                          type: boolean
                        appArmorProfile:
                          description: >-
                            appArmorProfile is the AppArmor options to use by this container. If set, this
                            profile overrides the pod's appArmorProfile. Note that this field cannot be set
                            when spec.os.name is windows.
                          properties:
                            localhostProfile:
                              description: >-
                                localhostProfile indicates a profile loaded on the node that should be used.
                                The profile must be preconfigured on the node to work. Must match the loaded name
                                of the profile. Must be set if and only if type is "Localhost".
                              type: string
                            type:
                              description: |-
                                type indicates which kind of AppArmor profile will be applied. Valid options are:
                                  Localhost - a profile pre-loaded on the node.
                                  RuntimeDefault - the container runtime's default profile.
                                  Unconfined - no AppArmor enforcement.
                              type: string
                          required:
                          - type
                          type: object
                        capabilities:
                          description: >-
                            The capabilities to add/drop when running containers. Defaults to the default
                            set of capabilities granted by the container runtime. Note that this field cannot
                            be set when spec.os.name is windows.
                          properties:
                            add:
                              description: Added capabilities
                              items:
                                type: string
                              type: array
                            drop:
                              description: Removed capabilities
                              items:
                                type: string
                              type: array
                          type: object
                        privileged:
                          description: >-
                            Run container in privileged mode. Processes in privileged containers are
                            essentially equivalent to root on the host. Defaults to false. Note that this field
                            cannot be set when spec.os.name is windows.
                          type: boolean
                        procMount:
                          description: >-
                            procMount denotes the type of proc mount to use for the containers. The default
                            value is Default which uses the container runtime defaults for readonly paths
                            and masked paths. This requires the ProcMountType feature flag to be enabled. Note
                            that this field cannot be set when spec.os.name is windows.
                          type: string
                        readOnlyRootFilesystem:
                          description: >-
                            Whether this container has a read-only root filesystem. Default is false. Note
                            that this field cannot be set when spec.os.name is windows.
                          type: boolean
                        runAsGroup:
                          description: >-
                            The GID to run the entrypoint of the container process. Uses runtime default if
                            unset. May also be set in PodSecurityContext.  If set in both SecurityContext
                            and PodSecurityContext, the value specified in SecurityContext takes precedence.
                            Note that this field cannot be set when spec.os.name is windows.
                          format: int64
                          type: integer
                        runAsNonRoot:
                          description: >-
                            Indicates that the container must run as a non-root user. If true, the Kubelet
                            will validate the image at runtime to ensure that it does not run as UID 0 (root)
                            and fail to start the container if it does. If unset or false, no such
                            validation will be performed. May also be set in PodSecurityContext.  If set in both
                            SecurityContext and PodSecurityContext, the value specified in SecurityContext takes
                            precedence.
                          type: boolean
                        runAsUser:
                          description: >-
                            The UID to run the entrypoint of the container process. Defaults to user
                            specified in image metadata if unspecified. May also be set in PodSecurityContext.  If
                            set in both SecurityContext and PodSecurityContext, the value specified in
                            SecurityContext takes precedence. Note that this field cannot be set when spec.os.name
                            is windows.
                          format: int64
                          type: integer
                        seLinuxOptions:
                          description: >-
                            The SELinux context to be applied to the container. If unspecified, the
                            container runtime will allocate a random SELinux context for each container.  May also
                            be set in PodSecurityContext.  If set in both SecurityContext and
                            PodSecurityContext, the value specified in SecurityContext takes precedence. Note that this field
                            cannot be set when spec.os.name is windows.
                          properties:
                            level:
                              description: Level is SELinux level label that applies to the container.
                              type: string
                            role:
                              description: Role is a SELinux role label that applies to the container.
                              type: string
                            type:
                              description: Type is a SELinux type label that applies to the container.
                              type: string
                            user:
                              description: User is a SELinux user label that applies to the container.
                              type: string
                          type: object
                        seccompProfile:
                          description: >-
                            The seccomp options to use by this container. If seccomp options are provided
                            at both the pod & container level, the container options override the pod options.
                            Note that this field cannot be set when spec.os.name is windows.
                          properties:
                            localhostProfile:
                              description: >-
                                localhostProfile indicates a profile defined in a file on the node should be
                                used. The profile must be preconfigured on the node to work. Must be a descending
                                path, relative to the kubelet's configured seccomp profile location. Must be set
                                if type is "Localhost". Must NOT be set for any other type.
                              type: string
                            type:
                              description: |-
                                type indicates which kind of seccomp profile will be applied. Valid options are:

                                Localhost - a profile defined in a file on the node should be used. RuntimeDefault - the container runtime default profile should be used. Unconfined - no profile should be applied.
                              type: string
                          required:
                          - type
                          type: object
                        windowsOptions:
                          description: >-
                            The Windows specific settings applied to all containers. If unspecified, the
                            options from the PodSecurityContext will be used. If set in both SecurityContext
                            and PodSecurityContext, the value specified in SecurityContext takes precedence.
                            Note that this field cannot be set when spec.os.name is linux.
                          properties:
                            gmsaCredentialSpec:
                              description: >-
                                GMSACredentialSpec is where the GMSA admission webhook
                                (https://github.com/kubernetes-sigs/windows-gmsa) inlines the contents of the GMSA credential spec named
                                by the GMSACredentialSpecName field.
                              type: string
                            gmsaCredentialSpecName:
                              description: GMSACredentialSpecName is the name of the GMSA credential spec to use.
                              type: string
                            hostProcess:
                              description: >-
                                HostProcess determines if a container should be run as a 'Host Process'
                                container. All of a Pod's containers must have the same effective HostProcess value (it
                                is not allowed to have a mix of HostProcess containers and non-HostProcess
                                containers). In addition, if HostProcess is true then HostNetwork must also be set to
                                true.
                              type: boolean
                            runAsUserName:
                              description: >-
                                The UserName in Windows to run the entrypoint of the container process.
                                Defaults to the user specified in image metadata if unspecified. May also be set in
                                PodSecurityContext. If set in both SecurityContext and PodSecurityContext, the value
                                specified in SecurityContext takes precedence.
                              type: string
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: a privileged container would see every GPU
                        rule: "!has(self.privileged) || !self.privileged"
                    startupProbe:
                      description: >-
                        Probe describes a health check to be performed against a container to determine
                        whether it is alive or ready to receive traffic.
                      nullable: true
                      properties:
                        exec:
                          description: Exec specifies a command to execute in the container.
                          properties:
                            command:
                              description: >-
                                Command is the command line to execute inside the container, the working
                                directory for the command  is root ('/') in the container's filesystem. The command is
                                simply exec'd, it is not run inside a shell, so traditional shell instructions
                                ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                                shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          description: >-
                            Minimum consecutive failures for the probe to be considered failed after having
                            succeeded. Defaults to 3. Minimum value is 1.
                          format: int32
                          type: integer
                        grpc:
                          description: GRPC specifies a GRPC HealthCheckRequest.
                          properties:
                            port:
                              description: Port number of the gRPC service. Number must be in the range 1 to 65535.
                              format: int32
                              type: integer
                            service:
                              description: |-
                                Service is the name of the service to place in the gRPC HealthCheckRequest (see https://github.com/grpc/grpc/blob/master/doc/health-checking.md).

                                If this is not specified, the default behavior is defined by gRPC.
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          description: HTTPGet specifies an HTTP GET request to perform.
                          properties:
                            host:
                              description: >-
                                Host name to connect to, defaults to the pod IP. You probably want to set
                                "Host" in httpHeaders instead.
                              type: string
                            httpHeaders:
                              description: Custom headers to set in the request. HTTP allows repeated headers.
                              items:
                                description: HTTPHeader describes a custom header to be used in HTTP probes
                                properties:
                                  name:
                                    description: >-
                                      The header field name. This will be canonicalized upon output, so case-variant
                                      names will be understood as the same header.
                                    type: string
                                  value:
                                    description: The header field value
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              description: Path to access on the HTTP server.
                              type: string
                            port:
                              description: >-
                                Name or number of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: Scheme to use for connecting to the host. Defaults to HTTP.
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          description: "Number of seconds after the container has started before liveness probes are initiated. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                        periodSeconds:
                          description: >-
                            How often (in seconds) to perform the probe. Default to 10 seconds. Minimum
                            value is 1.
                          format: int32
                          type: integer
                        successThreshold:
                          description: >-
                            Minimum consecutive successes for the probe to be considered successful after
                            having failed. Defaults to 1. Must be 1 for liveness and startup. Minimum value is
                            1.
                          format: int32
                          type: integer
                        tcpSocket:
                          description: TCPSocket specifies a connection to a TCP port.
                          properties:
                            host:
                              description: "Optional: Host name to connect to, defaults to the pod IP."
                              type: string
                            port:
                              description: >-
                                Number or name of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          description: >-
                            Optional duration in seconds the pod needs to terminate gracefully upon probe
                            failure. The grace period is the duration in seconds after the processes running
                            in the pod are sent a termination signal and the time when the processes are
                            forcibly halted with a kill signal. Set this value longer than the expected cleanup
                            time for your process. If this value is nil, the pod's
                            terminationGracePeriodSeconds will be used. Otherwise, this value overrides the value provided by the pod
                            spec. Value must be non-negative integer. The value zero indicates stop immediately
                            via the kill signal (no opportunity to shut down). This is a beta field and
                            requires enabling ProbeTerminationGracePeriod feature gate. Minimum value is 1.
                            spec.terminationGracePeriodSeconds is used if unset.
                          format: int64
                          type: integer
                        timeoutSeconds:
                          description: "Number of seconds after which the probe times out. Defaults to 1 second. Minimum value is 1. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                      type: object
                    volumeMounts:
                      description: As in a pod, of `volumes`. One at /dev/shm takes the place of Lattice's.
                      items:
                        properties:
                          mountPath:
                            type: string
                          mountPropagation:
                            type: string
                          name:
                            type: string
                          readOnly:
                            type: boolean
                          recursiveReadOnly:
                            type: string
                          subPath:
                            type: string
                          subPathExpr:
                            type: string
                        required:
                        - mountPath
                        - name
                        type: object
                      maxItems: 64
                      type: array
                    workingDir:
                      nullable: true
                      type: string
                  required:
                  - image
                  type: object
                description: The containers of each worker, by name.
                maxProperties: 16
                minProperties: 1
                type: object
              gpu:
                description: "Absent: a CPU job, which starts without admission."
                nullable: true
                properties:
                  compute:
                    description: Percent of each GPU's compute.
                    format: uint32
                    maximum: 100.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  container:
                    description: The container that gets the GPUs. Needed when there are several.
                    maxLength: 63
                    nullable: true
                    type: string
                  count:
                    default: 1
                    description: GPUs, or parts of different GPUs, for each pod.
                    format: uint32
                    maximum: 128.0
                    minimum: 1.0
                    type: integer
                  isolation:
                    default: auto
                    description: How a part is kept apart from others. `auto` takes what the cluster offers.
                    enum:
                    - auto
                    - full
                    - hami
                    - mig
                    - mps
                    - dra
                    type: string
                  memory:
                    description: Memory on each GPU, such as 20Gi.
                    maxLength: 32
                    minimum: 0.0
                    nullable: true
                    pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  migProfile:
                    description: "A MIG profile such as 1g.10gb. Absent: chosen from `memory` or `share`."
                    nullable: true
                    pattern: ^[1-7]g\.[0-9]{1,3}gb([+.][a-z.]{1,10})?$
                    type: string
                  model:
                    description: >-
                      A model such as H100 or A100, or a value of the node label
                      nvidia.com/gpu.product.
                    maxLength: 63
                    minLength: 1
                    nullable: true
                    type: string
                  share:
                    description: A part of a GPU's memory and compute, such as "0.25", or a whole number of GPUs.
                    maxLength: 32
                    minimum: 0.0
                    nullable: true
                    pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  tolerations:
                    default: true
                    description: Whether pods tolerate the nvidia.com/gpu taint.
                    type: boolean
                type: object
              imagePullSecrets:
                items:
                  properties:
                    name:
                      type: string
                  required:
                  - name
                  type: object
                type: array
              initContainers:
                description: >-
                  Containers with a name, which run in this order before the others. They get no
                  GPU.
                items:
                  properties:
                    args:
                      items:
                        type: string
                      type: array
                    command:
                      items:
                        type: string
                      type: array
                    env:
                      items:
                        properties:
                          name:
                            maxLength: 253
                            minLength: 1
                            pattern: ^[ -<>-~]+$
                            type: string
                          value:
                            nullable: true
                            type: string
                          valueFrom:
                            nullable: true
                            properties:
                              configMapKeyRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                              fieldRef:
                                properties:
                                  apiVersion:
                                    type: string
                                  fieldPath:
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              fileKeyRef:
                                properties:
                                  key:
                                    type: string
                                  optional:
                                    type: boolean
                                  path:
                                    type: string
                                  volumeName:
                                    type: string
                                required:
                                - key
                                - path
                                - volumeName
                                type: object
                              resourceFieldRef:
                                properties:
                                  containerName:
                                    type: string
                                  divisor:
                                    nullable: true
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    type: string
                                required:
                                - resource
                                type: object
                              secretKeyRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                        x-kubernetes-validations:
                        - message: >-
                            NVIDIA_VISIBLE_DEVICES and CUDA_DISABLE_CONTROL cannot be set; ask for GPUs
                            under spec.gpu
                          rule: self.name != 'NVIDIA_VISIBLE_DEVICES' && self.name != 'CUDA_DISABLE_CONTROL'
                        - message: give value or valueFrom, not both
                          rule: "!(has(self.value) && has(self.valueFrom))"
                      maxItems: 256
                      type: array
                    envFrom:
                      items:
                        properties:
                          configMapRef:
                            properties:
                              name:
                                type: string
                              optional:
                                type: boolean
                            required:
                            - name
                            type: object
                          prefix:
                            type: string
                          secretRef:
                            properties:
                              name:
                                type: string
                              optional:
                                type: boolean
                            required:
                            - name
                            type: object
                        type: object
                      maxItems: 32
                      type: array
                    image:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    imagePullPolicy:
                      enum:
                      - Always
                      - IfNotPresent
                      - Never
                      - null
                      nullable: true
                      type: string
                    lifecycle:
                      nullable: true
                      properties:
                        postStart:
                          properties:
                            exec:
                              properties:
                                command:
                                  items:
                                    type: string
                                  type: array
                              type: object
                            httpGet:
                              properties:
                                host:
                                  type: string
                                httpHeaders:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      value:
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  type: array
                                path:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                                scheme:
                                  type: string
                              required:
                              - port
                              type: object
                            sleep:
                              properties:
                                seconds:
                                  format: int64
                                  type: integer
                              required:
                              - seconds
                              type: object
                            tcpSocket:
                              properties:
                                host:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                              required:
                              - port
                              type: object
                          type: object
                        preStop:
                          properties:
                            exec:
                              properties:
                                command:
                                  items:
                                    type: string
                                  type: array
                              type: object
                            httpGet:
                              properties:
                                host:
                                  type: string
                                httpHeaders:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      value:
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  type: array
                                path:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                                scheme:
                                  type: string
                              required:
                              - port
                              type: object
                            sleep:
                              properties:
                                seconds:
                                  format: int64
                                  type: integer
                              required:
                              - seconds
                              type: object
                            tcpSocket:
                              properties:
                                host:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                              required:
                              - port
                              type: object
                          type: object
                        stopSignal:
                          type: string
                      type: object
                    livenessProbe:
                      nullable: true
                      properties:
                        exec:
                          properties:
                            command:
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          format: int32
                          type: integer
                        grpc:
                          properties:
                            port:
                              format: int32
                              type: integer
                            service:
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          properties:
                            host:
                              type: string
                            httpHeaders:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                            scheme:
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          format: int32
                          type: integer
                        periodSeconds:
                          format: int32
                          type: integer
                        successThreshold:
                          format: int32
                          type: integer
                        tcpSocket:
                          properties:
                            host:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          format: int64
                          type: integer
                        timeoutSeconds:
                          format: int32
                          type: integer
                      type: object
                    name:
                      nullable: true
                      type: string
                    ports:
                      items:
                        properties:
                          containerPort:
                            format: uint16
                            maximum: 65535.0
                            minimum: 1.0
                            type: integer
                          name:
                            maxLength: 15
                            nullable: true
                            pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                            type: string
                          protocol:
                            default: TCP
                            enum:
                            - TCP
                            - UDP
                            type: string
                        required:
                        - containerPort
                        type: object
                      maxItems: 64
                      type: array
                    readinessProbe:
                      nullable: true
                      properties:
                        exec:
                          properties:
                            command:
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          format: int32
                          type: integer
                        grpc:
                          properties:
                            port:
                              format: int32
                              type: integer
                            service:
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          properties:
                            host:
                              type: string
                            httpHeaders:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                            scheme:
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          format: int32
                          type: integer
                        periodSeconds:
                          format: int32
                          type: integer
                        successThreshold:
                          format: int32
                          type: integer
                        tcpSocket:
                          properties:
                            host:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          format: int64
                          type: integer
                        timeoutSeconds:
                          format: int32
                          type: integer
                      type: object
                    resources:
                      nullable: true
                      properties:
                        claims:
                          items:
                            properties:
                              name:
                                type: string
                              request:
                                type: string
                            required:
                            - name
                            type: object
                          maxItems: 16
                          type: array
                        limits:
                          additionalProperties:
                            maxLength: 32
                            minimum: 0.0
                            pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          maxProperties: 32
                          type: object
                          x-kubernetes-validations:
                          - message: ask for GPUs under spec.gpu
                            rule: "!self.exists(name, name.startsWith('nvidia.com/gpu') || name.startsWith('nvidia.com/mig-') || name.startsWith('nvidia.com/vgpu') || name.startsWith('volcano.sh/vgpu-') || name.startsWith('volcano.sh/gpu-') || name.startsWith('deviceclass.resource.kubernetes.io/'))"
                        requests:
                          additionalProperties:
                            maxLength: 32
                            minimum: 0.0
                            pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          maxProperties: 32
                          type: object
                          x-kubernetes-validations:
                          - message: ask for GPUs under spec.gpu
                            rule: "!self.exists(name, name.startsWith('nvidia.com/gpu') || name.startsWith('nvidia.com/mig-') || name.startsWith('nvidia.com/vgpu') || name.startsWith('volcano.sh/vgpu-') || name.startsWith('volcano.sh/gpu-') || name.startsWith('deviceclass.resource.kubernetes.io/'))"
                      type: object
                    restartPolicy:
                      nullable: true
                      pattern: ^Always$
                      type: string
                    securityContext:
                      nullable: true
                      properties:
                        allowPrivilegeEscalation:
                          type: boolean
                        appArmorProfile:
                          properties:
                            localhostProfile:
                              type: string
                            type:
                              type: string
                          required:
                          - type
                          type: object
                        capabilities:
                          properties:
                            add:
                              items:
                                type: string
                              type: array
                            drop:
                              items:
                                type: string
                              type: array
                          type: object
                        privileged:
                          type: boolean
                        procMount:
                          type: string
                        readOnlyRootFilesystem:
                          type: boolean
                        runAsGroup:
                          format: int64
                          type: integer
                        runAsNonRoot:
                          type: boolean
                        runAsUser:
                          format: int64
                          type: integer
                        seLinuxOptions:
                          properties:
                            level:
                              type: string
                            role:
                              type: string
                            type:
                              type: string
                            user:
                              type: string
                          type: object
                        seccompProfile:
                          properties:
                            localhostProfile:
                              type: string
                            type:
                              type: string
                          required:
                          - type
                          type: object
                        windowsOptions:
                          properties:
                            gmsaCredentialSpec:
                              type: string
                            gmsaCredentialSpecName:
                              type: string
                            hostProcess:
                              type: boolean
                            runAsUserName:
                              type: string
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: a privileged container would see every GPU
                        rule: "!has(self.privileged) || !self.privileged"
                    startupProbe:
                      nullable: true
                      properties:
                        exec:
                          properties:
                            command:
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          format: int32
                          type: integer
                        grpc:
                          properties:
                            port:
                              format: int32
                              type: integer
                            service:
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          properties:
                            host:
                              type: string
                            httpHeaders:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                            scheme:
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          format: int32
                          type: integer
                        periodSeconds:
                          format: int32
                          type: integer
                        successThreshold:
                          format: int32
                          type: integer
                        tcpSocket:
                          properties:
                            host:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          format: int64
                          type: integer
                        timeoutSeconds:
                          format: int32
                          type: integer
                      type: object
                    volumeMounts:
                      items:
                        properties:
                          mountPath:
                            type: string
                          mountPropagation:
                            type: string
                          name:
                            type: string
                          readOnly:
                            type: boolean
                          recursiveReadOnly:
                            type: string
                          subPath:
                            type: string
                          subPathExpr:
                            type: string
                        required:
                        - mountPath
                        - name
                        type: object
                      maxItems: 64
                      type: array
                    workingDir:
                      nullable: true
                      type: string
                  required:
                  - image
                  type: object
                maxItems: 16
                type: array
              liveTelemetry:
                default: false
                description: Prefer the nodes whose GPUs are least busy.
                type: boolean
              mesh:
                description: "Whether traffic is encrypted by the mesh. Absent: where the cluster has one."
                nullable: true
                type: boolean
              models:
                description: Cached models, as ORG/NAME, that must be on a node before its GPUs are taken.
                items:
                  maxLength: 253
                  type: string
                maxItems: 32
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                description: Labels that its nodes must have.
                maxProperties: 32
                type: object
              owner:
                description: "The user who, besides project admins, may attach and detach storage. Absent: whoever may update it."
                maxLength: 512
                nullable: true
                type: string
              podAnnotations:
                additionalProperties:
                  type: string
                description: >-
                  Annotations for its pods. Those that bear on the network must be in the
                  LatticeCluster's network.allowedPodAnnotations.
                maxProperties: 64
                type: object
              podLabels:
                additionalProperties:
                  type: string
                description: Labels for its pods.
                maxProperties: 64
                type: object
              preemptible:
                default: false
                description: Whether it may be stopped and queued again to make room.
                type: boolean
              priority:
                default: 0
                description: Higher goes first, and may preempt lower.
                format: int32
                type: integer
              queueName:
                description: "The annotation lattice.dev/queue goes before it. Absent: the namespace, else the default queue."
                maxLength: 253
                nullable: true
                type: string
              resourceClaims:
                description: >-
                  Devices other than GPUs, of the classes in the LatticeCluster's
                  gpu.allowedDeviceClasses.
                items:
                  description: A device that each pod claims, such as a ComputeDomain's channel.
                  properties:
                    name:
                      type: string
                    resourceClaimTemplateName:
                      type: string
                  required:
                  - name
                  - resourceClaimTemplateName
                  type: object
                maxItems: 16
                type: array
              resources:
                additionalProperties:
                  description: >-
                    A call opens only when the caller declares it outbound and the callee declares
                    it inbound.
                  properties:
                    cidr:
                      description: "For `external`: an address range such as 10.1.0.0/16."
                      format: cidr
                      nullable: true
                      type: string
                    direction:
                      default: outbound
                      enum:
                      - outbound
                      - inbound
                      - both
                      type: string
                    host:
                      description: "For `external`: a host name, which may start with `*.`. Only Cilium can enforce one."
                      maxLength: 253
                      minLength: 1
                      nullable: true
                      pattern: ^(\*\.)?[-a-zA-Z0-9_.:]+$
                      type: string
                    name:
                      description: "The other workload's name. Absent: this entry's key."
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                    namespace:
                      description: "The other workload's namespace. Absent: this one's. For `external` with no host or cidr: the namespace of pods that Lattice does not manage."
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                    podLabels:
                      additionalProperties:
                        type: string
                      description: "For `external`: narrows the namespace to pods with these labels."
                      type: object
                    port:
                      description: "Narrows the call to one TCP port. Absent: 443 for a host or cidr, any for a namespace's pods, else the callee's ports."
                      format: uint16
                      maximum: 65535.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    type:
                      enum:
                      - service
                      - job
                      - external
                      type: string
                  required:
                  - type
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      an external dependency needs host or cidr, or namespace for pods that Lattice
                      does not manage; no other kind takes host or cidr
                    rule: "self.type == 'external' ? has(self.host) || has(self.cidr) || has(self.__namespace__) : !has(self.host) && !has(self.cidr)"
                  - message: >-
                      podLabels narrows an external dependency's namespace, and goes with neither
                      host nor cidr
                    rule: "!has(self.podLabels) || (self.type == 'external' && !has(self.host) && !has(self.cidr))"
                  - message: an external dependency is outbound
                    rule: self.type != 'external' || self.direction == 'outbound'
                description: >-
                  Dependencies. All other traffic, but for DNS and that between workers, is
                  denied.
                maxProperties: 128
                type: object
              serviceAccountName:
                description: "The user's own. Absent: one is made, with no rights."
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              storage:
                description: Volumes, which are never deleted with the job.
                nullable: true
                properties:
                  dataset:
                    description: Mounted read-only.
                    nullable: true
                    properties:
                      claimName:
                        description: An existing PersistentVolumeClaim.
                        nullable: true
                        type: string
                      mountPath:
                        pattern: ^/.
                        type: string
                      size:
                        description: The size of a new claim, named JOB-output or JOB-dataset.
                        maxLength: 32
                        minimum: 0.0
                        nullable: true
                        pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                      storageClass:
                        description: With several workers, it must offer ReadWriteMany.
                        nullable: true
                        type: string
                    required:
                    - mountPath
                    type: object
                    x-kubernetes-validations:
                    - message: give size for a new claim, or claimName for an existing one
                      rule: has(self.size) != has(self.claimName)
                  output:
                    description: "Written to: checkpoints and results."
                    nullable: true
                    properties:
                      claimName:
                        description: An existing PersistentVolumeClaim.
                        nullable: true
                        type: string
                      mountPath:
                        pattern: ^/.
                        type: string
                      size:
                        description: The size of a new claim, named JOB-output or JOB-dataset.
                        maxLength: 32
                        minimum: 0.0
                        nullable: true
                        pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                      storageClass:
                        description: With several workers, it must offer ReadWriteMany.
                        nullable: true
                        type: string
                    required:
                    - mountPath
                    type: object
                    x-kubernetes-validations:
                    - message: give size for a new claim, or claimName for an existing one
                      rule: has(self.size) != has(self.claimName)
                type: object
              suspend:
                description: >-
                  Stops it and keeps it from starting. It keeps its place in the queue, and
                  spends no retry.
                type: boolean
              terminationGracePeriodSeconds:
                description: "Time that workers get to stop, as for a last checkpoint. Absent: 30."
                format: uint32
                maximum: 3600.0
                minimum: 0.0
                nullable: true
                type: integer
              timeout:
                description: >-
                  The longest that it may run, over all attempts, such as 6h30m. Waiting does not
                  count.
                maxLength: 64
                nullable: true
                pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$
                type: string
                x-kubernetes-validations:
                - message: a duration must be above zero
                  rule: self.matches('[1-9]')
              tolerations:
                description: Taints that it tolerates, besides the GPU taint.
                items:
                  description: >-
                    The pod this Toleration is attached to tolerates any taint that matches the
                    triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: >-
                        Effect indicates the taint effect to match. Empty means match all taint
                        effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: >-
                        Key is the taint key that the toleration applies to. Empty means match all
                        taint keys. If the key is empty, operator must be Exists; this combination means to
                        match all values and all keys.
                      type: string
                    operator:
                      description: >-
                        Operator represents a key's relationship to the value. Valid operators are
                        Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                        that a pod can tolerate all taints of a particular category.
                      type: string
                    tolerationSeconds:
                      description: >-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                        default, it is not set, which means tolerate the taint forever (do not evict). Zero
                        and negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: >-
                        Value is the taint value the toleration matches to. If the operator is Exists,
                        the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                maxItems: 32
                type: array
              topology:
                description: How close together its workers must be.
                nullable: true
                properties:
                  required:
                    description: >-
                      A node label, such as that of racks. The job waits until nodes with one value
                      of it have room for all its workers.
                    maxLength: 317
                    minLength: 1
                    nullable: true
                    type: string
                type: object
              ttlSecondsAfterFinished:
                description: It is deleted so long after it has ended. Its volumes stay.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              volumes:
                description: As in a pod, but never a hostPath.
                items:
                  properties:
                    configMap:
                      nullable: true
                      properties:
                        defaultMode:
                          format: int32
                          type: integer
                        items:
                          items:
                            properties:
                              key:
                                type: string
                              mode:
                                format: int32
                                type: integer
                              path:
                                type: string
                            required:
                            - key
                            - path
                            type: object
                          type: array
                        name:
                          type: string
                        optional:
                          type: boolean
                      required:
                      - name
                      type: object
                    csi:
                      nullable: true
                      properties:
                        driver:
                          type: string
                        fsType:
                          type: string
                        nodePublishSecretRef:
                          properties:
                            name:
                              type: string
                          required:
                          - name
                          type: object
                        readOnly:
                          type: boolean
                        volumeAttributes:
                          additionalProperties:
                            type: string
                          type: object
                      required:
                      - driver
                      type: object
                    downwardAPI:
                      nullable: true
                      properties:
                        defaultMode:
                          format: int32
                          type: integer
                        items:
                          items:
                            properties:
                              fieldRef:
                                properties:
                                  apiVersion:
                                    type: string
                                  fieldPath:
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              mode:
                                format: int32
                                type: integer
                              path:
                                type: string
                              resourceFieldRef:
                                properties:
                                  containerName:
                                    type: string
                                  divisor:
                                    nullable: true
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    type: string
                                required:
                                - resource
                                type: object
                            required:
                            - path
                            type: object
                          type: array
                      type: object
                    emptyDir:
                      nullable: true
                      properties:
                        medium:
                          type: string
                        sizeLimit:
                          nullable: true
                          x-kubernetes-int-or-string: true
                      type: object
                    ephemeral:
                      nullable: true
                      properties:
                        volumeClaimTemplate:
                          properties:
                            metadata:
                              properties:
                                annotations:
                                  additionalProperties:
                                    type: string
                                  type: object
                                creationTimestamp:
                                  format: date-time
                                  type: string
                                deletionGracePeriodSeconds:
                                  format: int64
                                  type: integer
                                deletionTimestamp:
                                  format: date-time
                                  type: string
                                finalizers:
                                  items:
                                    type: string
                                  type: array
                                generateName:
                                  type: string
                                generation:
                                  format: int64
                                  type: integer
                                labels:
                                  additionalProperties:
                                    type: string
                                  type: object
                                managedFields:
                                  items:
                                    properties:
                                      apiVersion:
                                        type: string
                                      fieldsType:
                                        type: string
                                      fieldsV1:
                                        type: object
                                      manager:
                                        type: string
                                      operation:
                                        type: string
                                      subresource:
                                        type: string
                                      time:
                                        format: date-time
                                        type: string
                                    type: object
                                  type: array
                                name:
                                  type: string
                                namespace:
                                  type: string
                                ownerReferences:
                                  items:
                                    properties:
                                      apiVersion:
                                        type: string
                                      blockOwnerDeletion:
                                        type: boolean
                                      controller:
                                        type: boolean
                                      kind:
                                        type: string
                                      name:
                                        type: string
                                      uid:
                                        type: string
                                    required:
                                    - apiVersion
                                    - kind
                                    - name
                                    - uid
                                    type: object
                                  type: array
                                resourceVersion:
                                  type: string
                                selfLink:
                                  type: string
                                uid:
                                  type: string
                              type: object
                            spec:
                              properties:
                                accessModes:
                                  items:
                                    type: string
                                  type: array
                                dataSource:
                                  properties:
                                    apiGroup:
                                      type: string
                                    kind:
                                      type: string
                                    name:
                                      type: string
                                  required:
                                  - kind
                                  - name
                                  type: object
                                dataSourceRef:
                                  properties:
                                    apiGroup:
                                      type: string
                                    kind:
                                      type: string
                                    name:
                                      type: string
                                    namespace:
                                      type: string
                                  required:
                                  - kind
                                  - name
                                  type: object
                                resources:
                                  properties:
                                    limits:
                                      additionalProperties:
                                        x-kubernetes-int-or-string: true
                                      type: object
                                    requests:
                                      additionalProperties:
                                        x-kubernetes-int-or-string: true
                                      type: object
                                  type: object
                                selector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                storageClassName:
                                  type: string
                                volumeAttributesClassName:
                                  type: string
                                volumeMode:
                                  type: string
                                volumeName:
                                  type: string
                              type: object
                          required:
                          - spec
                          type: object
                      type: object
                    hostPath:
                      nullable: true
                      properties:
                        path:
                          type: string
                        type:
                          type: string
                      required:
                      - path
                      type: object
                    image:
                      nullable: true
                      properties:
                        pullPolicy:
                          type: string
                        reference:
                          type: string
                      type: object
                    name:
                      type: string
                    nfs:
                      nullable: true
                      properties:
                        path:
                          type: string
                        readOnly:
                          type: boolean
                        server:
                          type: string
                      required:
                      - path
                      - server
                      type: object
                    persistentVolumeClaim:
                      nullable: true
                      properties:
                        claimName:
                          type: string
                        readOnly:
                          type: boolean
                      required:
                      - claimName
                      type: object
                    projected:
                      nullable: true
                      properties:
                        defaultMode:
                          format: int32
                          type: integer
                        sources:
                          items:
                            properties:
                              clusterTrustBundle:
                                properties:
                                  labelSelector:
                                    properties:
                                      matchExpressions:
                                        items:
                                          properties:
                                            key:
                                              type: string
                                            operator:
                                              type: string
                                            values:
                                              items:
                                                type: string
                                              type: array
                                          required:
                                          - key
                                          - operator
                                          type: object
                                        type: array
                                      matchLabels:
                                        additionalProperties:
                                          type: string
                                        type: object
                                    type: object
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                  path:
                                    type: string
                                  signerName:
                                    type: string
                                required:
                                - path
                                type: object
                              configMap:
                                properties:
                                  items:
                                    items:
                                      properties:
                                        key:
                                          type: string
                                        mode:
                                          format: int32
                                          type: integer
                                        path:
                                          type: string
                                      required:
                                      - key
                                      - path
                                      type: object
                                    type: array
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - name
                                type: object
                              downwardAPI:
                                properties:
                                  items:
                                    items:
                                      properties:
                                        fieldRef:
                                          properties:
                                            apiVersion:
                                              type: string
                                            fieldPath:
                                              type: string
                                          required:
                                          - fieldPath
                                          type: object
                                        mode:
                                          format: int32
                                          type: integer
                                        path:
                                          type: string
                                        resourceFieldRef:
                                          properties:
                                            containerName:
                                              type: string
                                            divisor:
                                              nullable: true
                                              x-kubernetes-int-or-string: true
                                            resource:
                                              type: string
                                          required:
                                          - resource
                                          type: object
                                      required:
                                      - path
                                      type: object
                                    type: array
                                type: object
                              podCertificate:
                                properties:
                                  certificateChainPath:
                                    type: string
                                  credentialBundlePath:
                                    type: string
                                  keyPath:
                                    type: string
                                  keyType:
                                    type: string
                                  maxExpirationSeconds:
                                    format: int32
                                    type: integer
                                  signerName:
                                    type: string
                                required:
                                - keyType
                                - signerName
                                type: object
                              secret:
                                properties:
                                  items:
                                    items:
                                      properties:
                                        key:
                                          type: string
                                        mode:
                                          format: int32
                                          type: integer
                                        path:
                                          type: string
                                      required:
                                      - key
                                      - path
                                      type: object
                                    type: array
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - name
                                type: object
                              serviceAccountToken:
                                properties:
                                  audience:
                                    type: string
                                  expirationSeconds:
                                    format: int64
                                    type: integer
                                  path:
                                    type: string
                                required:
                                - path
                                type: object
                            type: object
                          type: array
                      type: object
                    secret:
                      nullable: true
                      properties:
                        defaultMode:
                          format: int32
                          type: integer
                        items:
                          items:
                            properties:
                              key:
                                type: string
                              mode:
                                format: int32
                                type: integer
                              path:
                                type: string
                            required:
                            - key
                            - path
                            type: object
                          type: array
                        optional:
                          type: boolean
                        secretName:
                          type: string
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: a hostPath would give the pod its node; use a PersistentVolumeClaim
                    rule: "!has(self.hostPath)"
                maxItems: 64
                type: array
              workers:
                default: 1
                description: Pods that run together.
                format: uint32
                maximum: 10000.0
                minimum: 1.0
                type: integer
            required:
            - containers
            type: object
            x-kubernetes-validations:
            - fieldPath: .completions
              message: completions cannot be above workers
              rule: "!has(self.completions) || self.completions <= self.workers"
            - fieldPath: .containers
              message: a container's name is at most 63 lower-case letters, digits and dashes
              rule: self.containers.all(name, name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$'))
            - fieldPath: .gpu.container
              message: name the container that gets the GPUs
              rule: "!has(self.gpu) || (has(self.gpu.container) ? self.gpu.container in self.containers : size(self.containers) == 1)"
            - fieldPath: .owner
              message: the owner cannot change
              rule: "(has(self.owner) ? has(oldSelf.owner) && self.owner == oldSelf.owner : !has(oldSelf.owner))"
          status:
            nullable: true
            properties:
              active:
                default: 0
                description: Workers of the latest attempt.
                format: uint32
                minimum: 0.0
                type: integer
              admission:
                description: The attempt that holds capacity. It is stored before any pod exists.
                nullable: true
                properties:
                  backfill:
                    description: >-
                      Set if it runs on room that is reserved for another job. It is stopped if it
                      could outlast that job's wait.
                    nullable: true
                    properties:
                      reservedFor:
                        description: The UID of that job.
                        type: string
                      until:
                        description: When that job was to start. Absent if that was not known.
                        format: date-time
                        nullable: true
                        type: string
                    required:
                    - reservedFor
                    type: object
                  child:
                    description: The UID of this attempt's Job.
                    nullable: true
                    type: string
                  ending:
                    description: Set while the attempt's pods are being stopped.
                    nullable: true
                    properties:
                      generation:
                        description: Of the spec, when the attempt ended. An edit since then ends the pause.
                        format: int64
                        nullable: true
                        type: integer
                      heldFor:
                        description: "For a preemption: the UID and attempt of the job that the freed GPUs are held for."
                        nullable: true
                        type: string
                      message:
                        type: string
                      notBefore:
                        description: It is not admitted again before this.
                        format: date-time
                        nullable: true
                        type: string
                      reason:
                        type: string
                      time:
                        description: >-
                          Time is a wrapper around time.Time which supports correct marshaling to YAML
                          and JSON.  Wrappers are provided for many of the factory methods that the time
                          package offers.
                        format: date-time
                        type: string
                    required:
                    - message
                    - reason
                    - time
                    type: object
                  failingSince:
                    description: >-
                      When a worker failed, while it is not yet known whether another's node is to
                      blame.
                    format: date-time
                    nullable: true
                    type: string
                  milliGPU:
                    default: 0
                    description: What it counts for in its queue.
                    format: int64
                    type: integer
                  nodes:
                    additionalProperties:
                      format: uint32
                      minimum: 0.0
                      type: integer
                    description: Workers planned for each node. Empty when the scheduler chooses.
                    type: object
                  runningSince:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON.  Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    nullable: true
                    type: string
                  time:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON.  Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    type: string
                required:
                - time
                type: object
              attempts:
                default: 0
                description: Times that it has been admitted.
                format: uint32
                minimum: 0.0
                type: integer
              avoidedNodes:
                description: Nodes on which it has failed. They are used only when no others fit.
                items:
                  type: string
                type: array
              backends:
                description: What it started with, and keeps.
                nullable: true
                properties:
                  cardMemoryMiB:
                    description: The smallest shared card.
                    format: int64
                    nullable: true
                    type: integer
                  mesh:
                    default: auto
                    enum:
                    - auto
                    - istio
                    - none
                    type: string
                  migProfiles:
                    description: The MIG profiles that nodes offer.
                    items:
                      type: string
                    type: array
                  modelCommits:
                    additionalProperties:
                      description: What a workload's Hugging Face cache calls a version.
                      properties:
                        commit:
                          type: string
                        revision:
                          type: string
                      required:
                      - commit
                      - revision
                      type: object
                    description: By version. Pods can load a model by name if it has one.
                    type: object
                  models:
                    additionalProperties:
                      type: string
                    description: The version of each model, by ORG/NAME. A version starts with its commit.
                    type: object
                  mounts:
                    default: auto
                    enum:
                    - auto
                    - csi
                    - hostPath
                    type: string
                  mpsReplicas:
                    description: The fewest MPS replicas that a GPU is split into.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  networkPolicy:
                    default: auto
                    enum:
                    - auto
                    - cilium
                    - kubernetes
                    type: string
                  scheduler:
                    default: auto
                    enum:
                    - auto
                    - volcano
                    - kubernetes
                    type: string
                type: object
              completionTime:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON.  Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                nullable: true
                type: string
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              estimatedStart:
                description: >-
                  When a waiting job should start, if all work runs to its timeout. Absent if
                  that is not known.
                format: date-time
                nullable: true
                type: string
              failed:
                default: 0
                format: uint32
                minimum: 0.0
                type: integer
              falseStarts:
                description: >-
                  Attempts in a row that ended before they could work. Each doubles the pause
                  before the next.
                format: uint32
                minimum: 0.0
                type: integer
              lastEnding:
                description: How the attempt before ended.
                nullable: true
                properties:
                  generation:
                    description: Of the spec, when the attempt ended. An edit since then ends the pause.
                    format: int64
                    nullable: true
                    type: integer
                  heldFor:
                    description: "For a preemption: the UID and attempt of the job that the freed GPUs are held for."
                    nullable: true
                    type: string
                  message:
                    type: string
                  notBefore:
                    description: It is not admitted again before this.
                    format: date-time
                    nullable: true
                    type: string
                  reason:
                    type: string
                  time:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON.  Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    type: string
                required:
                - message
                - reason
                - time
                type: object
              message:
                description: Why it is in this phase, and what would change that.
                type: string
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              phase:
                default: Pending
                enum:
                - Pending
                - Queued
                - Running
                - Preempted
                - Succeeded
                - Failed
                type: string
              queue:
                description: Fixed at the first admission.
                nullable: true
                type: string
              reason:
                description: One word for the message.
                type: string
              retries:
                default: 0
                description: How much of backoffLimit is spent.
                format: uint32
                minimum: 0.0
                type: integer
              runSeconds:
                default: 0
                description: How long earlier attempts ran.
                format: uint64
                minimum: 0.0
                type: integer
              startTime:
                description: When a worker first ran.
                format: date-time
                nullable: true
                type: string
              succeeded:
                default: 0
                format: uint32
                minimum: 0.0
                type: integer
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        title: LatticeJob
        type: object
        x-kubernetes-validations:
        - message: "metadata.name must be a Service's name: at most 63 lower-case letters, digits and dashes, starting with a letter"
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')
        - message: "metadata.name is too long: NAME-worker-INDEX must fit in 63 characters"
          rule: >-
            size(self.metadata.name) + size('-worker-') + size(string(self.spec.workers -
            1)) <= 63
        - message: "these cannot change after the job has started: containers, gpu, workers, completions, storage, mesh, queueName, models, nodeSelector, tolerations, serviceAccountName, podLabels, podAnnotations, volumes, initContainers, affinity, resourceClaims; all but queueName can again while it waits and holds no GPUs"
          rule: "self.spec == oldSelf.spec || !has(oldSelf.status) || !has(oldSelf.status.attempts) || oldSelf.status.attempts == 0 || (!has(oldSelf.status.completionTime) && (!has(oldSelf.status.admission) || (!has(oldSelf.spec.gpu) && !has(self.spec.gpu) && !has(oldSelf.status.admission.runningSince))) && (has(self.spec.queueName) ? has(oldSelf.spec.queueName) && self.spec.queueName == oldSelf.spec.queueName : !has(oldSelf.spec.queueName))) || ((has(self.spec.containers) ? has(oldSelf.spec.containers) && self.spec.containers == oldSelf.spec.containers : !has(oldSelf.spec.containers)) && (has(self.spec.gpu) ? has(oldSelf.spec.gpu) && self.spec.gpu == oldSelf.spec.gpu : !has(oldSelf.spec.gpu)) && (has(self.spec.workers) ? has(oldSelf.spec.workers) && self.spec.workers == oldSelf.spec.workers : !has(oldSelf.spec.workers)) && (has(self.spec.completions) ? has(oldSelf.spec.completions) && self.spec.completions == oldSelf.spec.completions : !has(oldSelf.spec.completions)) && (has(self.spec.storage) ? has(oldSelf.spec.storage) && self.spec.storage == oldSelf.spec.storage : !has(oldSelf.spec.storage)) && (has(self.spec.mesh) ? has(oldSelf.spec.mesh) && self.spec.mesh == oldSelf.spec.mesh : !has(oldSelf.spec.mesh)) && (has(self.spec.queueName) ? has(oldSelf.spec.queueName) && self.spec.queueName == oldSelf.spec.queueName : !has(oldSelf.spec.queueName)) && (has(self.spec.models) ? has(oldSelf.spec.models) && self.spec.models == oldSelf.spec.models : !has(oldSelf.spec.models)) && (has(self.spec.nodeSelector) ? has(oldSelf.spec.nodeSelector) && self.spec.nodeSelector == oldSelf.spec.nodeSelector : !has(oldSelf.spec.nodeSelector)) && (has(self.spec.tolerations) ? has(oldSelf.spec.tolerations) && self.spec.tolerations == oldSelf.spec.tolerations : !has(oldSelf.spec.tolerations)) && (has(self.spec.serviceAccountName) ? has(oldSelf.spec.serviceAccountName) && self.spec.serviceAccountName == oldSelf.spec.serviceAccountName : !has(oldSelf.spec.serviceAccountName)) && (has(self.spec.podLabels) ? has(oldSelf.spec.podLabels) && self.spec.podLabels == oldSelf.spec.podLabels : !has(oldSelf.spec.podLabels)) && (has(self.spec.podAnnotations) ? has(oldSelf.spec.podAnnotations) && self.spec.podAnnotations == oldSelf.spec.podAnnotations : !has(oldSelf.spec.podAnnotations)) && (has(self.spec.volumes) ? has(oldSelf.spec.volumes) && self.spec.volumes == oldSelf.spec.volumes : !has(oldSelf.spec.volumes)) && (has(self.spec.initContainers) ? has(oldSelf.spec.initContainers) && self.spec.initContainers == oldSelf.spec.initContainers : !has(oldSelf.spec.initContainers)) && (has(self.spec.affinity) ? has(oldSelf.spec.affinity) && self.spec.affinity == oldSelf.spec.affinity : !has(oldSelf.spec.affinity)) && (has(self.spec.resourceClaims) ? has(oldSelf.spec.resourceClaims) && self.spec.resourceClaims == oldSelf.spec.resourceClaims : !has(oldSelf.spec.resourceClaims)))"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: latticeservices.lattice.dev
spec:
  group: lattice.dev
  names:
    categories:
    - lattice
    kind: LatticeService
    plural: latticeservices
    shortNames:
    - lsvc
    singular: latticeservice
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.address
      name: Address
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A model server, or anything else that keeps running, on compliant nodes.
        properties:
          spec:
            description: A model server, or anything else that keeps running, on compliant nodes.
            properties:
              affinity:
                description: >-
                  As in a pod. The one pod affinity that a GPU job may require is that no two of
                  its workers share a node.
                nullable: true
                properties:
                  nodeAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            preference:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - preference
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        properties:
                          nodeSelectorTerms:
                            items:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchFields:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                              type: object
                            type: array
                        required:
                        - nodeSelectorTerms
                        type: object
                    type: object
                  podAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            namespaces:
                              items:
                                type: string
                              type: array
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                  podAntiAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                            namespaceSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                            namespaces:
                              items:
                                type: string
                              type: array
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                    type: object
                type: object
              allowFrom:
                description: Callers that Lattice does not manage.
                items:
                  description: A caller that Lattice does not manage, such as an ingress gateway or Prometheus.
                  properties:
                    cidr:
                      format: cidr
                      nullable: true
                      type: string
                    hostNetwork:
                      description: Anything on a node's own network. It needs Cilium, where no cidr matches a node.
                      type: boolean
                    namespace:
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                    podLabels:
                      additionalProperties:
                        type: string
                      description: Narrows the namespace to pods with these labels.
                      type: object
                    serviceAccount:
                      description: In the mesh, narrows the namespace to this identity.
                      nullable: true
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: give either namespace or cidr, or hostNetwork alone
                    rule: "has(self.hostNetwork) && self.hostNetwork ? !has(self.__namespace__) && !has(self.cidr) : has(self.__namespace__) != has(self.cidr)"
                maxItems: 64
                type: array
              attachments:
                description: Project storage that it has from its start. A pod's own disk is scratch.
                items:
                  description: Storage that a job or a service has from its start.
                  properties:
                    readOnly:
                      default: false
                      type: boolean
                    storage:
                      description: A ProjectStorage of this namespace. It appears at /mnt/gpuaas/STORAGE.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                  required:
                  - storage
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - storage
                x-kubernetes-list-type: map
              automountServiceAccountToken:
                description: Gives replicas the token of their ServiceAccount.
                type: boolean
              containers:
                additionalProperties:
                  properties:
                    args:
                      items:
                        type: string
                      type: array
                    command:
                      description: >-
                        Replaces the image's entry point. It runs without a shell; $(NAME) expands a
                        variable.
                      items:
                        type: string
                      type: array
                    env:
                      description: Environment variables, as in a pod.
                      items:
                        properties:
                          name:
                            maxLength: 253
                            minLength: 1
                            pattern: ^[ -<>-~]+$
                            type: string
                          value:
                            nullable: true
                            type: string
                          valueFrom:
                            description: EnvVarSource represents a source for the value of an EnvVar.
                            nullable: true
                            properties:
                              configMapKeyRef:
                                description: Selects a key of a ConfigMap.
                                properties:
                                  key:
                                    description: The key to select.
                                    type: string
                                  name:
                                    description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                    type: string
                                  optional:
                                    description: Specify whether the ConfigMap or its key must be defined
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                              fieldRef:
                                description: "Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels['<KEY>']`, `metadata.annotations['<KEY>']`, spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs."
                                properties:
                                  apiVersion:
                                    description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                                    type: string
                                  fieldPath:
                                    description: Path of the field to select in the specified API version.
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              fileKeyRef:
                                description: >-
                                  FileKeyRef selects a key of the env file. Requires the EnvFiles feature gate to
                                  be enabled.
                                properties:
                                  key:
                                    description: >-
                                      The key within the env file. An invalid key will prevent the pod from starting.
                                      The keys defined within a source may consist of any printable ASCII characters
                                      except '='. During Alpha stage of the EnvFiles feature gate, the key size is
                                      limited to 128 characters.
                                    type: string
                                  optional:
                                    description: |-
                                      Specify whether the file or its key must be defined. If the file or key does not exist, then the env var is not published. If optional is set to true and the specified key does not exist, the environment variable will not be set in the Pod's containers.

                                      If optional is set to false and the specified key does not exist, an error will be returned during Pod creation.
                                    type: boolean
                                  path:
                                    description: >-
                                      The path within the volume from which to select the file. Must be relative and
                                      may not contain the '..' path or start with '..'.
                                    type: string
                                  volumeName:
                                    description: The name of the volume mount containing the env file.
                                    type: string
                                required:
                                - key
                                - path
                                - volumeName
                                type: object
                              resourceFieldRef:
                                description: "Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported."
                                properties:
                                  containerName:
                                    description: "Container name: required for volumes, optional for env vars"
                                    type: string
                                  divisor:
                                    description: Specifies the output format of the exposed resources, defaults to "1"
                                    nullable: true
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    description: "Required: resource to select"
                                    type: string
                                required:
                                - resource
                                type: object
                              secretKeyRef:
                                description: Selects a key of a secret in the pod's namespace
                                properties:
                                  key:
                                    description: The key of the secret to select from.  Must be a valid secret key.
                                    type: string
                                  name:
                                    description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                    type: string
                                  optional:
                                    description: Specify whether the Secret or its key must be defined
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                        x-kubernetes-validations:
                        - message: >-
                            NVIDIA_VISIBLE_DEVICES and CUDA_DISABLE_CONTROL cannot be set; ask for GPUs
                            under spec.gpu
                          rule: self.name != 'NVIDIA_VISIBLE_DEVICES' && self.name != 'CUDA_DISABLE_CONTROL'
                        - message: give value or valueFrom, not both
                          rule: "!(has(self.value) && has(self.valueFrom))"
                      maxItems: 256
                      type: array
                    envFrom:
                      description: As in a pod.
                      items:
                        properties:
                          configMapRef:
                            properties:
                              name:
                                type: string
                              optional:
                                type: boolean
                            required:
                            - name
                            type: object
                          prefix:
                            type: string
                          secretRef:
                            properties:
                              name:
                                type: string
                              optional:
                                type: boolean
                            required:
                            - name
                            type: object
                        type: object
                      maxItems: 32
                      type: array
                    image:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    imagePullPolicy:
                      enum:
                      - Always
                      - IfNotPresent
                      - Never
                      - null
                      nullable: true
                      type: string
                    lifecycle:
                      description: As in a pod.
                      nullable: true
                      properties:
                        postStart:
                          properties:
                            exec:
                              properties:
                                command:
                                  items:
                                    type: string
                                  type: array
                              type: object
                            httpGet:
                              properties:
                                host:
                                  type: string
                                httpHeaders:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      value:
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  type: array
                                path:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                                scheme:
                                  type: string
                              required:
                              - port
                              type: object
                            sleep:
                              properties:
                                seconds:
                                  format: int64
                                  type: integer
                              required:
                              - seconds
                              type: object
                            tcpSocket:
                              properties:
                                host:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                              required:
                              - port
                              type: object
                          type: object
                        preStop:
                          properties:
                            exec:
                              properties:
                                command:
                                  items:
                                    type: string
                                  type: array
                              type: object
                            httpGet:
                              properties:
                                host:
                                  type: string
                                httpHeaders:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      value:
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  type: array
                                path:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                                scheme:
                                  type: string
                              required:
                              - port
                              type: object
                            sleep:
                              properties:
                                seconds:
                                  format: int64
                                  type: integer
                              required:
                              - seconds
                              type: object
                            tcpSocket:
                              properties:
                                host:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                              required:
                              - port
                              type: object
                          type: object
                        stopSignal:
                          type: string
                      type: object
                    livenessProbe:
                      description: >-
                        Probe describes a health check to be performed against a container to determine
                        whether it is alive or ready to receive traffic.
                      nullable: true
                      properties:
                        exec:
                          description: Exec specifies a command to execute in the container.
                          properties:
                            command:
                              description: >-
                                Command is the command line to execute inside the container, the working
                                directory for the command  is root ('/') in the container's filesystem. The command is
                                simply exec'd, it is not run inside a shell, so traditional shell instructions
                                ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                                shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          description: >-
                            Minimum consecutive failures for the probe to be considered failed after having
                            succeeded. Defaults to 3. Minimum value is 1.
                          format: int32
                          type: integer
                        grpc:
                          description: GRPC specifies a GRPC HealthCheckRequest.
                          properties:
                            port:
                              description: Port number of the gRPC service. Number must be in the range 1 to 65535.
                              format: int32
                              type: integer
                            service:
                              description: |-
                                Service is the name of the service to place in the gRPC HealthCheckRequest (see https://github.com/grpc/grpc/blob/master/doc/health-checking.md).

                                If this is not specified, the default behavior is defined by gRPC.
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          description: HTTPGet specifies an HTTP GET request to perform.
                          properties:
                            host:
                              description: >-
                                Host name to connect to, defaults to the pod IP. You probably want to set
                                "Host" in httpHeaders instead.
                              type: string
                            httpHeaders:
                              description: Custom headers to set in the request. HTTP allows repeated headers.
                              items:
                                description: HTTPHeader describes a custom header to be used in HTTP probes
                                properties:
                                  name:
                                    description: >-
                                      The header field name. This will be canonicalized upon output, so case-variant
                                      names will be understood as the same header.
                                    type: string
                                  value:
                                    description: The header field value
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              description: Path to access on the HTTP server.
                              type: string
                            port:
                              description: >-
                                Name or number of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: Scheme to use for connecting to the host. Defaults to HTTP.
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          description: "Number of seconds after the container has started before liveness probes are initiated. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                        periodSeconds:
                          description: >-
                            How often (in seconds) to perform the probe. Default to 10 seconds. Minimum
                            value is 1.
                          format: int32
                          type: integer
                        successThreshold:
                          description: >-
                            Minimum consecutive successes for the probe to be considered successful after
                            having failed. Defaults to 1. Must be 1 for liveness and startup. Minimum value is
                            1.
                          format: int32
                          type: integer
                        tcpSocket:
                          description: TCPSocket specifies a connection to a TCP port.
                          properties:
                            host:
                              description: "Optional: Host name to connect to, defaults to the pod IP."
                              type: string
                            port:
                              description: >-
                                Number or name of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          description: >-
                            Optional duration in seconds the pod needs to terminate gracefully upon probe
                            failure. The grace period is the duration in seconds after the processes running
                            in the pod are sent a termination signal and the time when the processes are
                            forcibly halted with a kill signal. Set this value longer than the expected cleanup
                            time for your process. If this value is nil, the pod's
                            terminationGracePeriodSeconds will be used. Otherwise, this value overrides the value provided by the pod
                            spec. Value must be non-negative integer. The value zero indicates stop immediately
                            via the kill signal (no opportunity to shut down). This is a beta field and
                            requires enabling ProbeTerminationGracePeriod feature gate. Minimum value is 1.
                            spec.terminationGracePeriodSeconds is used if unset.
                          format: int64
                          type: integer
                        timeoutSeconds:
                          description: "Number of seconds after which the probe times out. Defaults to 1 second. Minimum value is 1. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                      type: object
                    name:
                      description: For an init container.
                      nullable: true
                      type: string
                    ports:
                      items:
                        properties:
                          containerPort:
                            format: uint16
                            maximum: 65535.0
                            minimum: 1.0
                            type: integer
                          name:
                            maxLength: 15
                            nullable: true
                            pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                            type: string
                          protocol:
                            default: TCP
                            enum:
                            - TCP
                            - UDP
                            type: string
                        required:
                        - containerPort
                        type: object
                      maxItems: 64
                      type: array
                    readinessProbe:
                      description: >-
                        Probe describes a health check to be performed against a container to determine
                        whether it is alive or ready to receive traffic.
                      nullable: true
                      properties:
                        exec:
                          description: Exec specifies a command to execute in the container.
                          properties:
                            command:
                              description: >-
                                Command is the command line to execute inside the container, the working
                                directory for the command  is root ('/') in the container's filesystem. The command is
                                simply exec'd, it is not run inside a shell, so traditional shell instructions
                                ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                                shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          description: >-
                            Minimum consecutive failures for the probe to be considered failed after having
                            succeeded. Defaults to 3. Minimum value is 1.
                          format: int32
                          type: integer
                        grpc:
                          description: GRPC specifies a GRPC HealthCheckRequest.
                          properties:
                            port:
                              description: Port number of the gRPC service. Number must be in the range 1 to 65535.
                              format: int32
                              type: integer
                            service:
                              description: |-
                                Service is the name of the service to place in the gRPC HealthCheckRequest (see https://github.com/grpc/grpc/blob/master/doc/health-checking.md).

                                If this is not specified, the default behavior is defined by gRPC.
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          description: HTTPGet specifies an HTTP GET request to perform.
                          properties:
                            host:
                              description: >-
                                Host name to connect to, defaults to the pod IP. You probably want to set
                                "Host" in httpHeaders instead.
                              type: string
                            httpHeaders:
                              description: Custom headers to set in the request. HTTP allows repeated headers.
                              items:
                                description: HTTPHeader describes a custom header to be used in HTTP probes
                                properties:
                                  name:
                                    description: >-
                                      The header field name. This will be canonicalized upon output, so case-variant
                                      names will be understood as the same header.
                                    type: string
                                  value:
                                    description: The header field value
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              description: Path to access on the HTTP server.
                              type: string
                            port:
                              description: >-
                                Name or number of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: Scheme to use for connecting to the host. Defaults to HTTP.
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          description: "Number of seconds after the container has started before liveness probes are initiated. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                        periodSeconds:
                          description: >-
                            How often (in seconds) to perform the probe. Default to 10 seconds. Minimum
                            value is 1.
                          format: int32
                          type: integer
                        successThreshold:
                          description: >-
                            Minimum consecutive successes for the probe to be considered successful after
                            having failed. Defaults to 1. Must be 1 for liveness and startup. Minimum value is
                            1.
                          format: int32
                          type: integer
                        tcpSocket:
                          description: TCPSocket specifies a connection to a TCP port.
                          properties:
                            host:
                              description: "Optional: Host name to connect to, defaults to the pod IP."
                              type: string
                            port:
                              description: >-
                                Number or name of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          description: >-
                            Optional duration in seconds the pod needs to terminate gracefully upon probe
                            failure. The grace period is the duration in seconds after the processes running
                            in the pod are sent a termination signal and the time when the processes are
                            forcibly halted with a kill signal. Set this value longer than the expected cleanup
                            time for your process. If this value is nil, the pod's
                            terminationGracePeriodSeconds will be used. Otherwise, this value overrides the value provided by the pod
                            spec. Value must be non-negative integer. The value zero indicates stop immediately
                            via the kill signal (no opportunity to shut down). This is a beta field and
                            requires enabling ProbeTerminationGracePeriod feature gate. Minimum value is 1.
                            spec.terminationGracePeriodSeconds is used if unset.
                          format: int64
                          type: integer
                        timeoutSeconds:
                          description: "Number of seconds after which the probe times out. Defaults to 1 second. Minimum value is 1. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                      type: object
                    resources:
                      description: CPU, memory and devices such as RDMA. GPUs are asked for under `gpu`.
                      nullable: true
                      properties:
                        claims:
                          description: Of `resourceClaims`.
                          items:
                            properties:
                              name:
                                type: string
                              request:
                                type: string
                            required:
                            - name
                            type: object
                          maxItems: 16
                          type: array
                        limits:
                          additionalProperties:
                            maxLength: 32
                            minimum: 0.0
                            pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          maxProperties: 32
                          type: object
                          x-kubernetes-validations:
                          - message: ask for GPUs under spec.gpu
                            rule: "!self.exists(name, name.startsWith('nvidia.com/gpu') || name.startsWith('nvidia.com/mig-') || name.startsWith('nvidia.com/vgpu') || name.startsWith('volcano.sh/vgpu-') || name.startsWith('volcano.sh/gpu-') || name.startsWith('deviceclass.resource.kubernetes.io/'))"
                        requests:
                          additionalProperties:
                            maxLength: 32
                            minimum: 0.0
                            pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          maxProperties: 32
                          type: object
                          x-kubernetes-validations:
                          - message: ask for GPUs under spec.gpu
                            rule: "!self.exists(name, name.startsWith('nvidia.com/gpu') || name.startsWith('nvidia.com/mig-') || name.startsWith('nvidia.com/vgpu') || name.startsWith('volcano.sh/vgpu-') || name.startsWith('volcano.sh/gpu-') || name.startsWith('deviceclass.resource.kubernetes.io/'))"
                      type: object
                    restartPolicy:
                      description: "For an init container: Always makes it a sidecar."
                      nullable: true
                      pattern: ^Always$
                      type: string
                    securityContext:
                      description: As in a pod, but never privileged, which would give it every GPU of the node.
                      nullable: true
                      properties:
                        allowPrivilegeEscalation:
                          description: "AllowPrivilegeEscalation controls whether a process can gain more privileges than its parent process. This bool directly controls if the no_new_privs flag will be set on the container process. AllowPrivilegeEscalation is true always when the container is: 1) run as Privileged 2) has CAP_SYS_ADMIN Note that this field cannot be set when spec.os.name is windows."
                          type: boolean
                        appArmorProfile:
                          description: >-
                            appArmorProfile is the AppArmor options to use by this container. If set, this
                            profile overrides the pod's appArmorProfile. Note that this field cannot be set
                            when spec.os.name is windows.
                          properties:
                            localhostProfile:
                              description: >-
                                localhostProfile indicates a profile loaded on the node that should be used.
                                The profile must be preconfigured on the node to work. Must match the loaded name
                                of the profile. Must be set if and only if type is "Localhost".
                              type: string
                            type:
                              description: |-
                                type indicates which kind of AppArmor profile will be applied. Valid options are:
                                  Localhost - a profile pre-loaded on the node.
                                  RuntimeDefault - the container runtime's default profile.
                                  Unconfined - no AppArmor enforcement.
                              type: string
                          required:
                          - type
                          type: object
                        capabilities:
                          description: >-
                            The capabilities to add/drop when running containers. Defaults to the default
                            set of capabilities granted by the container runtime. Note that this field cannot
                            be set when spec.os.name is windows.
                          properties:
                            add:
                              description: Added capabilities
                              items:
                                type: string
                              type: array
                            drop:
                              description: Removed capabilities
                              items:
                                type: string
                              type: array
                          type: object
                        privileged:
                          description: >-
                            Run container in privileged mode. Processes in privileged containers are
                            essentially equivalent to root on the host. Defaults to false. Note that this field
                            cannot be set when spec.os.name is windows.
                          type: boolean
                        procMount:
                          description: >-
                            procMount denotes the type of proc mount to use for the containers. The default
                            value is Default which uses the container runtime defaults for readonly paths
                            and masked paths. This requires the ProcMountType feature flag to be enabled. Note
                            that this field cannot be set when spec.os.name is windows.
                          type: string
                        readOnlyRootFilesystem:
                          description: >-
                            Whether this container has a read-only root filesystem. Default is false. Note
                            that this field cannot be set when spec.os.name is windows.
                          type: boolean
                        runAsGroup:
                          description: >-
                            The GID to run the entrypoint of the container process. Uses runtime default if
                            unset. May also be set in PodSecurityContext.  If set in both SecurityContext
                            and PodSecurityContext, the value specified in SecurityContext takes precedence.
                            Note that this field cannot be set when spec.os.name is windows.
                          format: int64
                          type: integer
                        runAsNonRoot:
                          description: >-
                            Indicates that the container must run as a non-root user. If true, the Kubelet
                            will validate the image at runtime to ensure that it does not run as UID 0 (root)
                            and fail to start the container if it does. If unset or false, no such
                            validation will be performed. May also be set in PodSecurityContext.  If set in both
                            SecurityContext and PodSecurityContext, the value specified in SecurityContext takes
                            precedence.
                          type: boolean
                        runAsUser:
                          description: >-
                            The UID to run the entrypoint of the container process. Defaults to user
                            specified in image metadata if unspecified. May also be set in PodSecurityContext.  If
                            set in both SecurityContext and PodSecurityContext, the value specified in
                            SecurityContext takes precedence. Note that this field cannot be set when spec.os.name
                            is windows.
                          format: int64
                          type: integer
                        seLinuxOptions:
                          description: >-
                            The SELinux context to be applied to the container. If unspecified, the
                            container runtime will allocate a random SELinux context for each container.  May also
                            be set in PodSecurityContext.  If set in both SecurityContext and
                            PodSecurityContext, the value specified in SecurityContext takes precedence. Note that this field
                            cannot be set when spec.os.name is windows.
                          properties:
                            level:
                              description: Level is SELinux level label that applies to the container.
                              type: string
                            role:
                              description: Role is a SELinux role label that applies to the container.
                              type: string
                            type:
                              description: Type is a SELinux type label that applies to the container.
                              type: string
                            user:
                              description: User is a SELinux user label that applies to the container.
                              type: string
                          type: object
                        seccompProfile:
                          description: >-
                            The seccomp options to use by this container. If seccomp options are provided
                            at both the pod & container level, the container options override the pod options.
                            Note that this field cannot be set when spec.os.name is windows.
                          properties:
                            localhostProfile:
                              description: >-
                                localhostProfile indicates a profile defined in a file on the node should be
                                used. The profile must be preconfigured on the node to work. Must be a descending
                                path, relative to the kubelet's configured seccomp profile location. Must be set
                                if type is "Localhost". Must NOT be set for any other type.
                              type: string
                            type:
                              description: |-
                                type indicates which kind of seccomp profile will be applied. Valid options are:

                                Localhost - a profile defined in a file on the node should be used. RuntimeDefault - the container runtime default profile should be used. Unconfined - no profile should be applied.
                              type: string
                          required:
                          - type
                          type: object
                        windowsOptions:
                          description: >-
                            The Windows specific settings applied to all containers. If unspecified, the
                            options from the PodSecurityContext will be used. If set in both SecurityContext
                            and PodSecurityContext, the value specified in SecurityContext takes precedence.
                            Note that this field cannot be set when spec.os.name is linux.
                          properties:
                            gmsaCredentialSpec:
                              description: >-
                                GMSACredentialSpec is where the GMSA admission webhook
                                (https://github.com/kubernetes-sigs/windows-gmsa) inlines the contents of the GMSA credential spec named
                                by the GMSACredentialSpecName field.
                              type: string
                            gmsaCredentialSpecName:
                              description: GMSACredentialSpecName is the name of the GMSA credential spec to use.
                              type: string
                            hostProcess:
                              description: >-
                                HostProcess determines if a container should be run as a 'Host Process'
                                container. All of a Pod's containers must have the same effective HostProcess value (it
                                is not allowed to have a mix of HostProcess containers and non-HostProcess
                                containers). In addition, if HostProcess is true then HostNetwork must also be set to
                                true.
                              type: boolean
                            runAsUserName:
                              description: >-
                                The UserName in Windows to run the entrypoint of the container process.
                                Defaults to the user specified in image metadata if unspecified. May also be set in
                                PodSecurityContext. If set in both SecurityContext and PodSecurityContext, the value
                                specified in SecurityContext takes precedence.
                              type: string
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: a privileged container would see every GPU
                        rule: "!has(self.privileged) || !self.privileged"
                    startupProbe:
                      description: >-
                        Probe describes a health check to be performed against a container to determine
                        whether it is alive or ready to receive traffic.
                      nullable: true
                      properties:
                        exec:
                          description: Exec specifies a command to execute in the container.
                          properties:
                            command:
                              description: >-
                                Command is the command line to execute inside the container, the working
                                directory for the command  is root ('/') in the container's filesystem. The command is
                                simply exec'd, it is not run inside a shell, so traditional shell instructions
                                ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                                shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          description: >-
                            Minimum consecutive failures for the probe to be considered failed after having
                            succeeded. Defaults to 3. Minimum value is 1.
                          format: int32
                          type: integer
                        grpc:
                          description: GRPC specifies a GRPC HealthCheckRequest.
                          properties:
                            port:
                              description: Port number of the gRPC service. Number must be in the range 1 to 65535.
                              format: int32
                              type: integer
                            service:
                              description: |-
                                Service is the name of the service to place in the gRPC HealthCheckRequest (see https://github.com/grpc/grpc/blob/master/doc/health-checking.md).

                                If this is not specified, the default behavior is defined by gRPC.
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          description: HTTPGet specifies an HTTP GET request to perform.
                          properties:
                            host:
                              description: >-
                                Host name to connect to, defaults to the pod IP. You probably want to set
                                "Host" in httpHeaders instead.
                              type: string
                            httpHeaders:
                              description: Custom headers to set in the request. HTTP allows repeated headers.
                              items:
                                description: HTTPHeader describes a custom header to be used in HTTP probes
                                properties:
                                  name:
                                    description: >-
                                      The header field name. This will be canonicalized upon output, so case-variant
                                      names will be understood as the same header.
                                    type: string
                                  value:
                                    description: The header field value
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              description: Path to access on the HTTP server.
                              type: string
                            port:
                              description: >-
                                Name or number of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: Scheme to use for connecting to the host. Defaults to HTTP.
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          description: "Number of seconds after the container has started before liveness probes are initiated. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                        periodSeconds:
                          description: >-
                            How often (in seconds) to perform the probe. Default to 10 seconds. Minimum
                            value is 1.
                          format: int32
                          type: integer
                        successThreshold:
                          description: >-
                            Minimum consecutive successes for the probe to be considered successful after
                            having failed. Defaults to 1. Must be 1 for liveness and startup. Minimum value is
                            1.
                          format: int32
                          type: integer
                        tcpSocket:
                          description: TCPSocket specifies a connection to a TCP port.
                          properties:
                            host:
                              description: "Optional: Host name to connect to, defaults to the pod IP."
                              type: string
                            port:
                              description: >-
                                Number or name of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          description: >-
                            Optional duration in seconds the pod needs to terminate gracefully upon probe
                            failure. The grace period is the duration in seconds after the processes running
                            in the pod are sent a termination signal and the time when the processes are
                            forcibly halted with a kill signal. Set this value longer than the expected cleanup
                            time for your process. If this value is nil, the pod's
                            terminationGracePeriodSeconds will be used. Otherwise, this value overrides the value provided by the pod
                            spec. Value must be non-negative integer. The value zero indicates stop immediately
                            via the kill signal (no opportunity to shut down). This is a beta field and
                            requires enabling ProbeTerminationGracePeriod feature gate. Minimum value is 1.
                            spec.terminationGracePeriodSeconds is used if unset.
                          format: int64
                          type: integer
                        timeoutSeconds:
                          description: "Number of seconds after which the probe times out. Defaults to 1 second. Minimum value is 1. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                      type: object
                    volumeMounts:
                      description: As in a pod, of `volumes`. One at /dev/shm takes the place of Lattice's.
                      items:
                        properties:
                          mountPath:
                            type: string
                          mountPropagation:
                            type: string
                          name:
                            type: string
                          readOnly:
                            type: boolean
                          recursiveReadOnly:
                            type: string
                          subPath:
                            type: string
                          subPathExpr:
                            type: string
                        required:
                        - mountPath
                        - name
                        type: object
                      maxItems: 64
                      type: array
                    workingDir:
                      nullable: true
                      type: string
                  required:
                  - image
                  type: object
                description: The containers of each replica, by name.
                maxProperties: 16
                minProperties: 1
                type: object
              gpu:
                description: >-
                  The GPUs of each pod. What the cluster cannot isolate is refused, never widened
                  to a whole GPU.
                nullable: true
                properties:
                  compute:
                    description: Percent of each GPU's compute.
                    format: uint32
                    maximum: 100.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  container:
                    description: The container that gets the GPUs. Needed when there are several.
                    maxLength: 63
                    nullable: true
                    type: string
                  count:
                    default: 1
                    description: GPUs, or parts of different GPUs, for each pod.
                    format: uint32
                    maximum: 128.0
                    minimum: 1.0
                    type: integer
                  isolation:
                    default: auto
                    description: How a part is kept apart from others. `auto` takes what the cluster offers.
                    enum:
                    - auto
                    - full
                    - hami
                    - mig
                    - mps
                    - dra
                    type: string
                  memory:
                    description: Memory on each GPU, such as 20Gi.
                    maxLength: 32
                    minimum: 0.0
                    nullable: true
                    pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  migProfile:
                    description: "A MIG profile such as 1g.10gb. Absent: chosen from `memory` or `share`."
                    nullable: true
                    pattern: ^[1-7]g\.[0-9]{1,3}gb([+.][a-z.]{1,10})?$
                    type: string
                  model:
                    description: >-
                      A model such as H100 or A100, or a value of the node label
                      nvidia.com/gpu.product.
                    maxLength: 63
                    minLength: 1
                    nullable: true
                    type: string
                  share:
                    description: A part of a GPU's memory and compute, such as "0.25", or a whole number of GPUs.
                    maxLength: 32
                    minimum: 0.0
                    nullable: true
                    pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  tolerations:
                    default: true
                    description: Whether pods tolerate the nvidia.com/gpu taint.
                    type: boolean
                type: object
              imagePullSecrets:
                items:
                  properties:
                    name:
                      type: string
                  required:
                  - name
                  type: object
                type: array
              initContainers:
                description: >-
                  Containers with a name, which run in this order before the others. They get no
                  GPU.
                items:
                  properties:
                    args:
                      items:
                        type: string
                      type: array
                    command:
                      items:
                        type: string
                      type: array
                    env:
                      items:
                        properties:
                          name:
                            maxLength: 253
                            minLength: 1
                            pattern: ^[ -<>-~]+$
                            type: string
                          value:
                            nullable: true
                            type: string
                          valueFrom:
                            nullable: true
                            properties:
                              configMapKeyRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                              fieldRef:
                                properties:
                                  apiVersion:
                                    type: string
                                  fieldPath:
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              fileKeyRef:
                                properties:
                                  key:
                                    type: string
                                  optional:
                                    type: boolean
                                  path:
                                    type: string
                                  volumeName:
                                    type: string
                                required:
                                - key
                                - path
                                - volumeName
                                type: object
                              resourceFieldRef:
                                properties:
                                  containerName:
                                    type: string
                                  divisor:
                                    nullable: true
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    type: string
                                required:
                                - resource
                                type: object
                              secretKeyRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                        x-kubernetes-validations:
                        - message: >-
                            NVIDIA_VISIBLE_DEVICES and CUDA_DISABLE_CONTROL cannot be set; ask for GPUs
                            under spec.gpu
                          rule: self.name != 'NVIDIA_VISIBLE_DEVICES' && self.name != 'CUDA_DISABLE_CONTROL'
                        - message: give value or valueFrom, not both
                          rule: "!(has(self.value) && has(self.valueFrom))"
                      maxItems: 256
                      type: array
                    envFrom:
                      items:
                        properties:
                          configMapRef:
                            properties:
                              name:
                                type: string
                              optional:
                                type: boolean
                            required:
                            - name
                            type: object
                          prefix:
                            type: string
                          secretRef:
                            properties:
                              name:
                                type: string
                              optional:
                                type: boolean
                            required:
                            - name
                            type: object
                        type: object
                      maxItems: 32
                      type: array
                    image:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    imagePullPolicy:
                      enum:
                      - Always
                      - IfNotPresent
                      - Never
                      - null
                      nullable: true
                      type: string
                    lifecycle:
                      nullable: true
                      properties:
                        postStart:
                          properties:
                            exec:
                              properties:
                                command:
                                  items:
                                    type: string
                                  type: array
                              type: object
                            httpGet:
                              properties:
                                host:
                                  type: string
                                httpHeaders:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      value:
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  type: array
                                path:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                                scheme:
                                  type: string
                              required:
                              - port
                              type: object
                            sleep:
                              properties:
                                seconds:
                                  format: int64
                                  type: integer
                              required:
                              - seconds
                              type: object
                            tcpSocket:
                              properties:
                                host:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                              required:
                              - port
                              type: object
                          type: object
                        preStop:
                          properties:
                            exec:
                              properties:
                                command:
                                  items:
                                    type: string
                                  type: array
                              type: object
                            httpGet:
                              properties:
                                host:
                                  type: string
                                httpHeaders:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      value:
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  type: array
                                path:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                                scheme:
                                  type: string
                              required:
                              - port
                              type: object
                            sleep:
                              properties:
                                seconds:
                                  format: int64
                                  type: integer
                              required:
                              - seconds
                              type: object
                            tcpSocket:
                              properties:
                                host:
                                  type: string
                                port:
                                  x-kubernetes-int-or-string: true
                              required:
                              - port
                              type: object
                          type: object
                        stopSignal:
                          type: string
                      type: object
                    livenessProbe:
                      nullable: true
                      properties:
                        exec:
                          properties:
                            command:
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          format: int32
                          type: integer
                        grpc:
                          properties:
                            port:
                              format: int32
                              type: integer
                            service:
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          properties:
                            host:
                              type: string
                            httpHeaders:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                            scheme:
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          format: int32
                          type: integer
                        periodSeconds:
                          format: int32
                          type: integer
                        successThreshold:
                          format: int32
                          type: integer
                        tcpSocket:
                          properties:
                            host:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          format: int64
                          type: integer
                        timeoutSeconds:
                          format: int32
                          type: integer
                      type: object
                    name:
                      nullable: true
                      type: string
                    ports:
                      items:
                        properties:
                          containerPort:
                            format: uint16
                            maximum: 65535.0
                            minimum: 1.0
                            type: integer
                          name:
                            maxLength: 15
                            nullable: true
                            pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                            type: string
                          protocol:
                            default: TCP
                            enum:
                            - TCP
                            - UDP
                            type: string
                        required:
                        - containerPort
                        type: object
                      maxItems: 64
                      type: array
                    readinessProbe:
                      nullable: true
                      properties:
                        exec:
                          properties:
                            command:
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          format: int32
                          type: integer
                        grpc:
                          properties:
                            port:
                              format: int32
                              type: integer
                            service:
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          properties:
                            host:
                              type: string
                            httpHeaders:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                            scheme:
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          format: int32
                          type: integer
                        periodSeconds:
                          format: int32
                          type: integer
                        successThreshold:
                          format: int32
                          type: integer
                        tcpSocket:
                          properties:
                            host:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          format: int64
                          type: integer
                        timeoutSeconds:
                          format: int32
                          type: integer
                      type: object
                    resources:
                      nullable: true
                      properties:
                        claims:
                          items:
                            properties:
                              name:
                                type: string
                              request:
                                type: string
                            required:
                            - name
                            type: object
                          maxItems: 16
                          type: array
                        limits:
                          additionalProperties:
                            maxLength: 32
                            minimum: 0.0
                            pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          maxProperties: 32
                          type: object
                          x-kubernetes-validations:
                          - message: ask for GPUs under spec.gpu
                            rule: "!self.exists(name, name.startsWith('nvidia.com/gpu') || name.startsWith('nvidia.com/mig-') || name.startsWith('nvidia.com/vgpu') || name.startsWith('volcano.sh/vgpu-') || name.startsWith('volcano.sh/gpu-') || name.startsWith('deviceclass.resource.kubernetes.io/'))"
                        requests:
                          additionalProperties:
                            maxLength: 32
                            minimum: 0.0
                            pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          maxProperties: 32
                          type: object
                          x-kubernetes-validations:
                          - message: ask for GPUs under spec.gpu
                            rule: "!self.exists(name, name.startsWith('nvidia.com/gpu') || name.startsWith('nvidia.com/mig-') || name.startsWith('nvidia.com/vgpu') || name.startsWith('volcano.sh/vgpu-') || name.startsWith('volcano.sh/gpu-') || name.startsWith('deviceclass.resource.kubernetes.io/'))"
                      type: object
                    restartPolicy:
                      nullable: true
                      pattern: ^Always$
                      type: string
                    securityContext:
                      nullable: true
                      properties:
                        allowPrivilegeEscalation:
                          type: boolean
                        appArmorProfile:
                          properties:
                            localhostProfile:
                              type: string
                            type:
                              type: string
                          required:
                          - type
                          type: object
                        capabilities:
                          properties:
                            add:
                              items:
                                type: string
                              type: array
                            drop:
                              items:
                                type: string
                              type: array
                          type: object
                        privileged:
                          type: boolean
                        procMount:
                          type: string
                        readOnlyRootFilesystem:
                          type: boolean
                        runAsGroup:
                          format: int64
                          type: integer
                        runAsNonRoot:
                          type: boolean
                        runAsUser:
                          format: int64
                          type: integer
                        seLinuxOptions:
                          properties:
                            level:
                              type: string
                            role:
                              type: string
                            type:
                              type: string
                            user:
                              type: string
                          type: object
                        seccompProfile:
                          properties:
                            localhostProfile:
                              type: string
                            type:
                              type: string
                          required:
                          - type
                          type: object
                        windowsOptions:
                          properties:
                            gmsaCredentialSpec:
                              type: string
                            gmsaCredentialSpecName:
                              type: string
                            hostProcess:
                              type: boolean
                            runAsUserName:
                              type: string
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: a privileged container would see every GPU
                        rule: "!has(self.privileged) || !self.privileged"
                    startupProbe:
                      nullable: true
                      properties:
                        exec:
                          properties:
                            command:
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          format: int32
                          type: integer
                        grpc:
                          properties:
                            port:
                              format: int32
                              type: integer
                            service:
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          properties:
                            host:
                              type: string
                            httpHeaders:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                            scheme:
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          format: int32
                          type: integer
                        periodSeconds:
                          format: int32
                          type: integer
                        successThreshold:
                          format: int32
                          type: integer
                        tcpSocket:
                          properties:
                            host:
                              type: string
                            port:
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          format: int64
                          type: integer
                        timeoutSeconds:
                          format: int32
                          type: integer
                      type: object
                    volumeMounts:
                      items:
                        properties:
                          mountPath:
                            type: string
                          mountPropagation:
                            type: string
                          name:
                            type: string
                          readOnly:
                            type: boolean
                          recursiveReadOnly:
                            type: string
                          subPath:
                            type: string
                          subPathExpr:
                            type: string
                        required:
                        - mountPath
                        - name
                        type: object
                      maxItems: 64
                      type: array
                    workingDir:
                      nullable: true
                      type: string
                  required:
                  - image
                  type: object
                maxItems: 16
                type: array
              mesh:
                description: "Whether traffic is encrypted by the mesh. Absent: where the cluster has one."
                nullable: true
                type: boolean
              models:
                description: Cached models, as ORG/NAME. Pods go only to nodes that have them.
                items:
                  maxLength: 253
                  type: string
                maxItems: 32
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                description: Labels that its nodes must have.
                type: object
              owner:
                description: "The user who, besides project admins, may attach and detach storage. Absent: whoever may update it."
                maxLength: 512
                nullable: true
                type: string
              podAnnotations:
                additionalProperties:
                  type: string
                description: >-
                  Annotations for its pods. Those that bear on the network must be in the
                  LatticeCluster's network.allowedPodAnnotations.
                maxProperties: 64
                type: object
              podLabels:
                additionalProperties:
                  type: string
                description: Labels for its pods.
                maxProperties: 64
                type: object
              replicas:
                default:
                  min: 1
                properties:
                  autoscaling:
                    description: "Absent: 80% of the CPU request."
                    items:
                      properties:
                        metric:
                          description: cpu, memory, or a per-pod metric that the Prometheus Adapter serves.
                          minLength: 1
                          type: string
                        target:
                          description: >-
                            Percent of the request for cpu and memory; else the mean over pods, such as 5
                            or 800m.
                          maxLength: 32
                          minimum: 0.0
                          pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                      required:
                      - metric
                      - target
                      type: object
                    type: array
                  max:
                    description: Above `min`, it is autoscaled.
                    format: uint32
                    maximum: 100000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  min:
                    default: 1
                    format: uint32
                    maximum: 100000.0
                    minimum: 0.0
                    type: integer
                type: object
                x-kubernetes-validations:
                - fieldPath: .max
                  message: max cannot be below min
                  rule: "!has(self.max) || self.max >= self.min"
                - fieldPath: .min
                  message: an autoscaled service needs min of 1 or more
                  rule: self.min > 0 || !has(self.max) || self.max == 0
              resourceClaims:
                description: >-
                  Devices other than GPUs, of the classes in the LatticeCluster's
                  gpu.allowedDeviceClasses.
                items:
                  description: A device that each pod claims, such as a ComputeDomain's channel.
                  properties:
                    name:
                      type: string
                    resourceClaimTemplateName:
                      type: string
                  required:
                  - name
                  - resourceClaimTemplateName
                  type: object
                maxItems: 16
                type: array
              resources:
                additionalProperties:
                  description: >-
                    A call opens only when the caller declares it outbound and the callee declares
                    it inbound.
                  properties:
                    cidr:
                      description: "For `external`: an address range such as 10.1.0.0/16."
                      format: cidr
                      nullable: true
                      type: string
                    direction:
                      default: outbound
                      enum:
                      - outbound
                      - inbound
                      - both
                      type: string
                    host:
                      description: "For `external`: a host name, which may start with `*.`. Only Cilium can enforce one."
                      maxLength: 253
                      minLength: 1
                      nullable: true
                      pattern: ^(\*\.)?[-a-zA-Z0-9_.:]+$
                      type: string
                    name:
                      description: "The other workload's name. Absent: this entry's key."
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                    namespace:
                      description: "The other workload's namespace. Absent: this one's. For `external` with no host or cidr: the namespace of pods that Lattice does not manage."
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                    podLabels:
                      additionalProperties:
                        type: string
                      description: "For `external`: narrows the namespace to pods with these labels."
                      type: object
                    port:
                      description: "Narrows the call to one TCP port. Absent: 443 for a host or cidr, any for a namespace's pods, else the callee's ports."
                      format: uint16
                      maximum: 65535.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    type:
                      enum:
                      - service
                      - job
                      - external
                      type: string
                  required:
                  - type
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      an external dependency needs host or cidr, or namespace for pods that Lattice
                      does not manage; no other kind takes host or cidr
                    rule: "self.type == 'external' ? has(self.host) || has(self.cidr) || has(self.__namespace__) : !has(self.host) && !has(self.cidr)"
                  - message: >-
                      podLabels narrows an external dependency's namespace, and goes with neither
                      host nor cidr
                    rule: "!has(self.podLabels) || (self.type == 'external' && !has(self.host) && !has(self.cidr))"
                  - message: an external dependency is outbound
                    rule: self.type != 'external' || self.direction == 'outbound'
                description: Dependencies, and the jobs and services that may call it.
                maxProperties: 128
                type: object
              service:
                description: "What it listens on. Absent: the ports that its containers declare."
                nullable: true
                properties:
                  healthPath:
                    description: "An HTTP path to probe. Absent: /health for vLLM and TGI images, else a TCP connection."
                    nullable: true
                    type: string
                  ports:
                    additionalProperties:
                      properties:
                        port:
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        protocol:
                          default: TCP
                          enum:
                          - TCP
                          - UDP
                          type: string
                        targetPort:
                          description: The container's port, if it differs.
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                      required:
                      - port
                      type: object
                    default: {}
                    description: >-
                      By name. The one named http, else the first, is probed; the one named metrics,
                      else that, is scraped.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: a port's name is at most 15 lower-case letters, digits and dashes
                      rule: self.all(name, size(name) <= 15 && name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$'))
                type: object
              serviceAccountName:
                description: "The user's own. Absent: one is made, with no rights."
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              startupTimeout:
                description: "How long a replica may take to load its model before it is restarted. Absent: 30m."
                maxLength: 64
                nullable: true
                pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$
                type: string
                x-kubernetes-validations:
                - message: a duration must be above zero
                  rule: self.matches('[1-9]')
              terminationGracePeriodSeconds:
                description: "Time that a replica gets to finish its requests. Absent: 30."
                format: uint32
                maximum: 3600.0
                minimum: 0.0
                nullable: true
                type: integer
              tolerations:
                description: Taints that it tolerates, besides the GPU taint.
                items:
                  description: >-
                    The pod this Toleration is attached to tolerates any taint that matches the
                    triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: >-
                        Effect indicates the taint effect to match. Empty means match all taint
                        effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: >-
                        Key is the taint key that the toleration applies to. Empty means match all
                        taint keys. If the key is empty, operator must be Exists; this combination means to
                        match all values and all keys.
                      type: string
                    operator:
                      description: >-
                        Operator represents a key's relationship to the value. Valid operators are
                        Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                        that a pod can tolerate all taints of a particular category.
                      type: string
                    tolerationSeconds:
                      description: >-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                        default, it is not set, which means tolerate the taint forever (do not evict). Zero
                        and negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: >-
                        Value is the taint value the toleration matches to. If the operator is Exists,
                        the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                type: array
              volumes:
                description: As in a pod, but never a hostPath.
                items:
                  properties:
                    configMap:
                      nullable: true
                      properties:
                        defaultMode:
                          format: int32
                          type: integer
                        items:
                          items:
                            properties:
                              key:
                                type: string
                              mode:
                                format: int32
                                type: integer
                              path:
                                type: string
                            required:
                            - key
                            - path
                            type: object
                          type: array
                        name:
                          type: string
                        optional:
                          type: boolean
                      required:
                      - name
                      type: object
                    csi:
                      nullable: true
                      properties:
                        driver:
                          type: string
                        fsType:
                          type: string
                        nodePublishSecretRef:
                          properties:
                            name:
                              type: string
                          required:
                          - name
                          type: object
                        readOnly:
                          type: boolean
                        volumeAttributes:
                          additionalProperties:
                            type: string
                          type: object
                      required:
                      - driver
                      type: object
                    downwardAPI:
                      nullable: true
                      properties:
                        defaultMode:
                          format: int32
                          type: integer
                        items:
                          items:
                            properties:
                              fieldRef:
                                properties:
                                  apiVersion:
                                    type: string
                                  fieldPath:
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              mode:
                                format: int32
                                type: integer
                              path:
                                type: string
                              resourceFieldRef:
                                properties:
                                  containerName:
                                    type: string
                                  divisor:
                                    nullable: true
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    type: string
                                required:
                                - resource
                                type: object
                            required:
                            - path
                            type: object
                          type: array
                      type: object
                    emptyDir:
                      nullable: true
                      properties:
                        medium:
                          type: string
                        sizeLimit:
                          nullable: true
                          x-kubernetes-int-or-string: true
                      type: object
                    ephemeral:
                      nullable: true
                      properties:
                        volumeClaimTemplate:
                          properties:
                            metadata:
                              properties:
                                annotations:
                                  additionalProperties:
                                    type: string
                                  type: object
                                creationTimestamp:
                                  format: date-time
                                  type: string
                                deletionGracePeriodSeconds:
                                  format: int64
                                  type: integer
                                deletionTimestamp:
                                  format: date-time
                                  type: string
                                finalizers:
                                  items:
                                    type: string
                                  type: array
                                generateName:
                                  type: string
                                generation:
                                  format: int64
                                  type: integer
                                labels:
                                  additionalProperties:
                                    type: string
                                  type: object
                                managedFields:
                                  items:
                                    properties:
                                      apiVersion:
                                        type: string
                                      fieldsType:
                                        type: string
                                      fieldsV1:
                                        type: object
                                      manager:
                                        type: string
                                      operation:
                                        type: string
                                      subresource:
                                        type: string
                                      time:
                                        format: date-time
                                        type: string
                                    type: object
                                  type: array
                                name:
                                  type: string
                                namespace:
                                  type: string
                                ownerReferences:
                                  items:
                                    properties:
                                      apiVersion:
                                        type: string
                                      blockOwnerDeletion:
                                        type: boolean
                                      controller:
                                        type: boolean
                                      kind:
                                        type: string
                                      name:
                                        type: string
                                      uid:
                                        type: string
                                    required:
                                    - apiVersion
                                    - kind
                                    - name
                                    - uid
                                    type: object
                                  type: array
                                resourceVersion:
                                  type: string
                                selfLink:
                                  type: string
                                uid:
                                  type: string
                              type: object
                            spec:
                              properties:
                                accessModes:
                                  items:
                                    type: string
                                  type: array
                                dataSource:
                                  properties:
                                    apiGroup:
                                      type: string
                                    kind:
                                      type: string
                                    name:
                                      type: string
                                  required:
                                  - kind
                                  - name
                                  type: object
                                dataSourceRef:
                                  properties:
                                    apiGroup:
                                      type: string
                                    kind:
                                      type: string
                                    name:
                                      type: string
                                    namespace:
                                      type: string
                                  required:
                                  - kind
                                  - name
                                  type: object
                                resources:
                                  properties:
                                    limits:
                                      additionalProperties:
                                        x-kubernetes-int-or-string: true
                                      type: object
                                    requests:
                                      additionalProperties:
                                        x-kubernetes-int-or-string: true
                                      type: object
                                  type: object
                                selector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                storageClassName:
                                  type: string
                                volumeAttributesClassName:
                                  type: string
                                volumeMode:
                                  type: string
                                volumeName:
                                  type: string
                              type: object
                          required:
                          - spec
                          type: object
                      type: object
                    hostPath:
                      nullable: true
                      properties:
                        path:
                          type: string
                        type:
                          type: string
                      required:
                      - path
                      type: object
                    image:
                      nullable: true
                      properties:
                        pullPolicy:
                          type: string
                        reference:
                          type: string
                      type: object
                    name:
                      type: string
                    nfs:
                      nullable: true
                      properties:
                        path:
                          type: string
                        readOnly:
                          type: boolean
                        server:
                          type: string
                      required:
                      - path
                      - server
                      type: object
                    persistentVolumeClaim:
                      nullable: true
                      properties:
                        claimName:
                          type: string
                        readOnly:
                          type: boolean
                      required:
                      - claimName
                      type: object
                    projected:
                      nullable: true
                      properties:
                        defaultMode:
                          format: int32
                          type: integer
                        sources:
                          items:
                            properties:
                              clusterTrustBundle:
                                properties:
                                  labelSelector:
                                    properties:
                                      matchExpressions:
                                        items:
                                          properties:
                                            key:
                                              type: string
                                            operator:
                                              type: string
                                            values:
                                              items:
                                                type: string
                                              type: array
                                          required:
                                          - key
                                          - operator
                                          type: object
                                        type: array
                                      matchLabels:
                                        additionalProperties:
                                          type: string
                                        type: object
                                    type: object
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                  path:
                                    type: string
                                  signerName:
                                    type: string
                                required:
                                - path
                                type: object
                              configMap:
                                properties:
                                  items:
                                    items:
                                      properties:
                                        key:
                                          type: string
                                        mode:
                                          format: int32
                                          type: integer
                                        path:
                                          type: string
                                      required:
                                      - key
                                      - path
                                      type: object
                                    type: array
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - name
                                type: object
                              downwardAPI:
                                properties:
                                  items:
                                    items:
                                      properties:
                                        fieldRef:
                                          properties:
                                            apiVersion:
                                              type: string
                                            fieldPath:
                                              type: string
                                          required:
                                          - fieldPath
                                          type: object
                                        mode:
                                          format: int32
                                          type: integer
                                        path:
                                          type: string
                                        resourceFieldRef:
                                          properties:
                                            containerName:
                                              type: string
                                            divisor:
                                              nullable: true
                                              x-kubernetes-int-or-string: true
                                            resource:
                                              type: string
                                          required:
                                          - resource
                                          type: object
                                      required:
                                      - path
                                      type: object
                                    type: array
                                type: object
                              podCertificate:
                                properties:
                                  certificateChainPath:
                                    type: string
                                  credentialBundlePath:
                                    type: string
                                  keyPath:
                                    type: string
                                  keyType:
                                    type: string
                                  maxExpirationSeconds:
                                    format: int32
                                    type: integer
                                  signerName:
                                    type: string
                                required:
                                - keyType
                                - signerName
                                type: object
                              secret:
                                properties:
                                  items:
                                    items:
                                      properties:
                                        key:
                                          type: string
                                        mode:
                                          format: int32
                                          type: integer
                                        path:
                                          type: string
                                      required:
                                      - key
                                      - path
                                      type: object
                                    type: array
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - name
                                type: object
                              serviceAccountToken:
                                properties:
                                  audience:
                                    type: string
                                  expirationSeconds:
                                    format: int64
                                    type: integer
                                  path:
                                    type: string
                                required:
                                - path
                                type: object
                            type: object
                          type: array
                      type: object
                    secret:
                      nullable: true
                      properties:
                        defaultMode:
                          format: int32
                          type: integer
                        items:
                          items:
                            properties:
                              key:
                                type: string
                              mode:
                                format: int32
                                type: integer
                              path:
                                type: string
                            required:
                            - key
                            - path
                            type: object
                          type: array
                        optional:
                          type: boolean
                        secretName:
                          type: string
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: a hostPath would give the pod its node; use a PersistentVolumeClaim
                    rule: "!has(self.hostPath)"
                maxItems: 64
                type: array
            required:
            - containers
            type: object
            x-kubernetes-validations:
            - fieldPath: .containers
              message: a container's name is at most 63 lower-case letters, digits and dashes
              rule: self.containers.all(name, name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$'))
            - fieldPath: .gpu.container
              message: name the container that gets the GPUs
              rule: "!has(self.gpu) || (has(self.gpu.container) ? self.gpu.container in self.containers : size(self.containers) == 1)"
            - fieldPath: .owner
              message: the owner cannot change
              rule: "(has(self.owner) ? has(oldSelf.owner) && self.owner == oldSelf.owner : !has(oldSelf.owner))"
          status:
            nullable: true
            properties:
              address:
                description: Where callers in the cluster reach it.
                nullable: true
                type: string
              backends:
                description: What it started with, and keeps.
                nullable: true
                properties:
                  cardMemoryMiB:
                    description: The smallest shared card.
                    format: int64
                    nullable: true
                    type: integer
                  mesh:
                    default: auto
                    enum:
                    - auto
                    - istio
                    - none
                    type: string
                  migProfiles:
                    description: The MIG profiles that nodes offer.
                    items:
                      type: string
                    type: array
                  modelCommits:
                    additionalProperties:
                      description: What a workload's Hugging Face cache calls a version.
                      properties:
                        commit:
                          type: string
                        revision:
                          type: string
                      required:
                      - commit
                      - revision
                      type: object
                    description: By version. Pods can load a model by name if it has one.
                    type: object
                  models:
                    additionalProperties:
                      type: string
                    description: The version of each model, by ORG/NAME. A version starts with its commit.
                    type: object
                  mounts:
                    default: auto
                    enum:
                    - auto
                    - csi
                    - hostPath
                    type: string
                  mpsReplicas:
                    description: The fewest MPS replicas that a GPU is split into.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  networkPolicy:
                    default: auto
                    enum:
                    - auto
                    - cilium
                    - kubernetes
                    type: string
                  scheduler:
                    default: auto
                    enum:
                    - auto
                    - volcano
                    - kubernetes
                    type: string
                type: object
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              message:
                description: What keeps it from being as its spec says.
                type: string
              modelsTakenFor:
                description: A digest of the containers and models that its model versions were taken for.
                nullable: true
                type: string
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              phase:
                default: Pending
                description: Running while at least one replica is ready.
                enum:
                - Pending
                - Running
                type: string
              readyReplicas:
                default: 0
                format: uint32
                minimum: 0.0
                type: integer
              replicas:
                default: 0
                description: Replicas wanted now, by the spec or the autoscaler.
                format: uint32
                minimum: 0.0
                type: integer
              templateVersion:
                description: "The version of Lattice's pod template that it keeps until its containers or models are edited. Absent: 1."
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: LatticeService
        type: object
        x-kubernetes-validations:
        - message: "metadata.name must be a Service's name: at most 63 lower-case letters, digits and dashes, starting with a letter"
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderecipes.lattice.dev
spec:
  group: lattice.dev
  names:
    categories:
    - lattice
    kind: NodeRecipe
    plural: noderecipes
    singular: noderecipe
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What a set of nodes must be. Every recipe that selects a node applies to it.
        properties:
          spec:
            description: What a set of nodes must be. Every recipe that selects a node applies to it.
            properties:
              constraints:
                items:
                  properties:
                    name:
                      description: "The reading, as Type.subtype.key: GPU.smi.driver, OS.kmod.nouveau."
                      type: string
                    phase:
                      description: >-
                        Marks a parameter of one of AICR's validation phases, which need not name a
                        reading.
                      enum:
                      - deployment
                      - performance
                      - conformance
                      - null
                      nullable: true
                      type: string
                    remediation:
                      description: What to do when it fails.
                      nullable: true
                      type: string
                    severity:
                      description: "A failed warning changes no verdict. Default: error."
                      enum:
                      - error
                      - warning
                      - null
                      nullable: true
                      type: string
                    value:
                      description: "Exact text, or a comparison: \">= 570.133.20\", \"1.33.x\", \">= 6.8 < 7 || 5.15.x\"."
                      type: string
                  required:
                  - name
                  - value
                  type: object
                maxItems: 500
                type: array
              from:
                description: >-
                  An AICR recipe whose constraints hold too, as cm://NAMESPACE/NAME in the
                  controller's namespace.
                nullable: true
                type: string
              mode:
                default: enforce
                description: "`audit` reports failures as warnings, which change no verdict."
                enum:
                - enforce
                - audit
                type: string
              nodeSelector:
                description: "The nodes that it applies to. Absent: every node."
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: "`Valid` says whether the spec is the version in force."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              inForce:
                description: The last valid version, which is what nodes are judged by.
                nullable: true
                properties:
                  content:
                    description: A recipe with its `from` resolved.
                    properties:
                      components:
                        items:
                          properties:
                            name:
                              type: string
                            namespace:
                              type: string
                            version:
                              description: The chart's version.
                              type: string
                          required:
                          - name
                          - namespace
                          - version
                          type: object
                        type: array
                      constraints:
                        items:
                          properties:
                            name:
                              description: "The reading, as Type.subtype.key: GPU.smi.driver, OS.kmod.nouveau."
                              type: string
                            phase:
                              description: >-
                                Marks a parameter of one of AICR's validation phases, which need not name a
                                reading.
                              enum:
                              - deployment
                              - performance
                              - conformance
                              - null
                              nullable: true
                              type: string
                            remediation:
                              description: What to do when it fails.
                              nullable: true
                              type: string
                            severity:
                              description: "A failed warning changes no verdict. Default: error."
                              enum:
                              - error
                              - warning
                              - null
                              nullable: true
                              type: string
                            value:
                              description: "Exact text, or a comparison: \">= 570.133.20\", \"1.33.x\", \">= 6.8 < 7 || 5.15.x\"."
                              type: string
                          required:
                          - name
                          - value
                          type: object
                        type: array
                    required:
                    - constraints
                    type: object
                  mode:
                    enum:
                    - enforce
                    - audit
                    type: string
                  nodeSelector:
                    description: >-
                      A label selector is a label query over a set of resources. The result of
                      matchLabels and matchExpressions are ANDed. An empty label selector matches all
                      objects. A null label selector matches no objects.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: >-
                          matchExpressions is a list of label selector requirements. The requirements are
                          ANDed.
                        items:
                          description: >-
                            A label selector requirement is a selector that contains values, a key, and an
                            operator that relates the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector applies to.
                              type: string
                            operator:
                              description: >-
                                operator represents a key's relationship to a set of values. Valid operators
                                are In, NotIn, Exists and DoesNotExist.
                              type: string
                            values:
                              description: >-
                                values is an array of string values. If the operator is In or NotIn, the values
                                array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                array must be empty. This array is replaced during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: >-
                          matchLabels is a map of {key,value} pairs. A single {key,value} in the
                          matchLabels map is equivalent to an element of matchExpressions, whose key field is
                          "key", the operator is "In", and the values array contains only "value". The
                          requirements are ANDed.
                        type: object
                    type: object
                  revision:
                    description: >-
                      Changes whenever the rest does. Reports name the revisions that they were
                      judged by.
                    type: string
                required:
                - content
                - mode
                - revision
                type: object
              message:
                type: string
              observedGeneration:
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: NodeRecipe
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderepairs.lattice.dev
spec:
  group: lattice.dev
  names:
    categories:
    - lattice
    kind: NodeRepair
    plural: noderepairs
    singular: noderepair
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .spec.action
      name: Action
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          One repair or check of one node, and afterwards its record. Deleting it calls
          it off, and lifts its fence.
        properties:
          spec:
            properties:
              action:
                description: Its first step. After Drain and Replace the node stays fenced for a person.
                enum:
                - Check
                - Drain
                - Reset
                - Reboot
                - Replace
                type: string
              nodeName:
                maxLength: 253
                minLength: 1
                type: string
              whenIdle:
                default: false
                description: Stops no work, and waits for it to end.
                type: boolean
            required:
            - action
            - nodeName
            type: object
            x-kubernetes-validations:
            - message: it cannot change; make another
              rule: self == oldSelf
          status:
            nullable: true
            properties:
              action:
                description: The step that it has come to.
                enum:
                - Check
                - Drain
                - Reset
                - Reboot
                - Replace
                - null
                nullable: true
                type: string
              checks:
                description: Those since the last step.
                items:
                  properties:
                    bandwidth:
                      description: The mean bus bandwidth, in GB/s.
                      format: double
                      nullable: true
                      type: number
                    message:
                      type: string
                    name:
                      type: string
                    outcome:
                      enum:
                      - Passed
                      - Failed
                      - NotRun
                      type: string
                    partner:
                      nullable: true
                      type: string
                    time:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      type: string
                  required:
                  - name
                  - outcome
                  - time
                  type: object
                type: array
              checksDigest:
                description: >-
                  A digest of the settings under which a check could not run. Other settings get
                  another try.
                nullable: true
                type: string
              completionTime:
                description: From then on it is only a record.
                format: date-time
                nullable: true
                type: string
              findings:
                description: The faults that the node has had meanwhile.
                items:
                  description: One constraint or health finding, judged.
                  properties:
                    action:
                      description: Of a health finding. On a warning it is advice.
                      enum:
                      - none
                      - drain
                      - reset
                      - reboot
                      - replace
                      - inspect
                      - null
                      nullable: true
                      type: string
                    actual:
                      default: ""
                      description: Empty when there is no reading.
                      type: string
                    clearedBy:
                      description: What makes the finding go away.
                      nullable: true
                      type: string
                    count:
                      description: How often the kernel has logged it.
                      format: uint64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    device:
                      description: "What a health finding is about: a PCI address, a port, a drive or a sensor; else `node`."
                      nullable: true
                      type: string
                    expected:
                      default: ""
                      type: string
                    fatal:
                      description: The GPU is lost or needs an immediate reset, so work on it cannot go on.
                      type: boolean
                    gpu:
                      description: The GPU that it is about.
                      nullable: true
                      properties:
                        address:
                          description: PCI address.
                          type: string
                        serial:
                          nullable: true
                          type: string
                        uuid:
                          nullable: true
                          type: string
                      required:
                      - address
                      type: object
                    heldBy:
                      description: "For a fatal fault: the UIDs of the pods that may hold the GPU. Absent when that is not known."
                      items:
                        type: string
                      nullable: true
                      type: array
                    message:
                      description: Why it is unknown or skipped, or where it failed.
                      type: string
                    name:
                      description: The reading's name, or `health.…`.
                      type: string
                    recipe:
                      description: The NodeRecipe that asks for it.
                      nullable: true
                      type: string
                    remediation:
                      default: ""
                      description: What mends it.
                      type: string
                    severity:
                      default: error
                      description: A warning changes no verdict.
                      enum:
                      - error
                      - warning
                      type: string
                    status:
                      enum:
                      - skipped
                      - pass
                      - unknown
                      - fail
                      type: string
                  required:
                  - name
                  - status
                  type: object
                type: array
              follows:
                description: The repair that needed a person, and that this one takes over from.
                nullable: true
                type: string
              gpus:
                description: The node's GPUs when it began.
                items:
                  description: Enough to find a GPU in the machine and to send it back.
                  properties:
                    address:
                      description: PCI address.
                      type: string
                    serial:
                      nullable: true
                      type: string
                    uuid:
                      nullable: true
                      type: string
                  required:
                  - address
                  type: object
                type: array
              message:
                type: string
              movingSince:
                description: When its drain stopped waiting for work to finish.
                format: date-time
                nullable: true
                type: string
              phase:
                default: Pending
                enum:
                - Pending
                - Draining
                - Repairing
                - Verifying
                - Succeeded
                - NeedsPerson
                type: string
              reason:
                description: Why a node needs a person.
                enum:
                - NotAllowed
                - Drained
                - NeedsInspection
                - NeedsReplacement
                - TooManyRepairs
                - DrainBlocked
                - RepairFailed
                - NotCompliant
                - CheckFailed
                - CheckNotRun
                - null
                nullable: true
                type: string
              running:
                description: The check whose pods are to run now.
                nullable: true
                properties:
                  name:
                    type: string
                  partner:
                    nullable: true
                    type: string
                required:
                - name
                type: object
              runs:
                default: 0
                description: How many checks it has started.
                format: uint32
                minimum: 0.0
                type: integer
              since:
                description: When the present wait began. Its deadline counts from here.
                format: date-time
                nullable: true
                type: string
              startTime:
                description: When it first left Pending.
                format: date-time
                nullable: true
                type: string
              steps:
                description: What the agent was told to do. The last is in force while it has no outcome.
                items:
                  properties:
                    action:
                      description: From the mildest.
                      enum:
                      - Check
                      - Drain
                      - Reset
                      - Reboot
                      - Replace
                      type: string
                    bootId:
                      description: It may be taken in this boot alone.
                      type: string
                    gpus:
                      description: The PCI addresses of the GPUs to reset.
                      items:
                        type: string
                      type: array
                    outcome:
                      nullable: true
                      type: string
                    time:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      type: string
                  required:
                  - action
                  - bootId
                  - time
                  type: object
                type: array
            type: object
        required:
        - spec
        title: NodeRepair
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodereports.lattice.dev
spec:
  group: lattice.dev
  names:
    categories:
    - lattice
    kind: NodeReport
    plural: nodereports
    singular: nodereport
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.verdict
      name: Verdict
      type: string
    - jsonPath: .status.healthyGpus
      name: Healthy
      type: integer
    - jsonPath: .status.expectedGpus
      name: GPUs
      type: integer
    - jsonPath: .status.since
      name: Since
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          What the agent of the Node of this name last found. It holds only while that
          agent renews its Lease.
        properties:
          status:
            nullable: true
            properties:
              agentVersion:
                default: ""
                type: string
              bootId:
                default: ""
                description: The boot that the report describes.
                type: string
              cache:
                description: Written by the node's model cache too.
                nullable: true
                properties:
                  disk:
                    nullable: true
                    properties:
                      availableBytes:
                        default: 0
                        description: Rounded down to a hundredth of the disk.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      device:
                        default: ""
                        type: string
                      fileSystem:
                        default: ""
                        type: string
                      minFreeBytes:
                        default: 0
                        description: What the cache leaves free.
                        format: uint64
                        minimum: 0.0
                        type: integer
                      totalBytes:
                        default: 0
                        format: uint64
                        minimum: 0.0
                        type: integer
                    type: object
                  peerAddress:
                    description: Where it serves its peers, as IP:PORT.
                    nullable: true
                    type: string
                type: object
              checks:
                default: []
                description: Constraints in order, then health findings.
                items:
                  description: One constraint or health finding, judged.
                  properties:
                    action:
                      description: Of a health finding. On a warning it is advice.
                      enum:
                      - none
                      - drain
                      - reset
                      - reboot
                      - replace
                      - inspect
                      - null
                      nullable: true
                      type: string
                    actual:
                      default: ""
                      description: Empty when there is no reading.
                      type: string
                    clearedBy:
                      description: What makes the finding go away.
                      nullable: true
                      type: string
                    count:
                      description: How often the kernel has logged it.
                      format: uint64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    device:
                      description: "What a health finding is about: a PCI address, a port, a drive or a sensor; else `node`."
                      nullable: true
                      type: string
                    expected:
                      default: ""
                      type: string
                    fatal:
                      description: The GPU is lost or needs an immediate reset, so work on it cannot go on.
                      type: boolean
                    gpu:
                      description: The GPU that it is about.
                      nullable: true
                      properties:
                        address:
                          description: PCI address.
                          type: string
                        serial:
                          nullable: true
                          type: string
                        uuid:
                          nullable: true
                          type: string
                      required:
                      - address
                      type: object
                    heldBy:
                      description: "For a fatal fault: the UIDs of the pods that may hold the GPU. Absent when that is not known."
                      items:
                        type: string
                      nullable: true
                      type: array
                    message:
                      description: Why it is unknown or skipped, or where it failed.
                      type: string
                    name:
                      description: The reading's name, or `health.…`.
                      type: string
                    recipe:
                      description: The NodeRecipe that asks for it.
                      nullable: true
                      type: string
                    remediation:
                      default: ""
                      description: What mends it.
                      type: string
                    severity:
                      default: error
                      description: A warning changes no verdict.
                      enum:
                      - error
                      - warning
                      type: string
                    status:
                      enum:
                      - skipped
                      - pass
                      - unknown
                      - fail
                      type: string
                  required:
                  - name
                  - status
                  type: object
                type: array
              expectedGpus:
                default: 0
                format: uint32
                minimum: 0.0
                type: integer
              faultSince:
                description: When a health fault began, or turned fatal. Planned maintenance is none.
                format: date-time
                nullable: true
                type: string
              gpus:
                default: []
                items:
                  description: Enough to find a GPU in the machine and to send it back.
                  properties:
                    address:
                      description: PCI address.
                      type: string
                    healthy:
                      type: boolean
                    memoryMiB:
                      format: uint64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    model:
                      nullable: true
                      type: string
                    serial:
                      nullable: true
                      type: string
                    uuid:
                      nullable: true
                      type: string
                  required:
                  - address
                  - healthy
                  type: object
                type: array
              healthyGpus:
                default: 0
                format: uint32
                minimum: 0.0
                type: integer
              lastFaultSequence:
                description: The sequence number of the last kernel log record behind a finding.
                format: uint64
                minimum: 0.0
                nullable: true
                type: integer
              leaseNamespace:
                default: ""
                description: Where the agent's Lease, named after the node, is.
                type: string
              message:
                description: Why the node is not compliant, and what mends it.
                type: string
              models:
                description: Written by the node's model cache. Absent if it runs none.
                items:
                  description: One version of a model on one node.
                  properties:
                    bytesDone:
                      format: uint64
                      minimum: 0.0
                      type: integer
                    bytesTotal:
                      description: Zero until it has been listed.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    commit:
                      type: string
                    lastProgress:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      nullable: true
                      type: string
                    leftOut:
                      description: The first few of its source's files that this node's copy is without.
                      items:
                        type: string
                      type: array
                    message:
                      nullable: true
                      type: string
                    name:
                      type: string
                    needsSource:
                      description: No peer gives it what it lacks, so it waits for a turn at the source.
                      type: boolean
                    reason:
                      enum:
                      - NoToken
                      - BadToken
                      - LicenceNotAccepted
                      - Denied
                      - NotFound
                      - Invalid
                      - DiskFull
                      - Disk
                      - Unreachable
                      - Changed
                      - Corrupt
                      nullable: true
                      type: string
                    refutedEpoch:
                      description: The epoch of piece hashes that added up to a wrong file.
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    seeding:
                      description: Present while this node is the version's seed.
                      nullable: true
                      properties:
                        heartbeat:
                          default: 0
                          description: Changes every few seconds, for as long as the seed runs.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        pieces:
                          default:
                            epoch: 0
                            sha256: []
                          properties:
                            epoch:
                              default: 0
                              description: Grows when hashes prove wrong and are taken anew.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            sha256:
                              default: []
                              description: Of each piece in order. Empty where it is not known yet.
                              items:
                                type: string
                              type: array
                          type: object
                      type: object
                    state:
                      enum:
                      - Fetching
                      - Ready
                      - Waiting
                      - Failed
                      type: string
                    version:
                      type: string
                  required:
                  - bytesDone
                  - bytesTotal
                  - commit
                  - name
                  - state
                  - version
                  type: object
                nullable: true
                type: array
              mounts:
                description: Written by the node's CSI driver, once it has had storage to mount.
                nullable: true
                properties:
                  binds:
                    default: []
                    items:
                      properties:
                        mounted:
                          default: false
                          type: boolean
                        namespace:
                          default: ""
                          type: string
                        pod:
                          default: ""
                          description: Its UID.
                          type: string
                        problem:
                          default: ""
                          description: Why it is not as planned. Empty if it is.
                          type: string
                        storage:
                          default: ""
                          type: string
                      type: object
                    type: array
                  revision:
                    default: ""
                    description: Of the plan that it last carried out.
                    type: string
                type: object
              readings:
                default: {}
                description: The readings that recipes name, and those that nodes of a pool are compared by.
                properties:
                  gaps:
                    additionalProperties:
                      type: string
                    description: Why a section, or a whole type, could not be read.
                    type: object
                  sections:
                    additionalProperties:
                      properties:
                        data:
                          additionalProperties:
                            type: string
                          type: object
                        items:
                          description: One for each GPU or port.
                          items:
                            properties:
                              context:
                                additionalProperties:
                                  type: string
                                description: Which one it is.
                                type: object
                              data:
                                additionalProperties:
                                  type: string
                                type: object
                            type: object
                          type: array
                      type: object
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              recipes:
                additionalProperties:
                  type: string
                default: {}
                description: The revision of each NodeRecipe that the node was judged by.
                type: object
                x-kubernetes-map-type: atomic
              repair:
                description: Absent unless the agent has --allow-repair.
                nullable: true
                properties:
                  message:
                    type: string
                  order:
                    type: string
                  state:
                    default: None
                    enum:
                    - None
                    - Started
                    - Done
                    - Failed
                    type: string
                type: object
              since:
                description: When the verdict last changed.
                format: date-time
                nullable: true
                type: string
              verdict:
                default: unknown
                enum:
                - compliant
                - unknown
                - non-compliant
                type: string
            type: object
        title: NodeReport
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: projectstorages.lattice.dev
spec:
  group: lattice.dev
  names:
    categories:
    - lattice
    kind: ProjectStorage
    plural: projectstorages
    singular: projectstorage
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.backend
      name: Backend
      type: string
    - jsonPath: .status.capacity
      name: Capacity
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A namespace's durable filesystem. Only deleting this resource deletes its data.
        properties:
          spec:
            properties:
              backend:
                description: >-
                  One of the LatticeCluster's storage.backends. For an existing claim, its
                  storage class decides.
                maxLength: 253
                nullable: true
                type: string
              claimName:
                description: An existing PersistentVolumeClaim, which is never resized or deleted.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              makeWritable:
                description: >-
                  Let any user of a pod write to an existing claim's top folder. New storage
                  always allows that.
                type: boolean
              size:
                description: Raise it to grow the volume.
                maxLength: 32
                minimum: 0.0
                nullable: true
                pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                x-kubernetes-int-or-string: true
            type: object
            x-kubernetes-validations:
            - message: give backend and size for new storage, or claimName for an existing claim
              rule: "has(self.claimName) ? !has(self.size) : has(self.backend) && has(self.size)"
            - message: backend and claimName cannot change
              rule: "(has(self.claimName) ? has(oldSelf.claimName) && self.claimName == oldSelf.claimName : !has(oldSelf.claimName)) && (has(self.backend) ? has(oldSelf.backend) && self.backend == oldSelf.backend : !has(oldSelf.backend))"
            - message: storage can grow, but not shrink
              rule: "!has(self.size) || !has(oldSelf.size) || !quantity(string(self.size)).isLessThan(quantity(string(oldSelf.size)))"
          status:
            nullable: true
            properties:
              backend:
                nullable: true
                type: string
              capabilities:
                default:
                  supportsConcurrentMounts: false
                  supportsMultiAttach: false
                  supportsSharedRw: false
                properties:
                  maxRecommendedActiveAttachments:
                    description: More attachments than this bring a warning.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  supportsConcurrentMounts:
                    default: false
                    description: Several nodes may mount it at once.
                    type: boolean
                  supportsMultiAttach:
                    default: false
                    description: Several workloads may have it attached.
                    type: boolean
                  supportsSharedRw:
                    default: false
                    description: Several workloads or workers may write to it.
                    type: boolean
                type: object
              capacity:
                description: Absent until its claim is bound.
                nullable: true
                type: string
              message:
                type: string
              phase:
                default: Pending
                enum:
                - Ready
                - Deleting
                - Pending
                type: string
              usedBy:
                description: The workloads that have it attached, as KIND/NAME.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: ProjectStorage
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 50 lower-case letters, digits and dashes
          rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,48}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storageattachments.lattice.dev
spec:
  group: lattice.dev
  names:
    categories:
    - lattice
    kind: StorageAttachment
    plural: storageattachments
    singular: storageattachment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.storage
      name: Storage
      type: string
    - jsonPath: .spec.target.name
      name: Target
      type: string
    - jsonPath: .spec.readOnly
      name: Read-only
      type: boolean
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Mounts a ProjectStorage in a job or a service of the same namespace, at
          /mnt/gpuaas/STORAGE. Delete it to detach.
        properties:
          spec:
            properties:
              owner:
                description: >-
                  Must be the target's owner, where it has one. Only that user and project admins
                  may write it.
                maxLength: 512
                nullable: true
                type: string
              readOnly:
                default: false
                type: boolean
              storage:
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
              target:
                properties:
                  kind:
                    enum:
                    - LatticeJob
                    - LatticeService
                    type: string
                  name:
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                    type: string
                required:
                - kind
                - name
                type: object
            required:
            - storage
            - target
            type: object
            x-kubernetes-validations:
            - message: an attachment cannot change; detach, and attach again
              rule: self == oldSelf
          status:
            nullable: true
            properties:
              grant:
                description: >-
                  Stored before anything is mounted. From then on it counts against the backend's
                  capabilities.
                nullable: true
                properties:
                  targetUid:
                    description: A later workload of the same name does not inherit it.
                    type: string
                required:
                - targetUid
                type: object
              message:
                type: string
              mountPath:
                default: ""
                type: string
              phase:
                default: Pending
                enum:
                - Pending
                - Attached
                - Detaching
                - Refused
                type: string
              reason:
                description: One word for the message.
                type: string
            type: object
        required:
        - spec
        title: StorageAttachment
        type: object
    served: true
    storage: true
    subresources:
      status: {}
