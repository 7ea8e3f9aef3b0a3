custom:
  # This replaces the whole configuration. Preemption is Lattice's, so Volcano has no such action.
  scheduler_config_override: |
    actions: "enqueue, allocate, backfill"
    tiers:
      - plugins:
          - name: priority
          - {name: gang, enablePreemptable: false}
          - name: conformance
      - plugins:
          - name: overcommit
          - {name: drf, enablePreemptable: false}
          - name: deviceshare
            arguments:
              deviceshare.VGPUEnable: true
              deviceshare.SchedulePolicy: binpack
          - name: predicates
          - name: proportion
          - name: nodeorder
          - name: binpack
