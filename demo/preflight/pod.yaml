# rbln-node preflight as a one-off pod. Fill in PREFLIGHT_NODE and PREFLIGHT_IMAGE; docs/preflight.md has the commands.
apiVersion: v1
kind: Pod
metadata: {name: rbln-preflight}
spec:
  nodeName: "PREFLIGHT_NODE"
  restartPolicy: Never
  automountServiceAccountToken: false
  tolerations: [{operator: Exists}]
  containers:
    - name: preflight
      image: PREFLIGHT_IMAGE
      command: [/usr/bin/rbln-node, preflight, --host-root=/host]
      securityContext: {privileged: true, runAsUser: 0}
      volumeMounts: [{name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}]
  volumes: [{name: host, hostPath: {path: /, type: Directory}}]
