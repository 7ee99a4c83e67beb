"""The check neither flatters nor cries wolf, and the log says a thing once."""

import mmap
import os

import pytest
from harness import EXTENT, MIB, PAGE, Weights, wait_until

from .test_status_sharing import WEIGHTS, check, on_gpu, ready_replica, wait_reason

mapped = []


def map_model(gpu, path):
    with open(path, "rb") as file:
        mapped.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))


def start_with_file(host, name, **options):
    """A worker that has mapped that model before it first uses the GPU, unless the name is None."""
    worker = host.worker(**options)
    if name:
        path = host.root / name
        if not path.exists():
            path.touch()
            os.truncate(path, 16 * MIB)
        worker.run(map_model, str(path))
    return worker


def name_of(host, worker):
    return host.wait_row(worker, state="ready")["model"]


@pytest.mark.parametrize("files", [(None, "m.gguf"), ("m.gguf", None)], ids=["early", "late"])
def test_equal_programs_get_one_name_whenever_they_map_their_model(host, files):
    workers = [start_with_file(host, file) for file in files]
    for seed, worker in enumerate(workers, 1):
        worker.share(Weights(32 * MIB, seed=seed))
    assert len({name_of(host, worker) for worker in workers}) == 1
    probe = check(host, "--expect-shared", "90%")
    assert probe.returncode == 1 and "second copy" in probe.stderr


def test_files_still_tell_equal_programs_apart_and_join_unequal_ones(host):
    names = []
    for seed, file, port in ((1, None, 1), (1, "a.gguf", 1), (2, "b.gguf", 1), (1, "a.gguf", 2)):
        worker = start_with_file(host, file, arguments=["--port", port])
        worker.share(Weights(32 * MIB, seed=seed))
        names.append(name_of(host, worker))
    assert names == [names[0], names[0], "b.gguf", names[0]] and names[0] != "b.gguf"
    assert check(host, "--expect-shared", "100%").returncode == 0


def stream_through_one_buffer(gpu):
    """As llama.cpp does with the tensors that it keeps on the CPU."""
    buffer, tensor = gpu.allocate(EXTENT), 16 * MIB
    for offset in range(0, EXTENT, tensor):
        gpu.upload(buffer + offset, Weights(tensor, seed=offset + 2))
        gpu.launch("add_value", buffer + offset, tensor // 8, 1)
        gpu.upload(buffer + offset, Weights(tensor, seed=offset + 3))
    gpu.synchronize()


def allocate_for_each_request(gpu):
    """What was sent must not make the cleared cache beside it look like weights."""
    for seed in range(4):
        gpu.free(gpu.load(Weights(16 * MIB, seed=seed + 2)))
    gpu.fill(gpu.allocate(EXTENT), EXTENT, 0)


@pytest.mark.parametrize("serve", [stream_through_one_buffer, allocate_for_each_request])
def test_what_requests_upload_is_no_weights(host, serve):
    worker, _ = ready_replica(host), ready_replica(host)
    worker.run(serve)
    uploaded = worker.counters().uploaded_bytes
    assert uploaded >= EXTENT + 16 * MIB

    def is_up_to_date():
        row = on_gpu(host, worker)
        return (row["private_bytes"], row["uploaded_bytes"]) == (EXTENT, uploaded)

    wait_until(is_up_to_date, "the ledger")
    assert check(host, "--expect-shared", "100%").returncode == 0
    assert "weightpool commit" not in host.cli("status").stdout


def copy_into_place(gpu):
    staging, weights = gpu.load(WEIGHTS), gpu.allocate(EXTENT)
    gpu.copy(weights, staging, EXTENT)
    gpu.free(staging)


def test_commit_is_advised_where_it_shares_and_nowhere_else(host):
    cleared = ready_replica(host, Weights(EXTENT, seed=2), model="cleared")
    cleared.fill(cleared.address, EXTENT, 1)
    wait_reason(host, cleared, "rewritten", EXTENT)
    assert "weightpool commit" not in host.cli("status").stdout
    copied = host.worker(model="copied")
    copied.run(copy_into_place)
    wait_reason(host, copied, "rewritten", EXTENT)
    assert host.cli("status").stdout.count("weightpool commit") == 1
    host.cli("commit")
    assert [worker.counters().shared_bytes for worker in (cleared, copied)] == [0, EXTENT]


def test_unknown_bounds_get_a_line_only_once_they_have_cost_something(host):
    worker = ready_replica(host)
    assert "bounds" not in host.cli("status").stdout
    worker.write(worker.allocate(8), worker.address.to_bytes(8, "little"))
    wait_reason(host, worker, "kernel_may_write", EXTENT)
    assert "bounds: unknown" in host.cli("status").stdout


def test_the_shared_line_comes_once_for_each_lasting_change(host):
    weights = Weights(2 * EXTENT)
    worker = host.replica(weights)
    for page in range(3):
        worker.fill(worker.address + page * PAGE, PAGE, 1)
        worker.commit()
    request = worker.load(Weights(EXTENT, seed=2))
    worker.wait_shared(weights.size - 3 * PAGE + EXTENT)
    worker.memory_info()  # settles
    worker.free(request)
    worker.commit()
    assert len(worker.lines()) == 1
    worker.fill(worker.address, EXTENT, 1)
    worker.commit()
    worker.fill(worker.address, weights.size, 1)
    worker.commit()
    openings = ["shared 0.13 GiB", "shared 0.06 GiB", "nothing is shar"]
    assert [line[:15] for line in worker.lines()] == openings


def test_a_little_that_is_shared_does_not_read_as_nothing(host):
    worker = host.replica(Weights(4 * MIB))
    (line,) = worker.lines()
    assert line.startswith("shared 4 MiB of 4 MiB")
