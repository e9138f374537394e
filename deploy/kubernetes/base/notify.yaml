apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-pca-notify
  labels: &labels
    app.kubernetes.io/name: stream-pca-notify
spec:
  # Two processes would each deliver every alert, so there is never more than one.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: notify
          image: stream-pca
          args: [notify, --http, "0.0.0.0:8000"]
          envFrom:
            - configMapRef:
                name: stream-pca
            - secretRef:
                name: stream-pca-credentials
          ports:
            - name: http
              containerPort: 8000
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 30
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
