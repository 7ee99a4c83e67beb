"""What scripts/setup-engines.sh installs."""

from harness import BUILD

LLAMA_SERVER = BUILD / "engines/llama/bin/llama-server"
OLLAMA = BUILD / "engines/ollama/bin/ollama"
ONNX_PYTHON = BUILD / "engines/onnx/bin/python"
VLLM = BUILD / "engines/vllm/bin/vllm"
VLLM_HOME = BUILD / "engines/vllm-home"  # for its caches
VLLM_TWINS = BUILD / "tests/engines/libvllm-twins.so"
TORCH_PYTHON = BUILD / "engines/torch/bin/python"
TORCH_TWINS = BUILD / "tests/engines/libtorch-twins.so"
NO_BOUNDS = BUILD / "tests/engines/libno-bounds.so"

MODELS = BUILD / "engines/models"
GGUF = MODELS / "llama.gguf"
OTHER_GGUF = MODELS / "llama-other.gguf"
SHORT_GGUF = MODELS / "llama-8.gguf"
OTHER_SHORT_GGUF = MODELS / "llama-8-other.gguf"
SMOLLM2_GGUF = MODELS / "smollm2-q8_0.gguf"
LLAMA_HF = MODELS / "llama-hf"
SMALL_HF = MODELS / "llama-hf-small"
TRAINED_HF = MODELS / "real-hf"
LAYERS_ONNX = MODELS / "layers.onnx"
MINILM_ONNX = MODELS / "minilm-onnx/onnx/model.onnx"
BERT_HF = MODELS / "bert-hf"
