"""SEED=N runs that one program. SOAK_SECONDS=N runs new ones for that long in each setting."""

import itertools
import os
import random
import time
from collections import Counter

import pytest
from harness import KIB, MIB

from .differential.program import (
    generate,
    generate_alone,
    generate_racing,
    generate_with_everything,
    generate_with_tensors,
)
from .differential.runner import COUNTED, compare
from .differential.shorten import shorten

QUICK_SEEDS = range(6)
QUICK_SWAPPING_SEEDS = 2
SOAK_SECONDS = int(os.environ.get("SOAK_SECONDS", 0))
SHORTEN_SECONDS = int(os.environ.get("SHORTEN_SECONDS", 90))


def seeds(quick):
    if "SEED" in os.environ:
        return [int(os.environ["SEED"])]
    if not SOAK_SECONDS:
        return quick
    deadline = time.monotonic() + SOAK_SECONDS
    fresh = itertools.count(random.SystemRandom().randrange(10**9))
    return itertools.takewhile(lambda _: time.monotonic() < deadline, fresh)


def explain(steps, page, failure):
    failures = [failure]

    def fails(candidate):
        try:
            compare(candidate, page)
        except AssertionError as error:
            failures.append(error)
            return True
        return False

    short = shorten(steps, fails, SHORTEN_SECONDS)
    listing = "\n".join(f"{number:4} {step}" for number, step in enumerate(short))
    return f"{failure}\n\nShortened from {len(steps)} steps:\n{listing}\n{failures[-1]}"


def compare_all(chosen_seeds, steps_of, page):
    totals = Counter()
    for seed in chosen_seeds:
        steps = steps_of(seed)
        try:
            totals.update(compare(steps, page), programs=1, steps=len(steps))
        except AssertionError as failure:
            report = explain(steps, page, failure)
            raise pytest.fail.Exception(f"SEED={seed}: {report}", pytrace=False) from None
    print(dict(totals))
    return totals


@pytest.mark.timeout(SOAK_SECONDS + SHORTEN_SECONDS + 600)
@pytest.mark.parametrize("card", ["roomy", "full", "exact", "swapping"])
@pytest.mark.parametrize("page", [64 * KIB, 2 * MIB], ids=["64KiB", "2MiB"])
def test_random_programs_read_what_they_read_without_the_preload(page, card):
    quick = QUICK_SEEDS[: QUICK_SWAPPING_SEEDS if card == "swapping" else None]
    totals = compare_all(seeds(quick), lambda seed: generate(seed, page, card), page)
    assert card != "swapping" or totals["sleeps"] or totals["programs"] < QUICK_SWAPPING_SEEDS
    if totals["programs"] >= len(QUICK_SEEDS):
        expected = [*COUNTED, "kills", "keeper_kills", "loans", *["refusals"] * (card == "full")]
        expected = COUNTED if card == "exact" else expected
        assert all(totals[name] for name in expected), f"the programs proved too little: {totals}"


@pytest.mark.timeout(SOAK_SECONDS + SHORTEN_SECONDS + 600)
def test_so_do_programs_whose_weights_a_kernel_made():
    page = 2 * MIB
    totals = compare_all(seeds(quick=[0]), lambda seed: generate_with_tensors(seed, page), page)
    assert totals["shared_by_serving"], f"the programs proved too little: {totals}"


@pytest.mark.timeout(SOAK_SECONDS + SHORTEN_SECONDS + 600)
def test_so_do_lone_programs_that_write_through_stored_pointers():
    page = 2 * MIB
    totals = compare_all(seeds(quick=range(3)), lambda seed: generate_alone(seed, page), page)
    assert totals["skipped_bytes"], f"the programs proved too little: {totals}"
    assert not totals["detaches"] and not totals["trials"]


@pytest.mark.timeout(SOAK_SECONDS + SHORTEN_SECONDS + 600)
def test_so_do_loads_that_race():
    page = 2 * MIB
    totals = compare_all(seeds(quick=range(2)), lambda seed: generate_racing(seed, page), page)
    assert totals["skipped_bytes"] and totals["kills"], f"the programs proved too little: {totals}"


@pytest.mark.extra
@pytest.mark.timeout(SOAK_SECONDS + SHORTEN_SECONDS + 600)
def test_so_do_programs_with_every_mechanism_at_once():
    page = 2 * MIB
    totals = compare_all(seeds(quick=[0]), lambda seed: generate_with_everything(seed, page), page)
    assert totals["sleeps"] and totals["shared_bytes"], f"the programs proved too little: {totals}"
