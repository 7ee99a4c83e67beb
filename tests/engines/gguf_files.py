"""What the makers of GGUF models share. They run in the Python that is installed with llama.cpp."""

import ctypes
import itertools
import string
import sys
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

Type = gguf.GGMLQuantizationType


def add_tokenizer(writer: gguf.GGUFWriter, size: int) -> None:
    """ASCII only: random weights choose any token, and the answer must still be valid UTF-8."""
    kind = gguf.TokenType
    tokens = [("<unk>", kind.UNKNOWN), ("<s>", kind.CONTROL), ("</s>", kind.CONTROL)]
    tokens += [(f"<0x{byte:02X}>", kind.BYTE) for byte in range(128)]
    first = "\N{LOWER ONE EIGHTH BLOCK}" + string.ascii_lowercase  # the block marks a space
    pieces = (
        "".join(letters)
        for more in itertools.count()
        for letters in itertools.product(first, *more * [string.ascii_lowercase])
    )
    tokens += [(piece, kind.NORMAL) for piece in itertools.islice(pieces, size - len(tokens))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([token_kind for _, token_kind in tokens])
    writer.add_token_scores([-float(rank) for rank in range(len(tokens))])
    writer.add_unk_token_id(0)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)


def add_tensor(writer: gguf.GGUFWriter, name: str, values: NDArray, kind: Type = Type.F32) -> None:
    """Stores the values in that type. ggml encodes them: the gguf package cannot write K-quants."""
    values = np.ascontiguousarray(values, np.float32)
    encoded = np.empty(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
    columns = values.shape[-1]
    ctypes.CDLL(Path(sys.prefix) / "lib/libggml-base.so").ggml_quantize_chunk(
        ctypes.c_int(kind),
        values.ctypes,
        encoded.ctypes,
        *map(ctypes.c_int64, (0, values.size // columns, columns)),
        None,
    )
    writer.add_tensor(name, encoded, raw_dtype=kind)


def write(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
