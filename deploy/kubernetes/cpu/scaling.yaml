apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: inferd
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: inferd }
  minReplicas: 2
  maxReplicas: 16
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 70 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: inferd
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: inferd
