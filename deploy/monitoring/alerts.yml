# Workers are identified by their metrics, so the scrape job may have any name.
groups:
  - name: stream-pca
    rules:
      - alert: StreamPcaWorkerDown
        expr: |
          up{job=~"stream-pca.*"} == 0
          or (up == 0 and on (job, instance) max_over_time(stream_pca_rebalances_total[1d]))
          or absent(stream_pca_rebalances_total)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A worker does not respond, or none exists. Its last log line has the cause.

      - alert: StreamPcaWorkerStalled
        expr: stream_pca_stalled_seconds > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A worker makes no progress. See its log, and run stream-pca status.

      - alert: StreamPcaStalled
        # Transaction markers leave a lag of 1 on each partition.
        expr: |
          stream_pca_lag_messages > stream_pca_assigned_partitions
          and on (job, instance) rate(stream_pca_commit_seconds_count[5m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Messages are pending and nothing is committed. Run stream-pca status.

      - alert: StreamPcaFallingBehind
        # Journal records, which the learn stage counts, hold many rows each.
        expr: |
          (stream_pca_lag_messages{stage="route"} > 100000 or stream_pca_lag_messages{stage="learn"} > 200)
          and deriv(stream_pca_lag_messages[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The lag keeps growing. Add workers, or raise --update-every.

      - alert: StreamPcaDeadLetters
        expr: |
          sum by (job) (rate(stream_pca_rows_total{outcome="dead_letter"}[10m]))
          / sum by (job) (rate(stream_pca_rows_total[10m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of rows are rejected. The headers in NAME.dead-letters have the cause.

      - alert: StreamPcaTransactionsFailing
        expr: increase(stream_pca_failed_transactions_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: Transactions repeatedly fail and are retried. Check the brokers.

      - alert: StreamPcaRebalancing
        expr: increase(stream_pca_rebalances_total[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: The group rebalances repeatedly. Look for restarts, or raise --session-timeout.

      - alert: StreamPcaNotifyFailing
        expr: stream_pca_notify_failing_seconds > 120
        labels: {severity: critical}
        annotations:
          summary: Alarms do not reach their receiver. The log of stream-pca notify has the cause.

      - alert: StreamPcaNotifyDown
        expr: |
          max by (job) (max_over_time(stream_pca_notify_failing_seconds[1d]))
          unless on (job) stream_pca_notify_failing_seconds
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: stream-pca notify has stopped, so alarms reach nobody.

      - alert: StreamPcaProcessAlarm
        # A fallback. `notify` sends each alarm with its model and sensors.
        expr: sum by (job) (stream_pca_alarms_active) > 0 unless on () stream_pca_notify_failing_seconds
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value }} models are in alarm, and no stream-pca notify is running.
            Run stream-pca alarms list for their names and sensors.
