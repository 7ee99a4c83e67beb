"""Where tensors lie on the GPU. They are known by their methods, so PyTorch is never imported."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol


class Tensor(Protocol):
    def data_ptr(self) -> int: ...


class Module(Protocol):
    def parameters(self) -> Iterable[Tensor]: ...
    def buffers(self) -> Iterable[Tensor]: ...


Tensors = Tensor | Module | Mapping[Any, "Tensors"] | Iterable["Tensors"]


class Span(NamedTuple):
    start: int
    end: int


def _walk(value: Any) -> Iterator[Span]:
    if hasattr(value, "__tensor_flatten__"):  # a quantised or sharded tensor wraps plain ones
        names, _ = value.__tensor_flatten__()
        yield from _walk([getattr(value, name) for name in names])
    elif hasattr(value, "data_ptr"):
        if value.is_cuda and value.numel():
            steps = zip(value.shape, value.stride(), strict=True)
            last = sum((length - 1) * stride for length, stride in steps)
            yield Span(value.data_ptr(), value.data_ptr() + (last + 1) * value.element_size())
    elif hasattr(value, "parameters"):
        yield from _walk([value.parameters(), value.buffers()])
    elif isinstance(value, Iterable) and not isinstance(value, str | bytes):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _walk(item)
    else:
        raise TypeError(f"expected a tensor or a module, not {type(value).__name__}")


def spans_of(tensors: Tensors) -> list[Span]:
    """From the first byte of each tensor to its last, in the order of their addresses."""
    return sorted(set(_walk(tensors)))


def runs_of(spans: list[Span]) -> list[list[Span]]:
    """Groups sorted spans of which each starts where the one before ends."""
    runs: list[list[Span]] = []
    for span in spans:
        if runs and runs[-1][-1].end == span.start:
            runs[-1].append(span)
        else:
            runs.append([span])
    return runs
