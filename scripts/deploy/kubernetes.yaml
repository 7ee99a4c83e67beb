# A keeper on every GPU node, and llama.cpp servers from an unmodified image that share through it.
# Push the image of the Dockerfile beside this file to your registry, and name it below. For two
# pods to get one GPU, turn on time-slicing in NVIDIA's device plugin.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weightpool-keeper
spec:
  selector:
    matchLabels: {app: weightpool-keeper}
  # A new keeper starts empty, so choose the moment yourself.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {app: weightpool-keeper}
    spec:
      runtimeClassName: nvidia
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        # It asks for no GPU, which would take one from the servers. Its image sets
        # NVIDIA_VISIBLE_DEVICES=all instead.
        - name: keeper
          image: weightpool
          args: [keep, --group, "2000"]
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          resources:
            requests: {cpu: 10m, memory: 256Mi}
          readinessProbe:
            exec:
              command: [weightpool, status, --check]
            timeoutSeconds: 5
          volumeMounts:
            - {name: pool, mountPath: /run/weightpool}
      volumes:
        - name: pool
          hostPath: {path: /run/weightpool, type: DirectoryOrCreate}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: llama-server
spec:
  replicas: 2
  selector:
    matchLabels: {app: llama-server}
  template:
    metadata:
      labels: {app: llama-server}
    spec:
      runtimeClassName: nvidia
      enableServiceLinks: false
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        supplementalGroups: [2000]
      initContainers:
        - name: install
          image: weightpool
          args: [install, /weightpool]
          volumeMounts:
            - {name: tools, mountPath: /weightpool}
      containers:
        - name: server
          image: ghcr.io/ggml-org/llama.cpp:server-cuda
          command: [/weightpool/weightpool, run, --, /app/llama-server]
          args: [-m, /models/model.gguf, -c, "8192", --host, 0.0.0.0, --port, "8080"]
          env:
            - {name: WEIGHTPOOL_KEEPER, value: external}
          ports:
            - containerPort: 8080
          readinessProbe:
            httpGet: {path: /health, port: 8080}
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: pool, mountPath: /run/weightpool}
            - {name: tools, mountPath: /weightpool, readOnly: true}
            - {name: models, mountPath: /models, readOnly: true}
      volumes:
        - name: pool
          hostPath: {path: /run/weightpool, type: DirectoryOrCreate}
        - name: tools
          emptyDir: {}
        - name: models
          hostPath: {path: /srv/models, type: Directory}
