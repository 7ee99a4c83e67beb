"""Who gives up the card, when, and how much."""

import signal

import pytest
from harness import CudaError, Result, Weights, assert_stays, fails_with, wait_until
from harness.mappings import load_segment

from ..counted import prepared
from .servers import PART, SIZE, SPARE, WEIGHT_BYTES, Server, card_for, on_host, wait_on_host


@pytest.mark.either_gpu
def test_three_models_take_turns_on_a_card_that_fits_one(host):
    card_for(host, 1)
    servers = [Server(host, seed) for seed in (1, 2, 3)]
    for server in servers * 2:
        server.serve()
        server.wait_swapped(0)
    for server in servers[:2]:
        server.wait_swapped(SIZE)
        assert server.row()["state"] == "swapped"
    host.cli("status", "--check")
    assert not any(server.worker.lines("host memory") for server in servers)
    assert host.pool()["pool_bytes"] == WEIGHT_BYTES


def test_nothing_is_swapped_unless_it_is_allowed(host):
    card_for(host, 1)
    server = Server(host, 1, swap=None)
    newcomer = host.worker(model="other", swap=0)
    assert newcomer.memory_info()[0] <= SPARE
    with fails_with(Result.OUT_OF_MEMORY):
        newcomer.allocate(SIZE)
    assert "WEIGHTPOOL_SWAP" in host.cli("sleep", "--model", "model-1", check=False).stderr
    assert on_host(host) == 0
    server.serve()


def test_nothing_is_swapped_without_need_or_from_one_that_waits_for_the_command(host):
    card_for(host, 2)
    patient, idle = Server(host, 1, swap="forever"), Server(host, 2)
    newcomer = host.worker(model="other")
    assert newcomer.memory_info()[0] == SIZE + SPARE
    with fails_with(Result.OUT_OF_MEMORY):
        newcomer.allocate(SIZE + PART)
    assert on_host(host) == 0
    newcomer.allocate(SIZE)
    idle.wait_swapped(SIZE)
    patient.wait_swapped(0)


def test_idle_extents_go_first_and_then_the_least_recently_used_by_what_is_needed(host):
    card_for(host, 2 + 1 / 3)
    first, second = Server(host, 1), Server(host, 2)
    host.leave_idle(Weights(PART, seed=99), model="gone")
    first.serve()
    newcomer = host.worker(model="other")
    newcomer.allocate(PART + 2)
    assert host.pool()["idle_bytes"] == 0 and on_host(host) == 0
    newcomer.allocate(PART + 4)
    second.wait_swapped(PART)
    assert on_host(host) == PART


def test_a_kernel_that_still_runs_is_waited_for(host):
    card_for(host, 1)
    server = Server(host, 1)
    flag = server.worker.spin(server.worker.stream())
    newcomer = host.worker(model="other")
    allocation = newcomer.start.allocate(SIZE)
    assert not allocation.done(1) and on_host(host) == 0
    server.worker.poke(flag, 1)
    allocation.result()
    server.wait_swapped(SIZE)


def test_memory_that_counted_as_free_is_owed_when_its_process_is_stopped(host):
    card_for(host, 1)
    server = Server(host, 1, swap="1s")
    newcomer = host.worker(model="other")
    wait_until(lambda: newcomer.memory_info()[0] == SIZE + SPARE, "the server to count as free")
    server.worker.signal(signal.SIGSTOP)
    weights = Weights(SIZE, seed=99)
    address = newcomer.load(weights)
    newcomer.wait_line("host memory stands in")
    server.worker.signal(signal.SIGCONT)
    newcomer.wait_line("nothing is left in host memory")
    newcomer.verify(address, weights)
    server.serve()


def test_shared_weights_go_only_when_all_their_users_allow_it(host):
    card_for(host, 1 + 1 / 3)
    willing, unwilling = Server(host, 1), Server(host, 1, swap=None)
    newcomer = host.worker(model="other")
    with fails_with(Result.OUT_OF_MEMORY):
        newcomer.allocate(2 * PART)
    sleep = host.cli("sleep", check=False)
    assert sleep.returncode == 1 and "uses those weights" in sleep.stderr
    willing.wait_swapped(PART)
    for server in (willing, unwilling):
        server.serve()


@pytest.mark.parametrize("other_swaps", [None, 0], ids=["one stays", "both go"])
def test_without_a_keeper_shared_weights_count_as_free_only_with_all_users(host, other_swaps):
    card_for(host, 1 + 1 / 3)
    host.defaults["keeper"] = "external"
    keeper = host.start_keeper()
    replicas = [Server(host, 1), Server(host, 1, swap=other_swaps)]
    newcomer = host.worker(model="other")
    keeper.kill()
    for replica in replicas:
        replica.worker.wait_line("committed again when a keeper is back")
    host.cli("wake", "--model", "model-1", check=False)  # an order renews the notices
    free = SPARE + PART + (0 if other_swaps is None else SIZE)
    wait_until(lambda: newcomer.memory_info()[0] == free, lambda: f"{newcomer.memory_info()}")
    assert_stays(lambda: newcomer.memory_info()[0])
    newcomer.allocate(free - SPARE)
    assert not newcomer.lines("host memory")
    for replica in replicas:
        replica.serve()


