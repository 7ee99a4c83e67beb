"""Brings a worker to a known number of one driver call, so that a switch for a later one hits.

Now and then the library's thread gets an offer in before a commit, which adds calls.
"""

import contextlib
import signal
import threading

from harness import wait_until

TRIES = 12


@contextlib.contextmanager
def never_stopped(worker):
    done = threading.Event()

    def resume():
        while not done.wait(0.05):
            worker.signal(signal.SIGCONT)

    (thread := threading.Thread(target=resume)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def prepared(host, prepare, call, usual, switches, **options):
    """Returns prepare(worker) for a new worker with switches(n) that has then made n such calls.

    It tries the `usual` number first, and then whatever the last worker made.
    """
    for _ in range(TRIES):
        worker = host.worker(sim=switches(usual), **options)
        with never_stopped(worker):
            result = prepare(worker)
        made = host.driver_statistics(worker)["calls"].get(call, 0)
        if made == usual:
            return result
        usual = made
        worker.kill()
        wait_until(lambda: host.cli("evict") and not host.used(), "an empty card")
    raise AssertionError(f"no two workers in a row made as many calls of {call}")


def stopped_at_next(host, prepare, call, usual, **options):
    return prepared(
        host, prepare, call, usual, lambda n: {"signal": f"{call}:{n + 1}:STOP"}, **options
    )
