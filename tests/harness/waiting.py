"""Waiting for things that offer no event to wait for."""

import time

# Seconds. Only a failing test waits this long, so it allows for a small and busy machine.
DEADLINE = 60
# Seconds. Longer than the quiet second after which the product settles, with its timer's slack.
QUIET = 1.6
# Seconds, for one wait and for a whole test. Several engines start at once, maybe on two cores.
PATIENCE = 120
TEST_LIMIT = 300


def wait_until(condition, what, timeout=DEADLINE):
    """Returns the first true result of `condition`. `what` is a text, or a function giving one."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while True:
        late = time.monotonic() > deadline
        if result := condition():
            return result
        if late:
            raise AssertionError(f"waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(2 * pause, 0.05)


def assert_stays(fetch, seconds=QUIET):
    """Shows that something does not happen: `fetch` gives the same value for that long."""
    first, deadline = fetch(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(0.1)
        assert fetch() == first
