# Routes the alerts of `stream-pca notify`. Add your email, chat or pager settings to the receivers.
route:
  receiver: on-call
  group_by: [alertname, pipeline, model]
  # Alertmanager drops an alarm that clears within this time, and its default is 30s.
  group_wait: 0s
  group_interval: 1m
  routes:
    - matchers: [severity="info"]
      receiver: notices

receivers:
  - name: on-call
  - name: notices
