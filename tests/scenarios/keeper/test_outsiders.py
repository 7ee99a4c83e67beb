"""The keeper makes way for a program without the preload, which cannot ask for room."""

import time

import pytest
from harness import EXTENT, MIB, Weights, assert_stays, wait_until
from harness.busy import work_in_steps

from ..swapping.servers import LAYOUTS, PART, SIZE, Server, SplitServer, card_for

WEIGHTS = Weights(EXTENT)
# Seconds: several of the keeper's looks.
A_WHILE = 0.4


@pytest.fixture(params=["processes are listed", "in a container"])
def watched(request, host):
    """A host whose driver lists a GPU's processes, or one where only free memory tells."""
    host.configure(nvml_hides_processes=int(request.param == "in a container"))
    return host


def start(host, **options):
    """On a GPU a context takes memory. Here a small allocation does."""
    worker = host.worker(**options)
    worker.allocate(MIB)
    return worker


def idle_bytes(host):
    return host.pool()["idle_bytes"]


def leave_idle(host):
    host.leave_idle(WEIGHTS)
    assert_stays(lambda: idle_bytes(host), A_WHILE)


def test_weights_that_linger_make_way(watched):
    watched.configure(memory=EXTENT + 8 * MIB)
    leave_idle(watched)
    outsider = start(watched, preload=False)
    came = time.monotonic()
    wait_until(lambda: outsider.memory_info()[0] > EXTENT, "room")
    print(f"made way after {time.monotonic() - came:.3f} s")
    outsider.allocate(EXTENT)


def test_idle_servers_make_way_and_a_patient_one_stays(watched):
    card_for(watched, 2 + 1 / 3)
    idle, patient = [Server(watched, 1), Server(watched, 1)], Server(watched, 2, swap="1h")
    assert_stays(watched.used, A_WHILE)
    outsider = start(watched, preload=False)
    watched.wait_used(SIZE)
    outsider.allocate(SIZE + PART)
    patient.wait_swapped(0)
    outsider.kill()
    for server in idle:
        server.serve()


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_an_idle_server_that_is_split_over_two_gpus_makes_way_on_each(host, layout):
    host.configure(gpus=2)
    card_for(host, 1)
    server = SplitServer(host, layout, 1)
    assert_stays(lambda: (host.used(0), host.used(1)), A_WHILE)
    outsiders = []
    for gpu in range(2):
        outsiders.append(host.worker(gpu, preload=False))
        host.wait_used(0, gpu)
        outsiders[-1].allocate(SIZE)
    for outsider in outsiders:
        outsider.kill()
    server.serve()
    assert not server.has_run_from_host()


def test_only_the_gpu_that_it_comes_to_is_cleared_even_beside_a_busy_member(host):
    host.configure(gpus=2)
    busy = host.worker(1, model="busy")
    busy.run(work_in_steps, 0.02)
    for device in range(2):
        host.replica(WEIGHTS, device=device).kill()
    assert_stays(lambda: (host.used(0), host.used(1)), A_WHILE)
    host.worker(1, preload=False)
    host.wait_used(0, gpu=1)
    host.wait_pool(busy.device_uuid(0), idle_bytes=EXTENT)


def start_anew(gpu):
    gpu.call("cuDevicePrimaryCtxRelease_v2", gpu.device)
    time.sleep(A_WHILE)
    gpu.use(gpu.device)


def test_a_member_that_restarts_is_no_outsider(watched):
    leave_idle(watched)
    member = start(watched)
    member.run(start_anew)
    watched.cli("doctor", check=False)
    assert_stays(lambda: idle_bytes(watched), A_WHILE)
    member.share(WEIGHTS)
    assert member.counters().uploaded_bytes == 0


def test_a_program_that_was_there_before_is_none_even_if_it_grows(host):
    resident = start(host, preload=False)
    leave_idle(host)
    resident.allocate(EXTENT)
    assert_stays(lambda: idle_bytes(host), A_WHILE)
    assert idle_bytes(host) == EXTENT


def test_min_free_replaces_the_watch(host):
    host.start_keeper("--min-free", "0")
    leave_idle(host)
    start(host, preload=False)
    assert_stays(lambda: idle_bytes(host), A_WHILE)
    assert idle_bytes(host) == EXTENT


@pytest.mark.parametrize("failure", ["999", "HANG"])
def test_a_keeper_whose_nvml_fails_serves_all_the_same(host, failure):
    host.start_keeper(sim={"nvml_fail": f"nvmlDeviceGetCompute:{failure}"})
    leave_idle(host)
    assert host.replica(WEIGHTS).counters().uploaded_bytes == 0
