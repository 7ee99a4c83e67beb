"""CUSIM_RUNTIME, which chooses the CUDA release of the stand-ins."""

import ctypes
from pathlib import Path

import pytest
from blas_calls import F32, gemm
from harness.paths import BUILD, SIMULATOR
from stand_ins import call, launch, launches, ptx_image, register, start

PROGRAM = BUILD / "tests/sim/cuda13"


def run(host, *command, **switches):
    return host.run(*command, preload=False, stand_ins=True, sim=switches, check=False)


def stand_ins_loaded(gpu):
    paths = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    return {path.name for path in paths if path.name.startswith(("libcudart", "libcublas"))}


def launch_as_nvcc_13(gpu, stub, word):
    kernel = ctypes.c_uint64()
    assert call("__cudaGetKernel", ctypes.byref(kernel), stub) == 0
    return launch(gpu, kernel.value, word, symbol="__cudaLaunchKernel")


@pytest.mark.parametrize(("setting", "major"), [("", 12), (12, 12), (13, 13)])
def test_only_the_chosen_release_is_preloaded(host, setting, major):
    expected = {f"{name}.so.{major}" for name in ("libcudart", "libcublas", "libcublasLt")}
    assert start(host, runtime=setting).run(stand_ins_loaded) == expected


def test_any_other_release_is_refused(host):
    process = run(host, "true", runtime="11")
    assert process.returncode == 125
    assert "CUSIM_RUNTIME must be 12 or 13, not '11'" in process.stderr


def test_the_stand_ins_for_13_do_not_shadow_nvidias_on_the_library_path():
    assert list(SIMULATOR.glob("*.so.13")) == []


def test_a_program_for_13_gets_its_own_forms_of_the_calls(host):
    process = run(host, PROGRAM, runtime=13)
    assert process.stdout.splitlines() == ["runtime 13000", "capturing 1 after 1"]


def test_13_refuses_a_driver_for_12(host):
    process = run(host, PROGRAM, runtime=13, driver_version=12080)
    assert process.stdout.splitlines() == ["runtime 13000", "error 35"]


def test_13_launches_and_multiplies(host):
    worker = start(host, runtime=13, execute=1)
    image = ptx_image(80, ".visible .entry scale(.param .u64 values)\n{\nret;\n}\n")
    (stub,) = worker.run(register, [image], "scale")
    address = worker.allocate(8)
    assert worker.run(launch_as_nvcc_13, stub, address) == 0
    assert [line["pointers"][0]["address"] for line in launches(host)] == [address]
    operands = [[[2]]], [[[3]]], [[[4]]]
    assert worker.run(gemm, "cublasGemmEx", [F32] * 3, (0, 0), *operands, 1, 1) == [[[10]]]
