"""The differential test for small allocations, shifted pages and late uploads.

SEED=N runs that one program, and SEEDS=N that many.
"""

import os
import signal

import pytest
from harness import KIB, MIB, PAGE, QUIET, Weights, assert_stays
from scenarios.one_copy.test_small import load_each, verify_each

from .differential.placed import generate
from .test_differential import compare_all

SEEDS = (
    [int(os.environ["SEED"])] if "SEED" in os.environ else range(int(os.environ.get("SEEDS", 2)))
)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("page", "card"), [(2 * MIB, "roomy"), pytest.param(64 * KIB, "full", marks=pytest.mark.extra)]
)
def test_random_programs_read_what_they_read_without_the_preload(page, card):
    totals = compare_all(SEEDS, lambda seed: generate(seed, page, card), page)
    assert len(SEEDS) < 2 or (totals["shared_bytes"] and totals["skipped_bytes"])


@pytest.mark.timeout(120)
def test_the_last_page_of_a_slab_waits_for_an_owner_that_is_slow_to_seal_it(host):
    """Only the end of the load shows that no other block will come into that page."""
    tensors = [Weights(32 * MIB), *(Weights(1536 * KIB, seed) for seed in range(2, 5))]
    owner, replica = host.workers(2)
    owner.run(load_each, tensors)
    host.wait_row(owner, state="ready")
    addresses = replica.run(load_each, tensors[:-1])
    owner.signal(signal.SIGSTOP)
    addresses += replica.run(load_each, tensors[-1:])
    assert_stays(lambda: replica.counters().private_bytes, QUIET)
    owner.signal(signal.SIGCONT)
    replica.wait_shared(32 * MIB + PAGE)
    replica.run(verify_each, addresses, tensors)
