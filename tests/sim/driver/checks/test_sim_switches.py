"""The CUSIM_ variables, and what cusim-stat counts."""

import ctypes
import json
import struct
from pathlib import Path

import pytest
from harness import GIB, KIB, MIB, PAGE, Result, fails_with
from harness.driver import invoke
from sim_calls import (
    READ,
    READ_WRITE,
    bare,
    code,
    create,
    export,
    map_handle,
    map_new,
    properties,
    set_access,
)


def has_symbol(gpu, symbol):
    return hasattr(gpu.cuda.library, symbol)


def old_lookup(gpu, name, version):
    address = ctypes.c_uint64()
    code(gpu, "cuGetProcAddress", name.encode(), ctypes.byref(address), version, 0)
    return address.value


@pytest.mark.parametrize("version", [11080, 12000, 12040, 12080, 13000, 13020])
def test_a_driver_has_only_the_calls_of_its_version(host, version):
    worker = bare(host, sim={"driver_version": version})
    assert worker.get("cuDriverGetVersion") == version
    for symbol, since in {
        "cuMemCreate": 10020,
        "cuGetProcAddress_v2": 12000,
        "cuFuncGetParamInfo": 12040,
        "cuMemcpyBatchAsync_ptsz": 12080,
        "cuCtxSynchronize_v2": 13000,
    }.items():
        assert worker.run(has_symbol, symbol) == (version >= since), symbol
    assert bool(worker.run(old_lookup, "cuFuncGetParamInfo", version)) == (version >= 12040)


def fill_through_lookup(gpu, version, address):
    """Returns whether the function was the exported one."""
    function = gpu.cuda.lookup("cuMemsetD2D8Async", version)
    assert invoke(function, address, 4, 9, 2, 2, 0) == 0
    return function == ctypes.cast(gpu.cuda.library.cuMemsetD2D8Async, ctypes.c_void_p).value


def test_a_future_variant_works_from_an_unknown_address(host):
    worker = bare(host, sim={"future_variant": "cuMemsetD2D8Async"})
    for version, is_exported in ((12000, True), (13000, False)):
        address = worker.allocate(8)
        worker.write(address, bytes(8))
        assert worker.run(fill_through_lookup, version, address) == is_exported
        assert worker.read(address, 8) == b"\x09\x09\0\0" * 2


def test_chosen_calls_fail(host):
    worker = bare(host, sim={"fail": "cuMemAlloc:2:2,cuCtxSynchronize:2+:999"})
    assert [worker.run(code, "cuMemAlloc_v2", None, KIB) for _ in range(3)] == [0, 2, 0]
    assert [worker.run(code, "cuCtxSynchronize") for _ in range(3)] == [0, 999, 999]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("fail", "cuNothing:1:2"),
        ("signal", "cuInit:1:TERM"),
        ("memory", "8G"),
        ("granularity", 12288),
    ],
)
def test_a_bad_setting_is_named(host, name, value):
    worker = bare(host, None, sim={name: value})
    with fails_with(Result.UNKNOWN):
        worker.use(0)
    assert f"CUSIM_{name.upper()} must" in worker.stderr


def export_new(gpu):
    return export(gpu, create(gpu, PAGE))


def test_vmm_or_export_can_be_missing(host):
    without_vmm = bare(host, sim={"no_vmm": 1})
    assert without_vmm.run(code, "cuMemCreate", None, PAGE, properties(), 0) == Result.NOT_SUPPORTED
    without_export = bare(host, sim={"no_export": 1})
    without_export.run(map_new, PAGE)
    with fails_with(Result.NOT_SUPPORTED):
        without_export.run(export_new)


def test_a_write_into_read_only_memory_can_be_a_clean_error(host):
    worker = bare(host, sim={"clean_write_errors": 1})
    address = worker.run(map_new, PAGE, READ)
    with fails_with(Result.INVALID_VALUE):
        worker.fill(address, 8, 1)
    worker.synchronize()


def test_fresh_memory_is_noise_that_differs_between_processes(host):
    samples = {worker.read(worker.allocate(PAGE), 64) for worker in (bare(host), bare(host))}
    assert len(samples | {bytes(64)}) == 3


