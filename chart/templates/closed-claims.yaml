{{- if and (eq (include "rbln.admissionPolicy" .) "true") (not (include "rbln.canary" .)) }}
# A claim is deallocated when its last pod has gone. An evicted pod's replacement would reserve a named claim before
# that, and keep it on the dead NPU. So the controller marks such a claim, and this policy makes the replacement wait.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rbln-closed-claims
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
spec:
  # An error here must not keep any driver's pods from being scheduled.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        resources: [resourceclaims/status]
        operations: [UPDATE]
  matchConditions:
    - name: is-closed
      expression: >-
        has(oldObject.status) && has(oldObject.status.devices) && oldObject.status.devices.exists(device,
          device.driver == {{ include "rbln.driverName" . | toJson }} &&
          device.conditions.exists(condition, condition.type == "NPUDead"))
  variables:
    - name: reserved
      expression: oldObject.status.?reservedFor.orValue([]).map(pod, pod.uid)
  validations:
    - expression: object.status.?reservedFor.orValue([]).all(pod, pod.uid in variables.reserved)
      message: the claim has a dead NPU, and gets other NPUs once its present pods have gone
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rbln-closed-claims
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
spec:
  policyName: rbln-closed-claims
  validationActions: [Deny]
{{- end }}
