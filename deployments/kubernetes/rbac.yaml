# The identity of the server and of runs' pods. A task's pod has its token only if distributed.
apiVersion: v1
kind: ServiceAccount
metadata: {name: nbp}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nbp-orchestrator}
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, delete, deletecollection]
  - apiGroups: [batch]
    resources: [jobs/status]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, delete, deletecollection]
  - apiGroups: [""]
    resources: [pods/log, events]
    verbs: [get, list]
---
# Bind this to each further service account whose tasks are distributed.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nbp-spark-driver}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nbp-orchestrator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nbp-orchestrator}
subjects: [{kind: ServiceAccount, name: nbp}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nbp-spark-driver}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nbp-spark-driver}
subjects: [{kind: ServiceAccount, name: nbp}]