def test_sparse_memory_takes_no_host_memory_for_zeros(host):
    host.configure(memory=80 * GIB, sparse=1)
    worker = bare(host)
    address = worker.allocate(70 * GIB)
    worker.write(address + MIB, b"mark")
    worker.fill(address + 1, 70 * GIB - 2, 0)
    assert worker.read(address + MIB, 4) == bytes(4)
    status = Path(f"/proc/{worker.pid}/status").read_text()
    assert int(status.split("RssShmem:")[1].split()[0]) * KIB < 4 * MIB


def test_launches_are_logged_and_traffic_is_counted(host):
    log = host.root / "launches.jsonl"
    worker = bare(host, sim={"launch_log": log})
    target, source = worker.allocate(MIB), worker.run(map_new, PAGE, READ)
    worker.write(target, bytes(MIB))
    worker.copy(target, source, 100)
    worker.launch("add_arrays", target, source + 8, 1)
    worker.read(target, 10)
    assert json.loads(log.read_text())["pointers"] == [
        {"offset": 0, "address": target, "access": "rw"},
        {"offset": 8, "address": source + 8, "access": "r"},
    ]
    row = host.driver_statistics(worker)
    counted = [row[key] for key in ("htod_bytes", "dtod_bytes", "dtoh_bytes", "launches", "faults")]
    assert counted == [MIB, 100, 10, 1, 0]
    assert row["calls"]["cuMemcpyHtoD"] == 1


HOST, HOST_NUMA = 2, 3  # CUmemLocationType
OFFERED = {HOST: 145, HOST_NUMA: 141}  # CUdevice_attribute


def host_properties(place, handle_types=0):
    return struct.pack("iiiiQQ", 1, handle_types, place, 0, 0, 0)


@pytest.mark.parametrize("place", OFFERED)
def test_a_host_backed_handle_holds_bytes_and_takes_nothing_of_the_card(host, place):
    worker = bare(host)
    assert worker.get("cuDeviceGetAttribute", OFFERED[place], 0)
    address = worker.run(
        map_handle, worker.get("cuMemCreate", PAGE, host_properties(place), 0), PAGE
    )
    worker.launch("store", address, 1, 7)
    assert worker.checksum(address, 8) == 7
    assert worker.get("cuPointerGetAttribute", 2, address) == 1  # its memory type is host
    assert (host.used(), host.card.statistics()["host_backed"]["used"]) == (0, PAGE)
    exportable = worker.run(code, "cuMemCreate", None, PAGE, host_properties(place, 1), 0)
    assert (exportable == 0) == (place == HOST_NUMA)


def test_a_copy_with_host_backed_memory_needs_access_only_for_the_gpus_in_it(host):
    host.configure(gpus=2)
    worker = bare(host, 1)
    address = worker.get("cuMemAddressReserve", PAGE, 0, 0, 0)
    handle = worker.get("cuMemCreate", PAGE, host_properties(HOST), 0)
    worker.call("cuMemMap", address, PAGE, 0, handle, 0)
    worker.run(set_access, address, PAGE, READ_WRITE, 1)
    own = worker.get("cuMemAddressReserve", PAGE, 0, 0, 0)
    worker.call("cuMemMap", own, PAGE, 0, worker.get("cuMemCreate", PAGE, properties(1), 0), 0)
    worker.run(set_access, own, PAGE, READ_WRITE, 1)
    worker.write(own, b"there")
    worker.copy(address, own, 5)
    worker.copy(own + 5, address, 5)
    assert worker.read(own, 10) == b"therethere"
    worker.use(0)
    other = worker.allocate(PAGE)
    worker.use(1)
    with fails_with(Result.ILLEGAL_ADDRESS):
        worker.copy(other, address, 5)
        worker.synchronize()


@pytest.mark.parametrize(("switch", "advertised"), [(0, False), (2, True)])
def test_host_backed_handles_can_be_absent_or_fail(host, switch, advertised):
    worker = bare(host, sim={"host_handles": switch})
    for place, attribute in OFFERED.items():
        assert worker.get("cuDeviceGetAttribute", attribute, 0) == advertised
        assert worker.run(code, "cuMemCreate", None, PAGE, host_properties(place), 0)
