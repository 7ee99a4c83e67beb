"""Write a GGUF model with random weights that is just large enough to be shared, or an adapter.

Most of its bytes are in the output matrix, which a prompt uses only once, so it is quick to run on
the simulator. Every tensor moves the logits, and they are far apart, so a wrong byte range shows.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf_files import Type, add_tensor, add_tokenizer, write

WIDTH = 512
HEADS, KV_HEADS = 8, 2
KV_WIDTH = WIDTH // HEADS * KV_HEADS
LAYERS = 3
EXPERTS_USED = 2
ADAPTER_RANK = 16
OUTPUT_BYTES = 34 << 20  # weightpool leaves a load of under 32 MiB alone
LOGIT_DEVIATION = 4


@dataclass
class Design:
    architecture: str = "llama"
    file_type: gguf.LlamaFileType = gguf.LlamaFileType.MOSTLY_Q8_0
    usual: Type = Type.Q8_0
    finer: Type = Type.Q8_0  # for the output, and for attn_v and ffn_down of the last layer
    biased: tuple[str, ...] = ()
    layer_norm: bool = False  # and, as in StarCoder2, a feed-forward block with no gate
    experts: int = 0
    feed_forward: int = WIDTH

    @property
    def matrices(self) -> dict[str, tuple[int, int]]:
        """The rows and columns of those in a layer."""
        return {
            "attn_q": (WIDTH, WIDTH),
            "attn_k": (KV_WIDTH, WIDTH),
            "attn_v": (KV_WIDTH, WIDTH),
            "attn_output": (WIDTH, WIDTH),
            "ffn_gate": (self.feed_forward, WIDTH),
            "ffn_up": (self.feed_forward, WIDTH),
            "ffn_down": (WIDTH, self.feed_forward),
        }


DESIGNS = {
    "q8_0": Design(),
    # With a narrower feed-forward block, llama.cpp 7880 lets its fused F16 gate kernel write over
    # that kernel's own input, and the result depends on the order in which blocks run.
    "f16": Design("llama", gguf.LlamaFileType.MOSTLY_F16, Type.F16, Type.F16, feed_forward=1536),
    "q4_k_m": Design(file_type=gguf.LlamaFileType.MOSTLY_Q4_K_M, usual=Type.Q4_K, finer=Type.Q6_K),
    "qwen2": Design("qwen2", biased=("attn_q", "attn_k", "attn_v")),
    "layernorm": Design("starcoder2", biased=tuple(Design().matrices), layer_norm=True),
    "experts": Design(experts=4),
}


class Maker:
    def __init__(self, output: Path, design: Design) -> None:
        self.design = design
        self.writer = gguf.GGUFWriter(output, design.architecture)
        self.random = np.random.default_rng(1)

    def matrix(self, name: str, shape: tuple[int, ...], kind: Type, gain: float = 1) -> None:
        """Its product with a vector has `gain` times that vector's deviation."""
        values = self.random.standard_normal(shape, np.float32) * (gain / shape[-1] ** 0.5)
        add_tensor(self.writer, name, values, kind)

    def bias(self, name: str, size: int) -> None:
        add_tensor(self.writer, f"{name}.bias", self.random.normal(0, 0.3, size))

    def norm(self, name: str) -> None:
        add_tensor(self.writer, f"{name}.weight", self.random.uniform(0.5, 1.5, WIDTH))
        if self.design.layer_norm:
            self.bias(name, WIDTH)

    def layer(self, number: int) -> None:
        design, prefix = self.design, f"blk.{number}."
        self.norm(prefix + "attn_norm")
        self.norm(prefix + "ffn_norm")
        if design.experts:
            self.matrix(prefix + "ffn_gate_inp.weight", (design.experts, WIDTH), Type.F32, gain=2)
        for name, shape in design.matrices.items():
            if name == "ffn_gate" and design.layer_norm:
                continue
            finer = number == LAYERS - 1 and name in ("attn_v", "ffn_down")
            kind = design.finer if finer else design.usual
            if design.experts and name.startswith("ffn_"):
                self.matrix(f"{prefix}{name}_exps.weight", (design.experts, *shape), kind)
            else:
                self.matrix(f"{prefix}{name}.weight", shape, kind)
            if name in design.biased:
                self.bias(prefix + name, shape[0])

    def shape(self) -> None:
        writer, design = self.writer, self.design
        writer.add_file_type(design.file_type)
        writer.add_block_count(LAYERS)
        writer.add_context_length(512)
        writer.add_embedding_length(WIDTH)
        writer.add_feed_forward_length(design.feed_forward)
        writer.add_head_count(HEADS)
        writer.add_head_count_kv(KV_HEADS)
        if design.layer_norm:
            writer.add_layer_norm_eps(1e-5)
        else:
            writer.add_layer_norm_rms_eps(1e-5)
        if design.experts:
            writer.add_expert_count(design.experts)
            writer.add_expert_used_count(EXPERTS_USED)

    def model(self) -> None:
        (row_bytes,) = gguf.quant_shape_to_byte_shape((WIDTH,), self.design.finer)
        vocabulary = OUTPUT_BYTES // row_bytes // 128 * 128
        self.shape()
        add_tokenizer(self.writer, vocabulary)
        self.matrix("token_embd.weight", (vocabulary, WIDTH), self.design.usual, gain=WIDTH**0.5)
        self.norm("output_norm")
        self.matrix("output.weight", (vocabulary, WIDTH), self.design.finer, LOGIT_DEVIATION)
        for number in range(LAYERS):
            self.layer(number)

    def adapter(self) -> None:
        self.writer.add_type(gguf.GGUFType.ADAPTER)
        self.writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
        self.writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, ADAPTER_RANK)
        for number in range(LAYERS):
            for name in ("attn_q", "attn_v", "ffn_down"):
                (rows, columns), stem = self.design.matrices[name], f"blk.{number}.{name}.weight"
                self.matrix(f"{stem}.lora_a", (ADAPTER_RANK, columns), Type.F16)
                self.matrix(f"{stem}.lora_b", (rows, ADAPTER_RANK), Type.F16, gain=0.7)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("kind", choices=[*DESIGNS, "lora"], help="lora is an adapter for q8_0")
    options = parser.parse_args()

    if options.kind == "lora":
        maker = Maker(options.output, DESIGNS["q8_0"])
        maker.adapter()
    else:
        maker = Maker(options.output, DESIGNS[options.kind])
        maker.model()
    write(maker.writer)


if __name__ == "__main__":
    main()
