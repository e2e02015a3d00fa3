# Set the image below and the storage class in storage.yaml, create the two Secrets, then:
#   kubectl apply -k deployments/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: notebooks
resources:
  - namespace.yaml
  - rbac.yaml
  - quota.yaml
  - storage.yaml
  - network.yaml
  - postgres.yaml
  - server.yaml

# dagster.yaml refers to these by name.
generatorOptions: {disableNameSuffixHash: true}
configMapGenerator:
  - name: nbp-instance
    files: [dagster.yaml]
  - name: nbp-settings
    literals:
      - NBP_IMAGE=registry.example.com/notebook-platform:0.1.0
      - NBP_NAMESPACE=notebooks
      - NBP_PG_HOST=nbp-postgres
      - NBP_PG_PORT=5432
      - NBP_PROJECT=/project

replacements:
  - source: {kind: ConfigMap, name: nbp-settings, fieldPath: data.NBP_IMAGE}
    targets:
      - select: {kind: Deployment}
        fieldPaths: [spec.template.spec.containers.0.image]
