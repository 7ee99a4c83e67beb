"""The simulated host: capacity, descriptors and processes."""

import contextlib
import ctypes
import os
import resource
import signal
import socket

import pytest
from harness import KIB, MIB, PAGE, Result, fails_with, wait_until
from harness.spares import new_spare
from sim_calls import (
    DESCRIPTOR,
    READ,
    bare,
    code,
    create,
    export,
    map_handle,
    map_new,
)

SIZE = 32 * MIB


def send_filled(gpu, path):
    address = map_new(gpu, SIZE)
    gpu.fill(address, SIZE, 7)
    gpu.synchronize()
    descriptor = export(gpu, gpu.get("cuMemRetainAllocationHandle", address))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.connect(path)
        socket.send_fds(sender, [b"x"], [descriptor])


def read_from_mailbox(gpu, mailbox):
    with socket.socket(fileno=mailbox) as receiver:
        _, (descriptor,), _, _ = socket.recv_fds(receiver, 1, 1)
    handle = gpu.get("cuMemImportFromShareableHandle", descriptor, DESCRIPTOR)
    os.close(descriptor)
    return gpu.read(map_handle(gpu, handle, SIZE, READ) + SIZE - 4, 4)


def open_mailbox(_, path):
    mailbox = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    mailbox.bind(path)
    os.chmod(path, 0o666)
    return mailbox.detach()


def load_driver(_):
    """Another user may not be able to read the build tree."""
    ctypes.CDLL("libcuda.so.1")


def leave_in_flight(host, receiver, **options):
    """A killed process's memory is left in the receiver's mailbox, which is returned."""
    path = str(host.root / "mailbox")
    mailbox = receiver.run(open_mailbox, path)
    sender = bare(host, **options)
    sender.run(send_filled, path)
    sender.kill()
    return mailbox


def test_a_descriptor_in_flight_to_a_process_without_cuda_holds_memory(host):
    receiver = bare(host, None)
    leave_in_flight(host, receiver)
    assert host.used() == SIZE
    receiver.kill()
    assert host.used() == 0
    assert not list((host.root / "sim/sockets").iterdir())


def test_a_spare_is_used_again_only_when_nothing_holds_it_and_then_is_noise(host):
    spare = new_spare(host.root, SIZE, 0)
    with open(spare, "rb"):
        host.configure(spares=host.root)
        path, marks = str(host.root / "mailbox"), bytes([7]) * 8
        writer, receiver, other = bare(host), bare(host), bare(host)

        def is_marked_after_an_allocation():
            other.allocate(SIZE)
            return os.pread(spare, 8, SIZE - 8) == marks

        mailbox = receiver.run(open_mailbox, path)
        writer.run(send_filled, path)
        writer.kill()
        assert is_marked_after_an_allocation()
        assert receiver.run(read_from_mailbox, mailbox) == marks[:4]
        assert is_marked_after_an_allocation()
        receiver.kill()
        wait_until(lambda: not is_marked_after_an_allocation(), "the spare to be taken")
        assert os.pread(spare, 8, SIZE - 8) != bytes(8)


def test_exports_die_with_a_gpu_that_nobody_kept_up(host):
    receiver = bare(host, None)
    mailbox = leave_in_flight(host, receiver)
    with fails_with(Result.UNKNOWN):
        receiver.run(read_from_mailbox, mailbox)


def test_exports_survive_in_persistence_mode(host):
    receiver = bare(host, None, sim={"persistence": 1})
    mailbox = leave_in_flight(host, receiver)
    receiver.use(0)
    assert receiver.run(read_from_mailbox, mailbox) == b"\7" * 4


def test_memory_crosses_namespaces(host):
    prefix = host.require_namespaces("--pid", "--net", "--ipc", "--fork", "--kill-child")
    receiver = bare(host, prefix=prefix)
    mailbox = leave_in_flight(host, receiver, prefix=prefix)
    assert receiver.run(read_from_mailbox, mailbox) == b"\7" * 4
    assert host.used() == SIZE
    receiver.kill()
    host.wait_used(0)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
def test_memory_crosses_users(host):
    host.root.chmod(0o755)
    host.used()
    receiver = bare(host, None)
    path = str(host.root / "mailbox")
    mailbox = receiver.run(open_mailbox, path)
    receiver.run(load_driver)
    receiver.become(65534, 65534)
    receiver.use(0)
    sender = bare(host)
    sender.run(send_filled, path)
    sender.kill()
    assert receiver.run(read_from_mailbox, mailbox) == b"\7" * 4
    assert receiver.memory_info()[1] - receiver.memory_info()[0] == SIZE


