"""One function run without the preload and with it."""

import ctypes

from harness import EXTENT, MIB, CudaError, Weights
from harness.driver import invoke

# Two extents, the second of which is short and ends inside a page.
WEIGHTS = Weights(EXTENT + 3 * MIB)
MAPPED_SIZE = EXTENT + 4 * MIB
# Enough to be ours, and quick to load.
SMALL = Weights(8 * MIB, seed=2)
AROUND_THE_BOUNDARY = [(EXTENT - MIB, 2 * MIB)]
STATES = ["private", "shared", "deferred"]
INVALID_CONTEXT, INVALID_HANDLE = 201, 400

ATTRIBUTES = dict(
    enumerate(
        """context memory_type device_pointer host_pointer p2p_tokens sync_memops buffer_id
        is_managed device_ordinal is_legacy_ipc_capable range_start range_size mapped
        allowed_handle_types is_rdma_capable access_flags pool mapping_size mapping_base block_id
        is_decompress_capable""".split(),
        start=1,
    )
)
ATTRIBUTE = {name: number for number, name in ATTRIBUTES.items()}


def code(gpu, symbol, *arguments):
    """The result of a driver call, whether or not it succeeds."""
    return invoke(getattr(gpu.cuda.library, symbol), *arguments)


def attempt(function, *arguments):
    """What a function returns, or the code of the call that failed in it."""
    try:
        return function(*arguments)
    except CudaError as error:
        return f"error {error.code}"


def attribute(gpu, name, address):
    return attempt(gpu.get, "cuPointerGetAttribute", ATTRIBUTE[name], address)


def output():
    return ctypes.byref(ctypes.c_uint64())


def in_state(host, state, weights=WEIGHTS, **options):
    """A worker with an allocation at its `address`. A deferred one has not been written."""
    if state == "shared":
        worker = host.worker(**options)
        worker.address = worker.share(weights)
        assert worker.counters().shared_bytes >= weights.size
    elif state == "deferred":
        host.worker(**options).share(weights)
        worker = host.worker(**options)
        worker.address = worker.allocate(weights.size)
    else:
        worker = host.worker(**options)
        worker.address = worker.load(weights)
        worker.synchronize(0)  # or other streams could run before the last bytes arrive
    return worker


def bare_twin(host, state="private", weights=WEIGHTS, **options):
    """The same without the preload."""
    worker = host.worker(preload=False, **options)
    worker.address = worker.allocate(weights.size) if state == "deferred" else worker.load(weights)
    worker.synchronize(0)
    return worker


def differences(left, right):
    if not isinstance(left, dict):
        return left, right
    return {key: differences(left[key], right[key]) for key in left if left[key] != right[key]}


def same(host, state, function, *arguments, weights=WEIGHTS, **options):
    """Runs function(gpu, address, *arguments) in both twins. Returns its result, and our worker."""
    bare = bare_twin(host, state, weights, **options)
    expected = bare.run(function, bare.address, *arguments)
    bare.kill()
    worker = in_state(host, state, weights, **options)
    seen = worker.run(function, worker.address, *arguments)
    assert seen == expected, f"(bare, preloaded): {differences(expected, seen)}"
    return seen, worker