def test_weights_that_must_stay_hold_back_no_others(host):
    replicas = [Server(host, 1, swap="forever"), Server(host, 1, swap="forever")]
    host.worker(model="unwilling").share(replicas[0].parts[0])
    assert host.cli("sleep", check=False).returncode == 1
    host.wait_used(PART)
    for replica in replicas:
        replica.serve()


@pytest.mark.either_gpu
def test_replicas_share_one_host_copy_and_one_copy_when_they_are_back(host):
    card_for(host, 1 + 1 / 3)
    replicas = [Server(host, 1)]
    # A trial after the wake would take weights out of the pool just as the other looks for them.
    replicas[0].serve()
    replicas[0].worker.commit()
    replicas.append(Server(host, 1))
    newcomer = host.worker(model="other")
    address = newcomer.allocate(SIZE + PART)
    wait_on_host(host, WEIGHT_BYTES + 2 * PART)
    newcomer.free(address)
    host.wait_used(0)
    for replica in replicas:
        replica.serve()
    host.wait_used(SIZE + PART)
    wait_on_host(host, WEIGHT_BYTES)
    assert host.pool()["saved_bytes"] == WEIGHT_BYTES
    for replica in replicas:
        replica.worker.kill()
    wait_on_host(host, 0)


def test_a_second_swap_out_copies_only_what_can_have_changed(host):
    server = Server(host, 1)

    def copied_by_sleep():
        before = host.driver_statistics(server.worker)["dtod_bytes"]
        host.cli("sleep")
        return host.driver_statistics(server.worker)["dtod_bytes"] - before

    server.serve()
    server.worker.wait_shared(WEIGHT_BYTES)
    assert copied_by_sleep() == SIZE
    server.serve()
    assert copied_by_sleep() == PART
    # The host copy of weights that were written is of no more use.
    server.worker.write(server.addresses[0], b"new")
    server.parts[0] = server.parts[0].patched(0, b"new")
    server.worker.commit()
    assert copied_by_sleep() == 2 * PART
    server.serve()


def test_a_second_swap_out_keeps_what_a_kernel_has_written_unseen(host):
    weights, worker = Weights(6 * PART), host.worker(swap="forever")
    address = worker.load(weights)
    host.wait_row(worker, state="ready")
    for value in (7, 8):
        worker.store_unseen(address + 64, 1, value)
        worker.synchronize()
        host.cli("sleep")
        host.wait_used(0)
        worker.verify(address, weights.patched(64, value.to_bytes(8, "little")))


def test_a_graph_and_a_capture_find_their_memory_on_the_gpu(host):
    server = Server(host, 1)
    worker, stream = server.worker, server.worker.stream()
    host.cli("sleep")
    worker.begin_capture(stream)
    host.wait_used(SIZE)
    worker.launch("store", server.cache_address, 1, 5, stream=stream)
    graph = worker.instantiate(worker.end_capture(stream))
    worker.replay(graph, stream)
    worker.fill(server.cache_address, 8, 0)
    host.cli("sleep")
    host.wait_used(0)
    worker.replay(graph, stream)
    host.wait_used(SIZE)
    assert worker.read(server.cache_address, 8) == (5).to_bytes(8, "little")


def test_pinned_and_exported_memory_stays(host):
    server = Server(host, 1)
    server.worker.exclude(server.addresses[0], 8)
    server.worker.call("cuIpcGetMemHandle", server.worker.keep(bytes(64)), server.cache_address)
    host.cli("sleep")
    server.wait_swapped(PART)
    host.wait_used(2 * PART)
    server.serve()


@pytest.mark.either_gpu
def test_a_server_whose_room_is_held_runs_from_host_memory_and_moves_back(host):
    card_for(host, 1)
    server = Server(host, 1, swap="1h")
    host.cli("sleep")
    holder = Server(host, 2, swap=None)
    assert "no room" in host.cli("wake", check=False).stderr
    server.serve()
    assert len(server.worker.lines("runs from host memory")) == 1
    wait_until(lambda: host.cli("status", "--check", check=False).returncode, "a failed check")
    # Its weights are read-only there too, so the pool's host copy stays what it was.
    server.worker.launch("store", server.addresses[0], 1, 7)
    server.parts[0] = server.parts[0].patched(0, (7).to_bytes(8, "little"))
    server.serve()
    holder.worker.kill()
    server.worker.wait_line("nothing is left in host memory")
    host.wait_row(server.worker, trouble=None)
    server.serve()


