# Nothing may reach a pod here but what the rules below allow.
# `kubectl port-forward` is not subject to these rules.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: nbp-closed}
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: nbp-postgres}
spec:
  podSelector: {matchLabels: {app: nbp-postgres}}
  ingress:
    - from: [{podSelector: {matchLabels: {nbp/database-client: "true"}}}]
      ports: [{port: 5432}]
---
# The server has a login. To admit only your Ingress controller and monitoring, add `from:`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: nbp-server}
spec:
  podSelector: {matchLabels: {app: nbp-server}}
  ingress:
    - ports: [{port: 3000}]
---
# Spark drivers and executors, which authenticate each other.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: nbp-tasks}
spec:
  podSelector: {matchExpressions: [{key: nbp/job, operator: Exists}]}
  ingress:
    - from: [{podSelector: {matchExpressions: [{key: nbp/job, operator: Exists}]}}]
