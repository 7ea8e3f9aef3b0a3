# promtool test rules dashboards/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: one replica leads, and all is well
    interval: 1m
    input_series:
      - {series: 'lattice_controller_leader{pod="a"}', values: 1x20}
      - {series: 'lattice_controller_leader{pod="b"}', values: 0x20}
      - {series: lattice_fleet_silent_nodes, values: 0 1 1 0x17}
      - {series: 'lattice_repairs{phase="Pending"}', values: 2x20}
      - {series: 'lattice_repairs{phase="Repairing"}', values: 1x20}
      - {series: 'lattice_node_repair{phase="NeedsPerson", reason="Drained"}', values: 1x20}
      - {series: 'lattice_node_health_finding{check="health.maintenance", severity="error"}', values: 1x20}
      - {series: 'lattice_node_health_finding{check="health.nvml", severity="error"}', values: 1x10 stale}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
  - name: no replica leads
    interval: 1m
    input_series: [{series: lattice_controller_leader, values: 0x20}]
    promql_expr_test: &no-leader
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="LatticeNoLeader"}', value: 1}]
  - name: no replica answers
    interval: 1m
    input_series: []
    promql_expr_test: *no-leader
  - name: everything else is wrong
    interval: 1m
    input_series:
      - {series: lattice_controller_leader, values: 1x40}
      - {series: 'lattice_node_health_finding{node="n", severity="error"}', values: 1x40}
      - {series: 'lattice_node_health_finding{node="n", check="health.nvml", severity="error"}', values: 1x40}
      - {series: 'lattice_node_verdict{node="n", verdict="unknown"}', values: 1x40}
      - {series: lattice_fleet_silent_nodes, values: 5x40}
      - {series: lattice_fleet_mass_event_nodes, values: 5x40}
      - {series: lattice_recipe_valid, values: 0x40}
      - {series: 'lattice_drift_nodes{verdict="non-compliant"}', values: 2x40}
      - {series: lattice_controller_write_errors_total, values: 0+1x40}
      - {series: lattice_controller_pass_duration_seconds_sum, values: 0+20x40}
      - {series: lattice_controller_pass_duration_seconds_count, values: 0+10x40}
      - {series: 'lattice_controller_write_backlog{state="queued"}', values: 256x40}
      - {series: lattice_queue_policy_valid, values: 0x40}
      - {series: 'lattice_node_repair{node="n", phase="NeedsPerson", reason="RepairFailed"}', values: 1x40}
      - {series: lattice_repairs_paused, values: 1x40}
      - {series: 'lattice_repairs{phase="Pending"}', values: 2x40}
      - {series: 'lattice_node_check{outcome="NotRun"}', values: 1x40}
      - {series: 'lattice_model_nodes{state="failed"}', values: 1x40}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 35m, exp_samples: [{labels: "{}", value: 16}]}
