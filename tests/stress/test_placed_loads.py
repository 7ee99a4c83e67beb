"""The differential test for small allocations, shifted pages and late uploads.

SEED=N runs that one program, and SEEDS=N that many.
"""

import os

import pytest
from harness import KIB, MIB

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
