apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - notify.yaml
  - service.yaml
  - disruption-budget.yaml

# Where you pushed the image.
images:
  - name: stream-pca
    newName: registry.example.com/stream-pca
    newTag: 0.2.0

# Any flag of `worker` or `notify` is STREAM_PCA_<FLAG>, and any Kafka property STREAM_PCA_X_<KEY>.
configMapGenerator:
  - name: stream-pca
    literals:
      - STREAM_PCA_BOOTSTRAP_SERVER=kafka.example.com:9093
      - STREAM_PCA_TOPIC=sensors
      - STREAM_PCA_NAME=sensors.pca
      - STREAM_PCA_N_COMPONENTS=3
      - STREAM_PCA_ALERTS=true
      - STREAM_PCA_ALERTMANAGER=http://alertmanager.example.com:9093
      - STREAM_PCA_DASHBOARD_URL=https://pca.example.com/
      - STREAM_PCA_X_SECURITY_PROTOCOL=SASL_SSL
      - STREAM_PCA_X_SASL_MECHANISM=SCRAM-SHA-512
