# Only so that Prometheus can find each worker, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: stream-pca
  labels: &labels
    app.kubernetes.io/name: stream-pca
spec:
  selector: *labels
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - name: http
      port: 8000
      targetPort: http
