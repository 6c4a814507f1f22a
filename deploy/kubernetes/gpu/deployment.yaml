apiVersion: apps/v1
kind: Deployment
metadata:
  name: inferd
spec:
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } # there may be no spare GPU
  template:
    spec:
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: inferd
          resources:
            requests: { cpu: "4", memory: 16Gi }
            limits: { cpu: "4", memory: 16Gi, nvidia.com/gpu: 1 }
          # After a fault of the device the server stays live but unready, and needs a restart.
          livenessProbe:
            httpGet: { path: /health/ready }
