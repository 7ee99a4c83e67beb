"""llama-servers compute on one copy of the weights exactly what a lone server does without us.

Each case is served once. Its outputs and its memory have separate tests, so that a
failure of sharing never hides a wrong output.
"""

import functools
from dataclasses import replace

import pytest
from harness import MIB, PAGE
from harness.waiting import TEST_LIMIT

from .llama import made_up_prompt
from .llama_runs import Job, distance_from_cpu, serve
from .paths import MODELS, SMOLLM2_GGUF

pytestmark = pytest.mark.timeout(TEST_LIMIT)

# llama.cpp picks kernels by the size of a batch: one token, up to 8, up to 16, and more. From 32 on
# it also copies the weights of layers on the CPU to the GPU.
LENGTHS = (1, 5, 12, 40)
# In log-probability. Each backend rounds activations to 8 bits in its own way, and the CPU's is
# coarser for K-quants. Zeroing just one bias of a small model moved a candidate by 0.9 or more.
CPU_TOLERANCE, K_QUANT_TOLERANCE = 0.4, 0.7


def small(kind, *flags):
    return Job(MODELS / f"small-{kind}.gguf", [made_up_prompt(n) for n in LENGTHS], 2, flags)


JOBS = {
    "smollm2": Job(SMOLLM2_GGUF, ["The capital of France is"], 3),
    "qwen2": small("qwen2"),
    "layernorm": small("layernorm"),
    "experts": small("experts"),
    "f16": small("f16"),
    "q4_k_m": small("q4_k_m"),
    "lora": small("q8_0", "--lora", MODELS / "small-lora.gguf"),
    "partial_offload": small("q8_0", "--n-gpu-layers", 3),
}
each_case = pytest.mark.parametrize("case", JOBS)


@pytest.fixture(scope="module")
def real_gpu(request):
    return request.config.getoption("--real-gpu")


@pytest.fixture(scope="module")
def lone(real_gpu):
    return functools.cache(lambda case: serve(JOBS[case], 1, preload=False, real_gpu=real_gpu))


@pytest.fixture(scope="module")
def replicas(real_gpu):
    @functools.cache
    def run(case):
        return serve(JOBS[case], 3 if case == "smollm2" else 2, preload=True, real_gpu=real_gpu)

    return run


def one_copy(run, alone):
    """The card's limit, where a lone server takes `alone`. Each may keep a last page private."""
    count = len(run.answers)
    return count * alone - (count - 1) * (run.weights - PAGE) + run.tolerance


def memory(run):
    peak = f" (peak {run.peak >> 20})" if run.peak else ""
    return f"{len(run.answers)} took {run.loaded >> 20} and then {run.served >> 20} MiB{peak}"


@each_case
def test_a_lone_server_is_close_to_the_cpu(case, lone, real_gpu, record_property):
    run = lone(case)
    assert run.all_layers_on_gpu == (case != "partial_offload")
    distance = distance_from_cpu(JOBS[case], run.answers[0], real_gpu=real_gpu)
    record_property("figure", f"llama-server, {case}: within {distance:.2f} of the CPU backend")
    assert distance < (K_QUANT_TOLERANCE if case == "q4_k_m" else CPU_TOLERANCE)


def test_the_adapter_moves_the_outputs_by_far_more_than_the_tolerance(lone, real_gpu):
    without = replace(JOBS["lora"], flags=())
    assert (
        distance_from_cpu(without, lone("lora").answers[0], real_gpu=real_gpu) > 4 * CPU_TOLERANCE
    )


def test_smollm2_knows_the_capital_of_france(lone):
    assert lone("smollm2").answers[0][0].text.startswith(" Paris")


@each_case
def test_each_replica_gives_the_lone_servers_tokens_and_probabilities(
    case, lone, replicas, record_property
):
    alone, run = lone(case), replicas(case)
    record_property(
        "figure",
        f"llama-server, {case}: weights {run.weights / MIB:.0f} MiB; without the preload,"
        f" {memory(alone)}; with it, {memory(run)}, {run.shared >> 20} shared, {run.trials} trials",
    )
    assert run.loaded <= one_copy(run, alone.loaded), "the outputs would not come from one copy"
    for answers in run.answers:
        assert answers == alone.answers[0]


@each_case
def test_one_copy_is_left_after_serving(case, lone, replicas):
    run = replicas(case)
    assert run.trials == 0
    assert run.shared >= run.weights - PAGE
    assert run.served <= one_copy(run, lone(case).served)


@each_case
def test_serving_never_takes_a_second_copy(case, lone, replicas, real_gpu):
    if real_gpu:
        pytest.skip("needs the simulator: the card's peak")
    run = replicas(case)
    assert run.peak <= one_copy(run, lone(case).peak)
