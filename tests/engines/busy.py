"""Keeps an engine serving while something happens beside it."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor


@contextlib.contextmanager
def serving(step):
    """Repeats `step` on a thread, from before the block until after it. Gives the list of the
    seconds from the end of each step to the end of the next, which is whole after the block."""
    gaps, over = [], threading.Event()

    def serve():
        last, is_over = time.monotonic(), False
        while not is_over:
            is_over = over.is_set()
            step()
            now = time.monotonic()
            gaps.append(now - last)
            last = now

    with ThreadPoolExecutor() as pool:
        served = pool.submit(serve)
        try:
            yield gaps
        finally:
            over.set()
        served.result()
