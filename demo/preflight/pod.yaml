# Runs `rbln-node preflight` once on a node, beside whatever serves its NPUs. See docs/operate/takeover.md.
# Replace NODE and IMAGE. The namespace must allow privileged pods.
apiVersion: v1
kind: Pod
metadata:
  name: rbln-preflight
spec:
  nodeName: NODE
  restartPolicy: Never
  automountServiceAccountToken: false
  # Time for an interrupted --exercise to destroy its group, even if rbln-smi is slow.
  terminationGracePeriodSeconds: 120
  tolerations:
    - operator: Exists
  containers:
    - name: preflight
      image: IMAGE
      command: [/usr/bin/rbln-node, preflight, --host-root=/host]
      # Such as [--output=json], [--capture=-] or [--exercise=rbln3].
      args: []
      securityContext:
        # To run the host's rbln-smi, and to see which processes have a device open.
        privileged: true
        runAsUser: 0
      volumeMounts:
        - name: host-root
          mountPath: /host
          readOnly: true
          mountPropagation: HostToContainer
  volumes:
    - name: host-root
      hostPath:
        path: /
        type: Directory
