"""What a worker can do. Each public method of Gpu is a method of the test's Worker too."""

import ctypes
import functools
import os
import threading
from ctypes import addressof, byref, c_uint64
from types import SimpleNamespace

from .driver import Driver
from .folders import KERNELS
from .weights import MIB, host_buffer, native, spans

CHUNK = 8 * MIB
NON_BLOCKING = 1
PR_SET_DUMPABLE = 4
PORTABLE_AND_MAPPED = 3
COUNTERS = (
    "shared_bytes private_bytes deferred_bytes uploaded_bytes skipped_bytes "
    "mappings settles detaches trials"
).split()


class Gpu:
    """Addresses, streams and graphs are plain ints. Stream 0 is the legacy stream."""

    def __init__(self):
        self.latest = (None, 0)  # the context and device that a new thread starts with
        self.modules = {}
        self.kept = []
        self.local = threading.local()

    @functools.cached_property
    def cuda(self):
        driver = Driver()
        driver.cuInit(0)
        return driver

    # The process

    def pid(self):
        return os.getpid()

    def exit(self, status=0):
        """Leaves through the C library's exit, so that destructors run. There is no answer."""
        ctypes.CDLL(None).exit(status)

    def become(self, user, group, groups=()):
        """Gives up root, as if that user had started the process. Call it before any CUDA call."""
        native()
        os.setgroups(groups)
        os.setgid(group)
        os.setuid(user)
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)

    def call(self, symbol, *arguments):
        getattr(self.cuda, symbol)(*arguments)

    def get(self, symbol, *arguments):
        return self.cuda.get(symbol, *arguments)

    # Devices

    def use(self, device):
        """Makes a device's primary context current, here and in threads that start later."""
        self.latest = (self.cuda.get("cuDevicePrimaryCtxRetain", device), device)
        self.join_context()

    @property
    def context(self):
        return getattr(self.local, "place", self.latest)[0]

    @context.setter
    def context(self, context):
        self.latest = self.local.place = (context, self.device)

    @property
    def device(self):
        return getattr(self.local, "place", self.latest)[1]

    def join_context(self):
        self.local.place = self.latest
        if self.context:
            self.cuda.cuCtxSetCurrent(self.context)

    def device_uuid(self, device=None):
        raw = ctypes.create_string_buffer(16)
        self.cuda.cuDeviceGetUuid_v2(raw, self.device if device is None else device)
        import uuid

        return f"GPU-{uuid.UUID(bytes=raw.raw)}"

    def memory_info(self):
        """(free, total)"""
        free, total = c_uint64(), c_uint64()
        self.cuda.cuMemGetInfo_v2(byref(free), byref(total))
        return free.value, total.value

    def stream(self, flags=NON_BLOCKING):
        return self.cuda.get("cuStreamCreate", flags)

    def synchronize(self, stream=None):
        if stream is None:
            self.cuda.cuCtxSynchronize()
        else:
            self.cuda.cuStreamSynchronize(stream)

    # Memory

    def allocate(self, size):
        return self.cuda.get("cuMemAlloc_v2", size)

    def free(self, address):
        self.cuda.cuMemFree_v2(address)

    def allocate_pinned(self, size):
        """Zeroed host memory that kernels reach at the same address."""
        address = self.cuda.get("cuMemHostAlloc", size, PORTABLE_AND_MAPPED)
        ctypes.memset(address, 0, size)
        return address

    def upload(self, address, weights, pieces=None, *, pinned=False, stream=None):
        """Copies (offset, size) pieces of the weights, by default all, to the same offsets.

        With a stream the copies are asynchronous, and each is waited for, as engines do.
        """
        if pieces is None:
            pieces = spans(0, weights.size, CHUNK)
        largest = max(size for _, size in pieces)
        pageable = None if pinned else host_buffer(largest)
        source = self.allocate_pinned(largest) if pinned else addressof(pageable)
        for offset, size in pieces:
            weights.write_to(source, offset, size)
            if stream is None:
                self.cuda.cuMemcpyHtoD_v2(address + offset, source, size)
            else:
                self.cuda.cuMemcpyHtoDAsync_v2(address + offset, source, size, stream)
                self.synchronize(stream)
        if pinned:
            self.cuda.cuMemFreeHost(source)

    def load(self, weights, pieces=None, **how):
        """Allocates and uploads. Returns the address."""
        address = self.allocate(weights.size)
        self.upload(address, weights, pieces, **how)
        return address

    def share(self, weights, pieces=None, **how):
        """Loads and commits, which spares the test the wait for a quiet settle."""
        address = self.load(weights, pieces, **how)
        self.commit()
        return address

    def write(self, address, data):
        self.cuda.cuMemcpyHtoD_v2(address, data, len(data))

    def fill(self, address, size, byte):
        self.cuda.cuMemsetD8_v2(address, byte, size)

    def copy(self, destination, source, size):
        self.cuda.cuMemcpyDtoD_v2(destination, source, size)

    def read(self, address, size):
        buffer = host_buffer(size)
        self.cuda.cuMemcpyDtoH_v2(buffer, address, size)
        return buffer.raw

    def digest(self, address, size):
        import hashlib

        digest = hashlib.sha256()
        for offset, length in spans(0, size, CHUNK):
            digest.update(self.read(address + offset, length))
        return digest.hexdigest()

    def mismatch(self, address, weights, pieces=None):
        """Reads the pieces back, by default all. Returns the first offset that differs, or None."""
        both = host_buffer(2 * MIB)
        actual, expected = addressof(both), addressof(both) + MIB
        for start, length in pieces or [(0, weights.size)]:
            for offset, size in spans(start, start + length, MIB):
                self.cuda.cuMemcpyDtoH_v2(actual, address + offset, size)
                weights.write_to(expected, offset, size)
                found = native().pattern_compare(actual, expected, size)
                if found >= 0:
                    return offset + found
        return None

    def verify(self, address, weights, pieces=None):
        offset = self.mismatch(address, weights, pieces)
        assert offset is None, f"wrong byte at offset {offset:#x}"

    # Kernels: see kernels.ptx

    def function(self, kernel, ptx=None):
        """A kernel of the harness, or of other PTX text whose twins the caller has loaded."""
        key = (self.context, ptx)
        if key not in self.modules:
            native()
            text = ptx.encode() if ptx else _own_kernels()
            self.modules[key] = self.cuda.get("cuModuleLoadData", text)
        return self.cuda.get("cuModuleGetFunction", self.modules[key], kernel.encode())

    def launch(self, kernel, *arguments, stream=0, ptx=None):
        """Does not wait. An argument is an int, which is 64 bits, or the bytes of a parameter."""
        values = [
            c_uint64(a) if isinstance(a, int) else ctypes.create_string_buffer(a) for a in arguments
        ]
        parameters = (c_uint64 * len(values))(*map(addressof, values))
        blocks, threads = (1, 1) if kernel == "spin" else (64, 256)
        self.cuda.cuLaunchKernel(
            self.function(kernel, ptx), blocks, 1, 1, threads, 1, 1, 0, stream, parameters, None
        )

    def checksum(self, address, size, stream=0):
        """Reads the range with a kernel, and waits. Compare with Weights.checksum()."""
        if not hasattr(self.local, "sum"):
            self.local.sum = self.allocate_pinned(8)
        self.poke(self.local.sum, 0)
        self.launch("checksum", address, size // 8, self.local.sum, stream=stream)
        self.synchronize(stream)
        return self.peek(self.local.sum)

    def store_unseen(self, address, words, value, stream=0):
        """Has a kernel write through a pointer that is in no argument and in no upload."""
        cell = self.allocate_pinned(8)
        self.poke(cell, address)
        self.launch("store_indirect", cell, words, value, stream=stream)

    def keep(self, data):
        """The address of a copy of the bytes, for structs that point at each other."""
        self.kept.append(ctypes.create_string_buffer(data))
        return addressof(self.kept[-1])

    def peek(self, host_address):
        return c_uint64.from_address(host_address).value

    def poke(self, host_address, word):
        c_uint64.from_address(host_address).value = word

    def spin(self, stream=0):
        """Launches a kernel that runs until `poke(flag, 1)`. Returns the flag."""
        flag = self.allocate_pinned(8)
        self.launch("spin", flag, stream=stream)
        return flag

    # Graphs

    def begin_capture(self, stream, mode=0):
        self.function("checksum")  # a module cannot be loaded during a capture
        self.cuda.cuStreamBeginCapture_v2(stream, mode)

    def end_capture(self, stream):
        """Returns the graph."""
        graph = c_uint64()
        self.cuda.cuStreamEndCapture(stream, byref(graph))
        return graph.value

    def instantiate(self, graph):
        return self.cuda.get("cuGraphInstantiateWithFlags", graph, 0)

    def replay(self, executable, stream=0):
        self.cuda.cuGraphLaunch(executable, stream)
        self.synchronize(stream)

    # weightpool.h. These need the preload, and return what the function returns.

    def commit(self):
        return _api("commit", ctypes.c_int64)()

    def exclude(self, address, size):
        return _api("exclude")(c_uint64(address), c_uint64(size))

    def mark_weights(self, address, size):
        return _api("mark_weights")(c_uint64(address), c_uint64(size))

    def counters(self):
        values = (c_uint64 * len(COUNTERS))()
        result = _api("read_counters")(values, c_uint64(ctypes.sizeof(values)))
        assert result == 0, result
        return SimpleNamespace(**dict(zip(COUNTERS, values, strict=True)))


def _own_kernels():
    with open(KERNELS, "rb") as file:
        return file.read()


def _api(name, result=ctypes.c_int):
    function = getattr(ctypes.CDLL(None), f"weightpool_{name}")
    function.restype = result
    return function
