"""Write a GGUF model of the Llama architecture with random Q8_0 weights, 45 MiB a layer.

llama.cpp keeps 1 GiB of a card free, so only a model well above that size can fill one.
"""

import argparse
from pathlib import Path

import gguf
import numpy as np
from gguf_files import add_tokenizer, write

WIDTH = 2048
FEED_FORWARD = 5632
HEADS = 32
KV_HEADS = 4
CONTEXT = 2048
VOCABULARY = 512
Q8_0_BLOCK = np.dtype([("scale", "<f2"), ("values", "i1", 32)])


def add_shape(writer: gguf.GGUFWriter, layers: int) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(layers)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_rope_dimension_count(WIDTH // HEADS)
    writer.add_layer_norm_rms_eps(1e-5)


def add_weights(writer: gguf.GGUFWriter, layers: int, random: np.random.Generator) -> None:
    def matrix(name: str, rows: int, columns: int) -> None:
        blocks = np.empty((rows, columns // 32), Q8_0_BLOCK)
        blocks["scale"] = 0.0003  # gives the weights a standard deviation of about 0.02
        blocks["values"] = random.integers(-127, 128, blocks["values"].shape, np.int8)
        writer.add_tensor(
            f"{name}.weight", blocks.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q8_0
        )

    def norm(name: str) -> None:
        writer.add_tensor(f"{name}.weight", random.uniform(0.9, 1.1, WIDTH).astype(np.float32))

    kv_width = WIDTH // HEADS * KV_HEADS
    matrix("token_embd", VOCABULARY, WIDTH)
    norm("output_norm")
    matrix("output", VOCABULARY, WIDTH)
    for layer in range(layers):
        norm(f"blk.{layer}.attn_norm")
        matrix(f"blk.{layer}.attn_q", WIDTH, WIDTH)
        matrix(f"blk.{layer}.attn_k", kv_width, WIDTH)
        matrix(f"blk.{layer}.attn_v", kv_width, WIDTH)
        matrix(f"blk.{layer}.attn_output", WIDTH, WIDTH)
        norm(f"blk.{layer}.ffn_norm")
        matrix(f"blk.{layer}.ffn_gate", FEED_FORWARD, WIDTH)
        matrix(f"blk.{layer}.ffn_down", WIDTH, FEED_FORWARD)
        matrix(f"blk.{layer}.ffn_up", FEED_FORWARD, WIDTH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--layers", type=int, default=36)
    options = parser.parse_args()
    if options.layers < 1 or options.seed < 0:
        parser.error("--layers must be positive, and --seed must not be negative")

    writer = gguf.GGUFWriter(options.output, "llama")
    add_shape(writer, options.layers)
    add_tokenizer(writer, VOCABULARY)
    add_weights(writer, options.layers, np.random.default_rng(options.seed))
    write(writer)


if __name__ == "__main__":
    main()
