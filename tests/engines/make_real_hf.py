"""Download a small trained model from Hugging Face: the first of MODELS that is served."""

import argparse
import shutil
import sys
from pathlib import Path

import httpx
from huggingface_hub import snapshot_download

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")
FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
)


def download(model: str, output: Path) -> bool:
    try:
        snapshot_download(model, local_dir=output, allow_patterns=list(FILES))
    except (OSError, httpx.HTTPError) as error:
        print(f"cannot download {model}: {error}", file=sys.stderr)
        shutil.rmtree(output, ignore_errors=True)
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a folder that does not exist yet")
    output = parser.parse_args().output
    if output.exists():
        parser.error(f"{output} exists already")

    for model in MODELS:
        if download(model, output):
            print(f"downloaded {model}")
            return
    sys.exit("no model could be downloaded")


if __name__ == "__main__":
    main()
