apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-pca
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: stream-pca
