# The image of weightpool's Dockerfile, in your registry. The default tag is the chart's version.
image:
  repository: weightpool
  tag: ""
imagePullSecrets: []
runtimeClassName: nvidia

# The node's directory in which the keeper and the servers meet, and the group that may use it.
directory: /run/weightpool
group: 2000

# For the keeper and the servers alike.
nodeSelector:
  nvidia.com/gpu.present: "true"
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

keeper:
  # More options of `weightpool keep`, such as [--max-idle, 40GiB].
  args: []
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 10m, memory: 256Mi}

# Serves /metrics beside each keeper, to anyone who can reach its pod.
metrics:
  enabled: false
  address: 0.0.0.0
  port: 9478

# A Deployment for each entry. Only `image` and `command` are required.
#
#   chat:
#     image: registry.example.com/chat:1
#     command: [python, serve.py]
#     replicas: 2
#     user: 1000
#     env: {WEIGHTPOOL_LINGER: 1h}
#     models: /srv/models       # a directory of the node, which is mounted at /models
#     port: 8080                # gets a Service
#     readinessPath: /health
#     resources: {limits: {nvidia.com/gpu: 1}}
servers: {}
