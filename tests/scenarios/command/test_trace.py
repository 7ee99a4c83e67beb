"""The traces that the library writes, and what `report` predicts from them."""

import json
import re

import pytest
from harness import EXTENT, GIB, KIB, MIB, CudaError, Weights, wait_until
from harness.weights import spans

WEIGHTS = Weights(EXTENT + 5 * MIB)


def events(path, name=None):
    lines = map(json.loads, path.read_text().splitlines())
    return [event for event in lines if name in (None, event["event"])]


def predict(host, path):
    return json.loads(host.cli("report", "--json", path).stdout)["processes"]


def serve(gpu):
    """Weights in pieces, one page of them written twice, a cache, and a part of a page."""
    address = gpu.load(WEIGHTS, list(spans(0, WEIGHTS.size, 700 * KIB)))
    gpu.write(address + 10 * MIB, b"again")
    gpu.fill(gpu.allocate(16 * MIB), 16 * MIB, 0)
    gpu.write(gpu.allocate(8 * MIB), b"prompt")
    return address


def test_trace_mode_changes_nothing_and_predicts_what_is_then_shared(host):
    path = host.root / "trace.jsonl"
    bare, traced = host.worker(preload=False), host.worker(mode="trace", trace=path)
    for worker in (bare, traced):
        worker.run(serve)
        worker.memory_info()
    assert traced.counters().shared_bytes == 0 and not host.directory.exists()
    if not host.real_gpu:
        calls = [host.driver_statistics(worker)["calls"] for worker in (bare, traced)]
        memory = [{k: n for k, n in c.items() if k.startswith("cuMem")} for c in calls]
        memory[1].pop("cuMemGetAllocationGranularity", None)
        assert memory[0] == memory[1]
    (prediction,) = predict(host, path)
    assert prediction["shareable_bytes"] == EXTENT + 4 * MIB

    sharing = host.worker()
    sharing.run(serve)
    sharing.wait_shared(prediction["shareable_bytes"])
    wait_until(
        lambda: host.row(sharing)["gpus"][0]["unshared"] == prediction["unshared"],
        lambda: f"the reasons to be {prediction['unshared']}: {host.row(sharing)}",
    )


def test_a_trace_while_sharing_has_every_kind_of_event_and_no_data(host):
    options = {"trace": host.root / "%p.jsonl", "model": 'a "label"\n'}
    writer, reader = host.workers(2, **options)
    address = writer.allocate(WEIGHTS.size)
    loading = reader.start.share(WEIGHTS)
    reader.wait_line("waiting for process")
    writer.upload(address, WEIGHTS)
    writer.commit()
    reader.launch("store", loading.result(), 1, 0)
    reader.synchronize()
    writer.write(address, b"SECRET DATA")
    writer.free(address)
    with pytest.raises(CudaError):
        writer.allocate(1024 * GIB)

    first, second = (host.root / f"{worker.pid}.jsonl" for worker in (writer, reader))
    kinds = [{event["event"] for event in events(path)} for path in (first, second)]
    assert kinds[0] >= {"start", "gpu", "lookup", "alloc", "copy", "commit", "settle", "free"}
    assert kinds[1] >= {"wait", "attach", "detach"}
    assert events(second, "wait")[0]["writer"] == writer.pid
    assert events(second, "detach")[0]["kernel"] == "store"
    assert events(first, "alloc")[-1]["error"] == "CUDA_ERROR_OUT_OF_MEMORY"
    assert all(event["pid"] == writer.pid and event["thread"] > 0 for event in events(first))
    assert "SECRET" not in first.read_text()
    (row,) = predict(host, first)
    assert (row["model"], row["shared_bytes"]) == ('a "label"', EXTENT + 6 * MIB)
    assert "for the kernel store" in host.cli("report", second).stdout
    assert json.loads(host.cli("report", "--chrome", first, second).stdout)["traceEvents"]


def test_an_allocation_of_a_negative_size_does_not_spoil_the_trace(host):
    path = host.root / "trace.jsonl"
    worker = host.worker(mode="trace", trace=path)
    with pytest.raises(CudaError):
        worker.allocate(2**64 - 4 * GIB)
    worker.load(WEIGHTS)
    assert predict(host, path)[0]["shareable_bytes"] == EXTENT + 6 * MIB


def write_for_ever(gpu, address):
    while True:
        gpu.write(address, b"x")


def test_lines_stay_whole_across_processes_threads_and_kills(host):
    path = host.root / "trace.jsonl"
    workers = host.workers(3, mode="trace", trace=path)
    for worker in workers:
        address = worker.allocate(4 * MIB)
        for thread in ("one", "two"):
            worker.on(thread).start.run(write_for_ever, address)
    for worker in workers:
        line = re.compile(f'"pid":{worker.pid},[^\n]*"copy"')
        wait_until(lambda line=line: line.search(path.read_text()), f"{worker} to write")
    size = path.stat().st_size
    wait_until(lambda: path.stat().st_size > size + MIB, "the trace to grow")
    for worker in workers:
        worker.kill()
    assert {event["pid"] for event in events(path, "copy")} == {worker.pid for worker in workers}
    assert len(predict(host, path)) == 3


@pytest.mark.parametrize("path", ["/dev/full", "no/such/folder/trace"])
def test_a_trace_that_cannot_be_written_costs_one_line(host, path):
    worker = host.worker(trace=path)
    worker.verify(worker.share(WEIGHTS), WEIGHTS)
    assert len(worker.lines("trace")) == 1 and worker.counters().shared_bytes
