# For `promtool test rules`. Each alert has a case that fires and a look-alike that does not.
rule_files: [../../scripts/deploy/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'weightpool_keeper_up{instance="lost"}', values: 1 0x10}
      - {series: 'weightpool_process_trouble{instance="lost", pid="1"}', values: 0x11}
      - {series: 'weightpool_keeper_up{instance="empty"}', values: 0x11}
      - {series: 'weightpool_keeper_up{instance="well"}', values: 1x11}
      - {series: 'weightpool_process_trouble{instance="well", pid="1"}', values: 0x11}
    alert_rule_test:
      - {alertname: WeightpoolKeeperDown, eval_time: 2m}
      - alertname: WeightpoolKeeperDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: lost}
            exp_annotations: {summary: "No keeper answers on lost, so new servers share nothing."}

  - interval: 1m
    input_series:
      - {series: 'up{instance="gone"}', values: 1 0x20}
      - {series: 'weightpool_keeper_up{instance="gone"}', values: 1 stale}
      - {series: 'up{instance="another exporter"}', values: 0x21}
      - {series: 'up{instance="well"}', values: 1x21}
      - {series: 'weightpool_keeper_up{instance="well"}', values: 1x21}
    alert_rule_test:
      - {alertname: WeightpoolMetricsDown, eval_time: 5m}
      - alertname: WeightpoolMetricsDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: gone}
            exp_annotations: {summary: weightpool metrics on gone does not answer.}

  - interval: 1m
    input_series:
      - {series: 'weightpool_process_trouble{model="chat"}', values: 1x10}
      - {series: 'weightpool_process_trouble{model="passing"}', values: 1 1 0x8}
      - {series: 'weightpool_process_host_bytes{model="chat"}', values: 1073741824x10}
      - {series: 'weightpool_process_host_bytes{model="passing"}', values: 1073741824 0x9}
    alert_rule_test:
      - {alertname: WeightpoolProcessTrouble, eval_time: 1m}
      - alertname: WeightpoolProcessTrouble
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, model: chat}
            exp_annotations: {summary: A server of chat has trouble. weightpool status says why.}
      - alertname: WeightpoolRunsFromHostMemory
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, model: chat}
            exp_annotations: {summary: "The GPU is full, so chat runs with 1GiB in host memory."}

  - interval: 1m
    input_series:
      - {series: 'weightpool_process_shared_bytes{model="chat"}', values: 4294967296x20}
      - {series: 'weightpool_process_second_copy_bytes{model="chat"}', values: 2147483648x20}
      - {series: 'weightpool_process_shared_bytes{model="other head"}', values: 4294967296x20}
      - {series: 'weightpool_process_second_copy_bytes{model="other head"}', values: 67108864x20}
    alert_rule_test:
      - alertname: WeightpoolSecondCopy
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: chat}
            exp_annotations: {summary: A replica of chat holds 2GiB that the others do not share.}

  - interval: 1m
    input_series:
      - {series: 'weightpool_process_state{model="chat", state="loading"}', values: 1x20}
      - {series: 'weightpool_process_state{model="slow", state="loading"}', values: 1x10 0x10}
      - {series: 'weightpool_process_state{model="spare", state="standby"}', values: 1x20}
    alert_rule_test:
      - {alertname: WeightpoolLoadStuck, eval_time: 10m}
      - alertname: WeightpoolLoadStuck
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: chat, state: loading}
            exp_annotations: {summary: A server of chat has been loading for 15 minutes.}
