"""Frees, the end of a context, odd arguments and the driver's errors are as without the preload."""

import ctypes
import signal
import struct

import pytest
from harness import GIB, LIBRARY, MIB, PAGE, PROGRAMS, Result, Weights, wait_until
from harness.driver import OWN_LAUNCHES, words

from .compare import SMALL, STATES, attempt, attribute, code, output, same

GLOBAL_ATTACHMENT = 1  # CUmemAttach_flags
LOCATION_HOST_NUMA = 3  # CUmemLocationType


@pytest.mark.parametrize("preload", [False, True], ids=["bare", "preloaded"])
def test_a_free_waits_for_a_kernel_on_another_stream(host, preload):
    worker = host.worker(preload=preload)
    address = worker.share(SMALL) if preload else worker.load(SMALL)
    stream, total = worker.stream(), worker.allocate_pinned(8)
    worker.checksum(address, 8, stream)
    if preload:
        worker.commit()
    flag = worker.spin(stream)
    worker.launch("checksum", address, SMALL.size // 8, total, stream=stream)
    free = worker.on("other").start.free(address)
    assert not free.done(0.3)
    worker.poke(flag, 1)
    free.result()
    assert worker.peek(total) == SMALL.checksum()
    worker.synchronize()


def free_wrongly(gpu, address):
    frees = [address + 512, address + SMALL.size, 4096, 0, address, address]
    seen = [code(gpu, "cuMemFree_v2", target) for target in frees]
    seen += [code(gpu, "cuMemFreeAsync", target, 0) for target in (address, 4096, 0)]
    return [*seen, attribute(gpu, "range_size", address), attempt(gpu.read, address, 8)]


@pytest.mark.parametrize("state", STATES)
def test_inner_unknown_null_and_freed_pointers(host, state):
    seen, worker = same(host, state, free_wrongly, weights=SMALL)
    assert seen[:6] == [1, 1, 1, 0, 0, 1]
    counters = worker.counters()
    assert counters.shared_bytes + counters.private_bytes + counters.deferred_bytes == 0


def free_most_and_launch(gpu, count):
    gpu.function("store")
    blocks = []
    for seed in range(count):
        blocks.append(gpu.get("cuMemAllocAsync", PAGE, 0))
        gpu.upload(blocks[-1], Weights(PAGE, seed))
    kept = blocks.pop()
    for address in blocks:
        gpu.call("cuMemFreeAsync", address, 0)
    gpu.synchronize()
    gpu.launch("store", kept, 1, 0)
    gpu.verify(kept, Weights(PAGE, count - 1).filled(0, 8, 0))


@pytest.mark.parametrize("preload", ["", LIBRARY], ids=["bare", "preloaded"])
def test_a_launch_that_needs_memory_gets_what_the_program_has_freed(host, preload):
    host.configure(memory=28 * PAGE)
    worker = host.worker(env={"LD_PRELOAD": f"{preload}:{PROGRAMS / 'libhungry-launch.so'}"})
    worker.run(free_most_and_launch, 24)


def make_hungry_call(gpu, name):
    stack_size = 0  # CUlimit
    most_threads, most_dynamic_shared = 0, 8  # CUfunction_attribute
    if name == "cuModuleGetFunction":
        gpu.function("store")
    elif name == "cuGraphUpload":
        gpu.call(name, gpu.instantiate(gpu.get("cuGraphCreate", 0)), 0)
    elif name == "cuCtxSetLimit":
        gpu.call(name, stack_size, 8192)
    elif name == "cuFuncGetAttribute":
        gpu.get(name, most_threads, gpu.function("store"))
    elif name == "cuFuncSetAttribute":
        gpu.call(name, gpu.function("store"), most_dynamic_shared, 1024)
    elif name.startswith("cuOccupancy"):
        gpu.get(name, gpu.function("store"), 32, 0, 0)
    else:
        gpu.get(name, 0, 0)


@pytest.mark.parametrize(
    "name",
    [
        "cuModuleGetFunction",
        "cuFuncGetAttribute",
        "cuFuncSetAttribute",
        "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
        "cuGraphUpload",
        "cuCtxSetLimit",
        "cuStreamCreate",
        "cuStreamCreateWithPriority",
    ],
)
def test_idle_weights_make_way_for_calls_that_take_memory_on_the_side(host, name):
    host.leave_idle(SMALL)
    host.worker(sim={"fail": f"{name}:1:2"}).run(make_hungry_call, name)
    host.wait_used(0)


def allocate_pitched(gpu, width, height):
    address, pitch = ctypes.c_uint64(), ctypes.c_uint64()
    gpu.call("cuMemAllocPitch_v2", ctypes.byref(address), ctypes.byref(pitch), width, height, 4)
    return address.value, pitch.value


def pair_allocators_with_frees(gpu):
    stream = gpu.stream()
    pool = gpu.get("cuMemPoolCreate", struct.pack("iiii", 1, 0, 1, 0).ljust(88, b"\0"))
    allocators = {
        "ordinary": gpu.allocate,
        "pitched": lambda size: allocate_pitched(gpu, 1024, size // 1024)[0],
        "managed": lambda size: gpu.get("cuMemAllocManaged", size, GLOBAL_ATTACHMENT),
        "ordered": lambda size: gpu.get("cuMemAllocAsync", size, stream),
        "own pool": lambda size: gpu.get("cuMemAllocFromPoolAsync", size, pool, stream),
    }
    seen = {}
    for name, allocate in allocators.items():
        for size in (MIB, SMALL.size):
            for free in ("cuMemFree_v2", "cuMemFreeAsync"):
                address = allocate(size)
                gpu.synchronize()
                seen[name, size, free] = code(gpu, free, address, stream)
                gpu.synchronize()
    return seen


def test_every_allocator_with_every_free(host):
    bare, worker = host.worker(preload=False), host.worker()
    seen = worker.run(pair_allocators_with_frees)
    assert seen == bare.run(pair_allocators_with_frees)
    assert all(result == 0 for (name, _, _), result in seen.items() if name != "managed")
    host.wait_used(0)


def use_pitched(gpu):
    address, pitch = allocate_pitched(gpu, 5000, 2000)
    gpu.fill(address, pitch * 2000, 0)
    gpu.call("cuMemsetD2D8_v2", address, pitch, 3, 5000, 2000)
    sizes = attribute(gpu, "range_size", address), attribute(gpu, "is_legacy_ipc_capable", address)
    return pitch, sizes, gpu.digest(address, pitch * 2000), code(gpu, "cuMemFree_v2", address)


def test_a_pitched_allocation(host):
    assert host.worker().run(use_pitched) == host.worker(preload=False).run(use_pitched)


def end_context(gpu, how, preloaded):
    """Allocates in a context and ends it. Returns what is left of that and of another context."""
    other = gpu.context = gpu.get("cuCtxCreate_v2", 0, 0)
    kept = gpu.load(SMALL.flipped(0))
    if how in ("cuCtxDestroy_v2", "cuCtxDetach"):
        target = gpu.context = gpu.get("cuCtxCreate_v2", 0, 0)
    else:
        gpu.use(0)  # for the second time
        target = 0
    address = gpu.load(SMALL)
    gpu.allocate(2 * SMALL.size)
    if preloaded:
        assert gpu.commit() == 2 * SMALL.size
    seen = []
    if how == "cuDevicePrimaryCtxRelease_v2":
        gpu.call(how, target)
        seen.append(gpu.mismatch(address, SMALL))
    gpu.launch("checksum", address, 1, gpu.allocate(8))
    gpu.call(how, target)
    gpu.call("cuCtxSetCurrent", other)
    seen += [attribute(gpu, "range_size", address), code(gpu, "cuMemFree_v2", address)]
    return [*seen, gpu.mismatch(kept, SMALL.flipped(0)), code(gpu, "cuCtxSynchronize")]


@pytest.mark.parametrize(
    "how",
    [
        "cuCtxDestroy_v2",
        "cuCtxDetach",
        "cuDevicePrimaryCtxRelease_v2",
        "cuDevicePrimaryCtxReset_v2",
    ],
)
def test_the_end_of_a_context_frees_its_memory_and_no_other(host, how):
    bare = host.worker(preload=False)
    expected = bare.run(end_context, how, False)
    host.wait_used(SMALL.size)
    bare.kill()
    worker = host.worker(linger=0)
    assert worker.run(end_context, how, True) == expected
    assert expected[-4:] == ["error 1", Result.INVALID_VALUE, None, Result.SUCCESS]
    host.wait_used(SMALL.size)
    assert worker.counters().private_bytes + worker.counters().shared_bytes == SMALL.size


def enter_green_context(gpu):
    processors, default_stream = 1, 1  # CUdevResourceType, CUgreenCtxCreate_flags
    resource = ctypes.create_string_buffer(1024)
    gpu.call("cuDeviceGetDevResource", 0, resource, processors)
    description = gpu.get("cuDevResourceGenerateDesc", resource, 1)
    green = gpu.get("cuGreenCtxCreate", description, 0, default_stream)
    gpu.context = gpu.get("cuCtxFromGreenCtx", green)
    gpu.join_context()
    return green


@pytest.mark.parametrize("retained", [True, False], ids=["primary retained", "last reference"])
def test_memory_of_a_green_context_lasts_as_long_as_the_primary_one(host, retained):
    host.require_simulator("a real driver wants the resource split first")
    worker = host.worker(0 if retained else None, linger=0)
    green = worker.run(enter_green_context)
    address = worker.share(SMALL)
    assert worker.counters().shared_bytes == SMALL.size
    worker.call("cuCtxSetCurrent", 0)
    worker.call("cuGreenCtxDestroy", green)
    worker.use(0)
    if retained:
        worker.fill(address, 8, 0)
        worker.verify(address, SMALL.filled(0, 8, 0))
    host.wait_used(SMALL.size if retained else 0)
    worker.verify(worker.share(SMALL), SMALL)


def test_after_a_reset_the_process_shares_again(host):
    neighbour, worker = host.replica(SMALL), host.worker()
    worker.upload(worker.allocate(SMALL.size), SMALL, [(0, 3 * MIB)])
    worker.call("cuDevicePrimaryCtxReset_v2", 0)
    assert worker.counters().deferred_bytes == 0
    worker.use(0)
    address = worker.share(SMALL)
    host.wait_one_copy(SMALL, (neighbour, neighbour.address), (worker, address))
    assert not worker.lines("private$")


def test_one_thread_retains_the_primary_context_while_another_releases_it(host):
    host.require_simulator("a real driver's release need not wait for the kernel")
    worker = host.worker(linger=0)
    worker.share(SMALL)
    flag = worker.run(pinned_in_another_context)
    worker.launch("spin", flag)
    release = worker.start.call("cuDevicePrimaryCtxRelease_v2", 0)
    wait_until(lambda: not worker.on("other").run(primary_is_active), "the release to begin")
    retain = worker.on("other").start.use(0)
    assert not retain.done(0.2)
    worker.on("third").poke(flag, 1)
    release.result()
    retain.result()
    host.wait_used(0)
    worker.verify(worker.share(SMALL), SMALL)
    assert not worker.lines("private$")


def pinned_in_another_context(gpu):
    gpu.get("cuCtxCreate_v2", 0, 0)
    address = gpu.allocate_pinned(8)
    gpu.get("cuCtxPopCurrent_v2")
    return address


def primary_is_active(gpu):
    active = ctypes.c_int()
    gpu.call("cuDevicePrimaryCtxGetState", 0, output(), ctypes.byref(active))
    return active.value


def exit_on_sigterm(gpu):
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGTERM, libc.exit)


def load_and_free_in_order(gpu):
    address = gpu.load(SMALL)
    gpu.load(SMALL.flipped(0))
    gpu.call("cuMemFreeAsync", address, 0)


def test_a_signal_handler_that_exits_does_not_wait_for_the_call_that_it_interrupted(host):
    host.require_simulator("stops a process inside the driver")
    # The free makes that event under the memory lock.
    worker = host.worker(log="debug", sim={"signal": "cuEventCreate:1:STOP"})
    worker.run(exit_on_sigterm)
    worker.start.run(load_and_free_in_order)
    worker.wait_stopped()
    ctypes.CDLL(None).tgkill(worker.pid, worker.pid, signal.SIGTERM)
    worker.signal(signal.SIGCONT)
    assert worker.wait() == signal.SIGTERM
    assert not worker.lines("the exit has waited")


def pass_odd_arguments(gpu, address):
    size, stream, kind = SMALL.size, gpu.stream(), struct.pack("i", 2)
    on_host = struct.pack("iiii", 1, 0, LOCATION_HOST_NUMA, 0).ljust(32, b"\0")
    calls = [
        ("cuMemAlloc_v2", None, size),
        ("cuMemAlloc_v2", output(), 0),
        ("cuMemAlloc_v2", output(), 1024 * GIB),
        ("cuMemAlloc_v2", output(), 2**64 - 1),
        ("cuMemAllocAsync", None, size, stream),
        ("cuMemAllocFromPoolAsync", output(), size, None, stream),
        ("cuMemAllocPitch_v2", None, output(), 4096, 4096, 4),
        ("cuMemAllocPitch_v2", output(), None, 4096, 4096, 4),
        ("cuMemAllocManaged", None, size, GLOBAL_ATTACHMENT),
        ("cuMemCreate", None, size, on_host, 0),
        ("cuMemCreate", output(), size, None, 0),
        ("cuArrayCreate_v2", output(), None),
        ("cuMemGetInfo_v2", None, output()),
        ("cuMemGetInfo_v2", output(), None),
        ("cuMemGetInfo_v2", None, None),
        ("cuMemGetAddressRange_v2", None, None, address),
        ("cuPointerGetAttribute", None, 2, address),
        ("cuPointerGetAttribute", output(), 0, address),
        ("cuPointerGetAttribute", output(), 999, address),
        ("cuPointerGetAttributes", 1, None, words(0), address),
        ("cuPointerGetAttributes", 1, kind, None, address),
        ("cuPointerGetAttributes", 1, kind, words(0), address),
        ("cuPointerSetAttribute", None, 6, address),
        ("cuMemRetainAllocationHandle", None, address),
        ("cuIpcGetMemHandle", None, address),
        ("cuIpcCloseMemHandle", address),
        ("cuMemcpyHtoD_v2", address, None, 8),
        ("cuMemcpyDtoH_v2", None, address, 8),
        ("cuMemcpy2D_v2", None),
        ("cuMemcpy3D_v2", None),
        ("cuMemcpyBatchAsync_v2", None, None, None, 1, None, None, 1, stream),
        ("cuStreamBatchMemOp_v2", stream, 1, None, 0),
        ("cuLaunchKernel", None, 1, 1, 1, 1, 1, 1, 0, 0, None, None),
        ("cuLaunchKernel", gpu.function("store"), 1, 1, 1, 1, 1, 1, 0, 0, None, None),
        ("cuLaunchKernelEx", None, gpu.function("store"), None, None),
        ("cuGraphLaunch", None, stream),
        ("cuGraphInstantiateWithFlags", None, gpu.get("cuGraphCreate", 0), 0),
        ("cuStreamBeginCapture_v2", None, 0),
        ("cuStreamEndCapture", stream, None),
        ("cuModuleLoadData", None, None),
        ("cuCtxCreate_v2", None, 0, 0),
        ("cuCtxDestroy_v2", None),
        ("cuDevicePrimaryCtxRetain", None, 0),
        ("cuDevicePrimaryCtxRelease_v2", 99),
        ("cuDevicePrimaryCtxReset_v2", -1),
        ("cuGetProcAddress_v2", None, output(), 12000, 0, None),
        ("cuGetProcAddress_v2", b"cuMemAlloc", None, 12000, 0, None),
    ]
    seen = {f"{index} {call[0]}": code(gpu, *call) for index, call in enumerate(calls)}
    gpu.call("cuCtxSetCurrent", None)
    seen["host memory without a context"] = code(gpu, "cuMemCreate", output(), size, on_host, 0)
    for call in ("cuMemAlloc_v2", "cuMemAllocAsync"):
        seen[call, "without a context"] = code(gpu, call, output(), size, 0)
    seen["info without a context"] = code(gpu, "cuMemGetInfo_v2", output(), output())
    seen["range without a context"] = code(gpu, "cuMemGetAddressRange_v2", None, None, address)
    gpu.join_context()
    return seen


@pytest.mark.parametrize("state", STATES)
def test_null_outputs_and_other_odd_arguments(host, state):
    host.require_simulator("a real driver may crash on some")
    _, worker = same(host, state, pass_odd_arguments, weights=SMALL)
    counters = worker.counters()
    assert counters.shared_bytes + counters.private_bytes + counters.deferred_bytes == SMALL.size
    if state != "deferred":
        worker.verify(worker.address, SMALL)


def twice_each(gpu):
    """Makes each call twice: the first fails, and the second must work as if it had been alone."""
    address, stream, kernel = gpu.allocate(SMALL.size), gpu.stream(), gpu.function("store")
    data = SMALL.read(0, SMALL.size)
    parameters = words(*(gpu.keep(words(value)) for value in (address + 16, 1, 0)))
    calls = [
        ("cuMemcpyHtoD_v2", address, data, len(data)),
        ("cuMemsetD32_v2", address, 0, 2),
        ("cuMemcpyDtoD_v2", address + 8, address, 8),
        ("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, 0, parameters, None),
        ("cuMemAllocManaged", output(), SMALL.size, GLOBAL_ATTACHMENT),
        ("cuMemAllocPitch_v2", output(), output(), 4096, 2048, 4),
        ("cuStreamBeginCapture_v2", stream, 0),
        ("cuStreamEndCapture", stream, output()),
    ]
    seen = [(call[0], code(gpu, *call), code(gpu, *call)) for call in calls]
    seen.append(("cuDevicePrimaryCtxReset", code(gpu, "cuDevicePrimaryCtxReset_v2", 0), 0))
    return seen, address


def test_an_error_of_the_driver_reaches_the_program_and_changes_nothing(host):
    names = """cuMemcpyHtoD cuMemsetD32 cuMemcpyDtoD cuLaunchKernel cuMemAllocManaged
        cuMemAllocPitch cuStreamBeginCapture cuStreamEndCapture cuDevicePrimaryCtxReset""".split()
    for preload in (False, True):
        first = dict.fromkeys(names, 1) | {"cuLaunchKernel": 1 + preload * OWN_LAUNCHES}
        failures = {"fail": ",".join(f"{name}:{nth}:999" for name, nth in first.items())}
        worker = host.worker(preload=preload, sim=failures)
        seen, address = worker.run(twice_each)
        assert seen == [(name, Result.UNKNOWN, Result.SUCCESS) for name, _, _ in seen]
        if preload:
            assert worker.commit() > 0
        worker.verify(address, SMALL.filled(0, 24, 0))
        host.wait_used(2 * SMALL.size)
        worker.kill()


@pytest.mark.parametrize("call", ["cuMemCreate", "cuMemMap", "cuMemSetAccess"])
def test_an_error_in_a_call_of_our_own_does_not_reach_the_program(host, call):
    worker = host.worker(sim={"fail": f"{call}:2+:999"})
    address = worker.share(SMALL)
    worker.verify(address, SMALL)
    host.wait_used(SMALL.size)
    worker.free(address)
    host.wait_used(0)


def after_a_fault(gpu, address):
    pointer = gpu.allocate(8)
    gpu.write(pointer, words(8))
    gpu.launch("store_indirect", pointer, 1, 0)
    return [
        code(gpu, "cuCtxSynchronize"),
        code(gpu, "cuMemAlloc_v2", output(), SMALL.size),
        code(gpu, "cuMemGetInfo_v2", output(), output()),
        code(gpu, "cuMemsetD8_v2", address, 0, 8),
        attempt(gpu.read, address, 8),
        code(gpu, "cuMemFree_v2", address),
        code(gpu, "cuDevicePrimaryCtxReset_v2", 0),
    ]


@pytest.mark.parametrize("state", ["private", "shared"])
def test_a_sticky_error_comes_back_from_our_calls_too(host, state):
    host.require_simulator("makes a kernel fault")
    seen, _ = same(host, state, after_a_fault, weights=SMALL)
    assert seen[:-1] == [700, 700, 700, 700, "error 700", 700]
