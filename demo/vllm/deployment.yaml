# Two replicas of vLLM, each on a block of four NPUs. Put in your image of vLLM-RBLN, and create the
# PersistentVolumeClaim "models" with the model in the directory "llm". Every replica's node must be able to mount it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  replicas: 2
  # By default a rollout starts a new pod before it ends an old one. On a full cluster that pod would wait for ever.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  # This is longer than the startup probe allows, so that a slow start does not count as a failed rollout.
  progressDeadlineSeconds: 9000
  selector:
    matchLabels:
      app: vllm
  template:
    metadata:
      labels:
        app: vllm
    spec:
      # Kubernetes would set VLLM_PORT to the address of the Service below, and vLLM reads that variable as a number.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 2000
        runAsGroup: 2000
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: vllm
          image: registry.example.com/vllm-rbln:1
          command: [vllm, serve, /models/llm, --served-model-name=llm, --port=8000]
          env:
            # The image may have no entry for user 2000, and so neither a name nor a home for vLLM's caches.
            - name: USER
              value: vllm
            - name: HOME
              value: /home/vllm
          ports:
            - name: http
              containerPort: 8000
          resources:
            requests:
              cpu: 8
              memory: 64Gi
            limits:
              memory: 64Gi
              # For NICs beside the NPUs, replace this limit with a claim from `kubectl rbln claim --npus 4 --nics 2`.
              rebellions.ai/npu: 4
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          # A large model can take two hours to compile and load. The other probes begin once this one has passed.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 720
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          # A restart costs another long start, so the server gets five minutes to answer.
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 10
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: home, mountPath: /home/vllm}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: models
            readOnly: true
        - name: home
          emptyDir: {}
        # vLLM's processes need more than a container's 64 MiB of shared memory. What they use counts against the memory limit.
        - name: shm
          emptyDir:
            medium: Memory
            sizeLimit: 8Gi
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  selector:
    app: vllm
  ports:
    - name: http
      port: 8000
      targetPort: http
