metadata:
  annotations:
    rebellions.ai/driver-template: f456e8d81ea4065b
    rebellions.ai/driver-version: 3.2.2
  labels:
    app.kubernetes.io/component: rbln-smd
    app.kubernetes.io/name: rbln-npu-operator
    rebellions.ai/driver-instance: d
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: rebellions.ai/npu.driver.pool
            operator: Exists
  automountServiceAccountToken: false
  containers:
  - image: registry.test/rebellions/rbln-smd:3.2.2
    name: rbln-smd
    ports:
    - containerPort: 50051
      hostPort: 50051
      name: rbln-smd
      protocol: TCP
    resources:
      requests:
        cpu: 250m
        memory: 40Mi
    securityContext:
      privileged: true
      runAsUser: 0
      seLinuxOptions:
        level: s0
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - mountPath: /var/run
      name: var-run
    - mountPath: /sys
      name: sys
      readOnly: true
    - mountPath: /sys/kernel/debug
      name: debug
    - mountPath: /var/log/rebellions
      name: log
  hostNetwork: true
  imagePullSecrets:
  - name: ours
  initContainers:
  - args:
    - driver-wait
    command:
    - /usr/bin/rbln-node
    env:
    - name: DRIVER_VERSION
      value: 3.2.2
    image: operator:v1
    name: driver-wait
    resources:
      requests:
        cpu: 10m
        memory: 32Mi
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      runAsUser: 0
      seLinuxOptions:
        type: spc_t
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - mountPath: /run/rbln/validations
      name: validations
      readOnly: true
    - mountPath: /run/rbln-npu
      name: run
      readOnly: true
  nodeSelector:
    rebellions.ai/npu.deploy.driver: "true"
    rebellions.ai/npu.deploy.rbln-smd: "true"
    rebellions.ai/npu.driver.owner: d
  priorityClassName: system-node-critical
  serviceAccountName: rbln-smd
  terminationGracePeriodSeconds: 0
  tolerations:
  - effect: NoSchedule
    key: rebellions.ai/npu-driver-upgrade
    operator: Exists
  - key: rebellions.ai/npu-not-ready
    operator: Exists
  volumes:
  - hostPath:
      path: /run/rbln/validations
      type: DirectoryOrCreate
    name: validations
  - hostPath:
      path: /run/rbln-npu
      type: DirectoryOrCreate
    name: run
  - hostPath:
      path: /var/run
      type: Directory
    name: var-run
  - hostPath:
      path: /sys
      type: Directory
    name: sys
  - hostPath:
      path: /sys/kernel/debug
      type: Directory
    name: debug
  - hostPath:
      path: /var/log/rebellions
      type: DirectoryOrCreate
    name: log
