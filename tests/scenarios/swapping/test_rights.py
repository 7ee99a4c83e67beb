"""The order of right to a full card, for servers on one GPU and for those split over two."""

import pytest
from harness import Weights, wait_until

from .servers import (
    LAYOUTS,
    PART,
    SIZE,
    SPARE,
    Server,
    SplitServer,
    card_for,
    start_shards,
)


@pytest.fixture(params=LAYOUTS)
def layout(request, host):
    host.configure(gpus=2)
    return request.param


def test_one_that_does_not_swap_gets_room_from_a_busy_one_and_keeps_its_margin(host, layout):
    card_for(host, 1 + 1 / 3)
    side = SplitServer(host, layout, 1, swap="1h")
    side.keep_busy()
    main = SplitServer(host, layout, 2, swap=None)
    side.process.wait_line("runs from host memory")
    for shard in main.shards:
        shard.worker.free(shard.worker.allocate(PART + SPARE))
    side.serve()
    main.serve()
    assert not main.has_run_from_host()


def test_a_wake_that_does_not_fit_whole_takes_nothing(host, layout):
    card_for(host, 1 + 1 / 3)
    side = SplitServer(host, layout, 1)
    host.cli("sleep")
    main = SplitServer(host, layout, 2, swap=None)
    side.serve()
    assert side.has_run_from_host()
    assert all(host.used(gpu) == SIZE for gpu in range(len(main.shards)))


def test_a_starting_server_counts_a_busy_one_as_free_and_waits_for_its_turn(host, layout):
    card_for(host, 1)
    first = SplitServer(host, layout, 1, swap="300ms")
    first.keep_busy()
    process, shards = start_shards(host, layout, 2, swap="300ms")
    for shard in shards:
        assert shard.memory_info()[0] >= SIZE + SPARE
    servers = [Server(host, 20 + gpu, worker=shard) for gpu, shard in enumerate(shards)]
    for server in servers:
        server.serve()
    first.serve()
    assert not process.lines("host memory") and not first.has_run_from_host()


def test_a_starting_server_counts_one_with_a_long_idle_time_as_free(host, layout):
    card_for(host, 1)
    SplitServer(host, layout, 1, swap="1h")
    for shard in start_shards(host, layout, 2, swap="1h")[1]:
        assert shard.memory_info()[0] == SIZE + SPARE


def test_a_starting_server_whose_turn_is_too_far_off_runs_from_host_memory(host):
    card_for(host, 1)
    first = Server(host, 1, swap="1h")
    worker = host.worker(model="second", swap="1h")
    assert worker.memory_info()[0] == SIZE + SPARE
    second = Server(host, 2, worker=worker)
    second.serve()
    first.wait_swapped(0)
    assert worker.lines("host memory stands in") and host.used() == SIZE
    host.cli("sleep", "--model", "model-1")
    worker.wait_line("nothing is left in host memory")
    second.serve()


def load_and_check(gpu, seed):
    parts = [Weights(size, 3 * seed + i) for i, size in enumerate([PART, PART + SPARE, SPARE])]
    for address, part in [(gpu.load(part), part) for part in parts]:
        assert gpu.checksum(address, part.size) == part.checksum()


def test_servers_for_more_models_than_fit_start_at_the_same_moment(host, layout):
    card_for(host, 1)
    servers = [start_shards(host, layout, seed, swap=0) for seed in range(4)]
    shards = [shard for _, its_shards in servers for shard in its_shards]
    for call in [shard.start.run(load_and_check, seed) for seed, shard in enumerate(shards)]:
        call.result()
    assert not any(process.lines("host memory") for process, _ in servers)


def test_a_cache_that_was_taken_for_a_neighbours_weights_gets_a_turn_too(host):
    card_for(host, 1)
    Server(host, 1)
    newcomer = host.worker(model="other", swap=0)
    cache = newcomer.allocate(PART)
    assert newcomer.counters().deferred_bytes == PART
    newcomer.launch("store", cache, 1, 7)
    assert newcomer.read(cache, 1) == b"\7" and not newcomer.lines("host memory")


def test_a_kernel_that_writes_to_shared_weights_gets_room_from_a_neighbour(host):
    card_for(host, 2 + 1 / 3)
    writer, _, neighbour = (Server(host, 1, swap=None), Server(host, 1, swap=None), Server(host, 2))
    writer.serve()
    writer.worker.launch("store", writer.addresses[0], 1, 7)
    neighbour.wait_swapped(PART)
    assert writer.worker.read(writer.addresses[0], 1) == b"\7"
    host.wait_row(writer.worker, trouble=None)


def test_a_server_that_is_always_busy_starves_nobody(host, layout):
    card_for(host, 1)
    others = [SplitServer(host, layout, seed) for seed in (1, 2)]
    busy = SplitServer(host, layout, 3, swap="200ms")
    busy.keep_busy()
    for _ in range(2):
        for server, calls in [(server, server.begin()) for server in others]:
            server.finish(calls)
    busy.serve()
    assert not any(server.has_run_from_host() for server in (*others, busy))


def test_waiters_get_the_card_in_the_order_in_which_they_came(host):
    card_for(host, 1)
    servers = [Server(host, seed, swap="300ms") for seed in (1, 2, 3)]
    holder = Server(host, 4, swap=0)
    flag = holder.worker.spin(holder.worker.stream())
    queue = [servers[i] for i in (1, 2, 0)]
    requests = []
    for server in queue:
        requests.append(server.begin())
        assert not requests[-1].done(0.2)
    holder.worker.poke(flag, 1)
    for place, server in enumerate(queue):
        server.finish(requests[place])
        assert not any(later.done() for later in requests[place + 1 :])


def test_a_holder_keeps_the_card_for_its_idle_time(host):
    card_for(host, 1)
    waiter, holder = Server(host, 1), Server(host, 2, swap="1h")
    request = waiter.begin()
    waiter.finish(request)
    assert waiter.worker.lines("runs from host memory")
    holder.wait_swapped(0)
    wait_until(lambda: host.row(waiter.worker)["state"] == "swapped", "it to sleep again")


@pytest.mark.slow
@pytest.mark.extra
def test_a_kernel_that_never_ends_holds_up_a_waiter_for_a_bounded_time(host):
    card_for(host, 1)
    waiter, holder = Server(host, 1), Server(host, 2)
    flag = holder.worker.spin(holder.worker.stream())
    waiter.serve()
    assert waiter.worker.lines("waiting for a turn") and waiter.worker.lines("runs from host")
    holder.worker.poke(flag, 1)
    holder.serve()
