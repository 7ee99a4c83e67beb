#!/bin/sh
# Installs the real engines that the tests run, and makes their models, under build/engines.
# Whatever is there already is left alone.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
engines=${ENGINES_DIR:-$root/build/engines}

fail() {
    echo "setup-engines: $1" >&2
    exit 1
}

# install_engine NAME PACKAGE... The stamp is written last, and lists the packages, so an
# interrupted or outdated installation is made again.
install_engine() {
    prefix=$engines/$1
    shift
    [ "$(cat "$prefix/.packages" 2>/dev/null)" != "$*" ] || return 0
    command -v micromamba >/dev/null ||
        fail "micromamba is not on PATH; it is needed to install $1 from conda-forge"
    echo "setup-engines: installing $* from conda-forge into $prefix"
    rm -rf "$prefix"
    # The override lets the solver choose CUDA builds on a machine with no driver.
    case $1 in
    *cuda_13*) cuda=13.0 ;;
    *) cuda=12.9 ;;
    esac
    CONDA_OVERRIDE_CUDA=$cuda micromamba create --yes --quiet --prefix "$prefix" \
        --override-channels --channel conda-forge "$@"
    echo "$*" >"$prefix/.packages"
}

# install_wheels NAME PACKAGE... The same, for an engine that its makers publish on PyPI.
install_wheels() {
    install_engine uv uv python=3.12
    prefix=$engines/$1
    shift
    [ "$(cat "$prefix/.packages" 2>/dev/null)" != "$*" ] || return 0
    echo "setup-engines: installing $* from PyPI into $prefix"
    rm -rf "$prefix"
    "$engines/uv/bin/uv" venv --quiet --python "$engines/uv/bin/python" "$prefix"
    "$engines/uv/bin/uv" pip install --quiet --no-cache --python "$prefix/bin/python" "$@"
    echo "$*" >"$prefix/.packages"
}

# make_model NAME ENGINE MAKER [OPTION...] A model gets its name only once it is whole.
make_model() {
    model=$engines/models/$1
    python=$engines/$2/bin/python
    maker=$root/tests/engines/$3
    shift 3
    [ ! -e "$model" ] || return 0
    echo "setup-engines: making $model"
    rm -rf "$model.partial"
    "$python" "$maker" "$model.partial" "$@"
    mv "$model.partial" "$model"
}

# download_model NAME OWNER/MODEL [FILE...] The client has its own Python, so llama.cpp needs no
# PyTorch.
download_model() {
    install_engine hub huggingface_hub
    name=$1
    shift
    make_model "$name" hub make_real_hf.py "$@"
}

download_smollm2() {
    download_model real-hf HuggingFaceTB/SmolLM2-135M-Instruct
}

install_llama() {
    install_engine llama 'llama.cpp=7880=cuda129*' python gguf
}

setup_llama() {
    install_llama
    make_model llama.gguf llama make_gguf.py --seed 1
    make_model llama-other.gguf llama make_gguf.py --seed 2
    download_smollm2
    make_model smollm2-q8_0.gguf llama make_smollm2_gguf.py "$engines/models/real-hf"
    for kind in q8_0 f16 q4_k_m qwen2 layernorm experts lora; do
        make_model "small-$kind.gguf" llama make_small_gguf.py "$kind"
    done
}

setup_torch() {
    install_engine torch 'pytorch=2.10.0=cuda129*' transformers=5.9 accelerate peft gunicorn \
        diffusers=0.35 pip
    # conda-forge has no build of it for this PyTorch.
    "$engines/torch/bin/python" -m pip install --quiet --no-deps --root-user-action ignore \
        bitsandbytes==0.51.0
    make_model llama-hf torch make_llama_hf.py
    make_model llama-hf-small torch make_llama_hf.py --layers 2 --vocabulary 8000
    download_smollm2
    download_model bert-hf google-bert/bert-base-uncased
}

setup_ollama() {
    install_engine ollama 'ollama=0.17.0=cuda_130*'
    install_llama # for its GGUF writer
    make_model llama-8.gguf llama make_gguf.py --seed 3 --layers 8
    make_model llama-8-other.gguf llama make_gguf.py --seed 4 --layers 8
}

setup_onnx() {
    install_wheels onnx onnxruntime-gpu==1.32.0 onnx nvidia-curand
    make_model layers.onnx onnx make_onnx.py
    download_model minilm-onnx Xenova/all-MiniLM-L6-v2 onnx/model.onnx
}

setup_vllm() {
    install_wheels vllm vllm==0.35.0
    mkdir -p "$engines/vllm-home"
    make_model llama-hf vllm make_llama_hf.py
    make_model llama-hf-small vllm make_llama_hf.py --layers 2 --vocabulary 8000
    download_smollm2
}

[ $# -gt 0 ] || set -- llama torch
for engine; do
    case $engine in
    llama | torch | ollama | onnx | vllm) ;;
    *) fail "unknown engine '$engine'; usage: $0 [llama|torch|ollama|onnx|vllm]..." ;;
    esac
done

mkdir -p "$engines/models"
engines=$(cd "$engines" && pwd -P)
exec 9>"$engines/.lock" # `make -j` may run two of us
flock 9
for engine; do
    "setup_$engine"
done
