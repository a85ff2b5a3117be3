# What every cluster needs: the class that pods ask for, the agents' right to read the API, and who decides on tenants.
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
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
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
---
# The right to make or edit a namespace is not the right to join a tenant.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: vpnguard-tenants
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [namespaces, namespaces/status, namespaces/finalize] }
  variables:
    - name: after
      expression: object.metadata.?labels[?'vpnguard.tenant'].orValue('')
    - name: before
      expression: "oldObject == null ? '' : oldObject.metadata.?labels[?'vpnguard.tenant'].orValue('')"
  validations:
    - expression: >-
        variables.after == variables.before || [variables.before, variables.after].all(tenant, tenant == '' ||
        authorizer.group('vpnguard').resource('tenants').name(tenant).check('assign').allowed())
      message: only an administrator of the cluster may set, change or remove the label vpnguard.tenant
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: vpnguard-tenants
spec: { policyName: vpnguard-tenants, validationActions: [Deny] }
---
# A pod cannot stay out of its namespace's tenant.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: vpnguard-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions: [{ key: vpnguard.tenant, operator: Exists }]
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods] }
  validations:
    - expression: object.spec.?runtimeClassName.orValue('') == 'vpnguard'
      message: "its namespace belongs to a tenant; set runtimeClassName: vpnguard"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: vpnguard-pods
spec: { policyName: vpnguard-pods, validationActions: [Deny] }