def test_memory_moves_back_after_an_export_that_found_no_room(host):
    card_for(host, 1)
    server = Server(host, 1, swap="1h")
    host.cli("sleep")
    hog = host.worker(preload=False)
    hog.allocate(SIZE + SPARE)
    with fails_with(Result.OUT_OF_MEMORY):
        server.worker.call("cuIpcGetMemHandle", server.worker.keep(bytes(64)), server.cache_address)
    hog.kill()
    server.worker.wait_line("nothing is left in host memory")
    server.serve()


def test_the_pools_host_copy_is_read_only(host):
    card_for(host, 1 + 1 / 3)
    careless, other = Server(host, 1, swap="1h", guard="off"), Server(host, 1, swap="1h")
    host.cli("sleep")
    hog = host.worker(preload=False)
    hog.allocate(SIZE + PART + SPARE)
    with pytest.raises(CudaError):
        careless.worker.launch("store", careless.addresses[0], 1, 7)
        careless.worker.synchronize()
    hog.kill()
    other.serve()


def test_a_write_during_a_swap_out_is_not_lost(host):
    exports = "cuMemExportToShareableHandle"
    server = prepared(
        host,
        lambda worker: Server(host, 1, worker=worker),
        exports,
        3,
        lambda n: {"delay": f"{exports}:{n + 1}:500"},
        swap=0,
    )
    before = server.calls(exports)
    sleep = host.start_cli("sleep")
    wait_until(lambda: server.calls(exports) > before, "the swap-out")
    server.worker.write(server.cache_address, b"late")
    server.cache = server.cache.patched(0, b"late")
    assert sleep.wait() == 0
    server.serve()


@pytest.mark.extra
def test_a_wake_of_more_extents_than_one_run_takes_brings_all_back(host):
    worker = host.worker(swap="forever")
    parts = [Weights(PART // 2, seed=seed) for seed in range(70)]
    addresses = [worker.load(part) for part in parts]
    worker.commit()
    host.cli("sleep")
    host.wait_used(0)
    for address, part in zip(addresses, parts, strict=True):
        worker.verify(address, part)
    host.wait_used(sum(part.size for part in parts))
    assert not worker.lines("host memory")


@pytest.mark.either_gpu
def test_the_programs_own_mappings_swap_too(host):
    weights = Weights(2 * PART)
    worker = host.worker(swap=0)
    address, _ = worker.run(load_segment, weights, 4 * weights.size, PART)
    worker.commit()
    host.cli("sleep")
    host.wait_used(0)
    assert worker.checksum(address, weights.size) == weights.checksum()
    host.wait_used(weights.size)


@pytest.mark.slow
@pytest.mark.extra
def test_ranks_that_cannot_be_recognised_run_from_host_memory_and_do_not_deadlock(host):
    host.configure(gpus=2)
    card_for(host, 1)

    def rank(seed, gpu):
        return Server(host, seed, env={"CUDA_VISIBLE_DEVICES": gpu})

    sleepers = [rank(1, 1), rank(2, 0)]
    spinners = [rank(1, 0), rank(2, 1)]
    # As in a collective, each spins until the other rank of its model has launched.
    flags = [spinner.worker.spin() for spinner in spinners]
    for sleeper, call in [(sleeper, sleeper.begin()) for sleeper in sleepers]:
        sleeper.finish(call)
    for spinner, flag in zip(spinners, flags, strict=True):
        spinner.worker.poke(flag, 1)
        spinner.serve()


def test_two_that_wake_at_once_have_the_card_one_after_the_other(host):
    card_for(host, 1)
    servers = [Server(host, 1), Server(host, 2)]
    host.cli("sleep")
    for server, call in [(server, server.begin()) for server in servers]:
        server.finish(call)
    assert not any(server.worker.lines("host memory") for server in servers)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"host_memory": 0}, "HOST_MEMORY is 0"),
        ({"host_memory": "10MiB"}, "would pass the cap"),
        ({"sim": {"host_handles": 0}}, "the driver does not map"),
        ({"sim": {"host_handles": 2}}, "the driver does not map"),
    ],
    ids=["off", "cap", "old driver", "container"],
)
def test_without_host_memory_the_newcomer_gets_out_of_memory_and_a_line(host, options, cause):
    card_for(host, 1)
    server = Server(host, 1, **options)
    newcomer = host.worker(model="other")
    with fails_with(Result.OUT_OF_MEMORY):
        newcomer.allocate(SIZE)
    assert len(newcomer.lines(f"cannot be swapped out.*{cause}")) == 1
    assert on_host(host) == 0
    assert cause in host.cli("sleep", check=False).stderr
    server.serve()
