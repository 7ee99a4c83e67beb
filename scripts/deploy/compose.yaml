# Two llama.cpp servers from an unmodified image, and a keeper that outlives them.
# Build the image from the Dockerfile beside this file, and put the model in ./models/model.gguf
x-gpus: &gpus
  reservations:
    devices:
      - {driver: nvidia, count: all, capabilities: [gpu]}

services:
  keeper:
    image: weightpool
    pull_policy: never
    command: [keep, --group, "2000"]
    restart: unless-stopped
    network_mode: none
    read_only: true
    volumes:
      - pool:/run/weightpool
    healthcheck:
      # Not --check, which fails when any one server has trouble.
      test: weightpool status --prometheus | grep -x 'weightpool_keeper_up 1'
      interval: 5s
    deploy:
      resources: *gpus

  install:
    image: weightpool
    pull_policy: never
    command: [install, /weightpool]
    network_mode: none
    volumes:
      - tools:/weightpool

  server:
    image: ghcr.io/ggml-org/llama.cpp:server-cuda
    entrypoint: [/weightpool/weightpool, run, --, /app/llama-server]
    command: [-m, /models/model.gguf, -c, "8192", --host, 0.0.0.0, --port, "8080"]
    environment:
      WEIGHTPOOL_KEEPER: external
    group_add: ["2000"]
    restart: unless-stopped
    ports:
      - 127.0.0.1::8080
    volumes:
      - pool:/run/weightpool
      - tools:/weightpool:ro
      - ./models:/models:ro
    depends_on:
      keeper: {condition: service_healthy}
      install: {condition: service_completed_successfully}
    deploy:
      replicas: 2
      resources: *gpus

volumes:
  pool:
  tools:
