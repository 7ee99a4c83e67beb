"""In a worker: the life of one model, by a program that tries a failed call once more."""

import contextlib
import ctypes
import os

from harness import MIB, PAGE, CudaError, Result, Weights
from harness import mappings as vmm

PADDING = (PAGE + MIB, 512)
WEIGHTS = Weights(4 * PAGE).filled(*PADDING, 0)
# Whole pages, and pages that arrive in pieces.
PIECES = [(0, PAGE + MIB), (sum(PADDING), MIB), (2 * PAGE + 512, 2 * PAGE - 512)]
EDIT = (2 * PAGE - 3, b"edited")
CHUNK = 2 * PAGE


class Life:
    def __init__(self, gpu):
        self.gpu, self.address = gpu, None

    def attempt(self, action, *arguments):
        try:
            return action(*arguments)
        except CudaError as error:
            assert error.code != Result.ILLEGAL_ADDRESS, error
            return action(*arguments)

    def allocate(self, size):
        self.address = self.attempt(self.gpu.allocate, size)

    def use_otherwise(self):
        pass

    def free(self):
        self.attempt(self.gpu.free, self.address)

    def live(self, weights, kernel_writes):
        gpu, attempt = self.gpu, self.attempt
        attempt(gpu.use, 0)
        attempt(gpu.memory_info)
        self.allocate(weights.size)
        address = self.address
        attempt(gpu.fill, address + PADDING[0], PADDING[1], 0)
        for piece in PIECES:
            attempt(gpu.upload, address, weights, [piece])
        gpu.commit()
        attempt(gpu.verify, address, weights)
        # A new kernel costs a detach, and the next settle shares what it did not change.
        if kernel_writes:
            attempt(gpu.launch, "add_value", address + 3 * PAGE, 1, 1)
            word = int.from_bytes(weights.read(3 * PAGE, 8), "little") + 1
            weights = weights.patched(3 * PAGE, word.to_bytes(8, "little"))
        else:
            assert attempt(gpu.checksum, address, weights.size) == weights.checksum()
        gpu.commit()
        attempt(gpu.write, address + EDIT[0], EDIT[1])
        counters = gpu.counters()
        self.use_otherwise()
        attempt(gpu.verify, address, weights.patched(*EDIT))
        return counters


class MappedLife(Life):
    """The program maps two chunks itself, and in the end exports both."""

    def allocate(self, size):
        gpu, attempt = self.gpu, self.attempt
        self.address, self.handles, self.mapped = attempt(vmm.reserve, gpu, size), [], []
        for address in (self.address, self.address + CHUNK):
            self.handles.append(attempt(vmm.create, gpu, CHUNK, vmm.DESCRIPTOR))
            attempt(gpu.call, "cuMemMap", address, CHUNK, 0, self.handles[-1], 0)
            self.mapped.append(address)
        attempt(vmm.set_access, gpu, self.address, size)

    def use_otherwise(self):
        self.gpu.commit()
        for handle in self.handles:
            os.close(self.attempt(vmm.export, self.gpu, handle))

    def free(self):
        self.attempt(self.gpu.synchronize)
        for address in self.mapped:
            self.attempt(self.gpu.call, "cuMemUnmap", address, CHUNK)
        for handle in self.handles:
            self.attempt(self.gpu.call, "cuMemRelease", handle)
        self.attempt(self.gpu.call, "cuMemAddressFree", self.address, 2 * CHUNK)


def live_and_free(gpu, weights, kernel_writes=True, mapped=False):
    """Returns the counters before the free, or the error of a call that failed twice."""
    life = MappedLife(gpu) if mapped else Life(gpu)
    try:
        outcome = life.live(weights, kernel_writes)
    except CudaError as error:
        assert error.code != Result.ILLEGAL_ADDRESS, error
        outcome = error
    if life.address:
        # A free may report an error and count all the same. The test sees what is left.
        with contextlib.suppress(CudaError):
            life.free()
    return outcome


def library_calls(gpu):
    source, sink = os.pipe()
    ctypes.CDLL(None).faults_print_counts(sink)
    os.close(sink)
    with open(source) as lines:
        return list(lines)
