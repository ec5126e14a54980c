apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [namespaces.yaml, rbac.yaml, network-policy.yaml, portal.yaml]

images:
  - name: paddock
    newName: registry.example.com/paddock/platform # EDIT
    newTag: "0.1.0"

configMapGenerator:
  - name: paddock-settings
    namespace: paddock
    files: [paddock.toml]
    options:
      # Dagster's chart mounts it by name.
      disableNameSuffixHash: true
