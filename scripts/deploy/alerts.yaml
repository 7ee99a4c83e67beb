# Prometheus alert rules. weightpool fails open, so servers keep answering under each of these.
groups:
  - name: weightpool
    rules:
      # A keeper that a server started leaves with the last one, which is no fault.
      - alert: WeightpoolKeeperDown
        expr: weightpool_keeper_up == 0 and on (job, instance) weightpool_process_trouble
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "No keeper answers on {{ $labels.instance }}, so new servers share nothing."

      - alert: WeightpoolMetricsDown
        expr: up == 0 and on (job, instance) last_over_time(weightpool_keeper_up[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "weightpool metrics on {{ $labels.instance }} does not answer."

      - alert: WeightpoolProcessTrouble
        expr: weightpool_process_trouble == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A server of {{ $labels.model }} has trouble. weightpool status says why."

      - alert: WeightpoolRunsFromHostMemory
        expr: weightpool_process_host_bytes > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The GPU is full, so {{ $labels.model }} runs with {{ humanize1024 $value }}B in host memory."

      - alert: WeightpoolSecondCopy
        expr: weightpool_process_second_copy_bytes > 0.1 * weightpool_process_shared_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A replica of {{ $labels.model }} holds {{ humanize1024 $value }}B that the others do not share."

      - alert: WeightpoolLoadStuck
        expr: weightpool_process_state{state=~"waiting|loading"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A server of {{ $labels.model }} has been {{ $labels.state }} for 15 minutes."