def test_a_dead_process_makes_room_and_does_not_count_towards_the_peak(host):
    host.configure(memory=3 * SIZE)
    first, second = bare(host), bare(host)
    first.allocate(2 * SIZE)
    with fails_with(Result.OUT_OF_MEMORY):
        second.allocate(2 * SIZE)
    first.kill()
    second.allocate(SIZE)
    assert host.gpu_statistics()["peak"] == 2 * SIZE
    host.reset_peak()
    assert host.gpu_statistics()["peak"] == SIZE
    second.allocate(2 * SIZE)


def hold_many(gpu, count):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard))
    for _ in range(count):
        os.close(export(gpu, create(gpu, 64 * KIB)))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def test_handles_take_none_of_the_programs_descriptors(host):
    host.configure(granularity=64 * KIB, sparse=1)
    worker = bare(host)
    assert worker.run(hold_many, 500) == 64
    assert host.gpu_statistics()["handles"] == 500


def churn_in_children(gpu, count):
    """Returns how many of that many processes, alive together, found a full card."""
    finish, hold = os.pipe()
    answers, answer = os.pipe()
    for _ in range(count):
        if os.fork() == 0:
            os.close(hold)
            gpu.use(0)
            results = [code(gpu, "cuMemAlloc_v2", None, PAGE) for _ in range(2)]
            os.write(answer, bytes([results.count(Result.OUT_OF_MEMORY)]))
            os.read(finish, 1)
            os._exit(0)
    refused = sum(os.read(answers, 1)[0] for _ in range(count))
    os.close(hold)
    for _ in range(count):
        os.wait()
    return refused


def test_many_processes_fill_the_card_exactly(host):
    host.configure(memory=100 * PAGE, sparse=1)
    assert bare(host, None).run(churn_in_children, 72) == 2 * 72 - 100
    statistics = host.gpu_statistics()
    assert (statistics["used"], statistics["peak"], statistics["handles"]) == (0, 100 * PAGE, 0)


def result_in_child(gpu):
    if (child := os.fork()) == 0:
        os._exit(code(gpu, "cuInit", 0) * 10 + code(gpu, "cuCtxSynchronize"))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_cuda_is_unusable_in_a_forked_child(host):
    not_initialized = 3
    assert bare(host).run(result_in_child) == not_initialized * 11


def test_visible_devices_go_by_index_or_uuid(host):
    host.configure(gpus=3)
    uuids = [gpu["uuid"] for gpu in host.card.statistics()["gpus"]]
    assert len(set(uuids)) == 3
    worker = bare(host, env={"CUDA_VISIBLE_DEVICES": f"2,{uuids[0][:12]},9,1"})
    assert worker.get("cuDeviceGetCount") == 2
    assert [worker.device_uuid(device) for device in (0, 1)] == [uuids[2], uuids[0]]
    worker.allocate(SIZE)
    assert [host.used(gpu) for gpu in range(3)] == [0, 0, SIZE]
    with fails_with(Result.NO_DEVICE):
        bare(host, env={"CUDA_VISIBLE_DEVICES": ""})


def ipc_export(gpu, address):
    handle = ctypes.create_string_buffer(64)
    gpu.call("cuIpcGetMemHandle", handle, address)
    return handle.raw


class IpcHandle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


def ipc_open(gpu, handle):
    return gpu.get("cuIpcOpenMemHandle_v2", IpcHandle.from_buffer_copy(handle), 1)


@pytest.mark.parametrize("size", [KIB, SIZE])
def test_legacy_ipc_shares_an_allocation_while_it_lives(host, size):
    owner, guest = bare(host), bare(host)
    owner.allocate(size)
    address = owner.allocate(size)
    handle = owner.run(ipc_export, address + 16)
    opened = guest.run(ipc_open, handle)
    guest.write(opened, b"hello")
    guest.synchronize()
    assert owner.read(address, 5) == b"hello"
    guest.call("cuIpcCloseMemHandle", opened)
    owner.free(address)
    invalid_handle = 400
    with fails_with(invalid_handle):
        guest.run(ipc_open, handle)


def test_a_stopped_process_holds_up_no_other(host):
    stopped = bare(host, sim={"signal": "cuMemAlloc:2:STOP"})
    stopped.allocate(SIZE)
    call = stopped.start.allocate(SIZE)

    def is_stopped():
        with contextlib.suppress(OSError), open(f"/proc/{stopped.pid}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] == "T"

    wait_until(is_stopped, "the process to stop")
    bare(host).allocate(SIZE)
    assert host.used() == 2 * SIZE
    os.kill(stopped.pid, signal.SIGCONT)
    call.result()
    assert host.used() == 3 * SIZE
