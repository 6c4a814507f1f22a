# CPU use says little about a GPU's load. This needs an adapter that gives Kubernetes the metric.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: inferd
spec:
  maxReplicas: 4
  metrics:
    - type: Pods
      pods:
        metric: { name: inferd_queue_depth }
        target: { type: AverageValue, averageValue: "32" }
