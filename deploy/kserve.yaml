# Serves the model of an InferenceService, under its name. See docs/scaling.md.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: inferd
spec:
  supportedModelFormats:
    - { name: onnx, version: "1" }
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      image: registry.example.com/inferd:cpu
      args: [serve, "{{.Name}}=/mnt/models", --port=8080, --read-only]
      env:
        # Where a gateway checks callers, replace this with the argument --no-auth.
        - name: INFERD_INFER_KEY
          valueFrom:
            secretKeyRef: { name: inferd-kserve, key: infer-key }
      ports:
        - { containerPort: 8080, protocol: TCP }
      resources:
        requests: { cpu: "2", memory: 4Gi }
        limits: { cpu: "2", memory: 4Gi }
      readinessProbe:
        httpGet: { path: /v2/health/ready, port: 8080 }
        timeoutSeconds: 5
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - { name: inferd-data, mountPath: /data }
        - { name: inferd-tmp, mountPath: /tmp }
  volumes:
    - { name: inferd-data, emptyDir: {} }
    - { name: inferd-tmp, emptyDir: {} }
