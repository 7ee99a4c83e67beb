"""conda-forge's llama-server, unmodified and with default flags."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import EXTENT, GIB, MIB, PAGE, wait_until
from harness.waiting import PATIENCE, TEST_LIMIT

from .busy import serving
from .paths import GGUF, LLAMA_SERVER, OTHER_GGUF
from .web import request as ask

pytestmark = pytest.mark.timeout(TEST_LIMIT)

KEPT_FREE = GIB  # the default of --fit-target
OWN_BUFFERS = 160 * MIB  # a bound for one server's KV cache, compute buffer and scratch pool
SCRATCH = 24 * MIB  # what its log leaves out of them


@pytest.fixture
def card_for_one_copy(host):
    weights = GGUF.stat().st_size
    memory = (weights + KEPT_FREE + 3 * OWN_BUFFERS) // (2 * MIB) * (2 * MIB)
    assert memory < 2 * weights
    host.configure(memory=memory)


def one_copy_and_own_buffers(servers):
    own = sum(s.buffer_size("KV") + s.buffer_size("compute") + SCRATCH for s in servers)
    return servers[0].buffer_size("model") + own


def weights_uploaded(host, server):
    """Everything that it copied to the GPU, as a part of the weights."""
    return host.driver_statistics(server)["htod_bytes"] / server.buffer_size("model")


def wait_sharing_all(host, server):
    wait_until(
        lambda: host.wait_settled(server)["shared_bytes"] >= 0.99 * server.buffer_size("model"),
        lambda: f"{server} to share its weights: {host.row(server)}",
        PATIENCE,
    )


@pytest.mark.usefixtures("card_for_one_copy")
def test_without_the_preload_a_second_server_does_not_fit(host):
    assert host.llama_server(preload=False).wait_healthy().all_layers_on_gpu
    assert not host.llama_server(preload=False).wait_healthy().all_layers_on_gpu


@pytest.mark.usefixtures("card_for_one_copy")
@pytest.mark.parametrize("together", [False, True], ids=["in turn", "together"])
@pytest.mark.parametrize("flags", [[], ["--no-mmap"]], ids=["mmap", "no mmap"])
def test_three_servers_hold_one_copy(host, flags, together, request, record_property):
    servers = []
    for _ in range(3):
        servers.append(host.llama_server(*flags))
        if not together:
            servers[-1].wait_healthy()
    for server in servers:
        assert server.wait_healthy().all_layers_on_gpu
    assert host.gpu_statistics()["peak"] <= one_copy_and_own_buffers(servers) + EXTENT
    # Their first requests bring new kernels, whose trials compete for what memory is left.
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda server: server.complete(600), servers))
    for server in servers:
        wait_sharing_all(host, server)
    host.wait_used_at_most(one_copy_and_own_buffers(servers))

    *replicas, writer = sorted(weights_uploaded(host, server) for server in servers)
    record_property(
        "figure",
        f"3 llama-servers, {request.node.callspec.id}: weights"
        f" {servers[0].buffer_size('model') >> 20} MiB, card {host.used() >> 20} MiB,"
        f" peak {host.gpu_statistics()['peak'] >> 20} MiB, a replica uploads {max(replicas):.2%}",
    )
    assert writer > 0.99
    assert max(replicas) <= 0.01


@pytest.mark.usefixtures("card_for_one_copy")
def test_a_replica_joins_a_busy_server_whose_kernels_need_no_trial(host):
    owner = host.llama_server().wait_healthy()
    owner.complete(16)
    host.wait_settled(owner)
    with serving(lambda: owner.complete(16)) as steps:
        wait_until(lambda: len(steps) >= 3, "the owner to serve", PATIENCE)
        replica = host.llama_server().wait_healthy()
        replica.complete(16)
    wait_sharing_all(host, replica)
    assert replica.all_layers_on_gpu and weights_uploaded(host, replica) <= 0.01
    assert host.gpu_statistics()["peak"] <= one_copy_and_own_buffers([owner, replica]) + EXTENT
    assert host.card.statistics()["host_backed"]["peak"] == 0
    assert [host.row(server)["trials"] for server in (owner, replica)] == [0, 0]


@pytest.mark.usefixtures("card_for_one_copy")
def test_weights_outlive_a_killed_server_until_another_model_needs_the_room(host):
    first = host.llama_server().wait_healthy()
    wait_sharing_all(host, first)
    first.kill()

    second = host.llama_server("--ctx-size", 1024).wait_healthy()
    assert second.all_layers_on_gpu
    assert second.buffer_size("KV") < first.buffer_size("KV")
    second.complete(16)
    wait_sharing_all(host, second)
    assert weights_uploaded(host, second) <= 0.01
    second.kill()

    other = host.llama_server(model=OTHER_GGUF).wait_healthy()
    assert other.all_layers_on_gpu
    other.complete(16)
    wait_sharing_all(host, other)
    assert weights_uploaded(host, other) > 0.99


def test_a_replica_whose_fit_chooses_another_layout_serves_and_says_what_would_have_shared(host):
    host.configure(memory=(GGUF.stat().st_size + KEPT_FREE + 2 * OWN_BUFFERS) // PAGE * PAGE)
    first = host.llama_server().wait_healthy()
    wait_sharing_all(host, first)
    outsider = host.worker(preload=False, sim={"sparse": 1})
    outsider.allocate(outsider.memory_info()[0] - 800 * MIB)
    second = host.llama_server().wait_healthy()
    assert not second.all_layers_on_gpu
    for server in second, first:
        server.complete(600)
    assert len(second.lines("would have shared")) == 1
    assert host.row(second)["gpus"][0]["host_bytes"] > 0


def test_a_long_prompt_leaves_one_copy(host, record_property):
    """A large batch uses kernels that loading and warm-up did not."""
    servers = [host.llama_server().wait_healthy() for _ in range(2)]
    for server in servers:
        wait_sharing_all(host, server)
    answers = []
    for server in servers:
        answers.append(server.complete(1800))
        wait_sharing_all(host, server)
    host.wait_used_at_most(one_copy_and_own_buffers(servers))

    first, second = (host.row(server) for server in servers)
    record_property(
        "figure",
        f"a prompt of 1800 tokens: {first['trials']} trials in the first llama-server,"
        f" {second['trials']} in the second",
    )
    assert second["detaches"] == 0
    if host.real_gpu:
        assert answers == 2 * [host.llama_server(preload=False).wait_healthy().complete(1800)]


def test_with_managed_memory_it_runs_and_says_that_nothing_is_shared(host):
    server = host.llama_server(env={"GGML_CUDA_ENABLE_UNIFIED_MEMORY": 1}).wait_healthy()
    server.complete(16)
    server.wait_line("nothing is shared:")
    server.complete(16)
    (line,) = server.lines()
    assert "managed" in line and "GiB" in line


def test_a_routers_presets_of_one_file_share_it(host):
    presets, address = host.root / "presets.ini", host.root / "router.sock"
    contexts = {"short": 512, "long": 2048}
    presets.write_text(
        "".join(f"[{name}]\nmodel = {GGUF}\nctx-size = {size}\n" for name, size in contexts.items())
    )
    flags = ["--models-preset", presets, "--host", address]
    router = host.spawn(LLAMA_SERVER, *flags, stand_ins=True, env={"LLAMA_CACHE": host.root})
    router.wait_line("listening", PATIENCE)
    for name in contexts:
        assert ask(address, "/models/load", {"model": name})[0] == 200
    wait_until(
        lambda: host.pool()["saved_bytes"] > 0.95 * GGUF.stat().st_size,
        lambda: f"one copy: {host.status()}",
        PATIENCE,
    )
