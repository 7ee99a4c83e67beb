"""Download a small trained model from Hugging Face."""

import argparse
from pathlib import Path

from huggingface_hub import snapshot_download

FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a folder that does not exist yet")
    parser.add_argument("model", help="its name there, as OWNER/NAME")
    parser.add_argument("files", nargs="*", default=FILES, help="if not those of transformers")
    options = parser.parse_args()
    if options.output.exists():
        parser.error(f"{options.output} exists already")
    snapshot_download(options.model, local_dir=options.output, allow_patterns=list(options.files))


if __name__ == "__main__":
    main()
