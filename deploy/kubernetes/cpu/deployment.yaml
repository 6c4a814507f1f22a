apiVersion: apps/v1
kind: Deployment
metadata:
  name: inferd
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: inferd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: inferd
    spec:
      # The Service's link would set INFERD_PORT to "tcp://ADDRESS:8000".
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 75 # the pause below, and then a request's 60 seconds
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: inferd
      containers:
        - name: inferd
          image: inferd
          envFrom:
            - configMapRef:
                name: inferd
            - secretRef:
                name: inferd
          ports:
            - name: http
              containerPort: 8000
          # The server takes its threads and its memory budgets from the limits.
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { cpu: "2", memory: 4Gi }
          startupProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /health/ready, port: http }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: { seconds: 5 } # until the Service has stopped sending requests here
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes: # only copies and compiled models, which a new pod makes again
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
