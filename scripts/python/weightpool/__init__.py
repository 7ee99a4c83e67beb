"""For programs that want a say in what weightpool shares. Nothing here is needed to share weights.

The functions call the preloaded library, and do nothing in a program that runs without it.
A failure is an OSError, with the errno that weightpool.h gives for it.
"""

import contextlib
import ctypes
import errno
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from ._spans import Span, Tensors, runs_of, spans_of

if TYPE_CHECKING:
    import torch

__all__ = ["Counters", "commit", "counters", "exclude", "mark_weights", "own_pool", "present"]

_process = ctypes.CDLL(None)


class Counters(NamedTuple):
    """Totals over all GPUs of this process: `struct weightpool_counters`."""

    shared_bytes: int
    private_bytes: int
    deferred_bytes: int
    uploaded_bytes: int
    skipped_bytes: int
    mappings: int
    settles: int
    detaches: int
    trials: int


def _call(name: str, *arguments: object, returns: type[ctypes.c_int | ctypes.c_int64]) -> int:
    if not present():
        return 0
    function = _process[f"weightpool_{name}"]
    function.restype = returns
    result: int = function(*arguments)
    if result < 0:
        raise OSError(-result, f"weightpool_{name}: {os.strerror(-result)}")
    return result


def _call_with_span(name: str, span: Span) -> None:
    size = ctypes.c_size_t(span.end - span.start)
    _call(name, ctypes.c_uint64(span.start), size, returns=ctypes.c_int)


def present() -> bool:
    """Whether this program runs with the library preloaded."""
    return hasattr(_process, "weightpool_commit")


def commit() -> int:
    """Shares what can be shared now, and declares the model ready. Returns the bytes shared."""
    return _call("commit", returns=ctypes.c_int64)


def counters() -> Counters:
    """What this process shares, has uploaded and was spared. All 0 without the preload."""
    values = (ctypes.c_uint64 * len(Counters._fields))()
    _call("read_counters", values, ctypes.c_size_t(ctypes.sizeof(values)), returns=ctypes.c_int)
    return Counters(*values)


def exclude(*tensors: Tensors) -> None:
    """Keeps tensors private, for a kernel that writes them through a pointer stored on the GPU.

    Takes tensors, modules, and lists or dictionaries of them. What is not on a GPU is passed over.
    """
    for span in spans_of(tensors):
        _call_with_span("exclude", span)


def _mark_run(run: list[Span]) -> None:
    try:
        _call_with_span("mark_weights", Span(run[0].start, run[-1].end))
    except OSError as error:
        if error.errno == errno.EINVAL and len(run) > 1:  # two allocations meet in this run
            _mark_run(run[: len(run) // 2])
            _mark_run(run[len(run) // 2 :])
        elif error.errno != errno.ENOENT:  # small tensors lie in memory that is never shared
            raise


def mark_weights(*tensors: Tensors) -> None:
    """Declares that tensors are finished weights, although kernels made them.

    Takes what `exclude` takes. Pass a model whole: a page is marked only if the tensors of one
    call fill it.
    """
    for run in runs_of(spans_of(tensors)):
        _mark_run(run)


@contextlib.contextmanager
def own_pool(*devices: "torch.device | str | int") -> Iterator[None]:
    """Gives the tensors that this thread makes in the block a `torch.cuda.MemPool` of their own.

    A model that is loaded there lies as in every other replica, whatever came before it. The
    default device is the current one. Only PyTorch's own allocator has such pools, so with another,
    or with no GPU, this does nothing.
    """
    with contextlib.ExitStack() as stack:
        if present():
            import torch

            if torch.cuda.is_available() and torch.cuda.get_allocator_backend() == "native":
                for device in devices or [torch.cuda.current_device()]:
                    with torch.cuda.device(device):
                        stack.enter_context(torch.cuda.use_mem_pool(torch.cuda.MemPool()))
        yield
