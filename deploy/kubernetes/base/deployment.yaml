apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-pca
  labels: &labels
    app.kubernetes.io/name: stream-pca
spec:
  # No `replicas`, so that applying this again does not undo `kubectl scale` or an autoscaler.
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # On SIGTERM a worker commits, checkpoints and exits within 10 s.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      # The Service would set STREAM_PCA_PORT and the like, which are read as options.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: stream-pca
          args: [worker, --http, "0.0.0.0:8000"]
          envFrom:
            - configMapRef:
                name: stream-pca
            # Created by hand, as docs/deployment.md shows, so that it stays out of git.
            - secretRef:
                name: stream-pca-credentials
          ports:
            - name: http
              containerPort: 8000
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # No CPU limit: a throttled worker can miss its heartbeats.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
