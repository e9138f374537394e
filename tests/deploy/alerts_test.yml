# For `promtool test rules`.
rule_files: [../../deploy/monitoring/alerts.yml]
tests:
  - name: an idle pipeline, whose lag is only markers, raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="stream-pca", instance="a"}', values: 1+0x40}
      - {series: 'stream_pca_lag_messages{job="stream-pca", instance="a", stage="learn"}', values: 8+0x40}
      - {series: 'stream_pca_assigned_partitions{job="stream-pca", instance="a", stage="learn"}', values: 8+0x40}
      - {series: 'stream_pca_commit_seconds_count{job="stream-pca", instance="a"}', values: 90+0x40}
      - {series: 'stream_pca_rows_total{job="stream-pca", instance="a", outcome="scored"}', values: 900+0x40}
      - {series: 'stream_pca_rows_total{job="stream-pca", instance="a", outcome="dead_letter"}', values: 90+0x40}
      - {series: 'stream_pca_failed_transactions_total{job="stream-pca", instance="a"}', values: 9+0x40}
      - {series: 'stream_pca_rebalances_total{job="stream-pca", instance="a"}', values: 20+0x40}
      - {series: 'stream_pca_alarms_active{job="stream-pca", instance="a"}', values: 0+0x40}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 40m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="stream-pca", instance="a"}', values: 0+0x40}
      - {series: 'stream_pca_lag_messages{job="stream-pca", instance="b", stage="route"}', values: 0+50000x40}
      - {series: 'stream_pca_assigned_partitions{job="stream-pca", instance="b", stage="route"}', values: 4+0x40}
      - {series: 'stream_pca_commit_seconds_count{job="stream-pca", instance="b"}', values: 90+0x40}
      - {series: 'stream_pca_rows_total{job="stream-pca", instance="b", outcome="scored"}', values: 0+100x40}
      - {series: 'stream_pca_rows_total{job="stream-pca", instance="b", outcome="dead_letter"}', values: 0+5x40}
      - {series: 'stream_pca_failed_transactions_total{job="stream-pca", instance="b"}', values: 0+1x40}
      - {series: 'stream_pca_rebalances_total{job="stream-pca", instance="b"}', values: 0+1x40}
      - {series: 'stream_pca_alarms_active{job="stream-pca", instance="b"}', values: 1+0x40}
      - {series: 'stream_pca_stalled_seconds{job="stream-pca", instance="b"}', values: 0+60x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="StreamPcaWorkerDown"}', value: 1}
          - {labels: '{alertname="StreamPcaWorkerStalled"}', value: 1}
          - {labels: '{alertname="StreamPcaStalled"}', value: 1}
          - {labels: '{alertname="StreamPcaFallingBehind"}', value: 1}
          - {labels: '{alertname="StreamPcaDeadLetters"}', value: 1}
          - {labels: '{alertname="StreamPcaTransactionsFailing"}', value: 1}
          - {labels: '{alertname="StreamPcaRebalancing"}', value: 1}
          - {labels: '{alertname="StreamPcaProcessAlarm"}', value: 1}

  - name: a running notify replaces the fallback alarm, and its failure and absence raise alerts
    interval: 1m
    input_series:
      - {series: 'stream_pca_rebalances_total{job="pods", instance="a"}', values: 1+0x40}
      - {series: 'stream_pca_alarms_active{job="pods", instance="a"}', values: 4+0x40}
      - {series: 'stream_pca_notify_failing_seconds{job="pods", instance="b"}', values: 0+0x10 0+60x10 stale}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="StreamPcaNotifyFailing"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="StreamPcaNotifyDown"}', value: 1}
          - {labels: '{alertname="StreamPcaProcessAlarm"}', value: 1}

  - name: pods discovered by the manifest's annotations raise an alert only when a worker is down
    interval: 1m
    input_series:
      - {series: 'up{job="kubernetes-pods", instance="a"}', values: 1+0x40}
      - {series: 'stream_pca_rebalances_total{job="kubernetes-pods", instance="a"}', values: 1+0x40}
      - {series: 'stream_pca_stalled_seconds{job="kubernetes-pods", instance="a"}', values: 0 0 40 0+0x37}
      - {series: 'up{job="kubernetes-pods", instance="b"}', values: 1+0x20 0+0x19}
      - {series: 'stream_pca_rebalances_total{job="kubernetes-pods", instance="b"}', values: 1+0x20 stale}
      - {series: 'up{job="kubernetes-pods", instance="another-application"}', values: 0+0x40}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{alertname="StreamPcaWorkerDown", instance="b"}', value: 1}]

  - name: the absence of any worker raises an alert
    interval: 1m
    input_series:
      - {series: 'up{job="kubernetes-pods", instance="another-application"}', values: 1+0x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="StreamPcaWorkerDown"}', value: 1}]
