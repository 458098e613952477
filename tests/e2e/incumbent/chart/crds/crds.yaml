apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rblnclusterpolicies.rebellions.ai}
spec:
  group: rebellions.ai
  scope: Cluster
  names: {kind: RBLNClusterPolicy, plural: rblnclusterpolicies}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                workloadType: {type: string, default: container}
                devicePlugin:
                  type: object
                  properties:
                    enabled: {type: boolean, default: true}
                    image: {type: string, default: rebellions/k8s-device-plugin}
                draKubeletPlugin:
                  type: object
                  properties:
                    enabled: {type: boolean, default: false}
                    driverName: {type: string, default: npu.rebellions.ai}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rblndrivers.rebellions.ai}
spec:
  group: rebellions.ai
  scope: Cluster
  names: {kind: RBLNDriver, plural: rblndrivers}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                registry: {type: string, default: repo.rebellions.ai}
                version: {type: string}
