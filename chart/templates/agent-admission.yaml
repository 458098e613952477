{{- if eq (include "rbln.admissionPolicy" .) "true" }}
# RBAC cannot say "its own node". The node's name is in the token of every pod.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rbln-node
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        resources: [resourceslices]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [rebellions.ai]
        apiVersions: ["*"]
        resources: [rblnnodes/status]
        operations: [UPDATE]
  matchConditions:
    - name: is-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:rbln-node"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - name: driver
      expression: {{ include "rbln.driverName" . | toJson | quote }}
  validations:
    - expression: variables.node != ""
      reason: Forbidden
      message: the agent needs a token that is bound to a pod on a node
    - expression: request.resource.resource != "rblnnodes" || request.name == variables.node
      reason: Forbidden
      messageExpression: '"the agent of node " + variables.node + " may write only its own RBLNNode"'
    # The pool counts too: a newer slice in another node's pool would hide that node's devices.
    - expression: >-
        request.resource.resource != "resourceslices" ||
        [object, oldObject].all(slice, slice == null || (
          slice.spec.?nodeName.orValue("") == variables.node &&
          slice.spec.pool.name == variables.node &&
          slice.spec.driver == variables.driver))
      reason: Forbidden
      messageExpression: '"the agent of node " + variables.node + " may write only its own ResourceSlices of driver " + variables.driver'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rbln-node
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
spec:
  policyName: rbln-node
  validationActions: [Deny]
{{- end }}
