# The base, scaled on the group's lag. Needs KEDA in the cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../base
  - scaled-object.yaml

# The scaler watches whatever the base's settings name.
replacements:
  - source: {kind: ConfigMap, fieldPath: data.STREAM_PCA_BOOTSTRAP_SERVER}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.*.metadata.bootstrapServers]
  - source: {kind: ConfigMap, fieldPath: data.STREAM_PCA_TOPIC}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.0.metadata.topic]
  - source: {kind: ConfigMap, fieldPath: data.STREAM_PCA_NAME}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.*.metadata.consumerGroup]
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.1.metadata.topic]
        options: {delimiter: ., index: 0}
