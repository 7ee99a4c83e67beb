"""Loading a model, running it, and looking at its parameters."""

import ctypes
import functools
import gc
import hashlib
import os
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy
import torch
from harness import PAGE
from harness.driver import invoke
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

READ_ONLY = 1  # CUmemAccess_flags
DEVICE_0 = (ctypes.c_int * 2)(1, 0)  # CUmemLocation


def folder():
    return Path(os.environ["MODEL_FOLDER"])


def checkpoint(path=None):
    return load_file((path or folder()) / "model.safetensors")


def from_config():
    return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder())).eval()


def by_to():
    return AutoModelForCausalLM.from_pretrained(folder()).to("cuda")


def by_device_map():
    return AutoModelForCausalLM.from_pretrained(folder(), device_map="cuda")


def by_meta_device():
    with torch.device("meta"):
        model = from_config()
        statistics = torch.zeros(16, 1024, 1024)
    model.register_buffer("statistics", statistics, persistent=False)
    model.to_empty(device="cuda")
    for module in model.modules():
        if hasattr(module, "reset_parameters"):
            module.reset_parameters()
    for buffer in model.buffers():
        buffer.zero_()
    model.load_state_dict(checkpoint())
    return model


def by_kernels():
    with torch.device("cuda"):
        return from_config()


def load(session, how):
    """`how` ends the name of one of the functions above. Returns the bytes of the parameters."""
    session.model = globals()[f"by_{how}"]()
    torch.cuda.synchronize()
    return sum(parameter.nbytes for parameter in session.model.parameters())


def drop(session):
    """PyTorch keeps the memory in its cache."""
    session.model = None
    gc.collect()


def unload(session):
    drop(session)
    torch.cuda.empty_cache()


def reload_state(session, via_zeros=False):
    """Uploads the parameters a second time, to where they are."""
    if via_zeros:
        session.model.load_state_dict({k: torch.zeros_like(v) for k, v in checkpoint().items()})
    session.model.load_state_dict(checkpoint())


def tokens(count):
    return (torch.arange(count) * 7 % 1000).unsqueeze(0).cuda()


def bytes_of(tensor):
    return tensor.cpu().contiguous().view(torch.uint8).numpy()


def digest(tensor):
    return hashlib.sha256(bytes_of(tensor)).hexdigest()


@torch.no_grad()
def forward(session, lengths=(1, 7, 64)):
    """Returns a digest of the logits for each length. On the simulator they mean nothing."""
    return [digest(session.model(tokens(length)).logits) for length in lengths]


@torch.no_grad()
def forward_and_copy_inputs(session):
    """As torch.compile does before it replays a graph."""
    sources, targets = ([torch.ones(8, device="cuda") for _ in range(3)] for _ in range(2))
    for length in (1, 4, 9):
        session.model(tokens(length))
        torch._foreach_copy_(targets, sources)


def stored_parameters(model, path=None):
    """Yields each parameter's name, the parameter, and what the file holds for it."""
    stored = checkpoint(path)
    for name, parameter in model.named_parameters():
        key = name if name in stored else name.removeprefix(f"{model.base_model_prefix}.")
        yield name, parameter.detach(), stored[key]


def same_bytes(on_gpu, expected):
    assert on_gpu.is_cuda
    return numpy.array_equal(bytes_of(on_gpu), bytes_of(expected))


def wrong_parameters(session):
    return [name for name, *pair in stored_parameters(session.model) if not same_bytes(*pair)]


@functools.cache
def driver_get_access():
    """The driver's own cuMemGetAccess, by the C library's dlsym. The preload's hides mappings."""
    dlsym = ctypes.CDLL("libdl.so.2").dlsym
    dlsym.argtypes, dlsym.restype = [ctypes.c_void_p, ctypes.c_char_p], ctypes.c_void_p
    return dlsym(ctypes.CDLL("libcuda.so.1")._handle, b"cuMemGetAccess")


def read_only_bytes(tensor):
    """Asks the driver, so the answer does not rest on weightpool's own accounts."""
    start = tensor.data_ptr()
    end = start + tensor.nbytes
    total = 0
    for page in range(start - start % PAGE, end, PAGE):
        access = ctypes.c_uint64()
        # The driver refuses the question for memory that it allocated itself, which is private.
        invoke(driver_get_access(), ctypes.byref(access), DEVICE_0, page)
        if access.value == READ_ONLY:
            total += min(end, page + PAGE) - max(start, page)
    return total


def placement(session):
    """The parameters' `total` and `shared` bytes, and the `private` rest by where it lies."""
    has_blocks = torch.cuda.get_allocator_backend() == "native"
    segments = torch.cuda.memory_snapshot() if has_blocks else []
    small = [(s["address"], s["total_size"]) for s in segments if s["segment_type"] == "small"]
    result = SimpleNamespace(total=0, shared=0, private=Counter())
    for parameter in session.model.parameters():
        shared = read_only_bytes(parameter)
        result.total += parameter.nbytes
        result.shared += shared
        if any(0 <= parameter.data_ptr() - start < size for start, size in small):
            place = "in PyTorch's 2 MiB blocks for small tensors"
        else:
            place = "in large blocks"
        result.private += Counter({place: parameter.nbytes - shared})
    return result


def buffers(session):
    """The buffers' `total` and `shared` bytes, and whether all are `zero`."""
    tensors = list(session.model.buffers())
    return SimpleNamespace(
        total=sum(tensor.nbytes for tensor in tensors),
        shared=sum(read_only_bytes(tensor) for tensor in tensors),
        zero=not any(tensor.cpu().any() for tensor in tensors),
    )


def reserved(session):
    """What PyTorch has taken from the driver, and how often it had to empty its cache for room."""
    return SimpleNamespace(
        now=torch.cuda.memory_reserved(),
        peak=torch.cuda.max_memory_reserved(),
        retries=torch.cuda.memory_stats()["num_alloc_retries"],
    )


def allocated(session):
    return torch.cuda.memory_allocated()


def variable(session, name):
    return os.environ.get(name)


def addresses(session):
    return {parameter.data_ptr() for parameter in session.model.parameters()}
