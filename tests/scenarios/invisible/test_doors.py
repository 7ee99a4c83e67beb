"""Every way in which a program finds the driver leads to us."""

import ctypes
from pathlib import Path

import pytest
from harness import MIB, PROGRAMS, ROOT, Weights
from harness.paths import KERNELS
from harness.weights import native

WEIGHTS = Weights(32 * MIB)
DOORS = [
    "linked",
    "dlsym",
    "dlsym-default",
    "dlsym-per-thread",
    "old-resolver",
    "resolver",
    "resolver-per-thread",
    "resolved-old-resolver",
    "resolved-resolver",
]


@pytest.mark.parametrize("door", DOORS)
def test_a_program_shares_through_any_door(host, door):
    command = (PROGRAMS / "load", door, WEIGHTS.size // MIB, WEIGHTS.seed)
    assert int(host.run(*command, preload=False).stdout) == 0
    assert int(host.run(*command).stdout) == WEIGHTS.size
    assert host.replica(WEIGHTS).counters().skipped_bytes == WEIGHTS.size


@pytest.mark.parametrize("linking", ["static", "shared"])
def test_nvidias_runtime_resolves_the_allocator_to_our_hook(host, linking):
    program = PROGRAMS / f"runtime-{linking}"
    bare_result, *bare_files = host.run(program, preload=False).stdout.splitlines()
    result, *files = host.run(program).stdout.splitlines()
    # A real driver may hand out an inner function, which has no name to be found by.
    if bare_files or not host.real_gpu:
        assert {Path(file).name for file in bare_files} == {"libcuda.so.1"}
    assert set(files) == {str(host.library)}
    assert result == bare_result


def serve_with_bindings(gpu, weights):
    """Uses nothing of the harness's driver. Returns what a kernel makes of the weights."""
    from cuda.bindings import driver

    def checked(outcome):
        error, *values = outcome
        assert error == driver.CUresult.CUDA_SUCCESS, error
        return values[0] if values else None

    native()
    checked(driver.cuInit(0))
    device = checked(driver.cuDeviceGet(0))
    checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(device))))
    address, total = (checked(driver.cuMemAlloc(size)) for size in (weights.size, 8))
    checked(driver.cuMemcpyHtoD(address, weights.read(0, weights.size), weights.size))
    checked(driver.cuMemsetD8(total, 0, 8))
    module = checked(driver.cuModuleLoadData(KERNELS.read_bytes() + b"\0"))
    kernel = checked(driver.cuModuleGetFunction(module, b"checksum"))
    arguments = (int(address), weights.size // 8, int(total)), (ctypes.c_ulonglong,) * 3
    checked(driver.cuLaunchKernel(kernel, 64, 1, 1, 256, 1, 1, 0, 0, arguments, 0))
    result = ctypes.c_uint64()
    checked(driver.cuMemcpyDtoH(ctypes.addressof(result), total, 8))
    return result.value


@pytest.mark.parametrize("per_thread", ["0", "1"], ids=["legacy", "per-thread"])
def test_nvidias_python_bindings_allocate_upload_launch_and_share(host, monkeypatch, per_thread):
    monkeypatch.syspath_prepend(ROOT / "build/python-cuda")
    if host.real_gpu:  # a tree that was copied to this machine may hold another Python's wheel
        pytest.importorskip("cuda.bindings.driver")
    variables = {"CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM": per_thread}
    for _ in range(2):
        worker = host.worker(env=variables)
        assert worker.run(serve_with_bindings, WEIGHTS) == WEIGHTS.checksum()
        worker.wait_shared(WEIGHTS.size)
    assert worker.counters().skipped_bytes == WEIGHTS.size
    host.wait_used(WEIGHTS.size)
