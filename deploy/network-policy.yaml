# An engine connects to nothing, not even the cluster's DNS. Only Paddock's own pods reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: engines, namespace: paddock-engines}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: paddock}
      ports: [{port: http}]
---
# Dagster's UI and code server have no login. Only Dagster reaches them, and an operator's port-forward.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: dagster, namespace: paddock}
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [dagster, dagster-user-deployments]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: dagster}
