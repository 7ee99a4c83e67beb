"""Our memory passes for cuMemAlloc's: in what the driver says about it, in copies, and for DMA."""

import ctypes
import os
import struct

import pytest
from harness import EXTENT, MIB, PAGE, Result
from harness.driver import words

from .compare import (
    AROUND_THE_BOUNDARY,
    ATTRIBUTE,
    MAPPED_SIZE,
    SMALL,
    STATES,
    WEIGHTS,
    attempt,
    attribute,
    code,
    in_state,
    output,
    same,
)

ADDRESSES = ("device_pointer", "range_start", "mapping_base")
IDENTITIES = ("buffer_id", "block_id")
DEVICE = 2  # CUmemorytype
DMA_BUF = 1  # CUmemRangeHandleType
SYNC_MEMOPS_FLAG = 0x80  # CUctx_flags


def address_range(gpu, address):
    base, size = ctypes.c_uint64(), ctypes.c_uint64()
    gpu.call("cuMemGetAddressRange_v2", ctypes.byref(base), ctypes.byref(size), address)
    return base.value, size.value


def attributes_at_once(gpu, names, address):
    values = (ctypes.c_uint64 * len(names))()
    numbers = struct.pack(f"{len(names)}i", *(ATTRIBUTE[name] for name in names))
    outputs = words(*(ctypes.addressof(values) + 8 * i for i in range(len(names))))
    gpu.call("cuPointerGetAttributes", len(names), numbers, outputs, address)
    return dict(zip(names, values, strict=True))


def describe(gpu, base):
    """All that can be asked about some addresses, in terms that two processes can compare."""
    names = [name for name in ATTRIBUTE if name != "p2p_tokens"]
    own = {name: attribute(gpu, name, base) for name in IDENTITIES} | {"context": gpu.context}

    def relative(name, value):
        if isinstance(value, str) or not value:
            return value
        return value - base if name in ADDRESSES else value == own[name] if name in own else value

    seen = {}
    for offset in (0, 1, EXTENT - 1, EXTENT, WEIGHTS.size - 1, WEIGHTS.size):
        singly = {name: attribute(gpu, name, base + offset) for name in names}
        for form, values in enumerate([singly, attributes_at_once(gpu, names, base + offset)]):
            seen[offset, form] = {name: relative(name, value) for name, value in values.items()}
        found = attempt(address_range, gpu, base + offset)
        seen[offset, "range"] = found if isinstance(found, str) else (found[0] - base, found[1])
    return seen


@pytest.mark.parametrize("state", STATES)
def test_the_range_and_every_attribute(host, state):
    seen, worker = same(host, state, describe)
    assert seen[EXTENT, "range"] == (0, WEIGHTS.size)
    assert seen[EXTENT, 0].items() >= {"context": True, "is_legacy_ipc_capable": 1}.items()
    if state == "shared":
        assert worker.counters().detaches == 0


def identities(gpu, address):
    return [attribute(gpu, name, address) for name in IDENTITIES]


def test_an_allocation_keeps_its_id_over_remaps_and_no_other_gets_it(host):
    host.replica(SMALL)
    worker = host.worker()
    address = worker.allocate(SMALL.size)
    first = worker.run(identities, address)
    worker.upload(address, SMALL)
    assert worker.run(identities, address) == first
    worker.fill(address, 8, 0)
    assert worker.counters().detaches and worker.run(identities, address) == first
    worker.free(address)
    others = [worker.run(identities, worker.allocate(size)) for size in (SMALL.size, MIB)]
    assert len({ids[0] for ids in [first, *others]}) == 3


def try_vmm_calls(gpu, address):
    location = struct.pack("ii", 1, 0)
    return [
        code(gpu, "cuMemRetainAllocationHandle", output(), address),
        code(gpu, "cuMemGetAccess", output(), location, address),
        code(gpu, "cuMemSetAccess", address, SMALL.size, location + struct.pack("i", 3), 1),
        code(gpu, "cuMemUnmap", address, SMALL.size),
    ]


def test_the_vmm_calls_refuse_it(host):
    seen, worker = same(host, "shared", try_vmm_calls, weights=SMALL)
    assert Result.SUCCESS not in seen
    worker.verify(worker.address, SMALL)


