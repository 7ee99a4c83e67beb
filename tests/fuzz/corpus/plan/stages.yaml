max_memory_fraction: 0.95
gpus: [80GiB, 80GiB]
policy: ./check-plan
stages:
  - {name: chat, gpu: [0, 1], tp_size: 2, weights: 60GiB, memory: 30%, model: qwen, stream_to: [tts]}
  - &tts {name: tts, gpu: 0, replicas: 2, weights: tts.gguf, memory: 8GiB}
  - {<<: *tts, name: more}
  - name: again
    gpu: [0, 1]
    tp_size: 2
    model: qwen
