"""What a process that does nothing costs its host."""

import re
import time
from pathlib import Path

import pytest
from harness import EXTENT, Weights, assert_stays


def wakes(worker):
    """How often the library's own threads have gone to sleep."""
    threads = [path.read_text() for path in Path(f"/proc/{worker.pid}/task").glob("*/status")]
    ours = [text for text in threads if text.startswith("Name:\tweightpool")]
    assert ours
    return sum(int(re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", text)[1]) for text in ours)


@pytest.mark.parametrize("swap", [None, "1h"])
def test_an_idle_process_wakes_at_most_ten_times_a_second(host, swap):
    worker = host.replica(Weights(EXTENT), swap=swap)
    assert_stays(lambda: worker.counters().shared_bytes)
    before, start = wakes(worker), time.monotonic()
    time.sleep(3)
    assert (wakes(worker) - before) / (time.monotonic() - start) <= 10
