"""A lane is one thread of a worker, with buffers and streams that no other thread touches.

So what it reads does not depend on how threads and processes interleave. A step whose buffer or
graph does not exist does nothing, which keeps a program valid when steps fail or are removed.
"""

import ctypes
import errno
import os
import threading
from dataclasses import dataclass, field

from harness import MIB, CudaError, Result
from harness import mappings as vmm
from harness.weights import host_buffer, spans
from scenarios.writes import engine, made

from .ranges import Ranges
from .work import MIX, call, native

STAGING = 20 * MIB
BLOCK = 96 * MIB
REFUSED = "out of memory"
THREAD_LOCAL_CAPTURE = 1
LAZY_PEER_ACCESS = 1
SPARE_ADDRESSES = 8 * MIB

_thread = threading.local()
_modules = threading.Lock()


class IpcHandle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


@dataclass
class Buffer:
    address: int
    size: int
    ordered: bool = False
    is_tensor: bool = False
    defined: Ranges = field(default_factory=Ranges)
    stream: int | None = None  # that used it last
    chunks: list = field(default_factory=list)  # [offset, size, handle], if the lane has mapped it


class Lane:
    def __init__(self, gpu):
        self.gpu = gpu
        self.buffers, self.graphs = {}, {}
        self.streams = [0, gpu.stream(), gpu.stream()]
        self.event = gpu.get("cuEventCreate", 0)
        self.staging, self.staged = gpu.get("cuMemHostAlloc", STAGING, 0), 0
        self.recording = None
        self.block = None  # that its buffers are cut out of, if they are tensors
        self.preloaded = hasattr(ctypes.CDLL(None), "weightpool_commit")
        with _modules:
            native()
            gpu.function("store")
            gpu.function("mix", MIX)

    def at(self, name, offset):
        return self.buffers[name].address + offset

    def has(self, names):
        return names <= self.buffers.keys()

    def stage(self, size):
        """Pinned memory that stays as it is until the work that uses it has run."""
        if self.recording is not None:
            return self.recording.pop()
        self.staged += size
        return self.staging + self.staged - size

    def finish(self):
        for stream in self.streams:
            self.gpu.synchronize(stream)
        self.staged = 0

    def follow(self, names, index):
        """Orders a stream after the earlier work on these buffers, without waiting for it."""
        stream = self.streams[index]
        for buffer in map(self.buffers.get, names):
            if buffer.stream not in (None, stream):
                self.gpu.call("cuEventRecord", self.event, buffer.stream)
                self.gpu.call("cuStreamWaitEvent", stream, self.event, 0)
            buffer.stream = stream
        return stream

    # Steps

    def allocate(self, name, size, ordered):
        if ordered:
            address = self.gpu.get("cuMemAllocAsync", size, self.streams[1])
            self.buffers[name] = Buffer(address, size, ordered, stream=self.streams[1])
        else:
            self.buffers[name] = Buffer(self.gpu.allocate(size), size)

    def allocate_mapped(self, name, size, mapped, chunk):
        """`mapped` is the size in whole pages."""
        address = vmm.reserve(self.gpu, mapped + SPARE_ADDRESSES)
        try:
            handles = vmm.grow(self.gpu, address, mapped, chunk)
        except CudaError:
            self.gpu.call("cuMemAddressFree", address, mapped + SPARE_ADDRESSES)
            raise
        pieces = zip(spans(0, mapped, chunk), handles, strict=True)
        self.buffers[name] = Buffer(address, size, chunks=[[*piece, h] for piece, h in pieces])

    def rework_chunk(self, name, number, how):
        """Does something to one of a buffer's mappings. Only "renew" loses its contents."""
        if not self.has({name}) or not (chunks := self.buffers[name].chunks):
            return
        chunk = chunks[number % len(chunks)]
        offset, size, handle = chunk
        address, gpu = self.at(name, offset), self.gpu
        if how == "grant":
            vmm.set_access(gpu, address, size)
        elif how == "export":
            os.close(vmm.export(gpu, handle))
        else:
            chunk[2] = vmm.create(gpu, size, vmm.DESCRIPTOR) if how == "renew" else handle
            self.finish()
            gpu.call("cuMemUnmap", address, size)
            if how == "renew":
                gpu.call("cuMemRelease", handle)
                self.buffers[name].defined.remove(offset, offset + size)
            try:
                vmm.map_handle(gpu, address, size, chunk[2])
            except CudaError as error:
                raise AssertionError(f"a handle cannot be mapped: {error}") from error

    def unmap(self, buffer):
        for offset, size, handle in buffer.chunks:
            vmm.give_back(self.gpu, buffer.address + offset, size, handle)
        self.gpu.call("cuMemAddressFree", buffer.address, offset + size + SPARE_ADDRESSES)

    def carve(self, name, size):
        """Makes a tensor in the first gap of the block that it fits, as PyTorch might."""
        self.block = start = self.block or self.gpu.allocate(BLOCK)
        tensors = [buffer for buffer in self.buffers.values() if buffer.is_tensor]
        for buffer in sorted(tensors, key=lambda buffer: buffer.address):
            if buffer.address - start < size:
                start = buffer.address + buffer.size
        if start + size <= self.block + BLOCK:
            self.buffers[name] = Buffer(start, size, is_tensor=True)
            self.report(engine.make_tensors, name)

    def report(self, change, name):
        if self.preloaded:
            change(self.gpu, self.at(name, 0), [(0, self.buffers[name].size)])

    def read_tensors(self):
        """Through a pointer to const."""
        for name, buffer in self.buffers.items():
            made.read(self.gpu, buffer.address, [(0, buffer.size)], self.follow({name}, 1))

    def free(self, name):
        if not self.has({name}):
            return
        if self.buffers[name].chunks:
            self.finish()
            self.unmap(self.buffers[name])
        elif self.buffers[name].is_tensor:
            self.finish()
            self.report(engine.free_tensors, name)
        elif self.buffers[name].ordered:
            self.gpu.call("cuMemFreeAsync", self.at(name, 0), self.follow({name}, 1))
        else:
            self.finish()
            self.gpu.free(self.at(name, 0))
        del self.buffers[name]

    def submit(self, work, stream):
        if not self.has(work.buffers()):
            return
        if self.staged + work.staging_bytes() > STAGING:
            self.finish()
        work.submit(self, self.follow(work.buffers(), stream))
        work.define(self)

    def record(self, name, works):
        names = set().union(*(work.buffers() for work in works))
        if not self.has(names):
            return
        # A graph reads its pinned memory at every launch.
        self.recording = [self.gpu.allocate_pinned(w.staging_bytes() + 1) for w in works[::-1]]
        stream = self.streams[2]
        self.gpu.begin_capture(stream, THREAD_LOCAL_CAPTURE)
        try:
            for left, work in zip(range(len(works), 0, -1), works, strict=True):
                del self.recording[left:]
                work.submit(self, stream)
        finally:
            self.recording = None
            graph = self.gpu.end_capture(stream)
        self.graphs[name] = (self.gpu.instantiate(graph), names, works)
        self.gpu.call("cuGraphDestroy", graph)

    def replay(self, name, stream):
        executable, names, works = self.graphs.get(name, (None, {None}, ()))
        if not self.has(names):
            return
        self.gpu.call("cuGraphLaunch", executable, self.follow(names, stream))
        for work in works:
            work.define(self)

    def read(self, name, offset, size, stream):
        """(offset, size, hash) for each part of the range that has a defined value."""
        if not self.has({name}):
            return None
        stream = self.follow({name}, stream)
        data = host_buffer(size)
        call(self, "cuMemcpyDtoH", "_v2", stream, data, self.at(name, offset), size)
        self.gpu.synchronize(stream)
        return [
            (start, length, native().hash_bytes(ctypes.addressof(data) + start - offset, length))
            for pair in self.buffers[name].defined.within(offset, offset + size)
            for start, length in spans(*pair, MIB)
        ]

    def checksum(self, name, offset, size, stream):
        if not self.has({name}):
            return None
        total = self.gpu.checksum(self.at(name, offset), size, self.follow({name}, stream))
        return total if self.buffers[name].defined.covers(offset, offset + size) else None

    def memory_info(self):
        self.gpu.memory_info()

    def commit(self):
        if self.preloaded:
            _check("weightpool_commit", self.gpu.commit(), errno.EBUSY)

    def exclude(self, name, offset, size):
        """It may refuse on a full card, since its copy cannot be in host memory."""
        if self.preloaded and self.has({name}):
            result = self.gpu.exclude(self.at(name, offset), size)
            _check("weightpool_exclude", result, errno.ENOMEM)

    def mark_weights(self, name, offset, size):
        if self.preloaded and self.has({name}):
            result = self.gpu.mark_weights(self.at(name, offset), size)
            _check("weightpool_mark_weights", result, errno.ENOENT)

    def read_all(self):
        return {name: self.read(name, 0, buffer.size, 0) for name, buffer in self.buffers.items()}

    def free_all(self):
        for name in list(self.buffers):
            self.free(name)
        self.finish()
        if self.block:
            self.gpu.free(self.block)

    # The parts of a loan through legacy IPC

    def export(self, name):
        if not self.has({name}) or self.buffers[name].ordered or self.buffers[name].chunks:
            return None
        self.finish()
        handle, buffer = IpcHandle(), self.buffers[name]
        self.gpu.call("cuIpcGetMemHandle", ctypes.byref(handle), buffer.address)
        return bytes(handle), buffer.size, buffer.defined

    def borrow(self, work, handle, size, defined):
        """Returns what it read before it wrote, and which bytes are defined afterwards."""
        handle = IpcHandle.from_buffer_copy(handle)
        address = self.gpu.get("cuIpcOpenMemHandle_v2", handle, LAZY_PEER_ACCESS)
        self.buffers[work.target] = Buffer(address, size, defined=defined)
        seen = self.read(work.target, 0, size, 0)
        self.submit(work, 1)
        self.finish()
        self.gpu.call("cuIpcCloseMemHandle", address)
        return seen, self.buffers.pop(work.target).defined

    def take_back(self, name, defined):
        self.buffers[name].defined = defined


def _check(name, result, harmless=0):
    if result < 0 and result != -harmless:
        raise CudaError(name, Result.OUT_OF_MEMORY if result == -errno.ENOMEM else result)


def perform(gpu, action, arguments, crowded, refused):
    """Does a step. With `refused` it only does to the lane what the step's failure would."""
    if not hasattr(_thread, "lane"):
        _thread.lane = Lane(gpu)
    lane = _thread.lane
    try:
        if not refused:
            return getattr(lane, action)(*arguments)
    except CudaError as error:
        if not (crowded and error.code == Result.OUT_OF_MEMORY):
            raise
    if action == "submit":
        arguments[0].fail(lane)
    return REFUSED
