apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: stream-pca
spec:
  scaleTargetRef:
    name: stream-pca
  # Never zero: a transaction's marker leaves a lag of 1, and `model` commands need a worker.
  minReplicaCount: 1
  maxReplicaCount: 8 # --journal-partitions
  advanced:
    horizontalPodAutoscalerConfig:
      # Each change is a rebalance, so make few.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 120
        scaleDown:
          stabilizationWindowSeconds: 600
  # kustomization.yaml fills in the capitals.
  triggers:
    - type: kafka
      authenticationRef:
        name: stream-pca
      metadata:
        bootstrapServers: SERVER
        consumerGroup: NAME
        topic: TOPIC
        lagThreshold: "100000"
        offsetResetPolicy: earliest
        sasl: scram_sha512
        tls: enable
    - type: kafka
      authenticationRef:
        name: stream-pca
      metadata:
        bootstrapServers: SERVER
        consumerGroup: NAME
        topic: NAME.journal
        lagThreshold: "200" # a journal record holds many rows
        offsetResetPolicy: earliest
        # A partition has one reader, so a backlog on just one calls for no more workers.
        limitToPartitionsWithLag: "true"
        sasl: scram_sha512
        tls: enable
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: stream-pca
spec:
  secretTargetRef:
    - {parameter: username, name: stream-pca-credentials, key: STREAM_PCA_X_SASL_USERNAME}
    - {parameter: password, name: stream-pca-credentials, key: STREAM_PCA_X_SASL_PASSWORD}
    - {parameter: ca, name: stream-pca-credentials, key: STREAM_PCA_X_SSL_CA_PEM}
