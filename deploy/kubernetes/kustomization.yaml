apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespaces.yaml, rbac.yaml, network.yaml, service.yaml, gateway.yaml]
images:
  - {name: dsh-eval, newName: dsh-eval, newTag: local}
configMapGenerator:
  # The service's environment. Add DSH_EVAL_ALLOW_IMAGE, with the images that plans may name.
  - name: settings
    namespace: dsh-eval
    literals:
      - DSH_EVAL_MAX_UNITS=16
      - DSH_EVAL_LOG_FORMAT=json
      - DSH_EVAL_PUBLIC_URL=http://127.0.0.1:3180
