# Dagster's daemon and UI launch runs as Jobs, and say why one died.
apiVersion: v1
kind: ServiceAccount
metadata: {name: dagster, namespace: paddock}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: dagster, namespace: paddock}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, delete]}
  - {apiGroups: [batch], resources: [jobs/status], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: dagster, namespace: paddock}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dagster}
subjects: [{kind: ServiceAccount, name: dagster, namespace: paddock}]
---
# Runs, and the sensors in the code server, start, follow and end engines.
apiVersion: v1
kind: ServiceAccount
metadata: {name: paddock-runs, namespace: paddock}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: paddock-runs, namespace: paddock-engines}
rules:
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: [create, get, list, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [services], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: paddock-runs, namespace: paddock-engines}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: paddock-runs}
subjects: [{kind: ServiceAccount, name: paddock-runs, namespace: paddock}]
---
# A result records its node's GPU model, and a lost node is no fault of the submitter's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: paddock-runs}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: paddock-runs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: paddock-runs}
subjects: [{kind: ServiceAccount, name: paddock-runs, namespace: paddock}]
---
# The portal only asks whether an engine is there before it chats with it.
apiVersion: v1
kind: ServiceAccount
metadata: {name: paddock-portal, namespace: paddock}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: paddock-portal, namespace: paddock-engines}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: paddock-portal, namespace: paddock-engines}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: paddock-portal}
subjects: [{kind: ServiceAccount, name: paddock-portal, namespace: paddock}]
