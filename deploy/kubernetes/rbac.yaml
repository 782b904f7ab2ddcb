apiVersion: v1
kind: ServiceAccount
metadata: {name: eval-service, namespace: dsh-eval}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: run-cells, namespace: dsh-eval-cells}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, delete]}
  # A command runs over a WebSocket, which begins as a GET.
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: run-cells, namespace: dsh-eval-cells}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: run-cells}
subjects:
  - {kind: ServiceAccount, name: eval-service, namespace: dsh-eval}
