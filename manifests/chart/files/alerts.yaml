groups:
  - name: lattice-nodes
    rules:
      - alert: LatticeGPUUnhealthy
        expr: max by (cluster, node, check, address) (lattice_node_health_finding{severity="error", check!~"health.(nvml|maintenance|recovery|cluster)"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has the finding {{ $labels.check }}"
          remedy: "`lattice get nodes {{ $labels.node }}` names the GPU and what mends it."
      - alert: LatticeDriverNotAnswering
        expr: max by (cluster, node) (lattice_node_health_finding{severity="error", check="health.nvml"}) == 1
        # Longer than a new node takes to build its driver.
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "NVML does not answer on {{ $labels.node }}"
          remedy: "`lattice get nodes {{ $labels.node }}` says whether the driver is missing or hung."
      - alert: LatticeNodeNotCompliant
        expr: max by (cluster, node, verdict) (lattice_node_verdict{verdict!="compliant"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is {{ $labels.verdict }}, and takes no work"
          remedy: "Mend the check that `lattice get nodes {{ $labels.node }}` shows, or waive it with `lattice node override`."
      - alert: LatticeAgentSilent
        expr: max by (cluster) (lattice_fleet_silent_nodes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agents have stopped renewing their Lease"
          remedy: Find their nodes with `lattice get nodes`, and read the log of the lattice-agent pod there.
      - alert: LatticeMassFailure
        expr: max by (cluster) (lattice_fleet_mass_event_nodes) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} nodes fell silent or faulted at once, and take no new work"
          remedy: Look for one cause, such as the API server, an agent upgrade or a driver rollout.
      - alert: LatticeRecipeInvalid
        expr: min by (cluster, recipe) (lattice_recipe_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "NodeRecipe {{ $labels.recipe }} is invalid, so its last valid version holds"
          remedy: "Mend what `kubectl get noderecipe {{ $labels.recipe }}` says."
      - alert: LatticeDrift
        expr: max by (cluster, watch) (lattice_drift_nodes{verdict="non-compliant"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} nodes have drifted from DriftWatch {{ $labels.watch }}"
          remedy: "`kubectl get driftwatch {{ $labels.watch }} -o yaml` groups them by cause."
  - name: lattice-repairs
    rules:
      - alert: LatticeNodeNeedsPerson
        expr: max by (cluster, node, reason) (lattice_node_repair{phase="NeedsPerson", reason!="Drained"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is fenced, and needs a person ({{ $labels.reason }})"
          remedy: "`lattice get repairs {{ $labels.node }}` has the serials, the findings, what was tried and the way back."
      - alert: LatticeRepairsPaused
        expr: max by (cluster) (lattice_repairs_paused) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Repairs are paused, since much of the fleet has failed at once
          remedy: Find the common cause, and then repair those nodes with `lattice node repair`.
      - alert: LatticeRepairsStalled
        expr: max by (cluster) (lattice_repairs{phase="Pending"}) > 0 unless max by (cluster) (lattice_repairs{phase=~"Draining|Repairing|Verifying"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} repairs wait, and none is under way"
          remedy: "`lattice get repairs` says what each waits for."
      - alert: LatticeCheckNotRunning
        expr: count by (cluster, check) (lattice_node_check{outcome="NotRun"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Check {{ $labels.check }} could not run on {{ $value }} nodes"
          remedy: "`lattice get repairs NODE` has its error. Mend its image or command in the LatticeCluster."
  - name: lattice-controller
    rules:
      - alert: LatticeNoLeader
        expr: max by (cluster) (lattice_controller_leader) == 0 or absent(lattice_controller_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No controller leads, so no job is admitted and no label expires
          remedy: Read the logs of the lattice-controller pods. Their /readyz says what they wait for.
      - alert: LatticeWritesFailing
        expr: sum by (cluster, object) (rate(lattice_controller_write_errors_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The controller keeps failing to write {{ $labels.object }}"
          remedy: Its log has the API server's answer. Look for a webhook, a quota or an edited role.
      - alert: LatticePassesSlow
        expr: sum by (cluster) (rate(lattice_controller_pass_duration_seconds_sum[10m])) / sum by (cluster) (rate(lattice_controller_pass_duration_seconds_count[10m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A pass of the controller takes more than a second, so admissions are late
          remedy: Give the controller more CPU, and look for a flood of waiting jobs with `lattice get queues`.
      - alert: LatticeWriteBacklog
        expr: max by (cluster) (lattice_controller_write_backlog{state="queued"}) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} writes of the controller wait their turn"
          remedy: Look for a slow API server, or for a webhook that hangs. The controller's log names each object that fails.
      - alert: LatticeQueuePolicyInvalid
        expr: min by (cluster) (lattice_queue_policy_valid) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The queue policy is missing or invalid, so GPU jobs are held
          remedy: "`lattice get queues` names the line to mend in the ConfigMap lattice-queues."
      - alert: LatticeModelFailing
        expr: max by (cluster, model) (lattice_model_nodes{state="failed"}) > 0 or min by (cluster, model) (lattice_model_pinned) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Model {{ $labels.model }} cannot be fetched"
          remedy: "`lattice get models` says whether it lacks a token, a licence or disk space."
