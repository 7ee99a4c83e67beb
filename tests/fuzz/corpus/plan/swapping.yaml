gpus: [24GiB]
stages:
  - {name: a, gpu: 0, weights: 14GiB, memory: 2GiB, swap: 30s}
  - {name: b, gpu: 0, weights: 16GiB, memory: 10%, swap: 1m, replicas: 2}
