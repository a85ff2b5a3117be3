# What every cluster needs: the class that pods ask for, and the agents' right to read the API.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: vpnguard
handler: vpnguard
scheduling:
  nodeSelector:
    vpnguard.runtime: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vpnguard
rules:
  - apiGroups: [""]
    resources: [namespaces, pods, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vpnguard
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vpnguard }
subjects:
  - { kind: ServiceAccount, name: vpnguard, namespace: kube-system }
  # Certificates with O=vpnguard.
  - { kind: Group, name: vpnguard, apiGroup: rbac.authorization.k8s.io }
