package incumbent

// componentSet takes the component and its image.
const componentSet = `
metadata: {name: rbln-%[1]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      nodeSelector: {rebellions.ai/npu.deploy.%[1]s: "true"}
      containers:
        - name: main
          image: %[2]q
          args: [pause]
          volumeMounts: [{name: validations, mountPath: /run/rbln/validations}]
      volumes:
        - {name: validations, hostPath: {path: /run/rbln/validations, type: DirectoryOrCreate}}
`

const exporterService = `
metadata: {name: rbln-metrics-exporter-service}
spec:
  selector: {app: metrics-exporter}
  ports: [{name: http, port: 9090}]
`

// driverSet takes the kernel, the driver's image and that of driver-manager, which does nothing here.
// The simulator needs /sys mounted.
const driverSet = `
metadata:
  name: rbln-driver-atom-ubuntu22.04-%[1]s
  annotations: {rebellions.ai/last-applied-hash: "1"}
  labels: &labels
    app.kubernetes.io/name: rbln-npu-operator
    app.kubernetes.io/component: rbln-driver
    rebellions.ai/driver-node-pool: atom-ubuntu22.04-%[1]s
    rebellions.ai/driver-instance: rbln-driver
spec:
  updateStrategy: {type: OnDelete}
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      serviceAccountName: rbln-driver
      nodeSelector:
        rebellions.ai/npu.deploy.driver: "true"
        rebellions.ai/npu.driver.owner: rbln-driver
        rebellions.ai/npu.family: atom
        feature.node.kubernetes.io/system-os_release.ID: ubuntu
        feature.node.kubernetes.io/system-os_release.VERSION_ID: "22.04"
        feature.node.kubernetes.io/kernel-version.full: %[1]s
      initContainers: [{name: k8s-driver-manager, image: %[3]q, args: [once]}]
      containers:
        - name: rbln-driver-container
          image: %[2]q
          command: [/opt/rebellions/bin/rbln-driver, init]
          securityContext: {privileged: true, runAsUser: 0}
          env: [{name: RBLN_DRIVER_READY_DIR, value: /run/rbln/driver-state}, {name: RBLN_DRIVER_READY_FILE, value: ready}]
          startupProbe:
            periodSeconds: 1
            failureThreshold: 60
            exec: {command: [/bin/sh, /usr/local/bin/rbln-startup-probe.sh]}
          lifecycle:
            preStop: {exec: {command: [/bin/sh, -c, "rm -f /run/rbln/validations/.driver-ctr-ready"]}}
          volumeMounts:
            - {name: root, mountPath: /host/run/rbln/driver, mountPropagation: Bidirectional}
            - {name: validations, mountPath: /run/rbln/validations}
            - {name: state, mountPath: /run/rbln/driver-state}
            - {name: probe, mountPath: /usr/local/bin/rbln-startup-probe.sh, subPath: startup-probe.sh}
            - {name: dev, mountPath: /dev}
            - {name: sys, mountPath: /sys}
      volumes:
        - {name: root, hostPath: {path: /run/rbln/driver, type: DirectoryOrCreate}}
        - {name: validations, hostPath: {path: /run/rbln/validations, type: DirectoryOrCreate}}
        - {name: state, emptyDir: {}}
        - {name: probe, configMap: {name: rbln-driver-startup-probe}}
        - {name: dev, hostPath: {path: /dev}}
        - {name: sys, hostPath: {path: /sys}}
`

// smdSet takes the daemon's image, and one with a shell.
const smdSet = `
metadata:
  name: rbln-driver-smd
  labels: &labels
    app.kubernetes.io/name: rbln-npu-operator
    app.kubernetes.io/component: rbln-smd
    rebellions.ai/driver-instance: rbln-driver
spec:
  updateStrategy: {type: OnDelete}
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      serviceAccountName: rbln-smd
      hostNetwork: true
      terminationGracePeriodSeconds: 0
      nodeSelector:
        rebellions.ai/npu.deploy.driver: "true"
        rebellions.ai/npu.driver.owner: rbln-driver
        rebellions.ai/npu.deploy.rbln-smd: "true"
      initContainers:
        - name: driver-validation
          image: %[2]q
          command: [/bin/sh, -c, "until [ -e /run/rbln/validations/.driver-ctr-ready ]; do :; done"]
          volumeMounts: [{name: validations, mountPath: /run/rbln/validations}]
      containers:
        - name: rbln-smd
          image: %[1]q
          ports: [{name: rbln-smd, containerPort: 50051}]
          securityContext: {privileged: true, runAsUser: 0}
          volumeMounts: [{name: sys, mountPath: /sys, readOnly: true}]
      volumes:
        - {name: validations, hostPath: {path: /run/rbln/validations, type: DirectoryOrCreate}}
        - {name: sys, hostPath: {path: /sys}}
`
