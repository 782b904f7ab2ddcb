# These apply only if the cluster's network enforces policies. A cell's label dsh-eval/network is its
# plan's unit.network, so a name that no policy selects, such as none, has no network at all.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed, namespace: dsh-eval-cells}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: internet, namespace: dsh-eval-cells}
spec:
  podSelector:
    matchLabels: {dsh-eval/network: default}
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
