"""What makes the comparison of an engine's two rounds fail, and what lets the check pass."""

from dataclasses import replace

import pytest

from .compare import CHANGED, FIRST, LOADED, SERVED, Round, faults
from .jobs import Job, Outcome, outcome_of
from .report import verdict
from .workloads import Workload

WORKLOAD = Workload("", (), "", least_share=0.9)
MARGIN = 5


def round_of(used, peak=None, first="aaa", served="aaa", changed="bca", trouble=None, on_host=0):
    """Three replicas of ten tensors. Each letter is one replica's output."""
    rows = [{"trouble": trouble, "gpus": [{"host_bytes": on_host}]}]
    return Round(
        tensors=[10] * 10,
        peak=peak or used,
        used={SERVED: used},
        outputs={FIRST: [first], SERVED: [first, served], CHANGED: [changed]},
        rows={LOADED: rows, CHANGED: rows},
    )


PLAIN = round_of(300)


def only_fault(shared, plain=PLAIN, workload=WORKLOAD):
    (fault,) = faults(plain, shared, workload, MARGIN)
    return fault


def test_equal_outputs_within_both_bounds_pass():
    assert not list(faults(PLAIN, round_of(120, peak=135), WORKLOAD, MARGIN))


def test_a_wrong_output_is_named():
    assert f"replica 2 at '{SERVED}'" in only_fault(round_of(100, served="aba"))
    assert f"replica 3 at '{CHANGED}'" in only_fault(round_of(100, changed="bcb"))


def test_rounds_that_can_show_nothing_do_not_pass():
    for outputs, text in (
        ({"first": "aab"}, "without the preload"),
        ({"changed": "aaa"}, "its own"),
    ):
        assert text in only_fault(round_of(100, **outputs), round_of(300, **outputs))
    assert "stand in" in only_fault(round_of(100), workload=replace(WORKLOAD, fills_card=True))


def test_right_outputs_do_not_pass_out_of_bounds_or_with_trouble():
    assert "no keeper" in only_fault(round_of(100, trouble="no keeper"))
    assert "TOO LITTLE" in only_fault(round_of(121))
    assert "PEAK" in only_fault(round_of(100, peak=136))


def verdict_of(*outcomes, rehearsal=False, is_whole=True):
    jobs = [Job("", "", [], 0, outcome=outcome) for outcome in (Outcome.PASSED, *outcomes)]
    return verdict([*jobs, Job("", "", [], 0, False, outcome=Outcome.FAILED)], rehearsal, is_whole)


def test_only_a_whole_check_of_a_gpu_passes():
    assert verdict_of() == "PASSED"
    assert verdict_of(is_whole=False) == verdict_of(Outcome.SKIPPED, rehearsal=True) == "PARTIAL"
    for outcome in (Outcome.SKIPPED, Outcome.CUT_SHORT, Outcome.NOT_REACHED):
        assert verdict_of(outcome) == verdict_of(outcome, is_whole=False) == "INCOMPLETE"
    assert verdict_of(Outcome.SKIPPED, Outcome.FAILED) == "FAILED"


@pytest.mark.parametrize(
    ("reason", "outcome"),
    [
        ("needs the simulator: sets memory", Outcome.PASSED),
        ("this machine forbids namespaces", Outcome.SKIPPED),
    ],
)
def test_a_scenario_that_the_machine_prevents_makes_its_job_a_skipped_one(reason, outcome):
    assert outcome_of(0, f"SKIPPED [2] tests/harness/host.py:9: {reason}\n9 passed") is outcome
