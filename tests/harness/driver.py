"""The CUDA driver API through ctypes."""

import contextlib
import ctypes
import enum
import struct

# The preload tests its digest kernel with this many launches, at the first large allocation.
OWN_LAUNCHES = 2


class Result(enum.IntEnum):
    SUCCESS = 0
    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NO_DEVICE = 100
    NOT_READY = 600
    ILLEGAL_ADDRESS = 700
    NOT_SUPPORTED = 801
    UNKNOWN = 999


class CudaError(Exception):
    def __init__(self, call, code):
        super().__init__(call, code)
        self.call, self.code = call, code

    def __str__(self):
        return f"{self.call} returned {self.code}"


@contextlib.contextmanager
def fails_with(code):
    try:
        yield
    except CudaError as error:
        assert error.code == code, f"{error}, not {code!r}"
    else:
        raise AssertionError(f"no call failed with {code!r}")


PER_THREAD_STREAM = 2  # the flag of cuGetProcAddress


def words(*values):
    """A struct or array whose members all take 8 bytes, padding included."""
    return struct.pack(f"{len(values)}Q", *values)


def invoke(function, *arguments):
    """Calls a driver function, given as ctypes has it or by address, and returns its code.

    An int travels as 64 bits, which suits any integer or pointer parameter on x86-64 and AArch64.
    """
    if isinstance(function, int):
        function = ctypes.CFUNCTYPE(ctypes.c_int)(function)
    return function(*(ctypes.c_uint64(a) if isinstance(a, int) else a for a in arguments))


class Driver:
    """`driver.cuMemFree_v2(address)` finds that very symbol with dlsym, and raises CudaError."""

    def __init__(self):
        self.library = ctypes.CDLL("libcuda.so.1")

    def __getattr__(self, symbol):
        return self.checked(getattr(self.library, symbol), symbol)

    @staticmethod
    def checked(function, name):
        def call(*arguments):
            if code := invoke(function, *arguments):
                raise CudaError(name, code)

        return call

    def get(self, symbol, *arguments):
        """Calls a function whose first parameter receives a handle, an address or a count."""
        value = ctypes.c_uint64()
        getattr(self, symbol)(ctypes.byref(value), *arguments)
        return value.value

    def lookup(self, name, version, flags=0):
        """The address that cuGetProcAddress gives for a base name, or 0."""
        address = ctypes.c_uint64()
        self.cuGetProcAddress_v2(name.encode(), ctypes.byref(address), version, flags, None)
        return address.value
