apiVersion: v1
kind: Service
metadata:
  name: inferd
spec:
  selector:
    app.kubernetes.io/name: inferd
  ports:
    - { name: http, port: 8000, targetPort: http }
