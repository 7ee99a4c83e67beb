"""A device that was given memory writes to it past the GPU's protection and past any remap."""

import ctypes
import errno
import shutil
import threading
from ctypes import c_int, c_int64, c_uint64

import pytest
from harness import MIB, PROGRAMS, Weights
from harness import mappings as vmm
from harness.driver import words
from harness.mappings import load_segment

WEIGHTS = Weights(8 * MIB)
LAST = WEIGHTS.size - 8
CHANGED = WEIGHTS.filled(LAST, 8, 0)
FOLDER = PROGRAMS / "dma"
LIBRARIES = {"ibv": "ibverbs", "mlx": "mlx5", "gdr": "gdrapi", "cuF": "cufile"}
POINTER, STATUS, COUNT = "a pointer", "0", "a count of bytes"

# What each returns when it succeeds, and its arguments for an address and a size.
CALLS = {
    "ibv_reg_mr": (POINTER, lambda at, size: (0, at, size, 7)),
    "ibv_reg_mr_iova": (POINTER, lambda at, size: (0, at, size, 0, 7)),
    "ibv_reg_mr_iova2": (POINTER, lambda at, size: (0, at, size, 0, 7)),
    "ibv_reg_mr_ex": (POINTER, lambda at, size: (0, words(size, 7, 2, 0, at))),
    "ibv_rereg_mr": (STATUS, lambda at, size: (0, 1, 0, at, size, 7)),
    "mlx5dv_devx_umem_reg": (POINTER, lambda at, size: (0, at, size, 7)),
    "mlx5dv_devx_umem_reg_ex": (POINTER, lambda at, size: (0, words(at, size, 7, 0, 0))),
    "gdr_pin_buffer": (STATUS, lambda at, size: (0, at, size, 0, 0, 0)),
    "gdr_pin_buffer_v2": (STATUS, lambda at, size: (0, at, size, 0, 0)),
    "cuFileBufRegister": (STATUS, lambda at, size: (at, size, 0)),
    "cuFileRead": (COUNT, lambda at, size: (0, at - 8, size, 0, 8)),
    "cuFileReadv": (COUNT, lambda at, size: (0, words(at, size), 1, 0, 0)),
    "cuFileReadAsync": (STATUS, lambda at, size: (0, at, words(size), 0, 0, 0, 0)),
    "cuFileBatchIOSubmit": (STATUS, lambda at, size: (0, 1, words(1, at, 0, 0, size, 0, 0, 0), 0)),
}
WAYS = [
    "symbol",
    *(f"{call} {scope}" for call in ("dlsym", "dlvsym") for scope in ("handle", "default")),
    "dlvsym next",
]


@pytest.fixture(autouse=True)
def simulated(host):
    host.require_simulator("the device is a stand-in")


def library_of(call):
    return ctypes.CDLL(str(FOLDER / f"lib{LIBRARIES[call[:3]]}.so.1"), use_errno=True)


def register(_, call, address, size=WEIGHTS.size):
    """Returns 0, or the errno of a failure."""
    success, arguments = CALLS[call]
    function = library_of(call)[call]
    function.restype = c_int if success == STATUS else c_int64
    result = function(*(c_uint64(a) if isinstance(a, int) else a for a in arguments(address, size)))
    return 0 if (result == 0 if success == STATUS else result > 0) else ctypes.get_errno()


def register_by(_, way, address):
    user = ctypes.CDLL(str(FOLDER / "user.so"))
    return user.register_by(way.encode(), c_uint64(address), c_uint64(WEIGHTS.size))


def device_writes(_, call="ibv_reg_mr", offset=LAST):
    library_of(call).device_clear_word(c_uint64(offset))


def test_the_stand_in_device_writes_to_read_only_memory_and_misses_a_remap(host):
    worker = host.worker(preload=False)
    address, (handle,) = worker.run(load_segment, WEIGHTS)
    worker.synchronize()
    worker.run(vmm.set_access, address, WEIGHTS.size, vmm.READ)
    assert worker.run(register, "ibv_reg_mr", address) == 0
    worker.run(device_writes)
    worker.verify(address, CHANGED)
    worker.run(vmm.give_back, address, WEIGHTS.size, handle)
    assert worker.run(register, "gdr_pin_buffer", address) == errno.EFAULT
    worker.run(vmm.grow, address, WEIGHTS.size)
    worker.upload(address, WEIGHTS)
    worker.synchronize()
    worker.run(device_writes)
    worker.verify(address, WEIGHTS)


def test_a_write_after_any_registering_call_changes_that_process_alone(host, neighbour):
    for call in CALLS:
        worker = host.replica(WEIGHTS)
        assert worker.run(register, call, worker.address) == 0, call
        assert worker.commit() == 0, call
        worker.run(device_writes, call)
        assert worker.mismatch(worker.address, CHANGED) is None, call
        worker.kill()


