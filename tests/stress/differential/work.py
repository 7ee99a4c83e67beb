"""The operations that write device memory. Any of them can be submitted, or recorded in a graph.

`submit` makes the CUDA calls, and `define` notes which bytes then have a defined value. `target`
and `source` name buffers. Stream 0 is the legacy stream, and takes the synchronous calls.
"""

import ctypes
import functools
from dataclasses import dataclass

from harness import BUILD, Weights
from harness.driver import words
from harness.weights import host_buffer

MIX = """.version 7.0
.target sm_70
.address_size 64
.visible .entry mix(.param .u64 target, .param .u64 source, .param .u64 words, .param .u64 salt)
{
    ret;
}
"""
HOST, DEVICE = 1, 2  # CUmemorytype
STREAM_ORDER = 1  # CUmemcpySrcAccessOrder


@functools.cache
def native():
    library = ctypes.CDLL(str(BUILD / "tests/stress/libdifferential.so"), ctypes.RTLD_GLOBAL)
    library.hash_bytes.argtypes = [ctypes.c_uint64] * 2
    library.hash_bytes.restype = ctypes.c_uint64
    return library


def call(lane, name, version, stream, *arguments):
    if stream:
        lane.gpu.call(f"{name}Async{version}", *arguments, stream)
    else:
        lane.gpu.call(name + version, *arguments)


@dataclass(frozen=True)
class Work:
    target: int
    offset: int
    size: int

    def buffers(self):
        return {self.target, getattr(self, "source", self.target)}

    def rows(self):
        return [(self.offset, self.offset + self.size)]

    def staging_bytes(self):
        return 0

    def define(self, lane):
        for row in self.rows():
            lane.buffers[self.target].defined.add(*row)

    def fail(self, lane):
        """A call that returned out-of-memory has changed nothing."""


@dataclass(frozen=True)
class Upload(Work):
    seed: int
    how: str = "pageable"  # or pinned, unified, callback
    flip: int | None = None  # the offset of one wrong bit
    shift: int = 0  # how much further on its bytes lie in the model

    def staging_bytes(self):
        return 2 * self.size

    def submit(self, lane, stream):
        start = self.offset + self.shift
        right = wrong = Weights(start + self.size, self.seed)
        if self.flip is None:
            wrong = wrong.flipped(start)
        else:
            right = right.flipped(self.flip + self.shift)
        if self.how == "pageable":
            pageable = host_buffer(self.size)
            source = ctypes.addressof(pageable)
        else:
            source = lane.stage(self.size)
        if self.how == "callback":
            # Until the callback has run, the source holds other bytes, which the pool may know.
            final = lane.stage(self.size)
            wrong.write_to(source, start, self.size)
            right.write_to(final, start, self.size)
            job = lane.gpu.keep(words(source, final, self.size))
            lane.gpu.call("cuLaunchHostFunc", stream, native().copy_on_host, job)
        else:
            right.write_to(source, start, self.size)
        name = ("cuMemcpy", "") if self.how == "unified" else ("cuMemcpyHtoD", "_v2")
        call(lane, *name, stream, lane.at(self.target, self.offset), source, self.size)
        if self.how == "pageable":
            ctypes.memset(source, 0xEE, self.size)

    def fail(self, lane):
        """It may be partly done."""
        lane.buffers[self.target].defined.remove(self.offset, self.offset + self.size)


@dataclass(frozen=True)
class Fill(Work):
    width: int
    value: int

    def submit(self, lane, stream):
        at, count = lane.at(self.target, self.offset), self.size // self.width
        value = self.value % 256**self.width
        call(lane, f"cuMemsetD{8 * self.width}", "" if stream else "_v2", stream, at, value, count)


@dataclass(frozen=True)
class Rows(Work):
    """`height` rows of `size` bytes: a 2D fill, a 2D upload or a batch of uploads."""

    pitch: int
    height: int
    how: str  # fill, copy or batch
    seed: int

    def rows(self):
        starts = (self.offset + row * self.pitch for row in range(self.height))
        return [(start, start + self.size) for start in starts]

    def staging_bytes(self):
        return self.size * self.height

    def submit(self, lane, stream):
        at, size, height = lane.at(self.target, self.offset), self.size, self.height
        if self.how == "fill":
            shape = (at, self.pitch, self.seed % 256, size, height)
            call(lane, "cuMemsetD2D8", "" if stream else "_v2", stream, *shape)
            return
        source = lane.stage(size * height)
        for row, (start, end) in enumerate(self.rows()):
            Weights(end, self.seed).write_to(source + row * size, start, size)
        if self.how == "batch" and stream:
            targets = words(*(at + row * self.pitch for row in range(height)))
            sources = words(*(source + row * size for row in range(height)))
            copies = (targets, sources, words(*[size] * height), height)
            order = (words(STREAM_ORDER, 0, 0), words(0), 1)
            lane.gpu.call("cuMemcpyBatchAsync_v2", *copies, *order, stream)
        else:
            sides = (0, 0, HOST, source, 0, 0, size, 0, 0, DEVICE, 0, at, 0, self.pitch)
            name = "cuMemcpy2D" if stream else "cuMemcpy2DUnaligned"
            call(lane, name, "_v2", stream, words(*sides, size, height))


@dataclass(frozen=True)
class Copy(Work):
    source: int
    start: int
    bounce: bool = False  # through pinned memory, which is not final when the upload is called

    def staging_bytes(self):
        return self.size

    def submit(self, lane, stream):
        to, source = lane.at(self.target, self.offset), lane.at(self.source, self.start)
        if self.bounce:
            pinned = lane.stage(self.size)
            call(lane, "cuMemcpyDtoH", "_v2", stream, pinned, source, self.size)
            call(lane, "cuMemcpyHtoD", "_v2", stream, to, pinned, self.size)
        else:
            call(lane, "cuMemcpyDtoD", "_v2", stream, to, source, self.size)

    def define(self, lane):
        shift, defined = self.offset - self.start, lane.buffers[self.target].defined
        known = lane.buffers[self.source].defined.within(self.start, self.start + self.size)
        defined.remove(self.offset, self.offset + self.size)
        for start, end in known:
            defined.add(start + shift, end + shift)

    def fail(self, lane):
        if self.bounce:
            Upload.fail(self, lane)


@dataclass(frozen=True)
class Store(Work):
    """A kernel that writes. No two have the same value, so it always changes its target."""

    value: int

    def submit(self, lane, stream):
        at = lane.at(self.target, self.offset)
        lane.gpu.launch("store", at, self.size // 8, self.value, stream=stream)


class Stray(Store):
    """The same through a stored pointer, which the guard cannot see."""

    def submit(self, lane, stream):
        lane.gpu.store_unseen(lane.at(self.target, self.offset), self.size // 8, self.value, stream)


@dataclass(frozen=True)
class Mix(Work):
    """A kernel that reads through one pointer, and updates through another."""

    source: int
    start: int
    salt: int

    def submit(self, lane, stream):
        to, source = lane.at(self.target, self.offset), lane.at(self.source, self.start)
        lane.gpu.launch("mix", to, source, self.size // 8, self.salt, stream=stream, ptx=MIX)

    def define(self, lane):
        shift, defined = self.offset - self.start, lane.buffers[self.target].defined
        known = [
            (-(-start // 8) * 8, end // 8 * 8)
            for low, high in lane.buffers[self.source].defined.within(
                self.start, self.start + self.size
            )
            for start, end in defined.within(low + shift, high + shift)
        ]
        defined.remove(self.offset, self.offset + self.size)
        for start, end in known:
            if start < end:
                defined.add(start, end)
