"""NVML's memory queries agree with cuMemGetInfo."""

import ctypes
import json
import shutil
import signal

import pytest
from harness import COMMAND, LIBRARY, MIB, PROGRAMS, Weights

WEIGHTS = Weights(64 * MIB)
CARD, RESERVED = 256 * MIB, 10 * MIB
LINKED, LOADED = PROGRAMS / "nvml-linked", PROGRAMS / "nvml-loaded"


@pytest.fixture(autouse=True)
def card(host):
    host.configure(memory=CARD, nvml_reserved=RESERVED)


def figures(process):
    return [[int(word) for word in line.split()] for line in process.stdout.splitlines()]


def free(host, program=LOADED, way="handle", **options):
    """What a process sees that only asks NVML. Both versions must agree, and `used` is true."""
    process = host.run(program, way, **options)
    first, second = figures(process)
    assert first == [second[0], host.used() + RESERVED, CARD + RESERVED]
    assert second == [first[0], host.used(), CARD + RESERVED]
    assert process.stderr == ""
    return first[0]


def free_by_nvml(gpu):
    nvml, device, memory = (
        ctypes.CDLL("libnvidia-ml.so.1"),
        ctypes.c_void_p(),
        (ctypes.c_uint64 * 3)(),
    )
    assert nvml.nvmlInit_v2() == nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(device)) == 0
    assert nvml.nvmlDeviceGetMemoryInfo(device, memory) == 0
    return memory[1]


def test_idle_weights_are_free_by_every_way_but_to_an_operator(host):
    host.leave_idle(WEIGHTS)
    true = free(host, preload=False)
    assert true <= CARD - WEIGHTS.size
    for way in [(LINKED, "symbol"), (LINKED, "handle"), (LOADED, "handle"), (LOADED, "global")]:
        assert free(host, *way) == true + WEIGHTS.size, way

    assert free(host, mode="off") == free(host, mode="trace") == true
    assert free(host, shutil.copy(LOADED, host.root / "nvidia-smi")) == true
    preloaded, bare = (host.run(COMMAND, "gpus", "--json", preload=p) for p in (True, False))
    assert json.loads(preloaded.stdout) == json.loads(bare.stdout)


def test_weights_in_use_are_free_only_to_a_process_of_their_model(host):
    host.replica(WEIGHTS, model="chat")
    true = free(host, preload=False)
    assert free(host) == free(host, model="other") == true
    assert free(host, model="chat") == true + WEIGHTS.size


@pytest.mark.parametrize("limit", [None, "25%"])
def test_a_process_gets_one_figure_from_both_libraries_at_each_stage(host, limit):
    host.leave_idle(Weights(32 * MIB))
    worker = host.worker(memory_limit=limit)

    def agreed():
        figure = worker.run(free_by_nvml)
        assert figure == worker.memory_info()[0] == worker.run(free_by_nvml)
        return figure

    at_first = agreed()
    assert at_first == free(host, memory_limit=limit) == (CARD // 4 if limit else CARD)
    worker.share(WEIGHTS)
    host.wait_row(worker, state="ready")
    worker.allocate(16 * MIB)
    assert agreed() == at_first - 16 * MIB - (0 if limit else WEIGHTS.size)


@pytest.mark.parametrize("options", [{"model": "chat"}, {"memory_limit": "25%"}], ids=str)
def test_a_monitor_sees_what_a_live_server_uses(host, options):
    host.replica(WEIGHTS, model="chat")
    _, (free_bytes, used, _) = figures(host.run(LOADED, "handle", **options))
    assert used == WEIGHTS.size and free_bytes != CARD - used


def test_asking_makes_no_file_keeper_or_output(host):
    assert free(host, linger="bad", log="debug") == CARD
    assert not host.directory.exists()
    assert not host.orphans()


def test_neither_a_writer_nor_a_stopped_keeper_is_waited_for(host):
    host.leave_idle(Weights(32 * MIB))
    writer = host.worker(model="chat")
    writer.allocate(WEIGHTS.size)
    true = free(host, preload=False)
    assert free(host, model="chat") == true + 32 * MIB
    host.keeper().signal(signal.SIGSTOP)
    assert free(host) == true  # it cannot evict now


def test_the_hooks_do_not_make_nvml_seem_to_be_there(host):
    host.run(LOADED, "absent")


def test_nvmls_errors_come_through(host):
    failing = {"nvml_fail": "nvmlDeviceGetMemoryInfo:3"}
    assert host.run(LOADED, "handle", sim=failing, check=False).returncode == 3


@pytest.mark.parametrize("ours_first", [True, False])
def test_another_interposer_keeps_its_turn(host, ours_first):
    host.leave_idle(WEIGHTS)
    libraries = [str(LIBRARY), str(PROGRAMS / "libnvml-layer.so")]
    preload = ":".join(libraries if ours_first else reversed(libraries))
    assert figures(host.run(LINKED, "symbol", env={"LD_PRELOAD": preload}))[0][0] == CARD - MIB
