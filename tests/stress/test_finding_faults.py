"""Fails the calls with which weights that kernels made are found and merged.

Finding takes seconds, so each call fails at its first, middle and last use, and for good from its
first, and several workers run at once. FAULT=name:N[+]:code runs that one case.
"""

import os
import time

import pytest
from harness import MIB, PAGE, CudaError, Result
from harness.weights import spans
from scenarios.writes import made
from scenarios.writes.made import MADE

from .fault_cases import calls_of_kind, cases_of, parse_counts
from .faulty_load import Life, library_calls
from .test_faults import BLINDING, FAULTY_LIBRARY

# The first page is not all theirs, so a part of it is read back.
TENSORS, SHARED = spans(MIB, MADE.size, made.TENSOR), MADE.size - PAGE
# While these keep failing, no merge can put back the memory that it has just unmapped.
MAPPING = ("cuMemMap", "cuMemSetAccess")
AT_ONCE = 12
# Enough for a look that failed to be made up for.
MOST_SECONDS = 14


def prepare(gpu):
    gpu.made = made.make(gpu, MADE, TENSORS)
    made.read(gpu, gpu.made, TENSORS)


def serve(gpu, seconds):
    """Until the weights are shared. Returns whether they are."""
    deadline = time.monotonic() + seconds
    while gpu.counters().shared_bytes < SHARED and time.monotonic() < deadline:
        try:
            made.read(gpu, gpu.made, TENSORS)
        except CudaError as error:  # the failure may meet the program's own launch
            assert error.code != Result.ILLEGAL_ADDRESS, error
        time.sleep(made.BETWEEN_REQUESTS)
    return gpu.counters().shared_bytes == SHARED


def serve_and_write(gpu, fault):
    serve(gpu, MOST_SECONDS)
    attempt, lasting = Life(gpu).attempt, "+" in fault
    try:
        if lasting and fault.startswith(BLINDING):
            attempt(gpu.fill, gpu.made + made.TENSOR, 8, 0)
        else:
            attempt(gpu.launch, "store", gpu.made + made.TENSOR, 1, 0)
        attempt(gpu.verify, gpu.made, MADE.filled(made.TENSOR, 8, 0), TENSORS)
    except CudaError as error:
        assert lasting and error.code != Result.ILLEGAL_ADDRESS, error


def start(host, fault=None):
    variable = "CUSIM_FAIL" if fault and fault.startswith("cu") else "FAULT"
    return host.worker(
        mode="write", env={"LD_PRELOAD": FAULTY_LIBRARY, "FAULT": None, variable: fault}
    )


def rehearse(host, kind):
    """Leaves a worker that shares the weights. Returns it, and the cases."""

    def calls():
        if kind == "driver":
            return host.driver_statistics(worker)["calls"]
        return calls_of_kind(parse_counts(worker.run(library_calls)), kind)

    for _ in ("the writer", "a replica"):
        worker = start(host)
        worker.run(prepare)
        before = calls()
        assert worker.run(serve, 3 * MOST_SECONDS)
    after, cases = calls(), []
    for case in cases_of(after):
        name, number, code = case.split(":")
        first, last = before.get(name, 0) + 1, after[name]
        # The heartbeat's calls depend on the time, and the other tests fail them.
        if first > last or (kind == "system" and name != "mmap"):
            continue
        if number == "1+" and name not in MAPPING:
            cases.append(f"{name}:{first}+:{code}")
        elif number in map(str, (first, (first + last) // 2, last)):
            cases.append(case)
    return worker, cases


@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", ["driver", "system", "malloc"])
def test_each_call_of_finding_may_fail(machine, kind):
    holder, cases = rehearse(machine, kind)
    assert cases
    cases = [os.environ["FAULT"]] if "FAULT" in os.environ else cases
    print(f"{len(cases)} faults")
    for first in range(0, len(cases), AT_ONCE):
        running = []
        for fault in cases[first : first + AT_ONCE]:
            worker = start(machine, fault)
            worker.run(prepare)
            running.append((fault, worker, worker.start.run(serve_and_write, fault)))
        for fault, worker, call in running:
            try:
                call.result()
            except Exception as error:
                pytest.fail(f"FAULT={fault}: {error!r}\n{worker.stderr}", pytrace=False)
            worker.kill()
    holder.run(verify)
    machine.cli("evict")
    machine.wait_used(SHARED + 2 * PAGE)


def verify(gpu):
    gpu.verify(gpu.made, MADE, TENSORS)
