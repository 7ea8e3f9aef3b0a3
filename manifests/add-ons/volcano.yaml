custom:
  # This replaces the whole configuration. Preemption is Lattice's, so Volcano has no such action.
  # Nor has it `enqueue`, which counts work that cannot be placed, and so keeps the last GPUs from a job.
  scheduler_config_override: |
    actions: "allocate, backfill"
    # The cache takes a node that one worker cannot use to be useless to all, which fails under Kueue's topology.
    configurations: [{name: allocate, arguments: {predicateErrorCacheEnable: false}}]
    tiers:
      - plugins:
          - name: priority
          - {name: gang, enablePreemptable: false}
          - name: conformance
      - plugins:
          - {name: drf, enablePreemptable: false}
          - name: deviceshare
            arguments:
              deviceshare.VGPUEnable: true
              deviceshare.SchedulePolicy: binpack
          - name: predicates
          - name: proportion
          - name: nodeorder
          - name: binpack
