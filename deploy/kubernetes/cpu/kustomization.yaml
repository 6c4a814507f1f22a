# Replicas that share a bucket. docs/scaling.md says what to fill in.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - scaling.yaml
images:
  - name: inferd
    newName: registry.example.com/inferd
    newTag: cpu
configMapGenerator:
  - name: inferd
    literals:
      - INFERD_STORE=s3://my-bucket/inferd
      - INFERD_LOG_FORMAT=json
secretGenerator:
  - name: inferd
    envs: [secret.env] # INFERD_API_KEY and the bucket's credentials; git ignores the file
