"""Describes the bytes of a buffer, so that tests and workers never send the bytes themselves."""

import contextlib
import ctypes
import functools
import mmap
from collections import namedtuple

from .folders import PROGRAMS

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
PAGE = 2 * MIB
EXTENT = 64 * MIB


@functools.cache
def native():
    """The pattern generator and the kernels' host twins, which must be in the global scope."""
    library = ctypes.CDLL(f"{PROGRAMS}/libharness.so", ctypes.RTLD_GLOBAL)
    word = ctypes.c_uint64
    library.pattern_fill.argtypes = [word] * 4
    library.pattern_fill.restype = None
    library.pattern_compare.argtypes = [word] * 3
    library.pattern_compare.restype = ctypes.c_int64
    library.pattern_sum.argtypes = [word] * 2
    library.pattern_sum.restype = word
    return library


def host_buffer(size):
    """As ctypes.create_string_buffer, and no more aligned. A large one asks for huge pages."""
    if size < PAGE // 2:
        return ctypes.create_string_buffer(size)
    skipped = 16
    memory = mmap.mmap(-1, (size // PAGE + 2) * PAGE, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE, 0, (size + PAGE * 3 // 4) // PAGE * PAGE)
    return (ctypes.c_char * size).from_buffer(memory, skipped)


def spans(start, end, step):
    """Cuts a range into (offset, size) pieces."""
    return [(offset, min(step, end - offset)) for offset in range(start, end, step)]


class Weights(namedtuple("Weights", ["size", "seed", "edits"], defaults=[1, ()])):
    """`size` bytes of noise that depend on the seed and the offset, with edits on top.

    An edit is (offset, bytes, repeats). The oldest comes first.
    """

    def patched(self, offset, data, repeats=1):
        assert 0 <= offset <= offset + len(data) * repeats <= self.size
        return self._replace(edits=(*self.edits, (offset, bytes(data), repeats)))

    def filled(self, offset, size, byte):
        return self.patched(offset, bytes([byte]), size)

    def flipped(self, offset):
        """The same but for one bit."""
        return self.patched(offset, [self.read(offset, 1)[0] ^ 1])

    def write_to(self, address, offset, size):
        """Puts that part of the bytes at a host address."""
        native().pattern_fill(address, self.seed, offset, size)
        for start, data, repeats in self.edits:
            low, high = max(start, offset), min(start + len(data) * repeats, offset + size)
            if low < high:
                phase = (low - start) % len(data)
                run = data * ((high - low) // len(data) + 2)
                ctypes.memmove(address + low - offset, run[phase:], high - low)

    def read(self, offset, size):
        buffer = host_buffer(size)
        self.write_to(ctypes.addressof(buffer), offset, size)
        return buffer.raw

    @functools.cache  # noqa: B019 (a Weights is a few bytes)
    def checksum(self):
        """What the checksum kernel gives for these bytes."""
        buffer = host_buffer(PAGE)
        total = 0
        for offset, size in spans(0, self.size, PAGE):
            self.write_to(ctypes.addressof(buffer), offset, size)
            total += native().pattern_sum(ctypes.addressof(buffer), size // 8)
        return total % 2**64
