prometheus: {url: "http://prometheus-operated.monitoring.svc", port: 9090}
rules:
  default: false
  # An autoscaler's metric cannot have vLLM's colon in its name.
  custom:
    - seriesQuery: '{__name__=~"vllm:num_requests_(waiting|running)",namespace!="",pod!=""}'
      metricsQuery: "sum by (<<.GroupBy>>) (<<.Series>>{<<.LabelMatchers>>})"
      name: &name {matches: "^vllm:(.*)$", as: "vllm_${1}"}
      resources: &resources {overrides: {namespace: {resource: namespace}, pod: {resource: pod}}}
    - seriesQuery: '{__name__="vllm:kv_cache_usage_perc",namespace!="",pod!=""}'
      metricsQuery: "max by (<<.GroupBy>>) (<<.Series>>{<<.LabelMatchers>>})"
      name: *name
      resources: *resources
