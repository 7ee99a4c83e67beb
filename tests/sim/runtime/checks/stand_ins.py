"""What the stand-ins' tests ask of a worker. It plays the code that nvcc generates."""

import ctypes
import json
import struct

from harness.driver import invoke

PTX_IMAGE, PACKED_LZ4 = 1, 0x2000
KEPT = []  # the runtime keeps pointers to what is registered


class Dim3(ctypes.Structure):
    _fields_ = (("x", ctypes.c_uint), ("y", ctypes.c_uint), ("z", ctypes.c_uint))


def start(host, **switches):
    """A worker with the stand-ins and without the product, which logs its launches."""
    switches["launch_log"] = host.root / "launches.jsonl"
    return host.worker(preload=False, stand_ins=True, sim=switches)


def launches(host):
    return [json.loads(line) for line in (host.root / "launches.jsonl").read_text().splitlines()]


def entry(name):
    """The preloaded function of that name."""
    return ctypes.CDLL(None)[name]


def call(name, *arguments):
    return invoke(entry(name), *arguments)


def keep(data):
    KEPT.append(ctypes.create_string_buffer(data))
    return ctypes.addressof(KEPT[-1])


def pack_lz4(data):
    packed = ctypes.create_string_buffer(2 * len(data))
    size = ctypes.CDLL("liblz4.so.1").LZ4_compress_default(data, packed, len(data), len(packed))
    return packed.raw[:size]


def ptx_image(target, entries, packed=False):
    text = f".version 8.1\n.target sm_{target}\n.address_size 64\n{entries}".encode()
    stored = pack_lz4(text) if packed else text
    padded = stored + bytes(-len(stored) % 8)
    sizes = (64, len(padded), len(stored))
    flags = PACKED_LZ4 if packed else 0
    return struct.pack("<HxxIQI8xI8xQ8xQ", PTX_IMAGE, *sizes, target, flags, len(text)) + padded


def register(gpu, images, *names):
    """Registers a fat binary, and returns its kernels' stubs."""
    body = b"".join(images)
    fatbin = keep(struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body)
    register_binary = entry("__cudaRegisterFatBinary")
    register_binary.restype = ctypes.c_void_p
    binary = invoke(register_binary, keep(struct.pack("<IIQQ", 0x466243B1, 1, fatbin, 0)))
    stubs = [keep(name.encode()) for name in names]
    for stub in stubs:
        call("__cudaRegisterFunction", binary, stub, stub, stub, 0, 0, 0, 0, 0, 0)
    return stubs


def launch(gpu, stub, *words, shared=0, symbol="cudaLaunchKernel"):
    """Launches one thread and waits for it. Returns the first error."""
    arguments = struct.pack(f"{len(words)}Q", *(keep(struct.pack("Q56x", word)) for word in words))
    one = Dim3(1, 1, 1)
    return call(symbol, stub, one, one, arguments, shared, 0) or call("cudaDeviceSynchronize")
