#!/usr/bin/env python3
"""How long a standby llama-server takes to replace one that gets SIGKILL.

Needs what `make all sim engine-llama` builds.
"""

import argparse
import os
import signal
import statistics
import sys
import time
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(TESTS), str(TESTS.parent / os.environ.get("BUILD", "build") / "python")]

from engines.host import EngineHost  # noqa: E402
from engines.web import request  # noqa: E402
from harness import QUIET  # noqa: E402
from harness.waiting import PATIENCE  # noqa: E402

POLL_SECONDS = 0.0005


def milliseconds_until(condition, start):
    """The harness's own waits look too seldom to time anything."""
    while not condition():
        if time.monotonic() - start > PATIENCE:
            sys.exit(f"the standby did not take over within {PATIENCE} s")
        time.sleep(POLL_SECONDS)
    return 1000 * (time.monotonic() - start)


def fail_over(host, active):
    """Returns the next active server, and the times until its release and until it is healthy."""
    standby = host.llama_server(failover="bench")
    standby.wait_line("parked as a standby", PATIENCE)
    time.sleep(QUIET)  # a standby in service has long been idle
    start = time.monotonic()
    active.signal(signal.SIGKILL)
    released = milliseconds_until(lambda: "now the active process" in standby.stderr, start)
    healthy = milliseconds_until(lambda: request(standby.address, "/health")[0] == 200, start)
    active.wait()
    return standby, released, healthy


def summary(times):
    """The first to die is the writer, which has touched every page and so takes longest to go."""
    first, *later = times
    return (
        f"{first:.0f} ms after the writer; after a former standby median"
        f" {statistics.median(later):.0f} ms, from {min(later):.0f} to {max(later):.0f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real-gpu", action="store_true", help="use the machine's own driver")
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")

    releases, answers, uploads = [], [], []
    with EngineHost(real_gpu=options.real_gpu) as host:
        active = host.llama_server(failover="bench").wait_healthy()
        weights = host.wait_settled(active)["shared_bytes"]
        for _ in range(options.rounds):
            active, released, healthy = fail_over(host, active)
            releases.append(released)
            answers.append(healthy)
            uploads.append(host.wait_settled(active)["uploaded_bytes"])

    where = "a real GPU" if options.real_gpu else "the simulator"
    print(f"llama-server with {weights >> 20} MiB of weights on {where}, {options.rounds} rounds")
    print(f"SIGKILL to release:     {summary(releases)}")
    print(f"SIGKILL to /health 200: {summary(answers)}")
    print(f"uploaded by a standby:  at most {max(uploads)} bytes")


if __name__ == "__main__":
    main()
