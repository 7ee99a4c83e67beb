"""Convert SmolLM2 from Hugging Face's files to GGUF with Q8_0 weights.

llama.cpp's own converter needs PyTorch and transformers, which are not installed beside it.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from gguf_files import Type, add_tensor, write
from numpy.typing import NDArray


def read_tensors(path: Path) -> Iterator[tuple[str, NDArray]]:
    """The safetensors package cannot give bfloat16 to NumPy, which has no such type."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"{path}: {name} is {entry['dtype']}, not BF16")
        begin, end = entry["data_offsets"]
        halves = np.frombuffer(data, "<u2", (end - begin) // 2, start + begin)
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def interleave_halves(matrix: NDArray, heads: int) -> NDArray:
    """transformers rotates row i of a head with row i + half, and llama.cpp with its neighbour."""
    return matrix.reshape(heads, 2, -1, matrix.shape[1]).swapaxes(1, 2).reshape(matrix.shape)


def add_shape(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    numbers = tokenizer["model"]["vocab"]
    tokens = sorted(numbers, key=numbers.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kind = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kind.CONTROL if token in special else kind.NORMAL for token in tokens])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def add_weights(writer: gguf.GGUFWriter, folder: Path, config: dict) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in read_tensors(folder / "model.safetensors"):
        if ".q_proj." in name:
            values = interleave_halves(values, config["num_attention_heads"])
        elif ".k_proj." in name:
            values = interleave_halves(values, config["num_key_value_heads"])
        kind = Type.Q8_0 if values.ndim == 2 else Type.F32
        add_tensor(writer, names.get_name(name, [".weight"]), values, kind)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("folder", type=Path, help="what make_real_hf.py downloaded")
    options = parser.parse_args()
    config = json.loads((options.folder / "config.json").read_bytes())
    if config["model_type"] != "llama":
        parser.error(f"{options.folder} holds {config['model_type']}, not SmolLM2: remove it")

    writer = gguf.GGUFWriter(options.output, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, options.folder)
    add_weights(writer, options.folder, config)
    write(writer)


if __name__ == "__main__":
    main()
