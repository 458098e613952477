# The agent alone, on one node, beside the vendor's operator. docs/takeover.md says how to fill in
# CANARY_NODE, CANARY_IMAGE and CANARY_API.
apiVersion: v1
kind: Namespace
metadata:
  name: rbln-canary
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: rebellions.ai/v1alpha1
kind: RBLNNode
metadata: {name: "CANARY_NODE"}
spec: {api: CANARY_API, apiReason: "it is the canary"}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: rbln-node, namespace: rbln-canary}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rbln-canary}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [rebellions.ai], resources: [rblnnodes], verbs: [get, list, watch]}
  - {apiGroups: [rebellions.ai], resources: [rblnnodes/status], verbs: [update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rbln-canary}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rbln-canary}
subjects: [{kind: ServiceAccount, name: rbln-node, namespace: rbln-canary}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: rbln-node, namespace: rbln-canary}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rbln-canary}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rbln-canary}
    spec:
      serviceAccountName: rbln-node
      priorityClassName: system-node-critical
      shareProcessNamespace: true
      tolerations: [{operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchFields: [{key: metadata.name, operator: In, values: ["CANARY_NODE"]}]
      containers:
        - name: rbln-node
          image: CANARY_IMAGE
          command: [/usr/bin/rbln-node, run]
          env: [{name: NODE_NAME, value: "CANARY_NODE"}]
          securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0}
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: /var/lib/rbln-npu}
            - {name: run, mountPath: /run/rbln-npu}
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: validations, mountPath: /run/rbln/validations}
            - {name: registrar, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: plugins, mountPath: /var/lib/kubelet/plugins}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources}
      volumes:
        - {name: host, hostPath: {path: /, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/rbln-npu, type: DirectoryOrCreate}}
        - {name: run, hostPath: {path: /run/rbln-npu, type: DirectoryOrCreate}}
        - {name: cdi, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}
        - {name: validations, hostPath: {path: /run/rbln/validations, type: DirectoryOrCreate}}
        - {name: registrar, hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}}
        - {name: plugins, hostPath: {path: /var/lib/kubelet/plugins, type: Directory}}
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}}
        - {name: pod-resources, hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}}
