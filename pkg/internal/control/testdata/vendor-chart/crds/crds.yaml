apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rblnclusterpolicies.rebellions.ai}
spec:
  group: rebellions.ai
  names: {kind: RBLNClusterPolicy, plural: rblnclusterpolicies}
  scope: Cluster
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                devicePlugin:
                  type: object
                  properties:
                    version: {type: string}
                    enabled: {type: boolean, default: true}
                    registry: {type: string, default: docker.io}
                draKubeletPlugin:
                  type: object
                  properties:
                    version: {type: string}
                    enabled: {type: boolean, default: false}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rblndrivers.rebellions.ai}
spec:
  group: rebellions.ai
  names: {kind: RBLNDriver, plural: rblndrivers}
  scope: Cluster
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                version: {type: string}
