"""With kernels computing, PyTorch's writes are right, and its reuse of memory costs no sharing."""

import pytest
from harness import LIBRARY, MIB, wait_until
from harness.waiting import TEST_LIMIT

from .paths import NO_BOUNDS, SMALL_HF

pytestmark = pytest.mark.timeout(TEST_LIMIT)

UPDATES = ["lora_merge", "transposed_merge", "product_into", "optimiser_step"]
LAYER, LAYERS = 4 * MIB, 40 * MIB
TOLERANCE = 1e-5


def replicas(host, bounds="tensors", hole=0):
    variables = {"TORCH_TWINS": None}
    if bounds == "unknown":
        variables["LD_PRELOAD"] = f"{NO_BOUNDS}:{LIBRARY}"
    sim = None if host.real_gpu else {"execute": 1}
    workers = [host.torch_worker(SMALL_HF, env=variables, sim=sim) for _ in range(2)]
    for worker in workers:
        worker.do("layers.load", hole)
        worker.commit()
        assert worker.do("layers.shared") == LAYERS
        assert host.wait_settled(worker)["bounds"] == bounds
    return workers


@pytest.mark.parametrize("bounds", ["tensors", "unknown"])
def test_updates_by_zero_and_for_real_give_the_cpus_result_in_that_process_alone(host, bounds):
    neighbour, worker = replicas(host, bounds)
    assert worker.do("layers.forward") < TOLERANCE
    assert (worker.do("layers.shared"), worker.counters().trials) == (LAYERS, 0)
    cases = [(update, in_graph) for in_graph in (True, False) for update in UPDATES]
    for layer, (update, in_graph) in enumerate(cases):
        shared, distance = worker.do("layers.update_by_zero_and_for_real", update, layer, in_graph)
        assert shared == [LAYER, LAYER], f"{update} had nothing to fear"
        assert distance < TOLERANCE, update
    assert worker.do("layers.wrong") == list(range(len(cases)))
    assert (neighbour.do("layers.wrong"), neighbour.do("layers.shared")) == ([], LAYERS)
    if bounds == "tensors":
        worker.commit()
        assert worker.do("layers.shared") >= LAYERS - len(cases) * LAYER


def test_activations_in_a_freed_tensor_and_batches_of_images_leave_the_pool_as_it_is(host):
    _, worker = replicas(host, hole=8 * MIB)
    for _ in range(3):
        assert worker.do("layers.make_activation"), "the test needs it in front of the weights"
        worker.memory_info()  # settles
    assert (worker.do("layers.shared"), worker.counters().detaches) == (LAYERS, 0)
    for seed in range(3):
        worker.wait_settle(lambda seed=seed: worker.do("layers.hold_batch", seed))
        assert worker.counters().shared_bytes == LAYERS
    worker.do("layers.hold_batch", None)
    host.wait_pool(pool_bytes=LAYERS, idle_bytes=0)


def test_loading_the_same_weights_again_stays_on_one_copy(host):
    def load_again():
        worker.do("model.drop")
        worker.do("model.load", "to")

    neighbour, worker = host.torch_replicas(2, SMALL_HF)
    shared = worker.counters().shared_bytes
    for again in (lambda: worker.do("model.reload_state"), load_again):
        again()
        worker.do("serving.launch_anything")
        # The few blocks of its small tensors become private when new ones are put into them.
        assert worker.counters().shared_bytes >= shared - 8 * MIB
    # cuBLAS's workspace now opens a block that PyTorch prefers for tensors of under 10 MiB. The
    # model has 32 MiB of those, and they shift.
    worker.do("model.forward", [7])
    load_again()
    worker.do("model.forward", [7])
    wait_until(lambda: worker.counters().shared_bytes >= shared - 32 * MIB, "the rest to be shared")
    worker.verify_parameters()
    neighbour.verify_parameters()
