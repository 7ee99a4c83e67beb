# Values for the chart: two llama.cpp servers from an unmodified image. For both pods to get one
# GPU, turn on time-slicing in NVIDIA's device plugin.
servers:
  llama:
    replicas: 2
    image: ghcr.io/ggml-org/llama.cpp:server-cuda
    command: [/app/llama-server, -m, /models/model.gguf, -c, "8192", --host, 0.0.0.0, --port, "8080"]
    models: /srv/models
    port: 8080
    readinessPath: /health
