max_memory_fraction: 0.95
gpus: [80GiB, 80GiB]
stages:
  - {name: thinker, gpu: [0, 1], tp_size: 2, model: qwen, weights: 60GiB, memory: 20%, stream_to: [talker]}
  - {name: talker, gpu: 0, replicas: 2, model: tts, weights: 2GiB, memory: 0.1}
  - {name: tokenizer}
