"""Every call that launches a kernel, and every way to pass it a pointer, is seen by the guard."""

import struct

import pytest
from harness import MIB, Weights
from harness.driver import PER_THREAD_STREAM, words
from harness.paths import KERNELS

WEIGHTS = Weights(32 * MIB)
AT = 8 * MIB
ONE_THREAD = (1, 1, 1, 1, 1, 1, 0)  # the grid, the block and the shared memory
BUFFER_POINTER, BUFFER_SIZE, END = 1, 2, 0  # the keys of a launch's `extra`


def parameters(gpu, target):
    """For `store`: clear one word."""
    return gpu.keep(words(*(gpu.keep(words(value)) for value in (target, 1, 0))))


def extra(gpu, target):
    packed = gpu.keep(words(target, 1, 0))
    return gpu.keep(words(BUFFER_POINTER, packed, BUFFER_SIZE, gpu.keep(words(24)), END))


def configuration():
    return struct.pack("7IQQQ", *ONE_THREAD, 0, 0, 0)


def multi_device(gpu, kernel, target):
    return struct.pack("Q7IQQ", kernel, *ONE_THREAD, gpu.stream(), parameters(gpu, target)), 1, 0


def set_up_old_launch(gpu, kernel, target):
    gpu.cuda.cuFuncSetBlockShape(kernel, 1, 1, 1)
    gpu.cuda.cuParamSetv(kernel, 0, words(target, 1, 0), 24)
    gpu.cuda.cuParamSetSize(kernel, 24)
    return kernel, 1, 1, 0


# Case: (the symbol, its arguments).
LAUNCHES = {
    "kernel": ("cuLaunchKernel", lambda g, k, t: (k, *ONE_THREAD, 0, parameters(g, t), 0)),
    "kernel, extra": ("cuLaunchKernel", lambda g, k, t: (k, *ONE_THREAD, 0, 0, extra(g, t))),
    "ex": ("cuLaunchKernelEx", lambda g, k, t: (configuration(), k, parameters(g, t), 0)),
    "ex, extra": ("cuLaunchKernelEx", lambda g, k, t: (configuration(), k, 0, extra(g, t))),
    "cooperative": (
        "cuLaunchCooperativeKernel",
        lambda g, k, t: (k, *ONE_THREAD, 0, parameters(g, t)),
    ),
}
OLD_LAUNCHES = {
    "cuLaunch": set_up_old_launch,
    "cuLaunchGrid": set_up_old_launch,
    "cuLaunchGridAsync": set_up_old_launch,
    "cuLaunchCooperativeKernelMultiDevice": multi_device,
}


def launch(gpu, case, form, target):
    name, arguments = LAUNCHES[case]
    kernel = gpu.function("store")
    if form == "CUkernel":
        library = gpu.get("cuLibraryLoadData", gpu.keep(KERNELS.read_bytes()), 0, 0, 0, 0, 0, 0)
        kernel = gpu.get("cuLibraryGetKernel", library, b"store")
    flags = PER_THREAD_STREAM if form == "per-thread" else 0
    gpu.cuda.checked(gpu.cuda.lookup(name, 12000, flags), name)(*arguments(gpu, kernel, target))
    gpu.synchronize()


def launch_the_old_way(gpu, name, target):
    gpu.call(name, *OLD_LAUNCHES[name](gpu, gpu.function("store"), target))
    gpu.synchronize()


def launch_with_a_struct(gpu, target):
    gpu.launch("store_packed", bytes(4), b"\xff" * 3976 + words(target, 1, 0))
    gpu.synchronize()


def assert_guarded(host, *call):
    neighbour, worker = host.replica(WEIGHTS), host.replica(WEIGHTS)
    worker.run(*call, worker.address + AT)
    worker.verify(worker.address, WEIGHTS.filled(AT, 8, 0))
    neighbour.verify(neighbour.address, WEIGHTS)


@pytest.mark.parametrize("form", ["legacy", "per-thread", "CUkernel"])
@pytest.mark.parametrize("case", LAUNCHES)
def test_a_launch_changes_that_process_alone(host, case, form):
    assert_guarded(host, launch, case, form)


@pytest.mark.parametrize("name", OLD_LAUNCHES)
def test_a_deprecated_launch_changes_that_process_alone(host, name):
    assert_guarded(host, launch_the_old_way, name)


def test_a_pointer_is_found_deep_inside_a_struct(host):
    assert_guarded(host, launch_with_a_struct)
