{{- if and (eq (include "rbln.admissionPolicy" .) "true") (not (include "rbln.canary" .)) }}
# A tenant who may edit a claim could remove its finalizer and delete it under a running pod. Quota and the scheduler
# would then count its NPUs as free, while that pod keeps them from whoever is allocated them next.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rbln-allocated-claims
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
spec:
  # An error here must not keep any driver's claims from being changed.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        resources: [resourceclaims]
        operations: [UPDATE]
  matchConditions:
    - name: has-npus
      expression: >-
        oldObject.?status.?allocation.?devices.?results.orValue([]).exists(result,
          result.driver == {{ include "rbln.driverName" . | toJson }})
    - name: loses-its-finalizer
      expression: >-
        "resource.kubernetes.io/delete-protection" in oldObject.metadata.?finalizers.orValue([]) &&
        !("resource.kubernetes.io/delete-protection" in object.metadata.?finalizers.orValue([]))
  validations:
    # Whoever may write the status can also deallocate the claim, as Kubernetes' controllers and administrators do.
    - expression: authorizer.requestResource.subresource("status").check("update").allowed()
      reason: Forbidden
      message: "the claim has NPUs and must keep the finalizer resource.kubernetes.io/delete-protection: delete its pods first"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rbln-allocated-claims
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
spec:
  policyName: rbln-allocated-claims
  validationActions: [Deny]
{{- end }}