@pytest.mark.parametrize("way", WAYS)
def test_so_it_does_however_the_call_is_reached(host, neighbour, way):
    worker = host.replica(WEIGHTS)
    assert worker.run(register_by, way, worker.address)
    worker.run(device_writes)
    worker.verify(worker.address, CHANGED)


def look_up_both_copies(_, path):
    assert library_of("ibv_reg_mr").ibv_reg_mr and ctypes.CDLL(path).ibv_reg_mr


def write_through_copy(_, path, address):
    library = ctypes.CDLL(path)
    library.ibv_reg_mr(None, c_uint64(address), c_uint64(WEIGHTS.size), 7)
    library.device_clear_word(c_uint64(LAST))


@pytest.mark.parametrize("before_cuda", [False, True])
def test_a_second_copy_of_a_library_turns_sharing_off(host, neighbour, before_cuda):
    path = str(shutil.copy(FOLDER / "libibverbs.so.1", host.root))
    worker = host.worker(None)
    if before_cuda:
        worker.run(look_up_both_copies, path)
    worker.use(0)
    address = worker.share(WEIGHTS)
    worker.run(look_up_both_copies, path)
    worker.synchronize()
    assert worker.counters().shared_bytes == 0
    assert len(worker.lines("a second ibv_reg_mr.*stays private")) == 1
    worker.run(write_through_copy, path, address)
    worker.verify(address, CHANGED)


def register_without_a_context(gpu, address):
    results = []
    thread = threading.Thread(target=lambda: results.append(register(gpu, "ibv_reg_mr", address)))
    thread.start()
    thread.join()
    return results[0]


@pytest.mark.either_gpu
@pytest.mark.parametrize("state", ["deferred", "own mapping", "asleep"])
def test_registered_memory_is_backed_and_never_moves_again(host, state):
    options = {"swap": "forever", "sim": {"vmm_needs_context": 1}}
    if state == "own mapping":
        neighbour, worker = host.worker(**options), host.worker(**options)
        for each in (neighbour, worker):
            each.address, _ = each.run(load_segment, WEIGHTS, None, 4 * MIB)
            each.commit()
        worker.wait_shared(WEIGHTS.size)
    else:
        neighbour, worker = host.replica(WEIGHTS, **options), host.worker(**options)
        worker.address = worker.allocate(WEIGHTS.size)
    if state == "asleep":
        worker.upload(worker.address, WEIGHTS)
        worker.commit()
        host.cli("sleep")
    assert worker.run(register_without_a_context, worker.address) == 0
    worker.upload(worker.address, WEIGHTS)
    worker.synchronize()
    assert worker.commit() == 0
    host.cli("sleep", check=False)
    worker.run(device_writes)
    worker.verify(worker.address, CHANGED)
    neighbour.verify(neighbour.address, WEIGHTS)


def test_one_registration_covers_allocations_that_lie_side_by_side(host):
    halves = [Weights(8 * MIB, seed=seed) for seed in (1, 2)]
    neighbour, worker = host.worker(), host.worker()
    theirs, ours = ([each.share(half) for half in halves] for each in (neighbour, worker))
    worker.wait_shared(16 * MIB)
    # Whether or not a gap between them makes the library refuse it.
    worker.run(register, "ibv_reg_mr", min(ours), abs(ours[1] - ours[0]) + 8 * MIB)
    assert worker.counters().shared_bytes == 0
    for each, addresses in ((neighbour, theirs), (worker, ours)):
        for address, half in zip(addresses, halves, strict=True):
            each.verify(address, half)


def test_without_room_for_a_copy_each_call_fails_with_a_line(host):
    host.configure(memory=WEIGHTS.size + 4 * MIB)
    neighbour, worker = host.replica(WEIGHTS), host.replica(WEIGHTS)
    for call in ("ibv_reg_mr", "ibv_rereg_mr", "gdr_pin_buffer", "cuFileBufRegister", "cuFileRead"):
        assert worker.run(register, call, worker.address) == errno.ENOMEM, call
        assert len(worker.lines(f"{call} fails: .* could not be made private")) == 1
    for each in (neighbour, worker):
        each.verify(each.address, WEIGHTS)


def finds(_, name):
    libc = ctypes.CDLL(None)
    libc.dlvsym.restype = ctypes.c_void_p
    return hasattr(libc, name), bool(libc.dlvsym(None, name.encode(), b"libibverbs.so.1"))


def test_the_hooks_do_not_make_their_libraries_seem_to_be_there(host):
    worker = host.worker(None)
    assert {worker.run(finds, call) for call in CALLS} == {(False, False)}
