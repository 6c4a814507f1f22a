# The same replicas with one NVIDIA GPU each, on the Dockerfile's `cuda` target.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cpu
images:
  - name: registry.example.com/inferd
    newTag: cuda
patches:
  - path: deployment.yaml
  - path: scaling.yaml
