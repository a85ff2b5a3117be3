# Gives the pods in tenants' namespaces their runtime class, so that manifests need no change.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: vpnguard-class
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector:
      matchExpressions: [{ key: vpnguard.tenant, operator: Exists }]
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods] }
  matchConditions:
    - { name: has-none, expression: "!has(object.spec.runtimeClassName)" }
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: "Object{spec: Object.spec{runtimeClassName: 'vpnguard'}}"
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: vpnguard-class
spec: { policyName: vpnguard-class }
