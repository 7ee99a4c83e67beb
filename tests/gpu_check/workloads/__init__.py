"""What the replicas of compare.py run. Each workload is a subclass of `Model`.

Only a replica imports a workload's module, so this file needs none of the engines' packages.
"""

import fcntl
import hashlib
import importlib
import importlib.util
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

REPLICAS = 3


class Missing(Exception):
    """The machine lacks something that the workload needs."""


class StepFailed(Exception):
    """Carries an engine's error as text, since the other process cannot import its class."""


@dataclass(frozen=True)
class Options:
    scratch: Path
    simulated: bool  # kernels are slow there, so models and requests are small
    replica: int


@dataclass(frozen=True)
class Workload:
    location: str
    packages: tuple
    description: str
    simulator_lacks: str = ""  # a rehearsal then runs it once on the CPU
    changes_weights: bool = False
    fills_card: bool = False  # before that change, so that host memory has to stand in
    # The bounds. With several copies at the peak, requests go on until the share is reached.
    least_share: float = 0.85
    copies_at_peak: int = 1
    variables: tuple = ()  # (name, value)


def engine_variables(scratch, simulated):
    return {
        "TRITON_INTERPRET": str(int(simulated)),
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "OMP_NUM_THREADS": "2",
        "CUPY_CACHE_DIR": str(scratch / "cupy"),
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # Compilers that choose kernels by timing them would give each replica other bits.
        "TORCHINDUCTOR_DETERMINISTIC": "1",
        "XLA_FLAGS": "--xla_gpu_autotune_level=0",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or the first replica takes 75% of the card
    }


WORKLOADS = {
    "driver": Workload(
        "driver.Checksums",
        (),
        "The driver API alone: kernels sum up uploaded tensors.",
        least_share=0.95,
    ),
    "driver-graph": Workload(
        "driver.Graphed",
        (),
        "A library's kernel runs once, and is then captured over all tensors and replayed.",
        least_share=0.95,
    ),
    "tensor-maps": Workload(
        "driver.Mapped",
        (),
        "Each launch has its tensor in two tensor maps, as CUTLASS's do on B200.",
        least_share=0.95,
    ),
    "own-mappings": Workload(
        "driver.OwnMappings",
        (),
        "The tensors lie in memory that the program maps.",
        least_share=0.95,
    ),
    "full-card": Workload(
        "driver.Written",
        (),
        "After serving, the card is filled, and two replicas each write to a tensor.",
        changes_weights=True,
        fills_card=True,
        least_share=0.95,
    ),
    "transformers": Workload(
        "hugging_face.Llama",
        ("torch", "transformers"),
        "transformers: from_pretrained and generate, on a Llama with random weights.",
    ),
    "pytorch": Workload(
        "pytorch.Eager", ("torch",), "PyTorch: a decoder with biases and LayerNorm, in bf16."
    ),
    "lora-merge": Workload(
        "pytorch.LoraMerge",
        ("torch",),
        "PyTorch: after serving, two replicas each merge an adapter of their own, in place.",
        changes_weights=True,
    ),
    "cuda-graph": Workload(
        "pytorch.GraphedDecoder",
        ("torch",),
        "PyTorch: the decoder as CUDA graphs, over cuBLAS and cuBLASLt.",
    ),
    "convolution": Workload(
        "pytorch.Convolution",
        ("torch",),
        "PyTorch: convolutions and batch norms through cuDNN, as CUDA graphs after a warm-up.",
    ),
    "found-weights": Workload(
        "pytorch.Cast",
        ("torch",),
        "PyTorch: a decoder without biases is cast on the GPU, under expandable_segments.",
        least_share=0.75,
        copies_at_peak=REPLICAS,
        variables=(("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"),),
    ),
    "torch-compile": Workload(
        "pytorch.Compiled",
        ("torch", "triton"),
        "PyTorch: the decoder under torch.compile.",
        simulator_lacks="a way to run Triton's cubins",
    ),
    "triton": Workload(
        "triton_kernels.Layers",
        ("torch", "triton"),
        "Triton: layers that are each one matrix kernel.",
        simulator_lacks="a way to run Triton's cubins",
    ),
    "cupy": Workload(
        "arrays.CupyLayers",
        ("cupy",),
        "CuPy: matrix products and element-wise kernels.",
        simulator_lacks="CuPy's static runtime",
    ),
    "jax": Workload(
        "arrays.JaxLayers",
        ("jax",),
        "JAX: jitted layers, with its allocator set to grow.",
        simulator_lacks="JAX's static runtime",
        least_share=0.5,  # its allocator's regions double, and hold activations too
    ),
}


class Model:
    """The constructor makes the weights on the host, and must not touch the GPU."""

    def __init__(self, options):
        self.options = options

    def open(self):
        """Makes the context."""
        raise NotImplementedError

    def load(self):
        """Puts the weights on the GPU, waits for that, and returns each tensor's bytes."""
        raise NotImplementedError

    def answers(self):
        """Serves the same few requests each time, and yields each output's bytes."""
        raise NotImplementedError

    def change(self):
        """Writes to the weights, if the workload is about that."""

    def serve(self):
        answers = list(self.answers())
        if len(set(answers)) < max(2, len(answers)):
            raise ValueError("different requests got the same answer")
        return hashlib.sha256(b"".join(answers)).hexdigest()

    def made_once(self, name, make):
        """The path of what `make(path)` has written, in this process or in another."""
        path = self.options.scratch / name
        with open(f"{path}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                make(path.with_suffix(".partial"))
                path.with_suffix(".partial").rename(path)
        return path


def bytes_of(array):
    """Of a NumPy array. Outputs that are all alike, or not numbers, would be equal by accident."""
    if not 0 < array.max() - array.min() < float("inf"):
        raise ValueError(f"an output lies between {array.min()} and {array.max()}")
    return array.tobytes()


def require(*packages):
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        raise Missing(f"it needs {', '.join(missing)}, which this Python lacks")


def _prepare(name, options):
    workload = WORKLOADS[name]
    require(*workload.packages)
    module, kind = workload.location.split(".")
    model = getattr(importlib.import_module(f"{__name__}.{module}"), kind)(options)
    versions = (f"{name} {importlib.import_module(name).__version__}" for name in workload.packages)
    return model, f"Packages: {', '.join(versions) or 'none'}"


def step(process, name, *arguments):
    """Runs in a worker of the harness. Returns the step's answer and its seconds."""
    start = time.monotonic()
    try:
        if name == "prepare":
            process.model, answer = _prepare(*arguments)
        else:
            answer = getattr(process.model, name)()
    except Missing:
        raise
    except Exception:
        raise StepFailed(f"the step '{name}' failed:\n{traceback.format_exc()}") from None
    return answer, time.monotonic() - start