def copy_across_the_boundary(gpu, base, unwritten):
    """Reads and then writes in one, two and three dimensions. One row straddles two extents."""
    start, pitch, size = base + EXTENT - 1100, 512, 4096
    if unwritten:
        gpu.upload(base, WEIGHTS, [(0, EXTENT), (EXTENT, MIB)])
    scratch, seen = gpu.allocate(size), []
    gpu.fill(scratch, size, 7)
    for source, target in ((start, scratch), (scratch + 1, start + 3)):
        gpu.copy(target, source, 2000)
        seen.append(gpu.read(target, size // 2))
        sides = [(0, 0, DEVICE, 0, address, 0, pitch) for address in (source + 5, target)]
        gpu.call("cuMemcpy2D_v2", words(*sides[0], *sides[1], 300, 4))
        seen.append(gpu.read(target, size // 2))
        sides = [(0, 0, 0, 0, DEVICE, 0, address, 0, 0, pitch, 2) for address in (source, target)]
        gpu.call("cuMemcpy3D_v2", words(*sides[0], *sides[1], 200, 2, 2))
        seen.append(gpu.read(target, size // 2))
    gpu.fill(start + 1000, 200, 9)
    return [*seen, gpu.digest(base + EXTENT - MIB, 2 * MIB)]


@pytest.mark.parametrize("state", STATES)
def test_copies_and_fills_cross_from_one_extent_to_the_next(host, state):
    same(host, state, copy_across_the_boundary, state == "deferred")


def overrun(gpu, base):
    end, buffer = base + WEIGHTS.size, ctypes.create_string_buffer(16)
    return [
        code(gpu, "cuMemcpyHtoD_v2", end - 8, buffer, 16),
        code(gpu, "cuMemcpyDtoH_v2", buffer, end - 8, 16),
        code(gpu, "cuMemsetD8_v2", end - 8, 0, 16),
        code(gpu, "cuMemcpyDtoD_v2", base, end, 1),
        code(gpu, "cuMemcpyHtoD_v2", end - 8, buffer, 0),
        code(gpu, "cuCtxSynchronize"),
    ]


@pytest.mark.parametrize("state", STATES)
def test_a_copy_past_the_end_is_refused_although_the_page_goes_on(host, state):
    seen, _ = same(host, state, overrun)
    assert seen == [Result.INVALID_VALUE] * 4 + [Result.SUCCESS] * 2


def test_small_allocations_stay_packed(host):
    worker = host.worker()
    for _ in range(64):
        worker.allocate(64 << 10)
    worker.allocate(4 * MIB - 1)
    assert worker.counters().private_bytes == 0
    host.wait_used(8 * MIB)


def test_a_pageable_upload_that_is_still_on_its_way_is_committed_whole(host):
    writer = host.worker()
    writer.share(SMALL, [(0, SMALL.size)])
    reader = host.replica(SMALL)
    assert reader.counters().skipped_bytes == SMALL.size
    reader.verify(reader.address, SMALL)


def set_sync_memops(gpu, address):
    seen = [attribute(gpu, "sync_memops", address)]
    for value in (1, 0, 1):
        flag = struct.pack("i", value)
        seen.append(code(gpu, "cuPointerSetAttribute", flag, ATTRIBUTE["sync_memops"], address + 9))
        seen.append(attribute(gpu, "sync_memops", address))
    return [*seen, code(gpu, "cuPointerSetAttribute", flag, ATTRIBUTE["buffer_id"], address)]


def export_dma_buf(gpu, address):
    descriptor = ctypes.c_int(-1)
    arguments = (ctypes.byref(descriptor), address + PAGE, EXTENT, DMA_BUF, 0)
    result = code(gpu, "cuMemGetHandleForAddressRange", *arguments)
    if result == Result.SUCCESS:
        os.close(descriptor.value)
    return result, attribute(gpu, "is_rdma_capable", address)


def register_after_a_fill(gpu, address):
    gpu.fill(address, 8, 7)
    gpu.call("cuPointerSetAttribute", struct.pack("i", 1), ATTRIBUTE["sync_memops"], address)
    return ctypes.string_at(address, 8)


def test_dma_cannot_overtake_a_fill_from_before_the_registration(host):
    host.require_simulator("reads device memory as another device would")
    seen, _ = same(host, "private", register_after_a_fill, weights=SMALL)
    assert seen == bytes([7]) * 8


def decompression_flag(gpu, address):
    flag = ctypes.create_string_buffer(b"....", 4)
    gpu.call("cuPointerGetAttribute", flag, ATTRIBUTE["is_decompress_capable"], address)
    return flag.raw


@pytest.mark.parametrize("state", STATES)
def test_it_is_fit_for_the_decompression_engine(host, state):
    host.configure(decompression=1)
    seen, _ = same(host, state, decompression_flag, weights=SMALL)
    assert seen == b"\1..."


def test_sharing_comes_first_if_such_memory_cannot_be_exported(host):
    host.configure(decompression=2)
    worker = host.replica(SMALL)
    assert worker.run(decompression_flag, worker.address) == b"\0..."


def test_without_rdma_the_flag_is_not_set_and_sharing_works(host):
    host.configure(rdma=0)
    seen, _ = same(host, "shared", export_dma_buf)
    assert seen == (Result.NOT_SUPPORTED, 0)


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("register", [set_sync_memops, export_dma_buf])
def test_a_range_that_is_registered_for_dma_is_private_and_never_remapped(host, register, state):
    host.configure(rdma=1)
    neighbour = in_state(host, "shared")
    seen, worker = same(host, state, register)
    assert seen == ((0, 1) if register is export_dma_buf else [0, 0, 1, 0, 0, 0, 1, 1])
    if register is set_sync_memops:
        assert worker.get("cuCtxGetFlags") & SYNC_MEMOPS_FLAG

    def mapping_calls():
        calls = host.driver_statistics(worker)["calls"]
        return [calls.get(name) for name in ("cuMemMap", "cuMemUnmap", "cuMemSetAccess")]

    before = mapping_calls()
    worker.upload(worker.address, WEIGHTS)
    worker.mark_weights(worker.address, WEIGHTS.size)
    assert worker.commit() == 0
    worker.call("cuIpcGetMemHandle", bytes(64), worker.address)
    assert mapping_calls() == before and worker.counters().private_bytes == MAPPED_SIZE
    worker.verify(worker.address, WEIGHTS, AROUND_THE_BOUNDARY)
    neighbour.verify(neighbour.address, WEIGHTS, AROUND_THE_BOUNDARY)


def test_an_excluded_range_takes_writes_that_no_hook_sees(host):
    """Storage DMA is such a writer. A kernel that is given a pointer to a pointer stands in."""
    neighbour, worker = host.replica(SMALL), host.replica(SMALL)
    assert worker.exclude(worker.address, PAGE) == 0
    worker.commit()
    pointer = worker.allocate(8)
    worker.write(pointer, words(worker.address))
    worker.launch("store_indirect", pointer, 1, 0)
    worker.verify(worker.address, SMALL.filled(0, 8, 0))
    neighbour.verify(neighbour.address, SMALL)
