apiVersion: v1
kind: Namespace
metadata:
  name: dsh-eval
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# Cells have a namespace of their own, so that the permission to create pods exposes none of the service's Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: dsh-eval-cells
  labels: {pod-security.kubernetes.io/enforce: baseline}
