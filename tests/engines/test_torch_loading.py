"""The ways in which PyTorch programs load a model, and how much of it they then share."""

import pytest
from harness import MIB, wait_until
from harness.waiting import PATIENCE, TEST_LIMIT

from .paths import LLAMA_HF, SMALL_HF, TRAINED_HF

pytestmark = pytest.mark.timeout(TEST_LIMIT)


def wait_share(worker, least):
    wait_until(
        lambda: worker.share() >= least,
        lambda: f"{worker} to share {least:.0%} of its weights, not {worker.share():.1%}",
    )


def describe(placement, unshared):
    places = [f"{size / MIB:.1f} MiB {place}" for place, size in placement.private.items()]
    reasons = [f"{reason} {size / MIB:.0f} MiB" for reason, size in unshared.items() if size]
    return (
        f"{placement.shared / placement.total:.1%} of {placement.total / MIB:.0f} MiB held once;"
        f" private: {', '.join(places) or 'none'}; status: {', '.join(reasons) or 'none'}"
    )


@pytest.mark.parametrize("how", ["to", "device_map"])
@pytest.mark.parametrize(
    ("model", "least"), [(TRAINED_HF, 0.75), (LLAMA_HF, 0.97)], ids=["trained", "llama"]
)
def test_four_workers_share_a_model(host, model, least, how, record_property):
    workers = host.torch_replicas(4, model, how)
    for worker in workers:
        worker.verify_parameters()
        wait_share(worker, least)
    logits = [worker.do("model.forward") for worker in workers]
    for worker in workers:
        worker.verify_parameters()
        worker.commit()  # ends the trials of the forward passes now

    placements = {worker: worker.do("model.placement") for worker in workers}
    worst = min(workers, key=lambda worker: placements[worker].shared)
    figure = describe(placements[worst], host.wait_settled(worst)["unshared"])
    record_property("figure", f"4 workers, {model.name} by {how}: {figure}")
    assert placements[worst].shared >= least * placements[worst].total

    reserved = sum(worker.do("model.reserved").now for worker in workers)
    host.wait_used_at_most(reserved - 3 * placements[worst].shared)
    if host.real_gpu:
        bare = host.torch_worker(model, preload=False)
        bare.do("model.load", how)
        assert logits == 4 * [bare.do("model.forward")]


def test_the_preload_makes_the_loader_serial_and_the_threaded_one_keeps_bytes_right(host):
    (serial,) = host.torch_replicas(1, SMALL_HF, "device_map")
    assert serial.do("model.variable", "HF_DEACTIVATE_ASYNC_LOAD") == "1"

    threaded = [host.torch_worker(SMALL_HF, env={"HF_DEACTIVATE_ASYNC_LOAD": 0}) for _ in range(2)]
    for _ in range(3):  # the loader's race may come out differently each time
        for worker in threaded:
            assert worker.do("model.variable", "HF_DEACTIVATE_ASYNC_LOAD") == "0"
            worker.do("model.unload")
            worker.do("model.load", "device_map")
            worker.verify_parameters()
            worker.commit()
            worker.do("model.forward")
            worker.verify_parameters()
    serial.verify_parameters()


def test_a_model_from_the_meta_device_shares_parameters_and_not_zeroed_buffers(
    host, record_property
):
    workers = host.torch_replicas(2, LLAMA_HF, "meta_device")
    for worker in workers:
        wait_share(worker, 0.97)
        worker.verify_parameters()
        buffers = worker.do("model.buffers")
        assert buffers.total >= 64 * MIB and buffers.zero
        assert buffers.shared < 1024, "only one that lies among the small weights may be shared"
    placement = workers[1].do("model.placement")
    figure = describe(placement, host.wait_settled(workers[1])["unshared"])
    record_property("figure", f"2 workers, {LLAMA_HF.name} by the meta device: {figure}")
    reserved = sum(worker.do("model.reserved").now for worker in workers)
    host.wait_used_at_most(reserved - placement.shared)


def test_where_nothing_can_be_shared_one_line_says_what_would_help(host):
    worker = host.torch_worker(SMALL_HF, find="uploads")
    worker.do("model.load", "kernels")
    worker.do("model.forward")
    worker.wait_line("nothing is shared:", PATIENCE)
    worker.do("model.forward")
    worker.exit()
    (line,) = worker.lines()
    assert "GiB" in line and "WEIGHTPOOL_FIND=auto" in line and "mark_weights" in line
