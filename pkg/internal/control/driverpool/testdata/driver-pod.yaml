metadata:
  annotations:
    rebellions.ai/driver-id: 09d119f98482bbc7
    rebellions.ai/driver-template: 032013b282cf47d9
    rebellions.ai/driver-version: 3.2.2
  labels:
    app.kubernetes.io/component: rbln-driver
    app.kubernetes.io/name: rbln-npu-operator
    rebellions.ai/driver-instance: d
    rebellions.ai/driver-node-pool: atom-ubuntu22.04-6.8.0-90-generic
spec:
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/component: rbln-driver
        topologyKey: kubernetes.io/hostname
  automountServiceAccountToken: false
  containers:
  - command:
    - /bin/sh
    - -c
    - |-
      rm -f /run/rbln/driver-state/ready /run/rbln/validations/.driver-ctr-ready
      digest=
      [ -e /host/run/rbln/rbln-driver.state ] && read -r digest < /host/run/rbln/rbln-driver.state
      if [ -e /sys/module/rebellions/refcnt ] && [ -e /run/rbln/validations/.driver-root-mounted ] && [ "$digest" != "$DRIVER_CONFIG_DIGEST" ]; then
        echo "This image has not said that it can start over a loaded module, so the controller replaces the pod." >&2
        exit 93
      fi
      exec /opt/rebellions/bin/rbln-driver init
    env:
    - name: RBLN_DRIVER_READY_DIR
      value: /run/rbln/driver-state
    - name: RBLN_DRIVER_READY_FILE
      value: ready
    - name: DRIVER_CONFIG_DIGEST
      value: 09d119f98482bbc7
    image: registry.test/rebellions/atom/rbln-driver:3.2.2-6.8.0-90-generic-ubuntu22.04
    lifecycle:
      preStop:
        exec:
          command:
          - /bin/sh
          - -c
          - rm -f /run/rbln/validations/.driver-ctr-ready
    name: rbln-driver-container
    readinessProbe:
      exec:
        command:
        - /bin/sh
        - -c
        - '[ -e /sys/module/rebellions/refcnt ] && [ -e /run/rbln/driver-state/ready
          ]'
      periodSeconds: 5
      timeoutSeconds: 10
    resources:
      requests:
        cpu: 250m
        memory: 40Mi
    securityContext:
      privileged: true
      runAsUser: 0
      seLinuxOptions:
        level: s0
    startupProbe:
      exec:
        command:
        - /bin/sh
        - -c
        - '[ -e /sys/module/rebellions/refcnt ] && [ -e /run/rbln/driver-state/ready
          ] && : > /run/rbln/validations/.driver-root-mounted && : > /run/rbln/validations/.driver-ctr-ready'
      failureThreshold: 900
      periodSeconds: 2
      timeoutSeconds: 10
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - mountPath: /host/run/rbln
      mountPropagation: Bidirectional
      name: run-rbln
    - mountPath: /run/rbln/validations
      name: validations
    - mountPath: /dev
      name: dev
    - mountPath: /sys
      name: sys
    - mountPath: /run/rbln/driver-state
      name: driver-state
  imagePullSecrets:
  - name: ours
  initContainers:
  - args:
    - driver-init
    command:
    - /usr/bin/rbln-node
    env:
    - name: DRIVER_VERSION
      value: 3.2.2
    - name: DRIVER_ID
      value: 09d119f98482bbc7
    image: operator:v1
    name: driver-init
    resources:
      requests:
        cpu: 10m
        memory: 32Mi
    securityContext:
      privileged: true
      runAsUser: 0
      seLinuxOptions:
        level: s0
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - mountPath: /host
      mountPropagation: HostToContainer
      name: host-root
      readOnly: true
    - mountPath: /run/rbln
      mountPropagation: Bidirectional
      name: run-rbln
    - mountPath: /run/rbln-npu
      name: run
  nodeSelector:
    rebellions.ai/npu.deploy.driver: "true"
    rebellions.ai/npu.driver.owner: d
    rebellions.ai/npu.driver.pool: atom-ubuntu22.04-6.8.0-90-generic
  priorityClassName: system-node-critical
  serviceAccountName: rbln-driver
  tolerations:
  - effect: NoSchedule
    key: rebellions.ai/npu-driver-upgrade
    operator: Exists
  - key: rebellions.ai/npu-not-ready
    operator: Exists
  volumes:
  - hostPath:
      path: /
      type: Directory
    name: host-root
  - hostPath:
      path: /run/rbln
      type: DirectoryOrCreate
    name: run-rbln
  - hostPath:
      path: /run/rbln-npu
      type: DirectoryOrCreate
    name: run
  - emptyDir:
      medium: Memory
    name: driver-state
  - hostPath:
      path: /run/rbln/validations
      type: DirectoryOrCreate
    name: validations
  - hostPath:
      path: /dev
      type: Directory
    name: dev
  - hostPath:
      path: /sys
      type: Directory
    name: sys
