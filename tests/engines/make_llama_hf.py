"""Write a Hugging Face Llama model with random bf16 weights, 754 MiB by default."""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, LlamaConfig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--vocabulary", type=int, default=32000)
    options = parser.parse_args()
    if options.layers < 1 or options.vocabulary < 1:
        parser.error("--layers and --vocabulary must be positive")

    torch.manual_seed(1)
    config = LlamaConfig(
        vocab_size=options.vocabulary,
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=options.layers,
        num_attention_heads=32,
        num_key_value_heads=4,
        tie_word_embeddings=False,
    )
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(options.output)


if __name__ == "__main__":
    main()
